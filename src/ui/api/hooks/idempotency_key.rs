//! Finds the idempotency key of a webhook, by which belay recognises a delivery that is sent again.
//!
//! This only reads the key. `daemon/writer/triggers/webhooks.rs` looks it up, and makes a call that is sent twice start
//! only one run. `daemon/writer/triggers/deliveries.rs` stores it with the delivery.

use axum::http::{HeaderMap, HeaderValue};

use crate::system::rejection::{Rejection, RejectionCode};

/// In the order of preference. Gitea sends GitHub's headers as well as its own.
const KEY_HEADERS: [&str; 6] =
    ["idempotency-key", "x-gitea-delivery", "x-github-delivery", "x-gitlab-event-uuid", "x-request-uuid", "webhook-id"];
const LONGEST_KEY: usize = 255;

/// Returns the key that the sender has given its call, or `None` if it has given none.
pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, Rejection> {
    let Some(value) = key_header(headers) else { return Ok(None) };
    match value.to_str() {
        Ok("") => Ok(None),
        Ok(key) if key.len() <= LONGEST_KEY => Ok(Some(key.to_owned())),
        _ => Err(RejectionCode::Invalid.because("the delivery's key is not 1 to 255 ASCII characters", "use a UUID")),
    }
}

fn key_header(headers: &HeaderMap) -> Option<&HeaderValue> {
    if let Some(value) = KEY_HEADERS.iter().find_map(|name| headers.get(*name)) {
        return Some(value);
    }
    // Proxies set X-Request-Id too, so it counts only beside Bitbucket's own header.
    let is_bitbucket = headers.contains_key("x-event-key");
    if is_bitbucket { headers.get("x-request-id") } else { None }
}
