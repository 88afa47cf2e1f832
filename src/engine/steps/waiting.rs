//! Looks again at a step that waits: for a time, a queue, an approval or an input.

use crate::engine::gates::{approval_requests, confirmation, policies};
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::deadlines;
use crate::engine::jobs::failure::Failure;
use crate::engine::scheduler::tickets;
use crate::engine::scheduler::tickets::QueueStep;
use crate::engine::steps::step_tree::Progress;
use crate::engine::steps::{asked_inputs, interventions, step_failures, transitions};
use crate::engine::{Awaits, StepRef, Wait};
use crate::model::entities::{Action, FailureKind};

/// Ends the step's wait if that is over or has timed out. Otherwise the job says what it waits for.
pub fn look_again(context: &mut JobContext, at: StepRef) -> Result<Progress, Failure> {
    let view = context.view();
    let record = view.job.record(at);
    let Some(awaits) = &record.awaits else { return Ok(Progress::None) };
    let is_due = record.deadline.is_some_and(|deadline| deadline <= view.now);
    match awaits {
        Awaits::Approval => return run_approval_or_policy(context, at),
        Awaits::Confirmation => return confirmation::look_again(context, at),
        Awaits::Intervention if is_due => interventions::time_out(context, at)?,
        Awaits::Start | Awaits::Outage if is_due => transitions::restart(context, at),
        Awaits::Inputs(names) if names.iter().all(|name| asked_inputs::is_answered(view, name)) => {
            transitions::restart(context, at)
        }
        Awaits::Time if is_due && record.gives_up.is_none() => transitions::succeed(context, at, None),
        Awaits::Queue(_) if tickets::is_granted(view.run, QueueStep::new(view.id, at)) => {
            transitions::succeed(context, at, None)
        }
        _ => {
            let Some(wait) = describe(view, at, awaits) else { return Ok(Progress::None) };
            if !is_due {
                context.job.wait_for(wait);
                return Ok(Progress::None);
            }
            time_out(context, at, &wait)?;
        }
    }
    Ok(Progress::Moved)
}

/// Returns what the job shows that it waits for. An approval or a confirmation gives `None`, as
/// `approval_requests::ask` sets that wait itself.
fn describe(view: JobView, at: StepRef, awaits: &Awaits) -> Option<Wait> {
    let record = view.job.record(at);
    let wait = match awaits {
        Awaits::Approval | Awaits::Confirmation => return None,
        Awaits::Start | Awaits::Time => Wait::Time(record.deadline.unwrap_or(view.now)),
        Awaits::Outage => Wait::Outage(record.outage.as_ref().map(|outage| outage.problem.clone()).unwrap_or_default()),
        Awaits::Intervention => {
            let name = view.job.step(at).name.clone();
            let is_inconclusive = record.failure.as_ref().is_some_and(|failure| failure.is_inconclusive);
            if is_inconclusive { Wait::Judgement(name) } else { Wait::Intervention(name) }
        }
        Awaits::Inputs(names) => Wait::Inputs(names.clone()),
        Awaits::Barrier(name) => Wait::Barrier(name.clone()),
        Awaits::Queue(key) => Wait::Queue(key.clone()),
    };
    Some(wait)
}

fn time_out(context: &mut JobContext, at: StepRef, wait: &Wait) -> Result<(), Failure> {
    let kind = if let Wait::Inputs(_) = wait { FailureKind::InputTimeout } else { FailureKind::Timeout };
    let message =
        if let Wait::Time(_) = wait { "timed out".to_owned() } else { format!("timed out waiting for {wait}") };
    step_failures::fail(context, at, kind, message)
}

/// Runs an approval or policy step, which the engine decides by itself.
fn run_approval_or_policy(context: &mut JobContext, at: StepRef) -> Result<Progress, Failure> {
    let step = context.job.framed(at);
    let limit = deadlines::around_approval(context.view(), at);
    let decided = match &step.action {
        Action::Policy(policy) => {
            policies::run_step(context, at.stage, &step, policy).map(|()| Some("allowed".to_owned()))
        }
        Action::Approval(approval) => approval_requests::run_step(context, at, &step, approval),
        _ => Ok(None),
    };
    match decided {
        Ok(Some(message)) => transitions::succeed(context, at, Some(message)),
        Ok(None) if limit.is_some_and(|limit| limit <= context.now) => {
            context.job.waiting = None;
            step_failures::fail_with(
                context,
                at,
                Failure::rejected(FailureKind::Timeout, "not approved in time".to_owned()),
            )?;
        }
        Ok(None) => {
            // This avoids `record_mut`, which would have the job stored again with every pass.
            let record = context.job.stages[at.stage].steps.edit(at.index);
            record.deadline = record.deadline.into_iter().chain(limit).min();
            return Ok(Progress::None);
        }
        Err(failure) => step_failures::fail_with(context, at, failure)?,
    }
    Ok(Progress::Moved)
}
