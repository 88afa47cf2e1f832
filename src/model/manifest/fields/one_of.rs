//! Finds the live fields that cannot stand beside a manifest's, such as `rollingUpdate` beside `type: Recreate`.
//!
//! Server-side apply would keep one that is a default or someone else's, and the server would then refuse the object.

use serde_json::{Map, Value};

use super::set;
use crate::model::manifest::{array, entries, text};

const HANDLERS: [&str; 5] = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"];

/// Returns a set of fields. `owned` has all that anyone owns, and `ours` those of whoever applies the manifest.
pub fn displaced(manifest: &Value, live: &Value, owned: &Value, ours: &Value) -> Value {
    let inside = within("spec", &manifest["spec"], &live["spec"], &owned["f:spec"], &ours["f:spec"]);
    let mut found = Map::new();
    add(&mut found, "f:spec", inside);
    found.into()
}

/// `parent` is the key of the map that `manifest` is, or of the list that it is in.
fn within(parent: &str, manifest: &Value, live: &Value, owned: &Value, ours: &Value) -> Value {
    let mut found = Map::new();
    for item in array(live).iter().filter(|item| item["name"].is_string()) {
        let wanted = array(manifest).iter().find(|wanted| wanted["name"] == item["name"]);
        if let Some(wanted) = wanted
            && let Some((key, owned)) = set::item(owned, item)
        {
            add(&mut found, key, within(parent, wanted, item, owned, &ours[key]));
        }
    }
    for (name, present) in entries(live) {
        let key = format!("f:{name}");
        if let Some(wanted) = manifest.get(name) {
            add(&mut found, &key, within(name, wanted, present, &owned[&key], &ours[&key]));
            continue;
        }
        // The defaults that someone else owns in a probe are not a valid probe by themselves.
        let is_dropped_probe = name.ends_with("Probe") && ours.get(&key).is_some();
        if is_dropped_probe || is_displaced(name, parent, manifest) {
            found.insert(key.clone(), set::with_itself(&owned[&key]));
        }
    }
    found.into()
}

fn add(set: &mut Map<String, Value>, key: &str, inner: Value) {
    if !set::is_empty(&inner) {
        set.insert(key.to_owned(), inner);
    }
}

/// Tells whether the map `manifest`, which lacks the field `name`, has chosen something in its place.
fn is_displaced(name: &str, parent: &str, manifest: &Value) -> bool {
    let is_choice = |choices: &[&str]| choices.contains(&name) && choices.iter().any(|key| manifest.get(key).is_some());
    match parent {
        "strategy" | "updateStrategy" => {
            name == "rollingUpdate" && ["Recreate", "OnDelete"].contains(&text(&manifest["type"]))
        }
        "seccompProfile" | "appArmorProfile" => {
            name == "localhostProfile" && ["RuntimeDefault", "Unconfined"].contains(&text(&manifest["type"]))
        }
        "livenessProbe" | "readinessProbe" | "startupProbe" | "postStart" | "preStop" => is_choice(&HANDLERS),
        "env" => is_choice(&["value", "valueFrom"]),
        "valueFrom" => is_choice(&["configMapKeyRef", "secretKeyRef", "fieldRef", "resourceFieldRef"]),
        "port" => is_choice(&["name", "number"]),
        "spec" => is_choice(&["minAvailable", "maxUnavailable"]),
        // A volume has its name and one source.
        "volumes" => entries(manifest).count() == 2 && manifest["name"].is_string(),
        _ => false,
    }
}
