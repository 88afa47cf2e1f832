//! Compares what a deployment would write with the cluster, for `belay diff` and the diff step.

use std::time::Duration;

use serde_json::{Value, json};

use super::desired;
use crate::model::catalog::TargetId;
use crate::model::manifest::diff::Difference;
use crate::steps::kubernetes::context::Connection;
use crate::steps::kubernetes::render::Renderer;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::record::Entry;
use crate::steps::kubernetes::strategies::colours::colour_of;
use crate::steps::kubernetes::summary::{self, read_back};
use crate::system::cluster::{self, Api};
use crate::system::progress::{Fallible, Unobserved};
use crate::system::state_folder::StateFolder;

/// Whether the rendered objects have the real values of their secrets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SecretValues {
    Known,
    Unknown,
}

/// Compares a preview with its cluster. With the daemon's state, it also finds what would be pruned.
pub fn differences(renderer: &Renderer, target: &TargetId, state: Option<&StateFolder>) -> Fallible<Vec<Difference>> {
    let Connection { api, namespace } = Connection::open(renderer, None, &Unobserved, Duration::ZERO)?;
    let mut inventory = Inventory::default();
    if let Some(folder) = state {
        inventory = Inventory::load(folder, target).unwrap_or_default();
        if let Some(summary) = summary::read(&api, inventory.owner(), &namespace, None)? {
            read_back::catch_up(&api, &mut inventory, summary, None)?;
        }
    }
    let entries = desired::pending(renderer, &api, &namespace, 0)?;
    compare(&api, &entries, &inventory, SecretValues::Unknown)
}

/// What a deployment would prune is among the differences.
pub fn compare(
    api: &Api,
    entries: &[Entry],
    inventory: &Inventory,
    secrets: SecretValues,
) -> Fallible<Vec<Difference>> {
    let mut differences = cluster::compare(api, &super::with_managers(entries), secrets == SecretValues::Known)?;
    let is_coloured = entries.iter().any(|entry| entry.side.is_some());
    for item in inventory.items().iter().filter(|item| is_dropped(item, entries)) {
        let Some(live) = api.find(&item.address)? else { continue };
        // The stage Service is not among the entries, and stays.
        if is_coloured && !colour_of(&live).is_empty() {
            continue;
        }
        let key = item.key();
        // Helm's objects do not say which of their fields are secret.
        let shown = if item.helm.is_some() { json!({"kind": key.kind, "metadata": {"name": key.name}}) } else { live };
        differences.push(Difference::new(key.clone(), &shown, &Value::Null, &[]));
    }
    Ok(differences)
}

/// Tells whether the same step has applied an object, no longer has it, and would prune it.
fn is_dropped(item: &Item, entries: &[Entry]) -> bool {
    let is_of_this_step = entries.first().is_none_or(|entry| entry.applier.source == item.applier.source);
    is_of_this_step
        && item.part == Part::Main
        && !item.is_inherited
        && !item.key().holds_data()
        && entries.iter().all(|entry| entry.key() != *item.key())
}
