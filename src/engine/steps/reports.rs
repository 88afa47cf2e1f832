//! Takes in the report of an attempt, and ends its step or has it try again.

use std::time::Duration;

use crate::base::time::format_duration;
use crate::engine::gates::{confirmation, custom_approvals};
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::ending;
use crate::engine::jobs::failure::Failure;
use crate::engine::rollback::first_deployment;
use crate::engine::scheduler::replacement;
use crate::engine::steps::published::StepOutputs;
use crate::engine::steps::step_run::Stop;
use crate::engine::steps::verification::IfInconclusive;
use crate::engine::steps::{interventions, outages, published, stalls, step_failures, transitions, verification};
use crate::engine::{FailureMessage, LEFT_AS_IS, PUT_BACK, Report, Role, StepRef, StepStatus};
use crate::model::entities::{Action, FailureKind, Step};

/// Records an attempt's report. A report that comes twice, or late, changes nothing.
pub fn record(context: &mut JobContext, at: StepRef, report: Report) {
    let Some(record) = context.job.find_attempt(at) else { return };
    if record.takes_slot() {
        context.ledger.slots.vacate(context.id.run);
    }
    stalls::set_stall(context, at, None);
    let result = take_report(context, at, report);
    // A job that was only waiting for its attempts to stop fails for its first reason.
    if let Some(failure) = context.job.stopping.take().or(result.err()) {
        ending::fail(context, failure);
    }
}

/// Acts on a report. Returns a failure only if the job has to end at once.
///
/// Most reports end the step. An outage has it try again, a large deletion has it ask a person, and an inconclusive
/// verification may do so too. An attempt that has been told to stop is not tried again after an outage, and asks for
/// no confirmation.
fn take_report(context: &mut JobContext, at: StepRef, report: Report) -> Result<(), Failure> {
    let now = context.now;
    let step = context.job.framed(at);
    let is_job_ending = context.job.stopping.is_some();
    let (kind, report) = match report {
        Report::Because(kind, report) => (kind, *report),
        report => (FailureKind::Unknown, report),
    };
    let record = context.record_mut(at);
    let stopping = record.stopping.take().map(|why| if is_job_ending { Stop::Dropped } else { why });
    record.has_acted = !matches!(report, Report::Unstarted(_) | Report::Refused(_) | Report::Unconfirmed(_));
    if let Report::Unhealthy { late_health, .. } = report {
        record.late_health = Some(late_health);
    }
    if let Report::Refused(problem) | Report::Unstarted(problem) = &report
        && kind == FailureKind::Connectivity
        && stopping.is_none()
        && outages::wait_out(context, at, problem)
    {
        return Ok(());
    }
    let record = context.record_mut(at);
    record.outage = None;
    let mut timed_out_after = None;
    if stopping == Some(Stop::Timeout) {
        timed_out_after = Some(record.deadline.unwrap_or(now).since(record.started.unwrap_or(now)));
    }

    match report {
        Report::Unconfirmed(question) if stopping.is_none() => {
            confirmation::ask(context, at, question);
            Ok(())
        }
        Report::GaveWay(unready) if stopping.is_none() => Err(replacement::give_way(context, at, &unready)),
        Report::Verified { finding, asks } if matches!(stopping, None | Some(Stop::Timeout)) => {
            let if_inconclusive = if asks { IfInconclusive::Ask } else { IfInconclusive::Fail };
            verification::take_verdict(context, at, finding, if_inconclusive)
        }
        report => end_step(context, at, &step, stopping, interpret(report, kind, &step, timed_out_after)),
    }
}

/// A report, reduced to whether the step has failed and what it has published.
struct AttemptResult {
    /// `None` for a success.
    problem: Option<Problem>,
    outputs: StepOutputs,
}

struct Problem {
    kind: FailureKind,
    message: FailureMessage,
}

