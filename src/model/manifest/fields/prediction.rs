//! Merges a manifest into a live object as server-side apply would.
//!
//! The server cannot try a takeover and an apply in one dry run, and cannot apply a list that repeats a key. For those,
//! belay merges here and has the server check the result and fill in its defaults.

use serde_json::{Map, Value};

use super::set;
use crate::model::manifest::{array, entries};

/// `ours` and `theirs` are the sets of fields of the applier and of everyone else.
pub fn merged(live: &Value, manifest: &Value, ours: &Value, theirs: &Value) -> Value {
    match (live, manifest) {
        (Value::Object(_), Value::Object(_)) if !is_atomic(ours, theirs) => merged_map(live, manifest, ours, theirs),
        (Value::Array(_), Value::Array(_)) => merged_list(live, manifest, ours, theirs),
        _ => manifest.clone(),
    }
}

fn is_atomic(ours: &Value, theirs: &Value) -> bool {
    (set::is_whole(ours) || set::is_whole(theirs)) && set::children(ours).chain(set::children(theirs)).next().is_none()
}

/// Returns what is left of a value that the manifest does not have.
fn remainder(live: &Value, ours: &Value, theirs: &Value) -> Value {
    if set::children(ours).next().is_none() {
        return live.clone();
    }
    match live {
        Value::Object(_) => merged_map(live, &Value::Null, ours, theirs),
        Value::Array(_) => merged_list(live, &Value::Null, ours, theirs),
        _ => live.clone(),
    }
}

fn merged_map(live: &Value, manifest: &Value, ours: &Value, theirs: &Value) -> Value {
    let mut result = Map::new();
    for (name, wanted) in entries(manifest) {
        let key = format!("f:{name}");
        result.insert(name.clone(), merged(&live[name], wanted, &ours[&key], &theirs[&key]));
    }
    for (name, present) in entries(live).filter(|(name, _)| manifest.get(name).is_none()) {
        let key = format!("f:{name}");
        if ours.get(&key).is_none() || theirs.get(&key).is_some() {
            result.insert(name.clone(), remainder(present, &ours[&key], &theirs[&key]));
        }
    }
    result.into()
}

fn merged_list(live: &Value, manifest: &Value, ours: &Value, theirs: &Value) -> Value {
    // A list whose items have no owners of their own is replaced whole.
    let Some((sample, _)) = set::children(ours).chain(set::children(theirs)).next() else { return manifest.clone() };
    let keys: Value = sample.strip_prefix("k:").and_then(|keys| keys.parse().ok()).unwrap_or_default();
    let owners = |item: &Value| [ours, theirs].map(|all| set::item(all, item).map_or(&Value::Null, |(_, inner)| inner));
    let mut result = Vec::new();
    for wanted in array(manifest) {
        let present = array(live).iter().find(|present| is_same_item(&keys, present, wanted)).unwrap_or(&Value::Null);
        let [ours, theirs] = owners(present);
        result.push(merged(present, wanted, ours, theirs));
    }
    for (index, present) in array(live).iter().enumerate() {
        let [ours, theirs] = owners(present);
        let is_dropped = set::is_member(ours) && !set::is_member(theirs);
        if !is_dropped && !array(manifest).iter().any(|wanted| is_same_item(&keys, present, wanted)) {
            result.insert(index.min(result.len()), remainder(present, ours, theirs));
        }
    }
    result.into()
}

/// `keys` is a map with the list's keys, or null for a list of scalars.
fn is_same_item(keys: &Value, present: &Value, wanted: &Value) -> bool {
    if keys.is_null() {
        return present == wanted;
    }
    entries(keys).all(|(name, _)| match wanted.get(name) {
        None if name == "protocol" => present[name] == "TCP",
        None => true,
        Some(value) => present[name] == *value,
    })
}
