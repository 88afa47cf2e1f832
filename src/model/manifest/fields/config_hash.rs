//! Keeps the pods of a workload that belay takes over, for as long as their configuration stays the same.
//!
//! Adding the hash of that configuration to the pod template would restart them. So it is noted on the workload itself,
//! and goes into the template only once it has changed.

use serde_json::Value;

use crate::model::manifest::{CONFIG_HASH, Key, OWNER, Object, entries, pods, put};

const IN_TEMPLATE: [&str; 5] = ["spec", "template", "metadata", "annotations", CONFIG_HASH];
const ON_WORKLOAD: [&str; 3] = ["metadata", "annotations", CONFIG_HASH];

fn at<'a>(object: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(object, |value, key| value.get(key))
}

fn is_hashed(workload: &Value) -> bool {
    at(workload, &IN_TEMPLATE).is_some()
}

/// `live` has each object as it is in the cluster, in the same order.
pub fn spare_pods(objects: &mut [Object], live: &[Option<Value>]) {
    for index in 0..objects.len() {
        let Some(running) = &live[index] else { continue };
        if is_hashed(&objects[index].body)
            && !is_hashed(running)
            && has_current_configuration(&objects[index], running, objects, live)
            && let Some(hash) = take(&mut objects[index].body, &IN_TEMPLATE)
        {
            put(&mut objects[index].body, &ON_WORKLOAD, hash);
        }
    }
}

fn has_current_configuration(workload: &Object, running: &Value, objects: &[Object], live: &[Option<Value>]) -> bool {
    if let Some(noted) = at(running, &ON_WORKLOAD) {
        return at(&workload.body, &IN_TEMPLATE) == Some(noted);
    }
    let configuration = pods::configuration(workload, objects);
    let found = |wanted: &Object| live.iter().flatten().find(|live| Key::of(live) == wanted.key());
    !configuration.is_empty() && configuration.iter().all(|wanted| is_as_found(wanted, found(wanted)))
}

/// One that belay has written may have been changed by a try that never got as far as the workload.
fn is_as_found(wanted: &Object, live: Option<&Value>) -> bool {
    let Some(live) = live else { return false };
    let is_same = |field: &str| entries(&wanted.body[field]).eq(entries(&live[field]));
    live["metadata"]["annotations"][OWNER].is_null() && is_same("data") && is_same("binaryData")
}

/// Gives a workload the hash that the live one has, for when its own cannot be worked out.
pub fn assume_unchanged(workload: &mut Value, live: &Value) {
    if is_hashed(workload)
        && let Some(hash) = at(live, &IN_TEMPLATE).or(at(live, &ON_WORKLOAD))
    {
        put(workload, &IN_TEMPLATE, hash.clone());
    }
}

/// Puts a hash that is noted on a workload back where a render has it.
pub fn as_rendered(workload: &mut Value) {
    if let Some(hash) = take(workload, &ON_WORKLOAD) {
        put(workload, &IN_TEMPLATE, hash);
    }
}

/// Removes a field, and the map that it was in if it was the only one.
fn take(value: &mut Value, path: &[&str]) -> Option<Value> {
    let (first, rest) = path.split_first()?;
    let fields = value.as_object_mut()?;
    if rest.is_empty() {
        return fields.remove(*first);
    }
    let taken = take(fields.get_mut(*first)?, rest)?;
    if entries(&fields[*first]).next().is_none() {
        fields.remove(*first);
    }
    Some(taken)
}
