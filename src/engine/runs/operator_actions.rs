//! What operators do to runs and targets: cancel, pause, resume, give inputs, and restore a backup.

use crate::engine::dispatch::EventContext;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::ending;
use crate::engine::jobs::failure::Failure;
use crate::engine::releases::lifecycle;
use crate::engine::steps::stalls;
use crate::engine::{Hold, JobId, Outcome, Pause, Phase, ReleaseStatus, RunId, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::InputValues;

/// Whether a cancel stops a rollback too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CancelMode {
    SpareRollback,
    Force,
}

pub fn cancel_run(context: &mut EventContext, run: RunId, by: &str, mode: CancelMode) {
    context.update_run(run, |progress| {
        progress.cancelled_by = Some(by.to_owned());
        if mode == CancelMode::Force {
            progress.is_unwinding = false;
        }
    });
    for_each_job(context, run, |job| cancel_job(job, Failure::cancelled(format!("cancelled by {by}")), mode));
    if mode == CancelMode::Force {
        for_each_job(context, run, stalls::give_up_silent_attempts);
    }
}

/// Stops a job, which is then rolled back if it has changed anything.
///
/// Unless the cancel is forced, it passes over a job that is rolling back, healing or removing, or that waits for its
/// lock to do so.
pub fn cancel_job(context: &mut JobContext, failure: Failure, mode: CancelMode) {
    let trigger = context.origin.trigger;
    let is_pending = context.job.phase() == Phase::Pending;
    let is_rollback = context.job.phase() == Phase::Undoing || trigger.is_maintenance() && is_pending;
    if context.job.outcome().is_some() || is_rollback && mode == CancelMode::SpareRollback {
        return;
    }
    if trigger == Trigger::Rollback && is_pending {
        context.call_for_attention(format!("its rollback was {}", failure.message));
    }
    ending::fail(context, failure);
}

/// Pauses a target, and ends its jobs that have not begun, other than a rollback.
///
/// Those jobs get no hold, so what a push asked for is proposed again once the target is resumed.
pub fn pause(context: &mut EventContext, target: &TargetId, pause: Pause) {
    context.state.ledger.targets.edit(target).paused = Some(pause);
    for id in context.state.find_jobs(|job| job.has_yet_to_begin() && job.is_on(target)) {
        if let Some(mut job) = context.job(id)
            && job.origin.trigger != Trigger::Rollback
        {
            ending::fail(&mut job, Failure::paused());
        }
    }
}

/// Lifts a target's pause and its call for attention. Any silent attempt on it is taken to have ended.
pub fn resume(context: &mut EventContext, target: &TargetId) {
    let state = context.state.ledger.targets.edit(target);
    state.paused = None;
    state.attention = None;
    if let Some(holder) = context.state.ledger.lock_holder(target)
        && let Some(mut job) = context.job(holder)
    {
        stalls::give_up_silent_attempts(&mut job);
    }
}

/// Takes the values that a person gives for a run's inputs. `defaulted` names those that keep their defaults.
pub fn answer_inputs(context: &mut EventContext, run: RunId, values: InputValues, defaulted: Vec<String>) {
    context.update_run(run, |progress| {
        progress.answers.extend(values);
        progress.defaulted.extend(defaulted);
    });
    for_each_job(context, run, |context| {
        if context.job.outcome().is_none() {
            context.touch();
            context.job.inputs.extend(context.run.answers.clone());
        }
    });
}

/// Ends the runs that a backup holds. Later releases may have followed, so nothing is carried on or rolled back.
pub fn drop_all_runs(context: &mut EventContext) {
    context.state.ledger.slots.vacate_all();
    context.state.ledger.targets.stop_awaiting_all_successors();
    for run in context.state.runs.values_mut() {
        run.progress.is_unwinding = false;
    }
    for id in context.state.find_jobs(|job| job.outcome().is_none()) {
        if let Some(mut job) = context.job(id) {
            drop_restored_job(&mut job);
        }
    }
}

/// Ends a job from a backup. If it had begun, or was a rollback, nobody knows what is on its target, so that needs
/// attention.
fn drop_restored_job(context: &mut JobContext) {
    let note = format!("the state is from a backup that was made during run {}", context.id.run);
    context.job.is_aborted = true;
    context.job.stopping = None;
    if context.job.phase() == Phase::Pending && context.origin.trigger != Trigger::Rollback {
        return ending::end(context, Outcome::Blocked, Some(note), None);
    }
    lifecycle::close(context, ReleaseStatus::Failed);
    context.call_for_attention(format!("{note}; look at what is live"));
    ending::end(context, Outcome::NeedsAttention, Some(note), Some(Hold::Cancelled));
}

fn for_each_job(context: &mut EventContext, run: RunId, act: impl Fn(&mut JobContext)) {
    let mut index = 0;
    while let Some(mut job) = context.job(JobId { run, index }) {
        act(&mut job);
        index += 1;
    }
}
