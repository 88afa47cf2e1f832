//! Changes a live object by a JSON patch, without overwriting what others write meanwhile.

use serde_json::{Value, json};

use crate::model::manifest::entries;
use crate::system::cluster::api::WriteMode;
use crate::system::cluster::{Address, Api, Patch};
use crate::system::progress::Fallible;

const MOST_CONFLICTS: usize = 8;

/// Sends the patch that `operations` makes from the live object, and returns the result.
///
/// If the object has changed meanwhile, it is read again and the patch is made anew. `operations` returns `None` when
/// there is nothing to change.
pub fn send(
    api: &Api,
    address: &Address,
    live: &Value,
    manager: &str,
    operations: impl Fn(&Value) -> Option<Vec<Value>>,
) -> Fallible<Value> {
    let mut live = live.clone();
    let mut conflicts = 0;
    while let Some(mut patch) = operations(&live) {
        let version = &live["metadata"]["resourceVersion"];
        patch.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
        match api.send_patch(address, Patch::Json, &patch.into(), manager, WriteMode::Persist) {
            Err(fault) if fault.code() == Some(409) && conflicts < MOST_CONFLICTS => conflicts += 1,
            result => return result,
        }
        live = api.require(address)?;
    }
    Ok(live)
}

/// Returns the operations that turn one object into the other.
pub fn between(live: &Value, wanted: &Value) -> Vec<Value> {
    let mut operations = between_maps("", live, wanted);
    // The metadata is patched key by key, so that the patch does not name a version that may be out of date.
    operations.extend(between_maps("/metadata", &live["metadata"], &wanted["metadata"]));
    operations
}

/// Replaces each field that differs as a whole, except for `metadata`.
fn between_maps(pointer: &str, live: &Value, wanted: &Value) -> Vec<Value> {
    let path = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
    let mut operations = Vec::new();
    for (key, value) in entries(wanted) {
        if key != "metadata" && live.get(key) != Some(value) {
            operations.push(json!({"op": "add", "path": path(key), "value": value}));
        }
    }
    for (key, _) in entries(live) {
        if wanted.get(key).is_none() {
            operations.push(json!({"op": "remove", "path": path(key)}));
        }
    }
    operations
}
