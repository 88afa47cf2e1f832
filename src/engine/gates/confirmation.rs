//! A declarative step that would delete much stops before it changes anything, and asks.

use crate::engine::gates::approval_requests;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::failure::Failure;
use crate::engine::steps::step_tree::Progress;
use crate::engine::steps::{step_failures, transitions};
use crate::engine::{Awaits, StepRef};

/// Has the step wait until a person agrees to what `question` describes.
///
/// The approval itself is opened by [`look_again`], which the next sweep of the stage calls.
pub fn ask(context: &mut JobContext, at: StepRef, question: String) {
    let record = context.record_mut(at);
    record.wait(Awaits::Confirmation, None);
    record.message = Some(question.clone());
    context.job.question = Some(question);
}

/// Starts the step again once someone has agreed, and fails it if someone has refused.
pub fn look_again(context: &mut JobContext, at: StepRef) -> Result<Progress, Failure> {
    // Those who approve the environment's deployments decide, or else anyone who may approve.
    let approvers = context.ledger.approvers(&context.job.work.spec).unwrap_or_default();
    let name = format!("deleting objects of {}", context.job.label());
    let mut request = approval_requests::new_request(context.view(), name, approvers);
    request.message.clone_from(&context.job.question);
    let key = format!("deletion {}", context.id.index);
    match approval_requests::ask(context, key, request) {
        Ok(None) => {
            context.job.is_confirmed = false;
            return Ok(Progress::None);
        }
        Ok(Some(_)) => {
            context.job.is_confirmed = true;
            context.job.question = None;
            context.record_mut(at).message = None;
            transitions::restart(context, at);
        }
        Err(failure) => {
            context.job.question = None;
            step_failures::fail_with(context, at, failure)?;
        }
    }
    Ok(Progress::Moved)
}
