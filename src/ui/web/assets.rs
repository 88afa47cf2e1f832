//! Serves the styles, scripts and icon in `assets/`, which are built into the binary.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header;
use axum::routing::get;

use super::Site;
use crate::base::snapshot::ObjectId;

struct Asset {
    name: &'static str,
    content: &'static str,
}

/// Includes one file, or several style sheets joined under one name.
macro_rules! asset {
    ($name:literal) => {
        Asset { name: $name, content: include_str!(concat!("assets/", $name)) }
    };
    ($name:literal of $($part:literal),+) => {
        Asset { name: $name, content: concat!($(include_str!(concat!("assets/", $part, ".css"))),+) }
    };
}

const ASSETS: [Asset; 10] = [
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

/// The folder is named by a hash of all the assets, so a browser may cache them forever and still see an upgrade.
static FOLDER: LazyLock<String> = LazyLock::new(|| {
    let contents = ASSETS.map(|asset| asset.content).concat();
    let hash = ObjectId::sha256(contents.as_bytes()).to_string();
    format!("/assets/{hash:.12}")
});

pub fn url(name: &str) -> String {
    format!("{}/{name}", *FOLDER)
}

pub fn router() -> Router<Site> {
    let mut router = Router::new();
    for Asset { name, content } in ASSETS {
        let headers = [
            (header::CONTENT_TYPE, content_type(name)),
            (header::CACHE_CONTROL, "public, max-age=31536000, immutable"),
        ];
        router = router.route(&url(name), get(async move || (headers, content)));
    }
    router
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    }
}
