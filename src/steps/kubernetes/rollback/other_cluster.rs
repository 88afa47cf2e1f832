//! Rolls back past a release that pointed the target at another cluster.

use std::time::Duration;

use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Item;
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::{Access, Api};
use crate::system::progress::Fallible;

const PATIENCE: Duration = Duration::from_secs(30);

/// Deletes only what a failed release has made there. What has been live stays, as it may have the traffic.
pub fn leave(step: &StepContext, state: &mut StepState) {
    // The inventory describes the step's own cluster too, so what is deleted elsewhere must not leave it.
    let inventory = state.inventory.clone();
    let Some(context) = inventory.context() else { return };
    let Some(newest) = inventory.last_applied() else { return };
    if context == step.api().access.context {
        return;
    }
    let has_failed = inventory.settled_release().is_some_and(|settled| settled < newest);
    let was_never_live = |item: &Item| has_failed && item.first == newest && !item.was_adopted;
    let leaves_something = inventory.items().iter().any(|item| item.last == newest && !was_never_live(item));

    let is_same_cluster = delete_through(step, state, context, was_never_live).unwrap_or_else(|fault| {
        step.say(&format!("warning: {fault}"));
        false
    });
    if leaves_something && !is_same_cluster {
        let note = format!("the objects in the cluster of the context `{context}` are left running");
        state.outputs.report_left_as_is(step, &note);
    }
    state.inventory = inventory;
}

/// Returns whether the context is only another way into the step's own cluster.
fn delete_through(
    step: &StepContext,
    state: &mut StepState,
    context: &str,
    is_doomed: impl Fn(&Item) -> bool,
) -> Fallible<bool> {
    let other = Api::connect(Access::find(Some(context), None)?, step.api().observer, PATIENCE)?;
    let is_same_cluster = other.server() == step.api().server();
    if state.inventory.items().iter().any(&is_doomed) {
        step.say(&format!("deleting what was added through the context {context}"));
    }
    let elsewhere = step.through(&other);
    RouteEditor::new(&elsewhere, state).end_detours()?;
    Deleter::new(&elsewhere, state).delete_where(is_doomed)?;
    Ok(is_same_cluster)
}
