//! The HTTP API: a thin edge that checks the token and passes requests to the daemon.

mod extract;
mod routes;

use std::net::TcpListener;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

pub use routes::read_log;

use crate::daemon::Handle;
use crate::report::{Rejection, RejectionCode};

pub const PREFIX: &str = "/api/v1";

/// The body of every response that is not a success.
#[derive(Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: Rejection,
}

/// Who made a request.
#[derive(Clone)]
struct Actor(String);

/// Serves the API on a thread of its own.
pub fn spawn(listener: TcpListener, handle: Handle, token: String) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let api =
        routes::router().fallback(not_found).layer(middleware::from_fn_with_state(Arc::from(token), authenticate));
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .nest(PREFIX, api)
        .fallback(not_found);
    std::thread::Builder::new().name("api".into()).spawn(move || {
        if let Err(error) = runtime.block_on(axum::serve(listener, router.with_state(handle)).into_future()) {
            tracing::error!("the API has stopped: {error}");
        }
    })?;
    Ok(())
}

async fn ready(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    if handle.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

async fn not_found() -> Rejection {
    RejectionCode::NotFound
        .because("there is no such route", format!("the API is under {PREFIX}; `{PREFIX}/status` is a start"))
}

async fn authenticate(State(token): State<Arc<str>>, mut request: Request, next: Next) -> Result<Response, Rejection> {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given =
        header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, given)| given.trim());
    if !bool::from(given.as_bytes().ct_eq(token.as_bytes())) {
        let hint = "send `Authorization: Bearer TOKEN`, or set BELAY_TOKEN; the admin token is the file `token` in the state folder";
        return Err(RejectionCode::Unauthorized.because("the token is missing or wrong", hint));
    }
    request.extensions_mut().insert(Actor("admin".to_owned()));
    Ok(next.run(request).await)
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let status = match self.code {
            RejectionCode::Unauthorized => StatusCode::UNAUTHORIZED,
            RejectionCode::NotFound => StatusCode::NOT_FOUND,
            RejectionCode::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            RejectionCode::Conflict => StatusCode::CONFLICT,
            RejectionCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(ErrorBody { error: self })).into_response()
    }
}
