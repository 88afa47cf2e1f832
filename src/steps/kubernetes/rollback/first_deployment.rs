//! Undoes a first deployment that took over what was running, and then failed.

use std::collections::BTreeSet;

use super::adopted;
use super::restore::restore;
use crate::engine::PUT_BACK;
use crate::model::manifest::pods;
use crate::steps::kubernetes::apply::wait;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::helm::history::HelmRevision;
use crate::steps::kubernetes::helm::revisions::RevisionMaker;
use crate::steps::kubernetes::helm::{guard, history};
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, NO_RELEASE};
use crate::steps::kubernetes::state::record::Record;
use crate::system::progress::Fallible;

/// Tells whether a failure would be undone although there is no release to go back to.
pub fn has_takeover_to_undo(step: &StepContext, inventory: &Inventory) -> bool {
    let is_first = step.launch().live.is_none() && step.is_part_of_release();
    is_first && inventory.items().iter().any(|item| item.was_adopted && !item.key().holds_data())
}

/// A deployment that took nothing over is left standing, as there is nothing better to go back to. So is one that
/// can be put back only in part.
pub fn undo_takeover(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    if !has_takeover_to_undo(step, state.inventory()) {
        return Ok(());
    }
    let mut is_all_known = true;
    for item in state.inventory().items() {
        if has_lost_original(step, state.inventory(), item)? {
            step.say(&adopted::explain_unknown_original(item));
            is_all_known = false;
        }
    }
    if !is_all_known {
        return Ok(());
    }
    let helm_releases = state.inventory().helm_releases();
    undo(step, state, &helm_releases)?;
    state.outputs_mut().publish(PUT_BACK, true);
    state.save_inventory(step)
}

/// Tells whether an object was taken over, and what it was before has gone with a lost state.
fn has_lost_original(step: &StepContext, inventory: &Inventory, item: &Item) -> Fallible<bool> {
    if !item.was_adopted || item.first == NO_RELEASE {
        return Ok(false);
    }
    if !item.is_original_lost && adopted::as_found(step, item)?.is_some() {
        return Ok(false);
    }
    // Helm keeps its own history in the cluster.
    let Some(release) = &item.helm else { return Ok(true) };
    Ok(revision_before_belay(&history::list(step.api(), release)?, inventory, release).is_none())
}

/// Returns the last revision of a Helm release that has succeeded, and that this state has not made.
fn revision_before_belay<'a>(
    revisions: &'a [HelmRevision],
    inventory: &Inventory,
    release: &HelmRelease,
) -> Option<&'a HelmRevision> {
    // A state that has been lost may have made revisions too.
    let read_back = inventory.chart(release).and_then(|chart| chart.revisions.get(&NO_RELEASE)).copied();
    let was_there_before =
        |revision: &HelmRevision| revision.owner_label().is_empty() || Some(revision.number) == read_back;
    revisions.iter().rfind(|revision| was_there_before(revision) && revision.has_succeeded())
}

/// Puts back all that the inventory has taken over, and deletes all that it has added. Those of `helm_releases` that
/// were there before are rolled back.
pub fn undo(step: &StepContext, state: &mut StepState, helm_releases: &BTreeSet<HelmRelease>) -> Fallible<()> {
    for release in helm_releases {
        give_release_back(step, state, release)?;
    }
    restore(step, state, &mut Record::default(), NO_RELEASE)?;
    history::forget_emptied_since(step, state.inventory_mut(), NO_RELEASE)
}

/// Rolls a Helm release back to the last revision that was not belay's, so that Helm's history stays true. What the
/// release did not have before stays in the inventory.
fn give_release_back(step: &StepContext, state: &mut StepState, release: &HelmRelease) -> Fallible<()> {
    let revisions = history::list(step.api(), release)?;
    let Some(found) = revision_before_belay(&revisions, state.inventory(), release) else { return Ok(()) };
    let mut returning = Vec::new();
    let mut added = Vec::new();
    for item in state.inventory().items_in(release) {
        if was_in_release(step, item)? {
            returning.push(item.address.clone());
        } else {
            added.push(item.address.clone());
        }
    }
    if revisions.last().is_some_and(|latest| latest.number != found.number) {
        state.journal_mut().begin_changes()?;
        // Helm would delete these, even one that holds data or that was there before.
        for address in &added {
            guard::hold(step.api(), address)?;
        }
        let rules = guard::sparing_autoscaled(step.api(), &returning, &[])?;
        RevisionMaker::new(step, state, release, NO_RELEASE).roll_back_unguarded(found.number, &rules)?;
    }
    state.inventory_mut().forget(|item| returning.contains(&item.address));
    state.inventory_mut().forget_chart(release);
    state.save_inventory(step)?;
    step.say(&format!("the Helm release `{}` is as it was at revision {}", release.name, found.number));
    returning.retain(|address| pods::rolls(&address.key));
    wait::await_health(step, &returning)
}

/// Tells whether an object was in its Helm release before belay took that over.
fn was_in_release(step: &StepContext, item: &Item) -> Fallible<bool> {
    if !item.was_adopted {
        return Ok(false);
    }
    Ok(adopted::as_found(step, item)?.is_some_and(|found| HelmRelease::owning(&found.body) == item.helm))
}
