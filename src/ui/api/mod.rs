//! The HTTP API: a thin edge that checks who is calling and passes requests to the daemon.
//!
//! There are three families of routes, each with its own way to authenticate: `routes` for people's tokens, `hooks`
//! for webhooks, and `delegates`.

pub mod auth;
mod delegates;
mod errors;
mod extract;
pub mod files;
mod hooks;
mod metrics;
mod openapi;
mod routes;
pub mod server;
mod table;
pub mod tls;

use std::io;
use std::net::TcpListener;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Extension, Router, middleware};
use tokio::runtime::Runtime;

use crate::daemon::writer::Handle;
use crate::runner::delegate::protocol;

pub const PREFIX: &str = "/api/v1";

/// Serves the API and the dashboard on a thread of its own.
pub fn spawn(
    plain: TcpListener,
    secure: Option<(TcpListener, tls::Identity)>,
    handle: Handle,
    dashboard: Router,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let router = router(handle, dashboard);
    let slots = server::Slots::new();
    if let Some((listener, identity)) = secure {
        let listener = register(&runtime, listener)?;
        let acceptor = tls::acceptor(identity)?;
        runtime.spawn(server::serve(listener, Some(acceptor), router.clone(), slots.clone()));
    }
    let serve_plain = server::serve(register(&runtime, plain)?, None, router, slots);
    std::thread::Builder::new().name("api".into()).spawn(move || runtime.block_on(serve_plain))?;
    Ok(())
}

/// Hands a listener that is already bound to the runtime.
fn register(runtime: &Runtime, listener: TcpListener) -> io::Result<tokio::net::TcpListener> {
    listener.set_nonblocking(true)?;
    let _context = runtime.enter();
    tokio::net::TcpListener::from_std(listener)
}

fn router(handle: Handle, dashboard: Router) -> Router {
    let api = routes::table()
        .into_router()
        .fallback(errors::no_such_route)
        .layer(middleware::from_fn_with_state(handle.clone(), auth::authenticate));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::scrape).layer(Extension(metrics::Cache::default())))
        .nest(PREFIX, api)
        .nest("/hooks", hooks::router(handle.clone()).fallback(errors::no_such_route))
        .nest(protocol::PREFIX, delegates::router(handle.clone()))
        .with_state(handle)
        .merge(dashboard)
        .layer(middleware::from_fn(errors::catch_panic))
}

async fn readiness(State(handle): State<Handle>) -> (StatusCode, &'static str) {
    if handle.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

#[cfg(test)]
pub fn openapi() -> serde_json::Value {
    routes::table().into_openapi()
}
