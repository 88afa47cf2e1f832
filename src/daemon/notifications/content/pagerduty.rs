//! PagerDuty's Events API v2. Trouble is an alert, which belay resolves; the rest are change events, which page nobody.

use serde_json::{Value, json};

use super::{Message, Tone};
use crate::base::snapshot::ObjectId;
use crate::model::entities::Occasion;

/// A request to PagerDuty.
pub struct PagerDutyEvent {
    pub path: &'static [&'static str],
    pub body: Value,
}

/// Returns the request for a message. `source` tells this daemon from others that share the key.
pub fn pagerduty(message: &Message, key: &str, source: &str, link: Option<&str>) -> PagerDutyEvent {
    let summary = &message.summary;
    let links = Vec::from_iter(link.map(|url| json!({"href": url, "text": "Open in belay"})));
    let mut payload =
        json!({"summary": summary.title, "source": source, "timestamp": summary.at, "custom_details": summary});
    let Some(alert) = &message.alert else {
        let body = json!({"routing_key": key, "payload": payload, "links": links});
        return PagerDutyEvent { path: &["v2", "change", "enqueue"], body };
    };
    // PagerDuty pairs a `resolve` with its `trigger` by this key, so one alert must always give the same key.
    let dedup_key = format!("belay-{}", ObjectId::sha256(format!("{source}\n{}", json!(alert)).as_bytes()));
    if summary.event == Occasion::Recovery {
        let body = json!({"routing_key": key, "event_action": "resolve", "dedup_key": dedup_key});
        return PagerDutyEvent { path: &["v2", "enqueue"], body };
    }
    let severity = match summary.tone {
        Tone::Critical => "critical",
        Tone::Bad => "error",
        _ if summary.event == Occasion::Approval => "info",
        _ => "warning",
    };
    payload["severity"] = severity.into();
    payload["class"] = json!(summary.event);
    if let [target] = &summary.targets[..] {
        payload["component"] = json!(target.service);
        payload["group"] = json!(target.environment);
    }
    let body = json!({
        "routing_key": key,
        "event_action": "trigger",
        "dedup_key": dedup_key,
        "payload": payload,
        "client": "belay",
        "links": links,
    });
    PagerDutyEvent { path: &["v2", "enqueue"], body }
}
