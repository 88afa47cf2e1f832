//! Declares a route once, for the router and for the OpenAPI document, so the two cannot disagree.

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::extract::{InBody, InPath, InQuery};
use super::{ErrorBody, PREFIX};
use crate::base::text::word;
use crate::daemon::queries::{Query, Rejection};
use crate::daemon::writer::{Acted, Action, Handle};
use crate::system::access::{Principal, Role};

/// A route's path parameters, query or body.
pub trait Part: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Part for T {}

#[derive(serde::Deserialize, JsonSchema)]
pub struct Nothing {}

/// A route's path, and what it is for.
pub type Label = (&'static str, &'static str);

pub struct Table {
    /// What the routes that are added next need.
    pub role: Role,
    router: Router<Handle>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Table {
    pub fn new() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { role: Role::Viewer, router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    /// Adds a question for the daemon, whose answer is an `A`.
    pub fn ask<A: JsonSchema, P: Part, Q: Part>(&mut self, label: Label, query: fn(P, Q) -> Query) {
        let answer = async move |State(handle): State<Handle>,
                                 Extension(who): Extension<Principal>,
                                 InPath(path),
                                 InQuery(given)| {
            let query = query(path, given);
            handle.read(move |world| world.answer(&query, &who)).await.map(Json)
        };
        self.get::<A, P, Q, _>(label, answer);
    }

    /// An `A` that is a string is plain text.
    pub fn get<A: JsonSchema, P: Part, Q: Part, T: 'static>(&mut self, label: Label, handler: impl Handler<T, Handle>) {
        let parameters = [self.parameters::<P>("path"), self.parameters::<Q>("query")].concat();
        self.add::<A>(label, ("get", get(handler)), StatusCode::OK, json!({"parameters": parameters}));
    }

    /// `status` is 202 for an action whose runs go on after the answer.
    pub fn act<P: Part, B: Part>(&mut self, label: Label, status: StatusCode, action: fn(P, B) -> Action) {
        let act = async move |State(handle): State<Handle>, Extension(who), InPath(path), InBody(body)| {
            handle.act(action(path, body), who).await.map(|acted| (status, Json(acted)))
        };
        self.post::<Acted, P, B, _>(label, status, act);
    }

    pub fn post<A: JsonSchema, P: Part, B: Part, T: 'static>(
        &mut self,
        label: Label,
        status: StatusCode,
        handler: impl Handler<T, Handle>,
    ) {
        let is_required = B::json_schema(&mut self.schemas).get("required").is_some();
        let body = json!({"required": is_required, "content": {"application/json": {"schema": self.schemas.subschema_for::<B>()}}});
        let operation = json!({"parameters": self.parameters::<P>("path"), "requestBody": body});
        self.add::<A>(label, ("post", post(handler)), status, operation);
    }

    fn parameters<T: JsonSchema>(&mut self, place: &str) -> Vec<Value> {
        let schema = T::json_schema(&mut self.schemas).to_value();
        let describe = |(name, own): (&String, &Value)| {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            // A parameter is left out, and never null.
            let mut own = own.clone();
            own["type"] = own["type"].get(0).unwrap_or(&own["type"]).clone();
            json!({"name": name, "in": place, "required": is_required, "schema": own})
        };
        schema["properties"].as_object().into_iter().flatten().map(describe).collect()
    }

    fn add<A: JsonSchema>(
        &mut self,
        (path, summary): Label,
        (method, route): (&str, MethodRouter<Handle>),
        status: StatusCode,
        mut operation: Value,
    ) {
        self.router =
            std::mem::take(&mut self.router).route(path, route.route_layer(from_fn_with_state(self.role, require)));
        let (answer, error) = (self.schemas.subschema_for::<A>(), self.schemas.subschema_for::<ErrorBody>());
        let media = if answer.get("type") == Some(&json!("string")) { "text/plain" } else { "application/json" };
        operation["summary"] = summary.into();
        operation["operationId"] = format!("{method}{}", path.replace(['{', '}'], "").replace(['/', '.'], "_")).into();
        operation["description"] = format!("Needs the role `{}`.", word(&self.role)).into();
        operation["responses"] = json!({
            status.as_str(): {"description": summary, "content": {media: {"schema": answer}}},
            "default": {"description": "Why it was not carried out", "content": {"application/json": {"schema": error}}},
        });
        self.paths[format!("{PREFIX}{path}")][method] = operation;
    }

    pub fn finish(mut self) -> (Router<Handle>, Value) {
        let notice = json!({"content": {"application/json": {"schema": self.schemas.subschema_for::<crate::daemon::notifications::content::Posted>()}}});
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "belay", "version": env!("CARGO_PKG_VERSION"), "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"}},
            "security": [{"token": []}],
            "paths": self.paths,
            "webhooks": {"notification": {"post": {"summary": "What a `webhook` notification sends", "requestBody": notice}}},
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        });
        (self.router, document)
    }
}

async fn require(
    State(role): State<Role>,
    Extension(who): Extension<Principal>,
    request: Request,
    next: Next,
) -> Result<Response, Rejection> {
    super::allow(who, role)?;
    Ok(next.run(request).await)
}
