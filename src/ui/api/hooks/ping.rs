//! Recognises what a sender posts only to see whether a webhook answers.

use axum::http::HeaderMap;
use serde_json::Value;

/// Senders name the kind of event in a header such as `X-GitHub-Event` or Bitbucket's `X-Event-Key`.
const EVENT_HEADER_ENDINGS: [&str; 3] = ["-event", "-event-key", "-event-type"];

pub fn is_ping(headers: &HeaderMap, payload: &Value) -> bool {
    for (name, value) in headers {
        let names_the_event = EVENT_HEADER_ENDINGS.iter().any(|ending| name.as_str().ends_with(ending));
        if !names_the_event {
            continue;
        }
        let event = value.to_str().unwrap_or_default();
        // GitHub says `ping`, and Bitbucket Data Center `diagnostics:ping`.
        if event.rsplit([':', '.']).next() == Some("ping") {
            return true;
        }
        // The test delivery of Gitea, Forgejo and Gogs is a push that moves nothing.
        if event == "push" && payload["before"].is_string() && payload["before"] == payload["after"] {
            return true;
        }
    }
    false
}
