//! Applies `on-failure` rules to a step that has failed: retries it, asks a person, or decides.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::time::Period;
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::steps::step_run::{Awaits, Shape, Stop};
use crate::engine::{Hold, Job, StepRun, StepStatus};
use crate::model::entities::{Decision, FailureAction, FailureKind, FailureRule};
use schemars::JsonSchema;

/// Has a group run again once it has ended with this failure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Again {
    pub group: usize,
    pub rule: String,
    pub pause: Period,
}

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

enum Next<'a> {
    Retry(Duration),
    RetryGroup(usize, Duration),
    Ask(Duration, &'a [Option<Decision>]),
    Decide(Decision),
}

impl Job {
    /// Finds the first rule for a failure: the step's, its groups', the stage's, then the pipeline's.
    /// Returns a name for it, the group that has it, and the rule.
    pub(in crate::engine) fn rule(
        &self,
        position: usize,
        index: Option<usize>,
        failure: &Failure,
    ) -> Option<(String, Option<usize>, &FailureRule)> {
        let (run, stage) = (&self.stages[position], self.definition(position).0);
        let around = index
            .into_iter()
            .flat_map(|index| run.around(index))
            .filter(|at| run.steps[*at].shape != Shape::Loop || Some(*at) == index);
        let near = around.map(|at| (run.steps[at].path.len() + 1, Some(at), &self.step(position, at).on_failure));
        // Rules for the deployment must not make a failed rollback look like one that worked.
        let wider = [(1, None, &stage.common.on_failure), (0, None, &self.spec(run.role).pipeline.common.on_failure)];
        // Nor may a sweeping rule overturn what a person or a policy has refused.
        let is_veto = matches!(failure.hold, Some(Hold::Rejected | Hold::Policy(_)))
            || index.is_some_and(|index| self.step(position, index).action.is_veto());
        near.chain(wider.into_iter().filter(|_| run.role.runs_a_pipelines_steps())).find_map(|(depth, owner, rules)| {
            let (number, rule) = rules.iter().enumerate().find(|(_, rule)| {
                let names_it = failure.kind != FailureKind::Timeout && rule.errors.contains(&failure.kind);
                let only_fails = matches!(rule.action, FailureAction::Decided(decision) if !decision.goes_on());
                rule.matches(failure.kind) && (!is_veto || owner == index && index.is_some() || names_it || only_fails)
            })?;
            Some((format!("{depth}.{number}"), owner.filter(|_| owner != index), rule))
        })
    }

    /// Says how a failure ends that no step can recover from, such as a cancel.
    pub(in crate::engine) fn last_resort(&self, failure: &Failure) -> Decision {
        let index = self.attempts().next().map(|(_, index, _)| index);
        let rule = self.current().and_then(|position| self.rule(position, index, failure));
        rule.map(|(.., rule)| rule.action.last_resort())
            .filter(|decision| !decision.goes_on())
            .unwrap_or(Decision::StageRollback)
    }

    /// Follows a rule's nested actions past those that have been tried.
    fn next(&self, position: usize, index: usize, failure: &Failure, has_time: bool) -> (String, Next<'_>) {
        let Some((rule, owner, FailureRule { action, .. })) = self.rule(position, Some(index), failure) else {
            return (String::new(), Next::Decide(Decision::StageRollback));
        };
        let mut action = action;
        let run = &self.stages[position];
        let spent = |at: usize| run.steps[at].spent.get(&rule).copied().unwrap_or(0);
        let group = owner.or_else(|| run.around(index).skip(1).find(|at| run.steps[*at].shape == Shape::Group));
        let mut left = spent(index);
        let next = loop {
            action = match action {
                FailureAction::Decided(decision) => break Next::Decide(*decision),
                FailureAction::Retry(retry) => match group.filter(|_| retry.is_of_group) {
                    Some(group) if spent(group) < retry.attempts => {
                        break Next::RetryGroup(group, retry.interval(spent(group)));
                    }
                    None if left < retry.attempts && has_time => break Next::Retry(retry.interval(left)),
                    group => {
                        left = left.saturating_sub(if group.is_some() { 0 } else { retry.attempts });
                        &retry.then
                    }
                },
                FailureAction::ManualIntervention(asking) if left == 0 => {
                    break Next::Ask(asking.timeout.0, &asking.choices);
                }
                FailureAction::ManualIntervention(asking) => {
                    left -= 1;
                    &asking.then
                }
            };
        };
        (rule, next)
    }

    /// Lists what a person may say of a step.
    pub fn choices(&self, position: usize, index: usize) -> Vec<Choice> {
        use Decision::*;
        let record = &self.stages[position].steps[index];
        let Some(failure) = record.failure.as_ref().filter(|_| record.awaits == Some(Awaits::Intervention)) else {
            return Vec::from_iter(
                (record.is_open() && record.started.is_some() && !record.is_frame()).then_some(Choice::MarkFailed),
            );
        };
        match self.next(position, index, failure, false).1 {
            Next::Ask(_, listed @ [_, ..]) => {
                listed.iter().map(|choice| choice.map_or(Choice::Retry, Choice::Decide)).collect()
            }
            _ => [Choice::Retry]
                .into_iter()
                .chain([Ignore, Success, StageRollback, PipelineRollback, Fail, Abort].map(Choice::Decide))
                .collect(),
        }
    }
}