/// Turns a report into a success, or a failure with its kind and message. `kind` is the one that the runner gave.
///
/// `timed_out_after` is set if the engine has stopped the attempt for taking that long. An attempt that succeeded
/// before the stop reached it still counts as a success.
fn interpret(report: Report, kind: FailureKind, step: &Step, timed_out_after: Option<Duration>) -> AttemptResult {
    let failed = |kind, message, outputs| AttemptResult { problem: Some(Problem { kind, message }), outputs };
    let none = StepOutputs::new();
    let is_late = timed_out_after.is_some();
    let timed_out = || format!("timed out after {}", format_duration(timed_out_after.unwrap_or_default(), 2));
    let timed_out_at = |detail: &str| FailureMessage::from(format!("{}: {detail}", timed_out()));
    let explains_timeout = step.effects().is_some_and(|effects| effects.explains_timeout);
    match report {
        Report::Succeeded(outputs) => AttemptResult { problem: None, outputs },
        Report::Failed(message, _) if is_late && explains_timeout => {
            failed(FailureKind::Timeout, timed_out_at(message.detail()), none)
        }
        Report::Refused(message) | Report::GaveWay(message) if is_late && explains_timeout => {
            failed(FailureKind::Timeout, timed_out_at(&message), none)
        }
        Report::Unhealthy { message, outputs, .. } if is_late => {
            failed(FailureKind::Timeout, timed_out_at(message.detail()), outputs)
        }
        Report::Failed(message, outputs) | Report::Unhealthy { message, outputs, .. } => failed(kind, message, outputs),
        Report::Stopped | Report::Unstarted(_) if is_late && kind != FailureKind::DelegateProvisioning => {
            failed(FailureKind::Timeout, timed_out().into(), none)
        }
        Report::Stopped | Report::GaveWay(_) | Report::Because(..) | Report::Verified { .. } => {
            failed(kind, "was stopped".into(), none)
        }
        Report::Unstarted(message) => failed(kind, format!("did not start: {message}").into(), none),
        Report::Refused(message) | Report::Unconfirmed(message) => failed(kind, FailureMessage::Cause(message), none),
        Report::Lost => {
            let message = "ended without a result (delegate-restart), and is not run again".into();
            failed(FailureKind::DelegateRestart, message, none)
        }
    }
}

/// Keeps an attempt's outputs, and ends its step or applies the `on-failure` rules. `stopping` is why the attempt was
/// told to stop, if it was.
fn end_step(
    context: &mut JobContext,
    at: StepRef,
    step: &Step,
    stopping: Option<Stop>,
    result: AttemptResult,
) -> Result<(), Failure> {
    let AttemptResult { problem, outputs } = result;
    // A step that restores or prunes says in an output what it has left as it is. That goes into the job's note.
    let left_as_is = outputs.get(LEFT_AS_IS);
    if step.is_declarative()
        && let Some(undo) = &mut context.job.undo
    {
        undo.left.extend(left_as_is.cloned());
    }
    let has_passed = context.job.pending_outcome.as_ref().is_some_and(|pending| pending.outcome.passed());
    if context.job.role(at) == Role::Tidy && has_passed && left_as_is.is_some() {
        context.job.note = left_as_is.cloned();
    }
    let mut remark = None;
    if context.job.role(at) == Role::Tidy && outputs.contains_key(PUT_BACK) {
        remark = left_as_is.cloned();
        first_deployment::note_put_back(context);
    }
    published::set_step_outputs(context.job, at, step, &outputs);

    match (stopping, problem, &step.action) {
        (Some(Stop::Marked(by)), Some(_), _) => {
            context.record_mut(at).late_health = None;
            interventions::fail_as_marked(context, at, &by)?;
        }
        (Some(Stop::Dropped), Some(problem), _) => {
            context.record_mut(at).message = Some(problem.message.detail().to_owned());
            transitions::finish(context, at, StepStatus::Cancelled);
        }
        (Some(Stop::Dropped), None, Action::Poll(_)) => transitions::finish(context, at, StepStatus::Cancelled),
        (_, None, Action::Poll(poll)) => custom_approvals::take_outputs(context, at, poll, &outputs)?,
        (_, Some(problem), Action::Poll(poll)) => {
            custom_approvals::ask_again(context, at, poll, problem.message.to_string())?
        }
        // A background step that was stopped because its stage is over has succeeded, whatever it reports.
        (Some(Stop::Done), ..) | (_, None, _) => transitions::succeed(context, at, remark),
        (_, Some(problem), _) => step_failures::fail(context, at, problem.kind, problem.message)?,
    }
    Ok(())
}
