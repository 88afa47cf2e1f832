//! PagerDuty's Events API v2. Trouble is an alert, which belay resolves; the rest are change events, which page nobody.

use serde_json::{Value, json};

use super::{Message, Tone};
use crate::base::snapshot::ObjectId;
use crate::model::entities::Occasion;

/// Returns the route under `/v2`, and the body. `source` tells this daemon from others that share the key.
pub fn pagerduty(message: &Message, key: &str, source: &str, link: Option<&str>) -> (&'static [&'static str], Value) {
    let notice = &message.notice;
    let links = Vec::from_iter(link.map(|url| json!({"href": url, "text": "Open in belay"})));
    let mut payload =
        json!({"summary": notice.title, "source": source, "timestamp": notice.at, "custom_details": notice});
    let Some(alert) = &message.alert else {
        return (&["v2", "change", "enqueue"], json!({"routing_key": key, "payload": payload, "links": links}));
    };
    let dedup_key = format!("belay-{}", ObjectId::sha256(format!("{source}\n{}", json!(alert)).as_bytes()));
    if notice.event == Occasion::Recovery {
        return (&["v2", "enqueue"], json!({"routing_key": key, "event_action": "resolve", "dedup_key": dedup_key}));
    }
    payload["severity"] = match notice.tone {
        Tone::Critical => "critical",
        Tone::Bad => "error",
        _ if notice.event == Occasion::Approval => "info",
        _ => "warning",
    }
    .into();
    payload["class"] = json!(notice.event);
    if let [target] = &notice.targets[..] {
        (payload["component"], payload["group"]) = (json!(target.service), json!(target.environment));
    }
    let body = json!({"routing_key": key, "event_action": "trigger", "dedup_key": dedup_key, "payload": payload, "client": "belay", "links": links});
    (&["v2", "enqueue"], body)
}