impl JobContext<'_> {
    /// `message` follows the step's name.
    pub fn fail_step(
        &mut self,
        position: usize,
        index: usize,
        kind: FailureKind,
        message: String,
    ) -> Result<(), Failure> {
        let step = self.job.step(position, index);
        let place =
            if step.at.file.is_empty() { String::new() } else { format!(" ({}:{})", step.at.file, step.at.line) };
        let failure = Failure::of(kind, format!("the step `{}`{place} {message}", self.job.step_name(position, index)));
        // The step's status already says that it has failed.
        self.conclude(position, index, message.trim_start_matches("failed: ").to_owned(), failure)
    }

    /// Applies the rules to a step's failure. Returns one that must end the job at once.
    pub fn conclude(
        &mut self,
        position: usize,
        index: usize,
        message: String,
        failure: Failure,
    ) -> Result<(), Failure> {
        self.record_mut(position, index).message = Some(message);
        self.recover(position, index, failure)
    }

    fn recover(&mut self, position: usize, index: usize, failure: Failure) -> Result<(), Failure> {
        let now = self.now;
        match self.job.next(position, index, &failure, self.limit_around(position, index) > now) {
            (rule, Next::Retry(pause)) => self.repeat(position, index, Some(rule), pause),
            (rule, Next::RetryGroup(group, pause)) => {
                let failure = Failure { again: Some(Again { group, rule, pause: Period(pause) }.into()), ..failure };
                return self.decide(position, index, failure, Decision::StageRollback);
            }
            (_, Next::Ask(patience, _)) => {
                let record = self.record_mut(position, index);
                record.wait(Awaits::Intervention, Some(now.plus(patience)));
                record.failure = Some(failure.into());
            }
            (_, Next::Decide(decision)) => return self.decide(position, index, failure, decision),
        }
        Ok(())
    }

    pub fn give_up_on_person(&mut self, position: usize, index: usize) -> Result<(), Failure> {
        let Some(failure) = self.record_mut(position, index).failure.take() else { return Ok(()) };
        let (rule, _) = self.job.next(position, index, &failure, false);
        *self.record_mut(position, index).spent.entry(rule).or_default() += u32::from(!failure.is_doubt);
        self.recover(position, index, Failure { is_doubt: false, ..*failure })
    }

    pub fn intervene(&mut self, position: usize, index: usize, choice: Choice, by: &str) -> Result<(), Failure> {
        if self.job.current() != Some(position)
            || index >= self.job.stages[position].steps.len()
            || !self.job.choices(position, index).contains(&choice)
        {
            return Ok(());
        }
        let record = self.record_mut(position, index);
        let note = format!("{by} chose {}", crate::base::text::word(&choice));
        record.message =
            Some(record.message.take().map_or_else(|| note.clone(), |message| format!("{message}; {note}")));
        match (choice, record.failure.take()) {
            (Choice::Decide(decision), Some(failure)) => return self.decide(position, index, *failure, decision),
            (Choice::Retry, _) => {
                // The time that the stage has spent waiting for a person is not held against it.
                self.restart_timeouts(position, index);
                self.repeat(position, index, None, Duration::ZERO)
            }
            _ if record.is_attempt() => self.stop(position, index, Stop::Marked(by.to_owned())),
            _ => {
                return self.fail_step(
                    position,
                    index,
                    FailureKind::UserMarkFail,
                    format!("was marked as failed by {by}"),
                );
            }
        }
        Ok(())
    }

    /// Starts the time of everything around a step anew.
    pub fn restart_timeouts(&mut self, position: usize, index: usize) {
        let stage = &mut self.job.stages[position];
        for at in Vec::from_iter(stage.around(index).skip(1)) {
            stage.steps[at].started = Some(self.now);
        }
        stage.started = stage.started.map(|_| self.now);
        stage.limit = None;
        self.run.restarted = Some(self.now);
    }

    /// Has a new try take a record's place. With a `rule`, it counts towards that rule's retries.
    pub fn repeat(&mut self, position: usize, index: usize, rule: Option<String>, pause: Duration) {
        let now = self.now;
        let old = self.record_mut(position, index);
        old.end(StepStatus::Retried, now);
        let StepRun { path, parent, shape, iteration, label, follows_failure, mut spent, .. } = old.clone();
        rule.into_iter().for_each(|rule| *spent.entry(rule).or_default() += 1);
        let mut new = StepRun {
            path,
            parent,
            shape,
            iteration,
            label,
            follows_failure,
            spent,
            is_repeat: old.started.is_some(),
            ..StepRun::default()
        };
        new.wait(Awaits::Start, Some(now.plus(pause)));
        self.job.stages[position].steps.push(new);
    }

    fn decide(&mut self, position: usize, index: usize, failure: Failure, decision: Decision) -> Result<(), Failure> {
        let record = self.record_mut(position, index);
        let (status, decision) = match (decision, record.awaits.clone()) {
            (Decision::ProceedWithDefault, Some(Awaits::Inputs(names))) => {
                self.run.defaulted.extend(names);
                self.restart(position, index);
                return Ok(());
            }
            (Decision::Success, _) => (StepStatus::Succeeded, decision),
            (Decision::Ignore, _) => (StepStatus::Ignored, decision),
            (Decision::ProceedWithDefault, _) => (StepStatus::Failed, Decision::StageRollback),
            _ => (StepStatus::Failed, decision),
        };
        // Nothing waits for a step in the background, so nothing else would notice.
        let is_urgent = matches!(decision, Decision::Abort | Decision::FailAll) || record.shape == Shape::Background;
        let failure = (status == StepStatus::Failed).then_some(Failure { decision: Some(decision), ..failure });
        record.failure = failure.clone().map(Box::new);
        if failure.is_some() {
            self.tell(crate::engine::JobEvent::StepFailed(position, index));
        }
        self.finish(position, index, status);
        failure.filter(|_| is_urgent).map_or(Ok(()), Err)
    }
}
