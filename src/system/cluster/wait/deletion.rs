//! Waits for a deletion to take effect.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::model::manifest::variants::{COLOUR, TRACK};
use crate::model::manifest::{Key, array, text};
use crate::system::cluster::{Address, Api, workload};
use crate::system::progress::Fallible;

const LONGEST_WAIT_FOR_PODS: Duration = Duration::from_secs(10);

/// Waits until the finalizers of a deleted object are done, and the object is gone or another has taken its name.
pub fn await_deletion(api: &Api, address: &Address, deleted: &Value) -> Fallible<()> {
    let start = Instant::now();
    let mut has_announced = false;
    while let Some(live) = api.get(address)?
        && live["metadata"]["uid"] == deleted["metadata"]["uid"]
    {
        let held_by = describe_finalizers(&live);
        if start.elapsed() > api.patience() {
            return Err(format!("{} is still being deleted{held_by}; try again once it is gone", address.key).into());
        }
        if !has_announced {
            api.observer.say(&format!("waiting for {} to be deleted{held_by}", address.key));
            has_announced = true;
        }
        api.observer.pause(Duration::from_millis(250))?;
    }
    Ok(())
}

fn describe_finalizers(live: &Value) -> String {
    let finalizers = array(&live["metadata"]["finalizers"]).iter().chain(array(&live["spec"]["finalizers"]));
    let names = finalizers.map(text).collect::<Vec<_>>().join(", ");
    if names.is_empty() { String::new() } else { format!(", held by the finalizer {names}") }
}

/// Waits, for a moment at most, until the pods of a deleted canary or colour have been told to stop.
pub fn await_pods_terminating(api: &Api, deleted: &Value) -> Fallible<()> {
    // Without a colour or a track in the selector, a workload's pods cannot be told from its successor's.
    let selector = &deleted["spec"]["selector"]["matchLabels"];
    let is_variant = selector[TRACK].is_string() || selector[COLOUR].is_string();
    if !Key::of(deleted).is("Deployment") || !is_variant {
        return Ok(());
    }
    let start = Instant::now();
    while start.elapsed() < LONGEST_WAIT_FOR_PODS {
        let pods = workload::list_selected(api, deleted, "v1", "Pod")?;
        if pods.iter().all(|pod| !pod["metadata"]["deletionTimestamp"].is_null()) {
            break;
        }
        api.observer.pause(Duration::from_millis(100))?;
    }
    Ok(())
}
