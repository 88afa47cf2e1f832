//! Works out whether a first deployment that has failed on health lacks nothing else.

use std::collections::BTreeMap;

use super::{plan, recording};
use crate::engine::{FailureMessage, LateHealth, Report};
use crate::model::manifest::health;
use crate::model::manifest::hooks::{self, Hook, Moment};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::rollback::first_deployment;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::record::awaited;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

/// Returns the report of a step whose objects have not become healthy.
pub fn report(step: &StepContext, state: &mut StepState, problem: &str) -> Report {
    if !state.journal().has_changed_things() {
        return Report::Refused(problem.to_owned());
    }
    let message = FailureMessage::Cause(problem.to_owned());
    let is_first_deployment = step.is_deploying() && step.launch().live.is_none() && step.launch().stage.release;
    if !is_first_deployment || first_deployment::has_takeover_to_undo(step, state.inventory()) {
        return Report::Failed(message, BTreeMap::new());
    }
    // If belay cannot find out, it claims the less.
    let is_complete = lacks_only_health(step, state).unwrap_or(false) && conclude(step, state).is_ok();
    Report::Unhealthy {
        message,
        outputs: state.outputs_mut().take(),
        late_health: if is_complete { LateHealth::MakesItLive } else { LateHealth::LeavesWorkUndone },
    }
}

fn lacks_only_health(step: &StepContext, state: &StepState) -> Fallible<bool> {
    let inventory = state.inventory();
    let record = state.record();
    let manifests = state.manifests();
    let ends_with_health =
        matches!(step.operation(), Operation::Deploy | Operation::Rolling | Operation::Apply | Operation::HelmDeploy);
    if !ends_with_health || step.inputs().flag("test")? {
        return Ok(false);
    }
    let has_later_hooks = !hooks::due(manifests.hooks(), Moment::AfterHealth).is_empty();
    // A wave that has failed may have been the last with objects, and not the last with hooks.
    let has_wave_hooks = manifests.hooks().iter().filter_map(Hook::of).any(plan::runs_in_a_wave);
    let has_unapplied = record.entries().iter().any(|entry| !inventory.has(&entry.key()));
    let has_to_prune = inventory.items().iter().any(|item| item.is_inherited || !record.has(item.key()));
    if has_later_hooks || has_wave_hooks || has_unapplied || has_to_prune {
        return Ok(false);
    }
    // Nothing watches a Job once its step is over.
    for job in record.entries().iter().filter(|entry| entry.object.is("Job")) {
        let live = step.api().get(&Address::of(&job.object))?.unwrap_or_default();
        if health::condition(&live, "Complete", "True").is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Stores and publishes what a success would have, since no step runs if the release becomes live later.
fn conclude(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    recording::conclude(step, state, &[])?;
    let addresses = awaited(state.record().entries());
    state.outputs_mut().publish_workloads("managedWorkloads", &addresses);
    state.inventory_mut().settle(step.release(), step.snapshot());
    state.save_inventory(step)
}
