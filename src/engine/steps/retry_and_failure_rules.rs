//! Reads the `on-failure` rules: which one covers a failure, and what it asks for by now.

use std::time::Duration;

use crate::engine::jobs::failure::Failure;
use crate::engine::{Hold, Job, Shape, StepRef};
use crate::model::entities::{Decision, FailureAction, FailureKind, FailureRule};

/// The rule that covers a failure.
pub struct FoundRule<'a> {
    /// The key under which [`StepRun::spent`] counts its retries: how deep the rule's owner is nested, and its place
    /// among that owner's rules. So `0.1` is the pipeline's second rule.
    pub key: String,
    /// The record of the group that has the rule, if it is a group's.
    pub group: Option<usize>,
    pub rule: &'a FailureRule,
}

/// What the rules ask for, given what has been tried.
pub enum Remedy<'a> {
    Retry {
        pause: Duration,
    },
    /// Runs the whole group again. `group` is the index of its record.
    RetryGroup {
        group: usize,
        pause: Duration,
    },
    /// Among the `choices`, `None` stands for a retry.
    Ask {
        timeout: Duration,
        choices: &'a [Option<Decision>],
    },
    Decide(Decision),
}

/// Finds the first rule for a failure: the step's, its groups', the stage's, then the pipeline's.
///
/// `step` is the record that has failed in the stage at `position`, if the failure is a step's.
pub fn find<'a>(job: &'a Job, position: usize, step: Option<usize>, failure: &Failure) -> Option<FoundRule<'a>> {
    let stage = &job.stages[position];
    let definition = |index| job.step(StepRef { stage: position, index });
    let is_veto = matches!(failure.hold, Some(Hold::Rejected | Hold::Policy(_)))
        || step.is_some_and(|index| definition(index).action.is_veto());
    let first_of = |rules: &'a [FailureRule], depth: usize, owner: Option<usize>| {
        let is_steps_own = owner.is_some() && owner == step;
        let applies = |rule: &FailureRule| {
            rule.matches(failure.kind) && (!is_veto || is_steps_own || may_cover_veto(rule, failure.kind))
        };
        let number = rules.iter().position(applies)?;
        Some(FoundRule {
            key: format!("{depth}.{number}"),
            group: if is_steps_own { None } else { owner },
            rule: &rules[number],
        })
    };

    for index in step.into_iter().flat_map(|step| stage.around(step)) {
        let record = &stage.steps[index];
        // A loop has the same rules as its iterations, which have had their say.
        if record.shape == Shape::Loop && Some(index) != step {
            continue;
        }
        if let Some(found) = first_of(&definition(index).on_failure, record.path.len() + 1, Some(index)) {
            return Some(found);
        }
    }
    // Rules for the deployment must not make a failed rollback look like one that worked.
    if !stage.role.runs_a_pipelines_steps() {
        return None;
    }
    first_of(&job.stage_definition(position).common.on_failure, 1, None)
        .or_else(|| first_of(&job.spec(stage.role).pipeline.common.on_failure, 0, None))
}

/// Tells whether a rule of a group, a stage or the pipeline applies when an approval or a policy has said no.
///
/// It does if it names that kind of failure, or if it ends the job anyway. A timeout never counts as named. So
/// `errors: all` with `action: ignore` cannot overturn a rejection.
fn may_cover_veto(rule: &FailureRule, kind: FailureKind) -> bool {
    let names_it = kind != FailureKind::Timeout && rule.errors.contains(&kind);
    let only_fails = matches!(rule.action, FailureAction::Decided(decision) if !decision.goes_on());
    names_it || only_fails
}

/// Decides about a failure that no step's rules have dealt with, such as a cancel.
///
/// Nothing can be retried or ignored by now. So the matching rule counts only if it comes down to ending the job, as
/// `action: fail` does. Otherwise the job is rolled back.
pub fn last_resort(job: &Job, failure: &Failure) -> Decision {
    let step = job.attempts().next().map(|(at, _)| at.index);
    let found = job.current().and_then(|position| find(job, position, step, failure));
    match found.map(|found| found.rule.action.last_resort()) {
        Some(decision) if !decision.goes_on() => decision,
        _ => Decision::StageRollback,
    }
}

/// Whether the groups and the stage around a step leave it time for another try.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimeToRetry {
    Left,
    Over,
}

/// Follows a rule's nested actions past those that have been tried. Returns the rule's key too, empty if there is none.
///
/// Take a rule that retries twice and then asks. A step that has spent 0 or 1 is retried, one that has spent 2 is asked
/// about, and for one that has spent 3 the question has timed out.
pub fn next_remedy<'a>(job: &'a Job, at: StepRef, failure: &Failure, time: TimeToRetry) -> (String, Remedy<'a>) {
    let Some(found) = find(job, at.stage, Some(at.index), failure) else {
        return (String::new(), Remedy::Decide(Decision::StageRollback));
    };
    let stage = &job.stages[at.stage];
    let spent_by = |index: usize| stage.steps[index].spent.get(&found.key).copied().unwrap_or(0);
    let group =
        found.group.or_else(|| stage.around(at.index).skip(1).find(|index| stage.steps[*index].shape == Shape::Group));
    let mut spent = spent_by(at.index);
    let mut action = &found.rule.action;
    let remedy = loop {
        match action {
            FailureAction::Decided(decision) => break Remedy::Decide(*decision),
            FailureAction::Retry(retry) => {
                if retry.is_of_group
                    && let Some(group) = group
                {
                    if spent_by(group) < retry.attempts {
                        break Remedy::RetryGroup { group, pause: retry.interval(spent_by(group)) };
                    }
                } else if spent < retry.attempts && time == TimeToRetry::Left {
                    break Remedy::Retry { pause: retry.interval(spent) };
                } else {
                    spent = spent.saturating_sub(retry.attempts);
                }
                action = &retry.then;
            }
            FailureAction::ManualIntervention(asking) => {
                if spent == 0 {
                    break Remedy::Ask { timeout: asking.timeout.0, choices: &asking.choices };
                }
                spent -= 1;
                action = &asking.then;
            }
        }
    };
    (found.key, remedy)
}
