//! Declares a route once, for the router and for the OpenAPI document, so the two cannot disagree.

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::auth::authorize;
use super::extract::{InBody, InPath, InQuery};
use super::openapi::Document;
use crate::daemon::queries::Query;
use crate::daemon::writer::{Acted, Action, Handle};
use crate::system::access::Principal;
use crate::system::rejection::Rejection;
use crate::system::roles::Permission;

/// A route's path parameters, query string or body.
pub trait RequestPart: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> RequestPart for T {}

// A request part that has no fields. A doc comment here would appear in the OpenAPI document.
#[derive(serde::Deserialize, JsonSchema)]
pub struct Nothing {}

/// What is declared about a route, apart from its types and its handler.
#[derive(Clone, Copy)]
pub struct Route {
    pub permission: Permission,
    pub path: &'static str,
    pub summary: &'static str,
    /// The status of a successful answer.
    pub status: StatusCode,
}

impl Route {
    pub fn new(permission: Permission, path: &'static str, summary: &'static str) -> Self {
        Self { permission, path, summary, status: StatusCode::OK }
    }

    /// Marks an action whose runs go on after the answer, which is then 202.
    pub fn starts_runs(self) -> Self {
        Self { status: StatusCode::ACCEPTED, ..self }
    }
}

/// The routes that have been declared.
///
/// In its methods, `A` is the type of the answer, `P` of the path parameters, `Q` of the query string and `B` of the
/// body. An answer that is a string is plain text, and any other is JSON.
pub struct Table {
    router: Router<Handle>,
    document: Document,
}

impl Table {
    pub fn new() -> Self {
        Self { router: Router::new(), document: Document::new() }
    }

    /// Adds a GET route that passes a [`Query`] to the daemon.
    pub fn query<A: JsonSchema, P: RequestPart, Q: RequestPart>(
        &mut self,
        route: Route,
        make_query: fn(P, Q) -> Query,
    ) {
        let handler = async move |State(handle): State<Handle>,
                                  Extension(who): Extension<Principal>,
                                  InPath(path),
                                  InQuery(parameters)| {
            let query = make_query(path, parameters);
            handle.read(move |daemon| query.answer(daemon, &who)).await.map(Json)
        };
        self.get::<A, P, Q, _>(route, handler);
    }

    /// Adds a POST route that passes an [`Action`] to the daemon.
    pub fn action<P: RequestPart, B: RequestPart>(&mut self, route: Route, make_action: fn(P, B) -> Action) {
        let handler = async move |State(handle): State<Handle>, Extension(who), InPath(path), InBody(body)| {
            let action = make_action(path, body);
            debug_assert_eq!(action.permission(), route.permission, "{} checks the wrong permission", route.path);
            handle.act(action, who).await.map(|acted| (route.status, Json(acted)))
        };
        self.post::<Acted, P, B, _>(route, handler);
    }

    /// Adds a GET route that has a handler of its own.
    pub fn get<A: JsonSchema, P: RequestPart, Q: RequestPart, T: 'static>(
        &mut self,
        route: Route,
        handler: impl Handler<T, Handle>,
    ) {
        self.document.add_get::<A, P, Q>(route);
        self.serve(route, get(handler));
    }

    /// Adds a POST route that has a handler of its own.
    pub fn post<A: JsonSchema, P: RequestPart, B: RequestPart, T: 'static>(
        &mut self,
        route: Route,
        handler: impl Handler<T, Handle>,
    ) {
        self.document.add_post::<A, P, B>(route);
        self.serve(route, post(handler));
    }

    fn serve(&mut self, route: Route, handler: MethodRouter<Handle>) {
        let guarded = handler.route_layer(from_fn_with_state(route.permission, require_permission));
        self.router = std::mem::take(&mut self.router).route(route.path, guarded);
    }

    pub fn into_router(self) -> Router<Handle> {
        self.router
    }

    pub fn into_openapi(self) -> Value {
        self.document.finish()
    }
}

/// This is middleware so that a caller who lacks the role is refused before the body is read.
async fn require_permission(
    State(permission): State<Permission>,
    Extension(who): Extension<Principal>,
    request: Request,
    next: Next,
) -> Result<Response, Rejection> {
    authorize(&who, permission)?;
    Ok(next.run(request).await)
}
