//! Acts on the verdict of a `verify` step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text::word;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::deadlines;
use crate::engine::jobs::failure::Failure;
use crate::engine::steps::{interventions, published, step_failures, transitions};
use crate::engine::{AttemptId, FailureMessage, Release, Role, StepRef, StepRun};
use crate::model::analysis::{Finding, Verdict};
use crate::model::entities::FailureKind;

/// A verdict on a release. Its samples are kept beside it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub step: String,
    /// Names the samples, for `/runs/ID/verifications/ATTEMPT`.
    pub attempt: String,
    #[serde(flatten)]
    pub finding: Finding,
}

/// What a `verify` step does when it cannot tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfInconclusive {
    Fail,
    /// It waits for a person, for as long as its stage may.
    Ask,
}

/// Keeps the verdict with the release, and passes or fails the step by it, or has the step wait for a person.
pub fn take_verdict(
    context: &mut JobContext,
    at: StepRef,
    finding: Finding,
    if_inconclusive: IfInconclusive,
) -> Result<(), Failure> {
    let step = context.job.step_name(at);
    if context.job.role(at) == Role::Deploy
        && let Some(open) = context.job.open_release()
    {
        let mut release = Release::clone(open);
        let attempt = AttemptId::new(context.id, at).to_string();
        release.verifications.push(Verified { step: step.clone(), attempt, finding: finding.clone() });
        context.job.release = Some(context.ledger.save(release));
    }
    let Finding { verdict, detail } = finding;
    context.ledger.changes.verdicts.extend(verdict);
    published::add_step_output(context.job, at, "verdict", word(&verdict));
    match verdict {
        Some(Verdict::Passed) => transitions::succeed(context, at, Some(detail)),
        Some(Verdict::Failed) => {
            step_failures::fail(context, at, FailureKind::Verification, FailureMessage::Cause(detail))?
        }
        _ if if_inconclusive == IfInconclusive::Fail => {
            step_failures::fail(context, at, FailureKind::Verification, format!("was inconclusive: {detail}"))?
        }
        _ => {
            let failure =
                Failure::of(FailureKind::Verification, format!("the step `{step}` was inconclusive: {detail}"));
            let deadline = deadlines::around_step(context.view(), at);
            let record = context.record_mut(at);
            interventions::ask(record, Failure { is_inconclusive: true, ..failure }, deadline);
            record.message = Some(format!("inconclusive: {detail}"));
            record.inconclusive_detail = Some(detail);
        }
    }
    Ok(())
}

/// Says why a verification could not tell, unless a rule has since counted it as failed.
///
/// A record that an earlier release of belay stored has only its message, which is given whole.
pub fn why_inconclusive(record: &StepRun) -> Option<&str> {
    if !record.failure.as_ref()?.is_inconclusive {
        return None;
    }
    Some(record.inconclusive_detail.as_deref().or(record.message.as_deref()).unwrap_or_default())
}
