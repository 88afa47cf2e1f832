//! Finds the autoscalers that cannot wait to be pruned, as they would undo the replicas that the manifests now give.

use super::other_steps::{SameSource, find_unwanted};
use crate::model::manifest::pods;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::{Inventory, Item};
use crate::steps::kubernetes::state::record::Entry;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// Lists those that a deployment of `entries` no longer has.
pub fn dropped_by(step: &StepContext, state: &StepState, entries: &[Entry]) -> Fallible<Vec<Address>> {
    if !step.prunes()? {
        return Ok(Vec::new());
    }
    let work = state.record().own_work().after(step, state.manifests(), entries.iter().map(Entry::key));
    let leaving = find_unwanted(step, state.inventory(), &work, SameSource::MayYetRun, is_autoscaler)?;
    in_the_way(step.api(), state.inventory(), entries, |item| leaving.contains(item.key()))
}

/// Lists the autoscalers that are leaving, and that scale a workload whose entry has replicas.
pub fn in_the_way(
    api: &Api,
    inventory: &Inventory,
    entries: &[Entry],
    is_leaving: impl Fn(&Item) -> bool,
) -> Fallible<Vec<Address>> {
    let has_replicas = |entry: &&Entry| !entry.object.body["spec"]["replicas"].is_null();
    let mut found = Vec::new();
    for item in inventory.items().iter().filter(|item| is_autoscaler(item) && is_leaving(item)) {
        let live = api.get(&item.address)?.unwrap_or_default();
        if entries.iter().filter(has_replicas).any(|entry| pods::scales(&live, &entry.key())) {
            found.push(item.address.clone());
        }
    }
    Ok(found)
}

fn is_autoscaler(item: &Item) -> bool {
    item.key().is("HorizontalPodAutoscaler")
}
