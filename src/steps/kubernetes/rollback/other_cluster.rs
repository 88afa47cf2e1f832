//! Rolls back past a release that pointed the target at another cluster.

use std::collections::BTreeSet;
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

/// Undoes a failed release there, as if it had been a first deployment. What has been live stays, as it may have the
/// traffic. No fault there keeps the step from restoring its own cluster.
pub fn leave(step: &StepContext, state: &mut StepState) {
    // The inventory describes the step's own cluster too, so the work elsewhere is done on a copy.
    let inventory = state.inventory.clone();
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
        state.outputs.report_left_as_is(step, &note);
    }
    state.inventory = inventory;
}

/// Returns whether objects of the release `newest` remain in another cluster than the step's own.
fn leave_through(step: &StepContext, state: &mut StepState, context: &str, newest: ReleaseId) -> Fallible<bool> {
    let other = Api::connect(Access::find(Some(context), None)?, step.api().observer, PATIENCE)?;
    let elsewhere = &step.through(&other);
    // A release that came with `--adopt` has never been settled.
    let last_good = state.inventory.settled_release().or(step.launch().live.as_ref().map(|live| live.id));
    if last_good.is_some_and(|good| good < newest) {
        step.say(&format!("undoing release {newest} through the context {context}"));
        undo(elsewhere, state, newest)?;
    } else {
        state.inventory = state.inventory.as_first_deployment(newest, &[]);
        RouteEditor::new(elsewhere, state).end_detours()?;
    }
    Ok(other.server() != step.api().server() && !state.inventory.items().is_empty())
}

fn undo(step: &StepContext, state: &mut StepState, failed: ReleaseId) -> Fallible<()> {
    let mut taken_over = Record::load(step.host(), failed)?.unwrap_or_default().into_taken_over();
    let mut helm_releases = BTreeSet::new();
    for release in state.inventory.as_first_deployment(failed, &[]).helm_releases() {
        if has_been_live(step.api(), &release, failed)? {
            taken_over.retain(|found| HelmRelease::owning(&found.body).as_ref() != Some(&release));
        } else {
            helm_releases.insert(release);
        }
    }
    state.inventory = state.inventory.as_first_deployment(failed, &taken_over);
    first_deployment::undo(step, state, &helm_releases)
}

/// Tells whether a Helm release was belay's already, from an earlier stay in that cluster.
fn has_been_live(api: &Api, release: &HelmRelease, failed: ReleaseId) -> Fallible<bool> {
    let revisions = history::list(api, release)?;
    let before = revisions.iter().rfind(|revision| revision.made_for() != Some(failed));
    Ok(before.is_some_and(|revision| !revision.owner_label().is_empty()))
}
