//! Takes one job through its stages and steps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Outcome;
use super::launch::Setting;
use super::verdict::Failure;
use super::{
    Command, Job, JobId, Launch, Ledger, Origin, Phase, Role, RunProgress, StageRun, StageStatus, StepRun, StepStatus,
    WorkspaceId,
};
use crate::expr::{Condition, Datum};
use crate::expr::{ExprError, Scope};
use crate::plan::Outputs;
use crate::spec::Action;
use crate::spec::{FailureAction, FailureKind, Step};
use crate::time::Time;

const DEFAULT_STAGE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// One job, with everything that moving it may touch.
pub(super) struct Turn<'a> {
    pub now: Time,
    pub id: JobId,
    pub job: &'a mut Job,
    pub origin: &'a Arc<Origin>,
    pub run: &'a mut RunProgress,
    pub ledger: &'a mut Ledger,
    pub commands: &'a mut Vec<Command>,
}

/// Why a job has stopped moving.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    /// Its next step is a script, and it does not have its target's lock.
    ForLock,
    Waiting,
}

impl Ledger {
    /// A rollback does not queue behind deployments.
    pub(super) fn has_slot(&self, is_rollback: bool) -> bool {
        self.running < self.capacity || is_rollback && self.capacity > 0
    }
}

impl Turn<'_> {
    pub fn touch(&mut self) {
        self.ledger.changes.jobs.insert(self.id);
        self.ledger.changes.runs.insert(self.id.run);
    }

    /// Takes the lock.
    pub fn begin(&mut self) {
        self.touch();
        self.job.phase = Phase::Active;
        self.job.started = Some(self.now);
        self.run.started.get_or_insert(self.now);
        self.ledger.locks.extend(self.job.work.target.clone().map(|target| (target, self.id)));
        if self.origin.trigger.is_upkeep() {
            self.begin_upkeep();
        }
    }

    /// Goes as far as the job can without waiting. It enters a stage of its own recipe only when
    /// given the outputs of what came before that stage.
    pub fn drive(&mut self, mut entry: Option<Outputs>) -> Rest {
        while self.job.outcome().is_none() && self.job.attempt().is_none() {
            let Some(position) = self.job.current() else {
                self.complete();
                break;
            };
            let stage = &self.job.stages[position];
            let moved = if stage.status == StageStatus::Running {
                self.next_step(position)
            } else if stage.role != Role::Deploy {
                self.enter(position, Outputs::new()).map(|()| None)
            } else {
                entry.take().map_or(Ok(Some(Rest::Waiting)), |outputs| self.enter(position, outputs).map(|()| None))
            };
            match moved {
                Ok(None) => self.touch(),
                Ok(Some(rest)) => return rest,
                Err(failure) => self.fail(failure),
            }
        }
        Rest::Waiting
    }

    fn enter(&mut self, position: usize, earlier: Outputs) -> Result<(), Failure> {
        for (stage, outputs) in earlier {
            self.job.outputs.entry(stage).or_insert(outputs);
        }
        let role = self.job.stages[position].role;
        let stage = self.job.definition(position).0.clone();
        let pipeline = self.job.recipe(role).pipeline.clone();
        self.job.stages[position].status = StageStatus::Running;
        if role.runs_a_pipelines_steps() {
            self.outputs(role).insert(stage.id.clone(), BTreeMap::new());
            if !self.holds(position, None, &pipeline.common.condition)?
                || !self.holds(position, None, &stage.common.condition)?
            {
                self.leave(position, StageStatus::Skipped);
            }
        }
        Ok(())
    }

    /// Returns `None` if the job has moved.
    fn next_step(&mut self, position: usize) -> Result<Option<Rest>, Failure> {
        let StageRun { role, ref steps, .. } = self.job.stages[position];
        let is_open = steps.last().is_some_and(|step| step.status == StepStatus::Waiting);
        let index = steps.len() - usize::from(is_open);
        let (stage, definitions) = self.job.definition(position);
        let (stage, Some(step)) = (stage.clone(), definitions.get(index).cloned()) else {
            self.leave(position, StageStatus::Succeeded);
            return Ok(None);
        };
        let record = |status, started| StepRun { status, started, ended: None, deadline: None, message: None };
        if !is_open
            && (step.action.is_check() && role != Role::Deploy
                || !self.holds(position, Some(&step), &step.condition)?)
        {
            self.outputs(role).entry(stage.id.clone()).or_default().insert(step.id.clone(), BTreeMap::new());
            self.job.stages[position].steps.push(record(StepStatus::Skipped, None));
            return Ok(None);
        }
        if step.action.is_check() {
            if !is_open {
                self.touch();
                self.job.stages[position].steps.push(record(StepStatus::Waiting, Some(self.now)));
            }
            return self.check(position, index, &step);
        }

        if is_open {
            match self.is_confirmed() {
                Ok(true) => drop(self.job.stages[position].steps.pop()),
                Ok(false) => return Ok(Some(Rest::Waiting)),
                Err(failure) => {
                    return self.conclude(position, index, Some(failure.message.clone()), Some(failure)).map(|()| None);
                }
            }
            return Ok(None);
        }

        let changes_target =
            role == Role::Deploy && stage.release && step.may_change_things() && !self.is_dry_run(position, &step)?;
        if !self.job.holds_lock() {
            return Ok(Some(Rest::ForLock));
        } else if changes_target && !self.is_cleared()? || !self.ledger.has_slot(role != Role::Deploy) {
            return Ok(Some(Rest::Waiting));
        }
        self.job.stages[position].started.get_or_insert(self.now);
        let limit = self.stage_deadline(position);
        if limit <= self.now {
            let message = format!("the stage `{}` ran out of time before the step `{}`", stage.name, step.name);
            return Err(Failure { kind: FailureKind::Timeout, ..Failure::new(message) });
        }
        if changes_target {
            self.open_release(position)?;
        }
        let deadline = step.timeout.map_or(limit, |timeout| limit.min(self.now.plus(timeout.0)));
        self.job.stages[position]
            .steps
            .push(StepRun { deadline: Some(deadline), ..record(StepStatus::Running, Some(self.now)) });
        self.ledger.running += 1;
        self.commands.extend(
            Launch::of(self.id, self.job, self.origin, self.ledger).map(|launch| Command::Start(launch.into())),
        );
        Ok(None)
    }

    /// A dry run makes no release, whether a constant or an input asks for it.
    fn is_dry_run(&self, position: usize, step: &Step) -> Result<bool, Failure> {
        let Some(flag) = step.built_in().and_then(|step| step.input("only_dry_run").first()) else { return Ok(false) };
        self.evaluate(position, Some(step), |scope| scope.render(flag)).map(|text| text.eq_ignore_ascii_case("true"))
    }

    /// Runs an approval or policy step, which the engine decides by itself.
    fn check(&mut self, position: usize, index: usize, step: &Step) -> Result<Option<Rest>, Failure> {
        let decided = match &step.action {
            Action::Approval(approval) => self.approval_step(position, step, approval),
            Action::Policy(policy) => self.policy_step(position, step, policy).map(|()| Some("allowed".to_owned())),
            Action::Run(_) | Action::BuiltIn(_) => Ok(None),
        };
        let (message, failure) = match decided {
            Ok(None) => return Ok(Some(Rest::Waiting)),
            Ok(Some(message)) => (message, None),
            Err(failure) => (failure.message.clone(), Some(failure)),
        };
        let stage = self.job.definition(position).0.id.clone();
        self.job.outputs.entry(stage).or_default().insert(step.id.clone(), BTreeMap::new());
        self.conclude(position, index, Some(message), failure).map(|()| None)
    }

    /// Ends a step. A failure is passed on unless an `on-failure` rule says to go on.
    pub fn conclude(
        &mut self,
        position: usize,
        index: usize,
        message: Option<String>,
        failure: Option<Failure>,
    ) -> Result<(), Failure> {
        let failure = failure.map(|failure| Failure { step: Some(index), ..failure });
        let status = match failure.as_ref().map(|failure| (failure.outcome, self.action_for(failure))) {
            Some((Outcome::Cancelled, _)) if message.is_some() => StepStatus::Cancelled,
            None | Some((Outcome::Cancelled, _) | (_, FailureAction::Success)) => StepStatus::Succeeded,
            Some((_, FailureAction::Ignore)) => StepStatus::Ignored,
            Some((_, FailureAction::Fail | FailureAction::StageRollback)) => StepStatus::Failed,
        };
        self.job.question = None;
        let record = &mut self.job.stages[position].steps[index];
        (record.status, record.ended, record.message) = (status, Some(self.now), message);
        failure
            .filter(|failure| status == StepStatus::Failed || failure.outcome == Outcome::Cancelled)
            .map_or(Ok(()), Err)
    }

    /// A rollback is not bound by the time that the pipeline was given.
    fn stage_deadline(&self, position: usize) -> Time {
        let StageRun { role, started, .. } = self.job.stages[position];
        let timeout = self.job.definition(position).0.common.timeout.map_or(DEFAULT_STAGE_TIMEOUT, |timeout| timeout.0);
        let deadline = started.unwrap_or(self.now).plus(timeout);
        let pipeline = self.job.work.recipe.pipeline.common.timeout.filter(|_| role == Role::Deploy);
        pipeline.zip(self.run.started).map_or(deadline, |(timeout, started)| deadline.min(started.plus(timeout.0)))
    }

    fn holds(&self, position: usize, step: Option<&Step>, condition: &Option<Condition>) -> Result<bool, Failure> {
        condition.as_ref().map_or(Ok(true), |condition| self.evaluate(position, step, |scope| scope.holds(condition)))
    }

    pub fn evaluate<T>(
        &self,
        position: usize,
        step: Option<&Step>,
        read: impl FnOnce(&Scope) -> Result<T, ExprError>,
    ) -> Result<T, Failure> {
        let role = self.job.stages[position].role;
        let setting = Setting::of(self.id.run, self.job, self.origin, role);
        let (stage, facts) = (self.job.definition(position).0, Some(setting.facts()));
        let previous = self
            .job
            .source(Role::Replay)
            .filter(|_| role == Role::Rollback)
            .map(|release| Datum::map(release.as_previous()));
        let scope = match step {
            Some(step) => setting.recipe.step_scope(stage, step, facts, &setting.outputs, previous),
            None => setting.recipe.scope(stage, facts, &setting.outputs),
        };
        let at = step.map_or(&stage.at, |step| &step.at);
        read(&scope).map_err(|error| Failure::new(format!("{at}: {}", error.explain())))
    }

    pub fn outputs(&mut self, role: Role) -> &mut Outputs {
        match (role, &mut self.job.undo) {
            (Role::Rollback, Some(undo)) => &mut Arc::make_mut(&mut undo.from).outputs,
            (Role::Replay, Some(undo)) => &mut Arc::make_mut(&mut undo.to).outputs,
            _ => &mut self.job.outputs,
        }
    }

    pub fn leave(&mut self, position: usize, status: StageStatus) {
        let stage = &mut self.job.stages[position];
        stage.status = status;
        if stage.started.is_some() {
            self.commands.push(Command::Release(WorkspaceId { job: self.id, stage: position }));
        }
        let releases_more = self
            .job
            .work
            .recipe
            .stages
            .iter()
            .skip(position + 1)
            .any(|stage| stage.deploys() || stage.release && self.job.release.is_some());
        if stage.role == Role::Deploy && status != StageStatus::Failed && !releases_more {
            self.seal_release();
        }
    }
}
