//! Writes the OpenAPI document from the routes' Rust types.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::PREFIX;
use super::table::Route;
use crate::base::text::word;
use crate::daemon::notifications::content::Posted;
use crate::system::rejection::ErrorBody;

/// An OpenAPI document that is being written. [`super::table::Table`] explains the methods' type parameters.
pub struct Document {
    paths: Value,
    schemas: SchemaGenerator,
}

impl Document {
    pub fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12();
        settings.definitions_path = "/components/schemas".into();
        Self { paths: json!({}), schemas: settings.into_generator() }
    }

    pub fn add_get<A: JsonSchema, P: JsonSchema, Q: JsonSchema>(&mut self, route: Route) {
        let mut parameters = self.parameters::<P>("path");
        parameters.extend(self.parameters::<Q>("query"));
        self.add_operation::<A>("get", route, json!({"parameters": parameters}));
    }

    pub fn add_post<A: JsonSchema, P: JsonSchema, B: JsonSchema>(&mut self, route: Route) {
        let has_required_fields = B::json_schema(&mut self.schemas).get("required").is_some();
        let body = json!({"required": has_required_fields, "content": self.json_content::<B>()});
        let parameters = self.parameters::<P>("path");
        self.add_operation::<A>("post", route, json!({"parameters": parameters, "requestBody": body}));
    }

    pub fn finish(mut self) -> Value {
        let notification = json!({
            "summary": "What a `webhook` notification sends",
            "requestBody": {"content": self.json_content::<Posted>()},
        });
        json!({
            "openapi": "3.1.0",
            "info": {
                "title": "belay",
                "version": env!("CARGO_PKG_VERSION"),
                "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
            },
            "security": [{"token": []}],
            "paths": self.paths,
            "webhooks": {"notification": {"post": notification}},
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        })
    }

    /// `operation` already describes the request. This adds the rest.
    fn add_operation<A: JsonSchema>(&mut self, method: &str, route: Route, mut operation: Value) {
        let answer = self.schemas.subschema_for::<A>();
        let is_text = answer.get("type") == Some(&json!("string"));
        let media_type = if is_text { "text/plain" } else { "application/json" };

        operation["summary"] = route.summary.into();
        operation["operationId"] = operation_id(method, route.path).into();
        operation["description"] = format!("Needs the role `{}`.", word(&route.permission.required_role())).into();
        operation["responses"] = json!({
            route.status.as_str(): {"description": route.summary, "content": {media_type: {"schema": answer}}},
            "default": {"description": "Why it was not carried out", "content": self.json_content::<ErrorBody>()},
        });
        self.paths[format!("{PREFIX}{}", route.path)][method] = operation;
    }

    /// Describes each field of `T` as a parameter in `location`, which is `path` or `query`.
    fn parameters<T: JsonSchema>(&mut self, location: &str) -> Vec<Value> {
        let schema = T::json_schema(&mut self.schemas).to_value();
        let Some(fields) = schema["properties"].as_object() else { return Vec::new() };
        let mut parameters = Vec::new();
        for (name, field) in fields {
            let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            // An optional field has a type such as `["string", "null"]`, but a parameter is left out and never null.
            let mut field = field.clone();
            field["type"] = field["type"].get(0).unwrap_or(&field["type"]).clone();
            parameters.push(json!({"name": name, "in": location, "required": is_required, "schema": field}));
        }
        parameters
    }

    fn json_content<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.schemas.subschema_for::<T>()}})
    }
}

/// For example, `post` and `/runs/{run}/retry` give `post_runs_run_retry`.
fn operation_id(method: &str, path: &str) -> String {
    format!("{method}{}", path.replace(['{', '}'], "").replace(['/', '.'], "_"))
}
