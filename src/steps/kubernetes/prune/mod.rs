//! Deletes what a target no longer wants, once its release has had its verdict.
//!
//! `plan` and `keep` decide, and are pure. `other_steps` gathers what `plan` needs to know, and `delete` carries out.

pub mod autoscalers;
pub mod confirmation;
pub mod delete;
pub mod keep;
pub mod other_steps;
pub mod plan;

use serde_json::json;

use self::delete::Deleter;
use self::other_steps::{SameSource, find_unwanted};
use super::context::StepContext;
use super::helm::history;
use super::ownership::Ownership;
use super::ownership::moves::{self, Move};
use super::rollback::first_deployment;
use super::state::{StateParts, StepState};
use super::strategies::colours;
use crate::model::manifest::{OWNER, fields};
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::record::Record;
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::{Address, Patch};
use crate::system::progress::Fallible;

/// The step that belay adds after every release.
pub fn tidy(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let Some(live) = step.launch().live.as_ref().filter(|live| live.id == step.release()) else {
        return tidy_after_failure(step, state);
    };
    if !step.host().folder.applied(step.release()).exists() {
        state.save_record(step)?;
    }
    let StateParts { journal, inventory, record, .. } = state.parts();
    take_over_inherited(step, journal, inventory, record)?;
    let mut pruned = Ok(());
    if plan::is_due(state.record(), step.release()) {
        let doomed = find_prunable(step, state)?;
        pruned = prune(step, state, &doomed);
        if doomed.is_empty() {
            step.say("there is nothing to prune");
        }
    }
    if !state.record().awaits_swap() {
        state.inventory_mut().take_pinned();
    }
    state.inventory_mut().settle(step.release(), step.snapshot());
    step.summary().write_live(step, state.inventory_mut(), live)?;
    pruned
}

/// The release has failed, and there is none to go back to. Still, no canary is left serving.
fn tidy_after_failure(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    RouteEditor::new(step, state).end_detours()?;
    Deleter::new(step, state).delete_where(|item| matches!(item.part, Part::Canary | Part::Support))?;
    colours::abandon_first(step, state)?;
    first_deployment::undo_takeover(step, state)
}

/// Lists what the release no longer wants, but for objects that have moved to a target which has yet to take them.
fn find_prunable(step: &StepContext, state: &mut StepState) -> Fallible<Vec<Address>> {
    let StateParts { inventory, record, outputs, .. } = state.parts();
    let is_unrecorded = |item: &Item| plan::is_unrecorded(record, item);
    let unwanted = find_unwanted(step, inventory, record.own_work(), SameSource::IsReplaced, is_unrecorded)?;
    let ownership = Ownership::of(step, inventory);
    let mut doomed = Vec::new();
    for item in inventory.items().iter().filter(|item| unwanted.contains(item.key())) {
        if matches!(item.part, Part::Main | Part::Extra)
            && let Some(reason) = moves::find(step, inventory, item.key())?
            && let Some(live) = step.api().get(&item.address)?
            && ownership.is_free(&live)?
        {
            let note = format!("{} kept, as {reason}", item.key());
            match reason {
                Move::To(_) => step.say(&note),
                Move::PerhapsTo(_) => {
                    outputs.report_left_as_is(step, &format!("{note}; the next deployment prunes it"))
                }
            }
        } else {
            doomed.push(item.address.clone());
        }
    }
    Ok(doomed)
}

fn prune(step: &StepContext, state: &mut StepState, doomed: &[Address]) -> Fallible<()> {
    RouteEditor::new(step, state).end_detours()?;
    Deleter::new(step, state).delete_listed(doomed)
}

/// Takes over the predecessor's objects that a good release relies on. Removing the old name would otherwise
/// delete them.
fn take_over_inherited(
    step: &StepContext,
    journal: &mut Journal,
    inventory: &mut Inventory,
    record: &Record,
) -> Fallible<()> {
    for item in plan::inherited_in_use(inventory, record, step.release()) {
        let Some(live) = step.api().get(&item.address)? else { continue };
        if !Ownership::of(step, inventory).is_free(&live)? {
            continue;
        }
        journal.begin_changes()?;
        match &item.helm {
            Some(release) => history::label_as_owned_by(step.api(), release, inventory.owner())?,
            None => {
                let patch = json!({"metadata": {"annotations": {OWNER: inventory.owner()}}});
                step.api().patch(&item.address, Patch::Merge, &patch, fields::BELAY_PATCH)?;
            }
        }
        inventory.take_over(item.key(), step.release());
        inventory.save(step)?;
        step.say(&format!("{} is this target's now", item.key()));
    }
    Ok(())
}
