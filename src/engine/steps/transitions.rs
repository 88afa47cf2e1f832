//! The ways in which a step's record ends, or starts over.

use std::time::Duration;

use crate::engine::jobs::context::JobContext;
use crate::engine::steps::published;
use crate::engine::steps::step_run::Stop;
use crate::engine::{AttemptId, Awaits, Command, StepRef, StepStatus};

/// Ends a record, and lets later steps read how.
pub fn finish(context: &mut JobContext, at: StepRef, status: StepStatus) {
    let now = context.now;
    context.record_mut(at).end(status, now);
    published::set_step_status(context.job, at, status);
}

pub fn succeed(context: &mut JobContext, at: StepRef, message: Option<String>) {
    context.record_mut(at).message = message;
    finish(context, at, StepStatus::Succeeded);
}

/// Ends a wait, so that the next sweep starts the step.
pub fn restart(context: &mut JobContext, at: StepRef) {
    let record = context.record_mut(at);
    record.status = StepStatus::Pending;
    record.awaits = None;
    record.deadline = None;
}

/// Has a new try take a record's place after `pause`, and returns where that is.
///
/// With a `rule`, the try counts towards that rule's retries.
pub fn repeat(context: &mut JobContext, at: StepRef, rule: Option<String>, pause: Duration) -> StepRef {
    let now = context.now;
    let old = context.record_mut(at);
    old.end(StepStatus::Retried, now);
    let mut new = old.next_try();
    if let Some(rule) = rule {
        *new.spent.entry(rule).or_default() += 1;
    }
    new.wait(Awaits::Start, Some(now.plus(pause)));
    at.with_index(context.job.stages[at.stage].steps.push(new))
}

/// Tells an attempt to stop, and leaves its report to decide what follows. A step that is pending or waiting ends at
/// once.
///
/// A running group or loop is only marked, so that it starts nothing more. The caller has to stop what is in it.
pub fn stop(context: &mut JobContext, at: StepRef, why: Stop) {
    let record = context.job.record(at);
    if !record.is_open() || record.stopping.is_some() {
        return;
    }
    if record.status != StepStatus::Running {
        let status = if record.started.is_some() { StepStatus::Cancelled } else { StepStatus::Skipped };
        if record.awaits == Some(Awaits::Confirmation) {
            context.job.question = None;
        }
        return finish(context, at, status);
    }
    if record.is_attempt() {
        context.commands.push(Command::Stop(AttemptId::new(context.id, at)));
    }
    context.record_mut(at).stopping = Some(why);
}

/// Stops every open record of the stage under way.
pub fn stop_all(context: &mut JobContext, why: Stop) {
    let open: Vec<StepRef> = context.job.open_records().map(|(at, _)| at).collect();
    for at in open {
        stop(context, at, why.clone());
    }
}
