//! `belay intervene`: a person says what comes of a step.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text::word;
use crate::base::time::Time;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::deadlines;
use crate::engine::jobs::failure::Failure;
use crate::engine::steps::retry_and_failure_rules::{Remedy, TimeToRetry};
use crate::engine::steps::step_run::Stop;
use crate::engine::steps::{retry_and_failure_rules, step_failures, transitions};
use crate::engine::{Awaits, Job, StepRef, StepRun};
use crate::model::entities::{Decision, FailureKind};

/// What a person says of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Choice {
    Retry,
    /// For a step that has not ended: it fails, and the rules for `user-mark-fail` apply.
    MarkFailed,
    #[serde(untagged)]
    Decide(Decision),
}

/// What a person may say of a failed step whose rule lists no choices.
const DEFAULT_CHOICES: [Choice; 7] = [
    Choice::Retry,
    Choice::Decide(Decision::Ignore),
    Choice::Decide(Decision::Success),
    Choice::Decide(Decision::StageRollback),
    Choice::Decide(Decision::PipelineRollback),
    Choice::Decide(Decision::Fail),
    Choice::Decide(Decision::Abort),
];

/// Has a step wait until a person says what comes of its failure.
///
/// At `deadline`, [`time_out`] goes on without them.
pub fn ask(record: &mut StepRun, failure: Failure, deadline: Time) {
    record.wait(Awaits::Intervention, Some(deadline));
    record.failure = Some(failure.into());
}

/// Lists what a person may say of a step now.
///
/// A failed step that waits for a person offers its rule's choices. A step that is under way can only be marked as
/// failed.
pub fn choices(job: &Job, at: StepRef) -> Vec<Choice> {
    let record = job.record(at);
    if record.awaits == Some(Awaits::Intervention)
        && let Some(failure) = &record.failure
    {
        let (_, remedy) = retry_and_failure_rules::next_remedy(job, at, failure, TimeToRetry::Over);
        return match remedy {
            Remedy::Ask { choices, .. } if !choices.is_empty() => {
                choices.iter().map(|choice| choice.map_or(Choice::Retry, Choice::Decide)).collect()
            }
            _ => DEFAULT_CHOICES.to_vec(),
        };
    }
    let is_under_way = record.is_open() && record.started.is_some() && !record.is_frame();
    if is_under_way { vec![Choice::MarkFailed] } else { Vec::new() }
}

/// Carries out a person's choice. One that the step no longer offers changes nothing.
pub fn intervene(context: &mut JobContext, at: StepRef, choice: Choice, by: &str) -> Result<(), Failure> {
    let job = &*context.job;
    let exists = job.current() == Some(at.stage) && at.index < job.stages[at.stage].steps.len();
    if !exists || !choices(job, at).contains(&choice) {
        return Ok(());
    }
    let record = context.record_mut(at);
    let note = format!("{by} chose {}", word(&choice));
    record.message = Some(match record.message.take() {
        Some(message) => format!("{message}; {note}"),
        None => note,
    });
    match (choice, record.failure.take()) {
        (Choice::Decide(decision), Some(failure)) => step_failures::apply_decision(context, at, *failure, decision)?,
        (Choice::Retry, _) => {
            // The time that the stage has spent waiting for a person is not held against it.
            deadlines::restart(context, at);
            transitions::repeat(context, at, None, Duration::ZERO);
        }
        // The step is marked as failed. A running attempt has to stop first, and fails when it reports.
        _ if record.is_attempt() => transitions::stop(context, at, Stop::Marked(by.to_owned())),
        _ => fail_as_marked(context, at, by)?,
    }
    Ok(())
}

pub fn fail_as_marked(context: &mut JobContext, at: StepRef, by: &str) -> Result<(), Failure> {
    step_failures::fail(context, at, FailureKind::UserMarkFail, format!("was marked as failed by {by}"))
}

/// Goes on with the rule's next action, as nobody has answered in time.
pub fn time_out(context: &mut JobContext, at: StepRef) -> Result<(), Failure> {
    let Some(failure) = context.record_mut(at).failure.take() else { return Ok(()) };
    let (rule, _) = retry_and_failure_rules::next_remedy(context.job, at, &failure, TimeToRetry::Over);
    let spent = context.record_mut(at).spent.entry(rule).or_default();
    // No rule has asked about an inconclusive verification, so its rule starts from the first action.
    if !failure.is_inconclusive {
        *spent += 1;
    }
    step_failures::apply_rules(context, at, Failure { is_inconclusive: false, ..*failure })
}
