//! The dashboard: pages that the daemon renders, and small scripts that keep them up to date.
//!
//! Every page and form works without those. maud escapes all text, and the pages' policy lets nothing else run.

mod actions;
mod components;
mod layout;
mod live;
mod login;
mod oidc;
mod pages;
mod submissions;
mod visitor;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};

pub use oidc::Oidc;

use crate::base::snapshot::ObjectId;
use crate::daemon::writer::Handle;

pub struct Settings {
    pub lifetime: Duration,
    pub oidc: Option<Oidc>,
}

#[derive(Clone)]
struct Site {
    handle: Handle,
    settings: Arc<Settings>,
    submissions: Arc<submissions::Submissions>,
}

macro_rules! asset {
    ($name:literal) => {
        ($name, include_str!(concat!("assets/", $name)))
    };
    ($name:literal of $($part:literal),+) => {
        ($name, concat!($(include_str!(concat!("assets/", $part, ".css"))),+))
    };
}

/// Each file's name and content.
const ASSETS: [(&str, &str); 10] = [
    asset!("app.css" of "base", "frame", "status", "grid", "run", "charts", "narrow"),
    asset!("app.js"),
    asset!("forms.js"),
    asset!("keys.js"),
    asset!("live.js"),
    asset!("logs.js"),
    asset!("morph.js"),
    asset!("shared.js"),
    asset!("theme.js"),
    asset!("icon.svg"),
];

/// Assets are under a hash of their content, so a browser may keep them, and still sees an upgrade.
static ASSET_FOLDER: LazyLock<String> = LazyLock::new(|| {
    format!("/assets/{:.12}", ObjectId::sha256(ASSETS.map(|(.., text)| text).concat().as_bytes()).to_string())
});

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn router(handle: Handle, settings: Settings) -> Router {
    let assets = ASSETS.into_iter().fold(Router::new(), |router, (name, text)| {
        let kind = match name.rsplit('.').next() {
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            _ => "image/svg+xml",
        };
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "public, max-age=31536000, immutable")];
        router.route(&format!("{}/{name}", *ASSET_FOLDER), get(async move || (headers, text)))
    });
    assets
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
        .layer(map_response(async |mut response: Response| {
            let guards = [
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::REFERRER_POLICY, "same-origin"),
                (header::CACHE_CONTROL, "no-store"),
            ];
            guards.into_iter().for_each(|(name, value)| {
                _ = response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value))
            });
            response
        }))
        .with_state(Site { handle, settings: settings.into(), submissions: Arc::default() })
}
