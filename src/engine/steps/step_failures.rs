//! Carries out what the `on-failure` rules say of a step that has failed: retries it, asks a person, or decides.
//!
//! Each function returns a failure only if that must end the job at once. Otherwise the record keeps the failure, and
//! its group or stage ends with it when the other steps have.

use crate::base::time::Period;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::deadlines;
use crate::engine::jobs::failure::{Failure, GroupRetry};
use crate::engine::steps::retry_and_failure_rules::{Remedy, TimeToRetry};
use crate::engine::steps::{interventions, retry_and_failure_rules, transitions};
use crate::engine::{Awaits, FailureMessage, JobEvent, Shape, StepRef, StepStatus};
use crate::model::entities::{Decision, FailureKind};

/// Fails a step, and applies the rules. The failure's message names the step and where it is written, and `message`
/// follows that, as in "timed out".
pub fn fail(
    context: &mut JobContext,
    at: StepRef,
    kind: FailureKind,
    message: impl Into<FailureMessage>,
) -> Result<(), Failure> {
    let message = message.into();
    let written_at = &context.job.step(at).at;
    let place =
        if written_at.file.is_empty() { String::new() } else { format!(" ({}:{})", written_at.file, written_at.line) };
    let failure = Failure::of(kind, format!("the step `{}`{place} {message}", context.job.step_name(at)));
    // The step's status already says that it has failed.
    context.record_mut(at).message = Some(message.detail().to_owned());
    apply_rules(context, at, failure)
}

/// Does the same for a failure whose message is complete already.
pub fn fail_with(context: &mut JobContext, at: StepRef, failure: Failure) -> Result<(), Failure> {
    context.record_mut(at).message = Some(failure.message.clone());
    apply_rules(context, at, failure)
}

/// Does what the rules ask for next, given the retries that the step has used. The caller sets the record's message.
pub fn apply_rules(context: &mut JobContext, at: StepRef, mut failure: Failure) -> Result<(), Failure> {
    let now = context.now;
    let time = if deadlines::around_step(context.view(), at) > now { TimeToRetry::Left } else { TimeToRetry::Over };
    let (rule, remedy) = retry_and_failure_rules::next_remedy(context.job, at, &failure, time);
    match remedy {
        Remedy::Retry { pause } => {
            transitions::repeat(context, at, Some(rule), pause);
            Ok(())
        }
        Remedy::RetryGroup { group, pause } => {
            // The step ends as failed. When its group has ended too, `step_tree::end_frame` runs the group again
            // instead of passing the failure on.
            failure.group_retry = Some(GroupRetry { group, rule, pause: Period(pause) }.into());
            apply_decision(context, at, failure, Decision::StageRollback)
        }
        Remedy::Ask { timeout, .. } => {
            interventions::ask(context.record_mut(at), failure, now.plus(timeout));
            Ok(())
        }
        Remedy::Decide(decision) => apply_decision(context, at, failure, decision),
    }
}

/// Carries out a decision about a failed step, from a rule or from a person.
///
/// To proceed with defaults makes sense only for a step that waits for inputs. Any other is rolled back instead.
pub fn apply_decision(
    context: &mut JobContext,
    at: StepRef,
    failure: Failure,
    decision: Decision,
) -> Result<(), Failure> {
    match decision {
        Decision::Success => go_on(context, at, StepStatus::Succeeded),
        Decision::Ignore => go_on(context, at, StepStatus::Ignored),
        Decision::ProceedWithDefault => {
            let Some(Awaits::Inputs(names)) = context.job.record(at).awaits.clone() else {
                return end_as_failed(context, at, failure, Decision::StageRollback);
            };
            context.run.defaulted.extend(names);
            transitions::restart(context, at);
        }
        _ => return end_as_failed(context, at, failure, decision),
    }
    Ok(())
}

fn go_on(context: &mut JobContext, at: StepRef, status: StepStatus) {
    context.record_mut(at).failure = None;
    transitions::finish(context, at, status);
}

/// Ends a record as failed, and keeps the decision with its failure for when the job ends.
fn end_as_failed(
    context: &mut JobContext,
    at: StepRef,
    mut failure: Failure,
    decision: Decision,
) -> Result<(), Failure> {
    failure.decision = Some(decision);
    let record = context.record_mut(at);
    record.failure = Some(failure.clone().into());
    // Nothing waits for a step in the background, so nothing else would notice.
    let is_urgent = matches!(decision, Decision::Abort | Decision::FailAll) || record.shape == Shape::Background;
    context.emit(JobEvent::StepFailed(at));
    transitions::finish(context, at, StepStatus::Failed);
    if is_urgent { Err(failure) } else { Ok(()) }
}
