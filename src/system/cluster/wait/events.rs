//! Reads Kubernetes events. A login that may not read them sees none.

use serde_json::Value;

use crate::model::manifest::text;
use crate::system::cluster::workload::empty_if_forbidden;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// Lists an object's events, oldest first.
pub(super) fn of_object(api: &Api, object: &Value) -> Fallible<Vec<Value>> {
    let metadata = &object["metadata"];
    matching(api, text(&metadata["namespace"]), &format!("involvedObject.uid={}", text(&metadata["uid"])))
}

/// Lists the events that a field selector matches, oldest first.
pub(super) fn matching(api: &Api, namespace: &str, selector: &str) -> Fallible<Vec<Value>> {
    let listed = api.list(&Address::new("v1", "Event", namespace, ""), &[("fieldSelector", selector)]);
    let mut events = empty_if_forbidden(listed)?;
    events.sort_by(|a, b| time_of(a).cmp(time_of(b)));
    Ok(events)
}

fn time_of(event: &Value) -> &str {
    event["lastTimestamp"].as_str().unwrap_or(text(&event["eventTime"]))
}
