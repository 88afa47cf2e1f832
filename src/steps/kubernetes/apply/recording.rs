//! Notes a deployment in its release's record, at its start and at its end.

use std::collections::BTreeSet;

use super::waves;
use crate::model::manifest::hooks::Hook;
use crate::model::manifest::{Key, Object};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::prune::other_steps::{SameSource, find_unwanted};
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::manifests::Manifests;
use crate::steps::kubernetes::state::outputs::Outputs;
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

/// How much of its target a step's objects stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// All of it, but for what other steps apply.
    Whole,
    /// Only what steps with the same source have applied before.
    OwnSource,
}

/// Notes a step's hooks, objects and secrets. The caller saves the record.
pub fn record_deployment(
    step: &StepContext,
    state: &mut StepState,
    entries: Vec<Entry>,
    coverage: Coverage,
) -> Fallible<()> {
    let StateParts { manifests, inventory, record, .. } = state.parts();
    record_hooks(step, manifests, inventory, record);
    record_objects(step, manifests, inventory, record, entries, coverage)?;
    record.note_secret_sources(step);
    Ok(())
}

/// Puts the hooks in the record, for a rollback or a removal to run. What has become a hook since it was applied
/// as an ordinary object leaves the inventory, so that it is not pruned.
fn record_hooks(step: &StepContext, manifests: &Manifests, inventory: &mut Inventory, record: &mut Record) {
    if !manifests.is_rendered() {
        return;
    }
    let recorded = record.entries().iter().filter(|entry| entry.helm.is_none()).map(|entry| &entry.object);
    let once_ordinary = recorded.filter(|object| Hook::of(object).is_some());
    let mut hook_keys: BTreeSet<Key> = manifests.hooks().iter().chain(once_ordinary).map(Object::key).collect();
    for object in manifests.objects() {
        hook_keys.remove(&object.key());
    }
    inventory.forget(|item| !item.is_inherited && hook_keys.contains(item.key()));
    record.set_hooks(step.inputs().applier().source, manifests.hooks().to_vec());
}

/// Makes these all that the step has applied. What it covers and no longer has leaves the record.
pub fn record_objects(
    step: &StepContext,
    manifests: &Manifests,
    inventory: &Inventory,
    record: &mut Record,
    entries: Vec<Entry>,
    coverage: Coverage,
) -> Fallible<()> {
    record.set_own_work(record.own_work().after(step, manifests, entries.iter().map(Entry::key)));
    let source = step.inputs().applier().source;
    let may_leave = |item: &Item| {
        let is_of_own_source = item.part == Part::Extra && item.applier.source == source;
        record.has(item.key()) && (coverage == Coverage::Whole || item.is_inherited || is_of_own_source)
    };
    let unwanted = find_unwanted(step, inventory, record.own_work(), SameSource::IsReplaced, may_leave)?;
    // An entry that is not in the inventory was never applied, or has been deleted.
    record.retain_entries(|entry| {
        let key = entry.key();
        !unwanted.contains(&key) && inventory.has(&key)
    });
    record.forget_unused_colours();
    record.add(entries);
    if coverage == Coverage::Whole {
        record.begin_deployment(step.release(), step.name());
    }
    Ok(())
}

/// Waits for a deployment of all the manifests, after which what they no longer have may be pruned.
pub fn conclude(step: &StepContext, state: &mut StepState, addresses: &[Address]) -> Fallible<()> {
    waves::finish(step, state, addresses)?;
    if step.prunes()? {
        state.record_mut().allow_pruning(&step.name());
    }
    publish_release(step, state.outputs_mut(), addresses);
    state.save_record(step)
}

pub fn publish_release(step: &StepContext, outputs: &mut Outputs, addresses: &[Address]) {
    outputs.publish("releaseName", step.inputs().release().unwrap_or_default());
    outputs.publish("releaseNumber", step.release());
    outputs.publish_workloads("managedWorkloads", addresses);
}
