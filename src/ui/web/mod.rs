//! The dashboard: pages that the daemon renders, and small scripts that keep them up to date.
//!
//! Every page and form works without the scripts. maud escapes all text, and the content security policy lets no other
//! script run.

mod actions;
mod assets;
mod components;
mod cookies;
mod csrf;
mod form;
mod layout;
mod live;
mod login;
mod oidc;
mod pages;
mod paging;
mod submissions;
mod text;
mod urls;
mod viewer;
mod visitor;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};

pub use oidc::Oidc;

use self::cookies::Cookies;
use self::submissions::Submissions;
use crate::daemon::writer::Handle;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                                       connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// How people log in to the dashboard.
pub struct Settings {
    /// How long a login lasts.
    pub lifetime: Duration,
    pub oidc: Option<Oidc>,
}

/// The state that all of the dashboard's handlers share.
#[derive(Clone)]
struct Site {
    handle: Handle,
    settings: Arc<Settings>,
    cookies: Arc<Cookies>,
    submissions: Arc<Submissions>,
}

impl Site {
    /// Returns `--public-url`, or an empty string if that is not set.
    fn public_url(&self) -> &str {
        self.handle.public_url.as_deref().unwrap_or_default()
    }
}

pub fn router(handle: Handle, settings: Settings) -> Router {
    let cookies = Cookies::new(handle.folder.path(), handle.public_url.as_deref());
    let site = Site { handle, settings: Arc::new(settings), cookies: Arc::new(cookies), submissions: Arc::default() };
    assets::router()
        .route("/", get(pages::overview))
        .route("/runs", get(pages::runs))
        .route("/runs/{run}", get(pages::run))
        .route("/runs/{run}/logs/{attempt}", get(live::log))
        .route("/runs/{run}/logs/{attempt}/all", get(live::whole_log))
        .route("/start", get(pages::start))
        .route("/target", get(pages::target))
        .route("/dora", get(pages::dora))
        .route("/schedule", get(pages::schedule))
        .route("/problems", get(pages::problems))
        .route("/audit", get(pages::audit))
        .route("/changes", get(live::changes))
        .route("/do/{action}", post(actions::submit))
        .route("/login", get(login::page).post(login::with_token))
        .route("/login/once", get(login::with_link))
        .route("/login/oidc", get(oidc::begin))
        .route("/login/callback", get(oidc::finish))
        .route("/logout", post(login::log_out))
        .fallback(layout::not_found)
        .layer(map_response(add_security_headers))
        .with_state(site)
}

/// A header that the handler has set stays, as the assets' `Cache-Control` does.
async fn add_security_headers(mut response: Response) -> Response {
    let defaults = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in defaults {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
