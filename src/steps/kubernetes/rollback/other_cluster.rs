//! Rolls back past a release that pointed the target at another cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::first_deployment;
use crate::engine::ReleaseId;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::helm::history;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::record::Record;
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::{Access, Api};
use crate::system::progress::Fallible;

const PATIENCE: Duration = Duration::from_secs(30);

/// Undoes the failed releases there, as if they had been a first deployment. What has been live stays, as it may have
/// the traffic. No fault there keeps the step from restoring its own cluster.
pub fn leave(step: &StepContext, state: &mut StepState) {
    // The inventory describes the step's own cluster too, so the work elsewhere is done on a copy.
    let inventory = state.inventory().clone();
    let Some(context) = inventory.context() else { return };
    let Some(newest) = inventory.last_applied() else { return };
    if context == step.api().access.context {
        return;
    }
    let leaves_something = leave_through(step, state, context, newest).unwrap_or_else(|fault| {
        step.say(&format!("warning: {fault}"));
        true
    });
    if leaves_something {
        let note = format!("the objects in the cluster of the context `{context}` are left running");
        state.outputs_mut().report_left_as_is(step, &note);
    }
    state.replace_inventory(inventory);
}

/// Returns whether objects remain in another cluster than the step's own. `newest` is the last release to apply any.
fn leave_through(step: &StepContext, state: &mut StepState, context: &str, newest: ReleaseId) -> Fallible<bool> {
    let other = Api::connect(Access::find(Some(context), None)?, step.api().observer, PATIENCE)?;
    let elsewhere = &step.through(&other);
    let live = step.launch().live.as_ref().map(|live| live.id);
    // A release that came with `--adopt` has never been settled.
    let last_good = state.inventory().settled_release().or(live);
    if last_good.is_some_and(|good| good < newest) {
        // A release that gave way to a fix has left its changes for this rollback too.
        let mut failed = state.inventory().unsettled_releases().clone();
        failed.retain(|release| live.is_none_or(|live| live < *release));
        failed.insert(newest);
        for release in &failed {
            step.say(&format!("undoing release {release} through the context {context}"));
        }
        undo(elsewhere, state, &failed)?;
    } else {
        state.replace_inventory(state.inventory().as_first_deployment(&BTreeSet::from([newest]), &BTreeMap::new()));
        RouteEditor::new(elsewhere, state).end_detours()?;
    }
    Ok(other.server() != step.api().server() && !state.inventory().items().is_empty())
}

fn undo(step: &StepContext, state: &mut StepState, failed: &BTreeSet<ReleaseId>) -> Fallible<()> {
    let mut to_roll_back = BTreeSet::new();
    let mut once_live = BTreeSet::new();
    for release in state.inventory().as_first_deployment(failed, &BTreeMap::new()).helm_releases() {
        if has_been_live(step.api(), &release, failed)? {
            once_live.insert(release);
        } else {
            to_roll_back.insert(release);
        }
    }
    // The earliest release to take an object over has it as it was found.
    let mut taken_over_by = BTreeMap::new();
    for &release in failed {
        for found in Record::load(step.host(), release)?.unwrap_or_default().into_taken_over() {
            if HelmRelease::owning(&found.body).is_none_or(|owner| !once_live.contains(&owner)) {
                taken_over_by.entry(found.key()).or_insert(release);
            }
        }
    }
    state.replace_inventory(state.inventory().as_first_deployment(failed, &taken_over_by));
    first_deployment::undo(step, state, &to_roll_back)
}

/// Tells whether a Helm release was belay's already, from an earlier stay in that cluster.
fn has_been_live(api: &Api, release: &HelmRelease, failed: &BTreeSet<ReleaseId>) -> Fallible<bool> {
    let revisions = history::list(api, release)?;
    let before = revisions.iter().rfind(|revision| revision.made_for().is_none_or(|id| !failed.contains(&id)));
    Ok(before.is_some_and(|revision| !revision.owner_label().is_empty()))
}
