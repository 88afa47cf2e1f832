//! Keeps the hash of a workload's configuration from restarting pods that have that configuration already.
//!
//! The pods of a workload that was taken over have no hash in their template. Everything here is pure.

use serde_json::Value;

use crate::model::manifest::fields::config_hash;
use crate::model::manifest::{CONFIG_HASH, Object, pods};
use crate::steps::kubernetes::state::inventory::Inventory;

/// Moves each hash that would be a needless change from the pod template to the workload. `all_live` has each object
/// as it is in the cluster, in the same order.
pub fn avoid_needless(inventory: &Inventory, objects: &mut [Object], all_live: &[Option<Value>]) {
    config_hash::spare_pods(objects, all_live);
    for (index, live) in all_live.iter().enumerate() {
        if let Some(live) = live
            && returns_to_found_pods(inventory, &objects[index], live, objects)
        {
            move_hash_to_workload(&mut objects[index]);
        }
    }
}

/// Returns the hash in a workload's pod template.
pub fn template_hash(workload: &Value) -> Option<&str> {
    workload["spec"]["template"]["metadata"]["annotations"][CONFIG_HASH].as_str()
}

/// Tells whether a workload goes back to the configuration that it was found with, as in a rollback. Some of the pods
/// from then may still be running, and only a template without the hash is theirs.
fn returns_to_found_pods(inventory: &Inventory, workload: &Object, live: &Value, objects: &[Object]) -> bool {
    let Some(wanted) = template_hash(&workload.body) else { return false };
    let found = inventory.item(&workload.key()).and_then(|item| item.found_config_hash.as_deref());
    if found != Some(wanted) {
        return false;
    }
    // The template must change all the same, or the pods that have other configuration would stay.
    match template_hash(live) {
        Some(running) => running != wanted,
        None => pods::configuration(&Object::new(live.clone(), ""), objects).is_empty(),
    }
}

fn move_hash_to_workload(workload: &mut Object) {
    let Some(Value::Object(metadata)) = workload.body.pointer_mut("/spec/template/metadata") else { return };
    let Some(Value::Object(annotations)) = metadata.get_mut("annotations") else { return };
    let Some(Value::String(hash)) = annotations.remove(CONFIG_HASH) else { return };
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    workload.annotate(CONFIG_HASH, &hash);
}
