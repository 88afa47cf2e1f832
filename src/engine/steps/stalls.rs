//! Attempts that cannot start yet, or that nothing is known of.
//!
//! A silent attempt may still be changing its target. So it keeps its job's lock, and nothing is rolled back or started
//! again, until it reports or a person gives it up.

use crate::engine::jobs::context::JobContext;
use crate::engine::steps::reports;
use crate::engine::{AttemptId, Command, Job, JobEvent, Report, RunId, StepRef, Wait};

/// Why an attempt is not getting on. The text names who or what is waited for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stall {
    /// It has nowhere to run yet, as when no delegate with its tags is connected.
    Unplaced(String),
    /// Whoever runs it does not answer, so it may or may not be running.
    Silent(String),
    /// Its state folder's disk is full. Its own time does not run meanwhile.
    NoRoom,
}

/// Notes that an attempt has stalled, or with `None` that it goes on again.
///
/// While an attempt of the job that holds a target is silent, that target needs attention.
pub fn set_stall(context: &mut JobContext, at: StepRef, stall: Option<Stall>) {
    if context.job.find_attempt(at).is_none_or(|record| record.stall == stall) {
        return;
    }
    let now = context.now;
    let silence_before = context.job.silence(context.id.run);
    let record = context.record_mut(at);
    // The time that it has waited for room on the disk is given back to it.
    if record.stall == Some(Stall::NoRoom) {
        let waited = now.since(record.started.unwrap_or(now));
        record.started = Some(now);
        record.deadline = record.deadline.map(|deadline| deadline.plus(waited));
    }
    record.stall = stall;

    let silence = context.job.silence(context.id.run);
    if silence_before.is_none() && silence.is_some() {
        context.emit(JobEvent::Silent);
    }
    if silence != silence_before
        && context.job.holds_lock()
        && let Some(target) = &context.job.work.target
    {
        let state = context.ledger.targets.edit(target);
        // Any other reason to look at the target stays.
        if state.attention == silence_before {
            state.attention = silence;
        }
    }
}

/// Has a job say what its first stalled attempt waits for.
pub fn show(job: &mut Job) {
    let stall = job.attempts().find_map(|(_, record)| record.stall.clone());
    if let Some(stall) = stall {
        job.wait_for(Wait::Runner(stall));
    }
}

/// Says who does not answer and how to give the step up, or returns `None` if no attempt of the job is silent.
pub fn describe_silence(job: &Job, run: RunId) -> Option<String> {
    let (at, who) = silent_attempts(job).next()?;
    let command = match &job.work.target {
        Some(target) => format!("belay resume {} {}", target.service, target.environment),
        None => format!("belay cancel {run} --force"),
    };
    let step = job.step_name(at);
    Some(format!(
        "{who} does not answer, and the step `{step}` may still be running; if it has stopped, `{command}` gives it up"
    ))
}

/// Takes a job's silent attempts to have ended without a result.
pub fn give_up_silent_attempts(context: &mut JobContext) {
    let silent: Vec<StepRef> = silent_attempts(context.job).map(|(at, _)| at).collect();
    for at in silent {
        reports::record(context, at, Report::Lost);
        context.commands.push(Command::Acknowledge(AttemptId::new(context.id, at)));
    }
}

/// Lists each silent attempt with who does not answer.
fn silent_attempts(job: &Job) -> impl Iterator<Item = (StepRef, &String)> {
    job.attempts().filter_map(|(at, record)| match &record.stall {
        Some(Stall::Silent(who)) => Some((at, who)),
        _ => None,
    })
}
