//! An approval that a script gives. A script that fails, or says neither yes nor no, is run again until time is up.

use crate::base::expr::Condition;
use crate::engine::StepRef;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::failure::Failure;
use crate::engine::steps::published::StepOutputs;
use crate::engine::steps::{step_failures, transitions};
use crate::model::entities::{FailureKind, Poll};
use crate::model::plan::add_own_outputs;

enum Answer {
    Approved,
    Rejected,
    Undecided,
}

/// Approves, rejects or asks again, by the outputs of a try of the script that has succeeded.
pub fn take_outputs(context: &mut JobContext, at: StepRef, poll: &Poll, outputs: &StepOutputs) -> Result<(), Failure> {
    match read_answer(context.view(), at, poll, outputs) {
        Ok(Answer::Approved) => {
            transitions::succeed(context, at, Some("approved by its script".to_owned()));
            Ok(())
        }
        Ok(Answer::Rejected) => refuse(context, at, FailureKind::ApprovalRejection, "rejected by its script"),
        Ok(Answer::Undecided) => ask_again(context, at, poll, "not decided yet".to_owned()),
        Err(failure) => ask_again(context, at, poll, failure.message),
    }
}

/// Evaluates the step's conditions against the script's outputs. If both hold, the rejection wins.
fn read_answer(view: JobView, at: StepRef, poll: &Poll, outputs: &StepOutputs) -> Result<Answer, Failure> {
    let step = view.job.framed(at);
    let holds = |condition: &Condition| {
        view.evaluate(at.stage, Some(&step), |scope| {
            add_own_outputs(scope, Some(outputs));
            scope.holds(condition)
        })
    };
    if let Some(reject) = &poll.reject
        && holds(reject)?
    {
        return Ok(Answer::Rejected);
    }
    Ok(if holds(&poll.approve)? { Answer::Approved } else { Answer::Undecided })
}

/// Runs the script again after its interval, if there is time left. `why` is shown for the try that gave no answer.
pub fn ask_again(context: &mut JobContext, at: StepRef, poll: &Poll, why: String) -> Result<(), Failure> {
    let gives_up = context.job.record(at).gives_up;
    let left = gives_up.unwrap_or(context.now).since(context.now);
    if left.is_zero() {
        return refuse(context, at, FailureKind::Timeout, "not approved in time");
    }
    context.record_mut(at).message = Some(why);
    let next = transitions::repeat(context, at, None, poll.interval.0.min(left));
    context.record_mut(next).gives_up = gives_up;
    Ok(())
}

/// Fails the step as not approved. `message` completes "the step `NAME` was ...".
fn refuse(context: &mut JobContext, at: StepRef, kind: FailureKind, message: &str) -> Result<(), Failure> {
    let failure = Failure::rejected(kind, format!("the step `{}` was {message}", context.job.framed(at).name));
    context.record_mut(at).message = Some(message.to_owned());
    step_failures::apply_rules(context, at, failure)
}
