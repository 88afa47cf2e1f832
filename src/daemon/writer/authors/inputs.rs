//! Finds the people who gave the input values that an approval would let through.

use std::sync::Arc;

use super::RUNS_SEARCHED;
use super::search::Authors;
use crate::daemon::queries::DaemonState;
use crate::daemon::store::StoreError;
use crate::engine::{Job, Origin, Run, RunStatus};
use crate::model::catalog::TargetId;
use crate::model::plan::InputValues;

/// Finds who last gave the inputs that a job would bring to its target.
///
/// They may have done so in another run: a version stays from run to run, and a promotion takes its source's inputs.
pub(super) fn givers_of_inputs(daemon: &DaemonState, run: &Run, job: &Job) -> Result<Authors, StoreError> {
    let mut givers = Authors::default();
    let Some(target) = &job.work.target else { return Ok(givers) };
    let new_inputs = inputs_from_other_runs(daemon, run, job, target);
    if new_inputs.is_empty() {
        return Ok(givers);
    }

    let origins = earlier_origins(daemon, run, target)?;
    for (name, value) in &new_inputs {
        if let Some(last) = origins.iter().rfind(|origin| origin.inputs.get(name) == Some(value)) {
            givers.names.extend(last.actors().cloned());
        } else if job.inherited.values().any(|pin| pin.inputs.contains_key(name)) {
            // The run that gave it may have been superseded, and then lost with the state.
            givers.are_some_hidden |= daemon.state.lost_runs.below > 1;
        }
    }
    // A run that no person started has an empty actor.
    givers.names.remove("");
    Ok(givers)
}

/// Returns the values that a job would change on its target, without those that its own run was given.
fn inputs_from_other_runs(daemon: &DaemonState, run: &Run, job: &Job, target: &TargetId) -> InputValues {
    let live = daemon.state.ledger.good(target);
    let mut new_inputs = job.expected_inputs(&run.origin, live);
    // These are the versions that the job carries on from work that it has superseded or retries.
    for pin in job.inherited.values() {
        new_inputs.extend(pin.inputs.clone());
    }
    new_inputs.retain(|name, value| live.is_none_or(|live| live.inputs.get(name) != Some(value)));
    // Whoever gave these has started this run, and is ruled out for that already. A promotion deploys its source's
    // values, so there they may be someone else's.
    if job.work.promotion.is_none() {
        new_inputs.retain(|name, _| !run.origin.inputs.contains_key(name));
    }
    new_inputs
}

/// Lists the origins of the runs that may have given a target's service its inputs, oldest first.
fn earlier_origins(daemon: &DaemonState, run: &Run, target: &TargetId) -> Result<Vec<Arc<Origin>>, StoreError> {
    let mut origins = Vec::new();
    for other in daemon.store.releases().targets_of(&target.service)? {
        let releases = daemon.store.releases().list_back_through(&other, |_| false)?;
        // A promotion only passes inputs on, so whoever started it has not given them.
        let not_promoted = releases.into_iter().filter(|release| release.promoted_from.is_empty());
        origins.extend(not_promoted.map(|release| release.origin));
    }
    // A run that was superseded while it waited has made no release, and has passed its version on all the same.
    for earlier in daemon.store.runs().list(None, run.id, RUNS_SEARCHED)? {
        if earlier.status == RunStatus::Superseded
            && earlier.origin.keeps_versions
            && daemon.store.runs().targets_of(earlier.id)?.contains(target)
        {
            origins.push(earlier.origin);
        }
    }
    origins.sort_by_key(|origin| origin.created);
    Ok(origins)
}
