//! The HTTP API: a thin edge that checks who is calling and passes requests to the daemon.

mod delegates;
mod extract;
pub mod files;
mod hooks;
mod metrics;
mod routes;
pub mod server;
mod table;
pub mod tls;

use crate::daemon::queries::ErrorBody;
use std::net::TcpListener;
use std::panic::AssertUnwindSafe;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::FutureExt;

use crate::base::text::word;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::writer::Handle;
use crate::system::access::{Principal, Role};

pub const PREFIX: &str = "/api/v1";

/// Serves the API and the dashboard on a thread of its own.
pub fn spawn(
    plain: TcpListener,
    secure: Option<(TcpListener, tls::Identity)>,
    handle: Handle,
    dashboard: Router,
) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let adopt = |listener: TcpListener| {
        listener.set_nonblocking(true)?;
        runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })
    };
    let api = routes::table().0.fallback(not_found).layer(middleware::from_fn_with_state(handle.clone(), authenticate));
    let probes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    let probes = probes.route("/metrics", get(metrics::scrape).layer(axum::Extension(metrics::Cache::default())));
    let router = probes.nest(PREFIX, api).nest("/hooks", hooks::router(handle.clone()).fallback(not_found));
    let router = router
        .nest(crate::runner::delegate::protocol::PREFIX, delegates::router(handle.clone()))
        .with_state(handle)
        .merge(dashboard)
        .layer(middleware::from_fn(catch_panic));
    let slots = server::Slots::new();
    if let Some((listener, identity)) = secure {
        runtime.spawn(server::serve(adopt(listener)?, Some(tls::acceptor(identity)?), router.clone(), slots.clone()));
    }
    let serve_plain = server::serve(adopt(plain)?, None, router, slots);
    std::thread::Builder::new().name("api".into()).spawn(move || runtime.block_on(serve_plain))?;
    Ok(())
}

/// Without this, a panic while a page is rendered would close the connection with no answer.
async fn catch_panic(request: Request, next: Next) -> Result<Response, Rejection> {
    AssertUnwindSafe(next.run(request)).catch_unwind().await.map_err(|_| Rejection::after_panic())
}

async fn ready(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    if handle.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

async fn not_found() -> Rejection {
    RejectionCode::NotFound
        .because("there is no such route", format!("the API is under {PREFIX}; `{PREFIX}/status` is a start"))
}

async fn authenticate(State(handle): State<Handle>, mut request: Request, next: Next) -> Result<Response, Rejection> {
    let principal = identify(&handle, request.headers())?;
    request.extensions_mut().insert(principal);
    Ok(next.run(request).await)
}

fn identify(handle: &Handle, headers: &HeaderMap) -> Result<Principal, Rejection> {
    let hint = "send `Authorization: Bearer TOKEN`, or set BELAY_TOKEN; the admin token is the file `token` in the state folder";
    hooks::signature::bearer(headers)
        .and_then(|token| handle.identify(token))
        .ok_or_else(|| RejectionCode::Unauthorized.because("the token is missing or wrong", hint))
}

pub fn allow(principal: Principal, role: Role) -> Result<Principal, Rejection> {
    if principal.has(role) {
        return Ok(principal);
    }
    Err(RejectionCode::Forbidden.because(
        format!("this needs the role `{}`, which `{}` lacks", word(&role), principal.name),
        format!("an admin can make a token that has it, with `belay token create NAME --role {}`", word(&role)),
    ))
}

impl RejectionCode {
    pub fn status(self) -> StatusCode {
        match self {
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::Invalid => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Conflict => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let advice = match self.code {
            RejectionCode::Unauthorized => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            RejectionCode::TooMany => Some([(header::RETRY_AFTER, "5")]),
            _ => None,
        };
        (self.code.status(), advice, Json(ErrorBody { error: self })).into_response()
    }
}

#[cfg(test)]
pub fn openapi() -> serde_json::Value {
    routes::table().1
}
