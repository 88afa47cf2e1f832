//! Takes one job through its stages and steps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::job::Stop;
use super::launch::Setting;
use super::verdict::Failure;
use super::{
    AttemptId, Command, Job, JobId, Launch, Ledger, Origin, Phase, Report, Role, RunProgress, StageRun, StageStatus,
    StepRun, StepStatus, Trigger, WorkspaceId,
};
use crate::expr::{Condition, Datum};
use crate::plan::Outputs;
use crate::spec::{FailureAction, FailureKind, Step};
use crate::time::{Time, format_duration};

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

    /// Takes the lock, and settles the inputs that the job runs with.
    pub fn begin(&mut self) {
        self.touch();
        self.job.phase = Phase::Active;
        self.job.started = Some(self.now);
        self.run.started.get_or_insert(self.now);
        self.ledger.locks.extend(self.job.work.target.clone().map(|target| (target, self.id)));
        if self.origin.trigger == Trigger::Rollback {
            return self.begin_manual_rollback();
        }
        self.bind_versions();
        if let Some(name) = self.job.work.recipe.required.iter().find(|name| !self.job.inputs.contains_key(*name)) {
            let pipeline = &self.origin.pipeline;
            self.fail(Failure::new(format!(
                "the input `{name}` has no value: give it a default, or start with `belay run {pipeline} --input {name}=VALUE`"
            )));
        }
    }

    /// Goes as far as the job can without waiting. It enters a stage of its own recipe only when
    /// given the outputs of what came before that stage.
    pub fn drive(&mut self, mut entry: Option<Outputs>) {
        while self.job.holds_lock() && self.job.attempt().is_none() {
            let Some(position) = self.job.current() else { return self.complete() };
            let stage = &self.job.stages[position];
            let moved = if stage.status == StageStatus::Running {
                self.next_step(position)
            } else if stage.role != Role::Deploy {
                self.enter(position, Outputs::new())
            } else {
                entry.take().map_or(Ok(false), |outputs| self.enter(position, outputs))
            };
            match moved {
                Ok(true) => self.touch(),
                Ok(false) => return,
                Err(failure) => self.fail(failure),
            }
        }
    }

    fn enter(&mut self, position: usize, earlier: Outputs) -> Result<bool, Failure> {
        for (stage, outputs) in earlier {
            self.job.outputs.entry(stage).or_insert(outputs);
        }
        let role = self.job.stages[position].role;
        let stage = self.job.definition(position).0.clone();
        let pipeline = self.job.recipe(role).pipeline.clone();
        self.job.stages[position].status = StageStatus::Running;
        if role != Role::Rollback {
            self.outputs(role).insert(stage.id.clone(), BTreeMap::new());
            if !self.holds(position, None, &pipeline.common.condition)?
                || !self.holds(position, None, &stage.common.condition)?
            {
                self.leave(position, StageStatus::Skipped);
            }
        }
        Ok(true)
    }

    fn next_step(&mut self, position: usize) -> Result<bool, Failure> {
        let StageRun { role, ref steps, .. } = self.job.stages[position];
        let (stage, definitions) = self.job.definition(position);
        let (stage, Some(step)) = (stage.clone(), definitions.get(steps.len()).cloned()) else {
            self.leave(position, StageStatus::Succeeded);
            return Ok(true);
        };
        let mut record =
            StepRun { status: StepStatus::Skipped, started: None, ended: None, deadline: None, message: None };
        if !self.ledger.has_slot(role != Role::Deploy) {
            return Ok(false);
        }
        if self.holds(position, Some(&step), &step.condition)? {
            self.job.stages[position].started.get_or_insert(self.now);
            let limit = self.stage_deadline(position);
            if limit <= self.now {
                let message = format!("the stage `{}` ran out of time before the step `{}`", stage.name, step.name);
                return Err(Failure { kind: FailureKind::Timeout, ..Failure::new(message) });
            }
            if role == Role::Deploy && stage.release {
                self.open_release(position)?;
            }
            let deadline = step.timeout.map_or(limit, |timeout| limit.min(self.now.plus(timeout.0)));
            record =
                StepRun { status: StepStatus::Running, started: Some(self.now), deadline: Some(deadline), ..record };
            self.ledger.running += 1;
        } else {
            self.outputs(role).entry(stage.id.clone()).or_default().insert(step.id.clone(), BTreeMap::new());
        }
        self.job.stages[position].steps.push(record);
        self.commands.extend(
            Launch::of(self.id, self.job, self.origin, self.ledger).map(|launch| Command::Start(launch.into())),
        );
        Ok(true)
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
        let Some(condition) = condition else { return Ok(true) };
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
        scope.holds(condition).map_err(|error| Failure::new(format!("{at}: {}", error.explain())))
    }

    fn outputs(&mut self, role: Role) -> &mut Outputs {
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
        let releases_more = self.job.work.recipe.stages.iter().skip(position + 1).any(|stage| stage.release);
        if stage.role == Role::Deploy && status != StageStatus::Failed && !releases_more {
            self.seal_release();
        }
    }

    /// Tells the running attempt to stop. Its report decides what follows.
    pub fn stop(&mut self, why: Stop) {
        if let Some(((stage, step), _)) = self.job.attempt() {
            self.touch();
            self.job.stopping = Some(why);
            self.commands.push(Command::Stop(AttemptId { workspace: WorkspaceId { job: self.id, stage }, step }));
        }
    }

    /// Records an attempt's report. A report that comes twice, or late, changes nothing.
    pub fn record(&mut self, attempt: AttemptId, report: Report) {
        let position = attempt.workspace.stage;
        if self.job.attempt().map(|(at, _)| at) != Some((position, attempt.step)) {
            return;
        }
        self.touch();
        self.ledger.running -= 1;
        let (stage, steps) = self.job.definition(position);
        let (stage, step) = (stage.clone(), steps[attempt.step].clone());
        let stopping = self.job.stopping.take();
        let started = self.job.stages[position].steps[attempt.step].started.unwrap_or(self.now);
        let allowed = self.job.stages[position].steps[attempt.step].deadline.unwrap_or(self.now).since(started);
        let unstarted = matches!(report, Report::Unstarted(_));
        let (problem, outputs) = match report {
            Report::Succeeded(outputs) => (None, outputs),
            Report::Failed(message, outputs) => (Some((FailureKind::Unknown, message)), outputs),
            Report::Stopped | Report::Unstarted(_) if stopping == Some(Stop::Timeout) => (
                Some((FailureKind::Timeout, format!("timed out after {}", format_duration(allowed, 2)))),
                BTreeMap::new(),
            ),
            Report::Stopped => (Some((FailureKind::Unknown, "was stopped".to_owned())), BTreeMap::new()),
            Report::Unstarted(message) => {
                (Some((FailureKind::Unknown, format!("did not start: {message}"))), BTreeMap::new())
            }
            Report::Lost => {
                let message = "ended without a result (delegate-restart), and is not run again".to_owned();
                (Some((FailureKind::DelegateRestart, message)), BTreeMap::new())
            }
        };
        self.outputs(self.job.stages[position].role)
            .entry(stage.id.clone())
            .or_default()
            .insert(step.id.clone(), outputs);

        let failure = |kind, message| Failure { kind, unstarted, step: Some(attempt.step), ..Failure::new(message) };
        let (status, failure) = match (stopping, &problem) {
            (Some(Stop::Cancel(reason)), problem) => {
                let status = if problem.is_some() { StepStatus::Cancelled } else { StepStatus::Succeeded };
                (status, Some(Failure { cancelled: true, ..failure(FailureKind::All, reason) }))
            }
            (_, None) => (StepStatus::Succeeded, None),
            (_, Some((kind, message))) => {
                let failure =
                    failure(*kind, format!("the step `{}` ({}:{}) {message}", step.name, step.at.file, step.at.line));
                match self.action_for(&failure) {
                    FailureAction::Ignore => (StepStatus::Ignored, None),
                    FailureAction::Success => (StepStatus::Succeeded, None),
                    FailureAction::Fail | FailureAction::StageRollback => (StepStatus::Failed, Some(failure)),
                }
            }
        };
        let record = &mut self.job.stages[position].steps[attempt.step];
        (record.status, record.ended, record.message) = (status, Some(self.now), problem.map(|(_, message)| message));
        if let Some(failure) = failure {
            self.fail(failure);
        }
    }
}
