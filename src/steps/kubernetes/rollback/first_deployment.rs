//! Undoes a first deployment that took over what was running, and then failed.

use super::restore::restore;
use crate::engine::{PUT_BACK, ReleaseId};
use crate::model::manifest::pods;
use crate::steps::kubernetes::apply::wait;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::helm::revisions::RevisionMaker;
use crate::steps::kubernetes::helm::{guard, history};
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::Record;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

/// Stands for the time before belay's first release.
const NO_RELEASE: ReleaseId = 0;

/// Tells whether a failure would be undone although there is no release to go back to.
pub fn has_takeover_to_undo(step: &StepContext, inventory: &Inventory) -> bool {
    let is_first = step.launch().live.is_none() && step.is_part_of_release();
    is_first && inventory.items().iter().any(|item| item.was_adopted && !item.key().holds_data())
}

/// A deployment that took nothing over is left standing, as there is nothing better to go back to.
pub fn undo_takeover(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    if !has_takeover_to_undo(step, &state.inventory) {
        return Ok(());
    }
    for release in state.inventory.helm_releases() {
        give_release_back(step, state, &release)?;
    }
    restore(step, state, &mut Record::default(), NO_RELEASE)?;
    history::forget_emptied_since(step, &mut state.inventory, NO_RELEASE)?;
    state.outputs.publish(PUT_BACK, true);
    state.inventory.save(step)
}

/// Rolls a Helm release back to the last revision that was not belay's, so that Helm's history stays true.
fn give_release_back(step: &StepContext, state: &mut StepState, release: &HelmRelease) -> Fallible<()> {
    let revisions = history::list(step.api(), release)?;
    let Some(found) = revisions.iter().rfind(|revision| revision.owner_label().is_empty() && revision.has_succeeded())
    else {
        return Ok(());
    };
    if revisions.last().is_some_and(|latest| latest.number != found.number) {
        let addresses: Vec<Address> = state.inventory.items_in(release).map(|item| item.address.clone()).collect();
        let rules = guard::sparing_autoscaled(step.api(), &addresses, &[])?;
        RevisionMaker::new(step, state, release, NO_RELEASE).roll_back_unguarded(found.number, &rules)?;
    }
    let workloads = state.inventory.items_in(release).filter(|item| item.was_adopted && pods::rolls(item.key()));
    let workloads: Vec<Address> = workloads.map(|item| item.address.clone()).collect();
    state.inventory.forget(|item| item.is_in(release));
    state.inventory.forget_chart(release);
    state.inventory.save(step)?;
    step.say(&format!("the Helm release `{}` is as it was at revision {}", release.name, found.number));
    wait::await_health(step, &workloads)
}
