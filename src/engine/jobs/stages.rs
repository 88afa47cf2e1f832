//! Takes one job through its stages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::expr::FLOW;
use crate::base::expr::{Condition, Datum};
use crate::base::expr::{ExprError, Scope};
use crate::base::text::word;
use crate::base::time::Time;
use crate::engine::JobEvent;
use crate::engine::jobs::ending::Failure;
use crate::engine::steps::launch::StageContext;
use crate::engine::{
    Command, Job, JobId, Ledger, Origin, Phase, Role, RunProgress, StageRun, StageStatus, WorkspaceId,
};
use crate::model::entities::Step;
use crate::model::plan::Outputs;
use crate::model::plan::{OF_TARGET, OWN, STATUS, flow};

pub(in crate::engine) const DEFAULT_STAGE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// One job, with everything that moving it may touch.
pub(in crate::engine) struct JobContext<'a> {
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
pub(in crate::engine) enum Rest {
    /// Its next step is a script, and it does not have its target's lock.
    ForLock,
    Waiting,
}

impl Ledger {
    /// A rollback does not queue behind deployments.
    pub(in crate::engine) fn has_slot(&self, is_rollback: bool) -> bool {
        self.running < self.capacity || is_rollback && self.capacity > 0
    }
}

impl JobContext<'_> {
    pub fn touch(&mut self) {
        self.ledger.changes.jobs.insert(self.id);
        self.ledger.changes.runs.insert(self.id.run);
    }

    pub fn tell(&mut self, job_event: JobEvent) {
        self.ledger.changes.job_events.push((self.id, job_event));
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

    /// Goes as far as the job can without waiting. It enters a stage of its own spec only when
    /// given the outputs of what came before that stage.
    pub fn drive(&mut self, mut entry: Option<Outputs>) -> Rest {
        while self.job.outcome().is_none() && self.job.stopping.is_none() {
            let Some(position) = self.job.current() else {
                self.complete();
                break;
            };
            let stage = &self.job.stages[position];
            let moved = if stage.status == StageStatus::Running {
                self.sweep(position)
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
        let pipeline = self.job.spec(role).pipeline.clone();
        self.job.stages[position].status = StageStatus::Running;
        if role.runs_a_pipelines_steps() {
            self.outputs(role).insert(stage.id.clone(), BTreeMap::new());
            let is_chosen = role == Role::Replay || stage.is_among(&self.origin.stages);
            if !is_chosen
                || !self.holds(position, None, &pipeline.common.condition)?
                || !self.holds(position, None, &stage.common.condition)?
            {
                self.leave(position, StageStatus::Skipped);
            } else if role != Role::Replay {
                self.tell(JobEvent::StageStarted(position));
            }
        }
        Ok(())
    }

    /// Tells whether a stage that has not been entered is to run although something before it has failed.
    pub fn runs_after_failure(&mut self, position: usize, earlier: Outputs) -> bool {
        self.job.stages[position].follows_failure = true;
        earlier.into_iter().for_each(|(stage, outputs)| _ = self.job.outputs.entry(stage).or_insert(outputs));
        // A condition that cannot be evaluated is left for entering the stage to report.
        self.holds(position, None, &self.job.definition(position).0.common.condition).unwrap_or(true)
    }

    pub fn stage_deadline(&self, position: usize) -> Time {
        let timeout = self.job.definition(position).0.common.timeout.map_or(DEFAULT_STAGE_TIMEOUT, |timeout| timeout.0);
        self.outer_limits(position).fold(self.job.stages[position].started.unwrap_or(self.now).plus(timeout), Time::min)
    }

    /// Lists when the groups around a stage, and its pipeline, run out of time. A rollback is bound by
    /// neither, and nor is a stage that follows a failure.
    pub fn outer_limits(&self, position: usize) -> impl Iterator<Item = Time> {
        let StageRun { role, limit, follows_failure, .. } = self.job.stages[position];
        let pipeline = self.job.work.spec.pipeline.common.timeout.filter(|_| role == Role::Deploy);
        let pipeline =
            pipeline.zip(self.run.restarted.or(self.run.started)).map(|(timeout, started)| started.plus(timeout.0));
        limit.into_iter().chain(pipeline).filter(move |_| !follows_failure)
    }

    pub fn holds(&self, position: usize, step: Option<&Step>, condition: &Option<Condition>) -> Result<bool, Failure> {
        condition.as_ref().map_or(Ok(true), |condition| self.evaluate(position, step, |scope| scope.holds(condition)))
    }

    pub fn evaluate<T>(
        &self,
        position: usize,
        step: Option<&Step>,
        read: impl FnOnce(&mut Scope) -> Result<T, ExprError>,
    ) -> Result<T, Failure> {
        let role = self.job.stages[position].role;
        let setting = StageContext::of(self.id.run, self.job, self.origin, role);
        let (stage, facts) = (self.job.definition(position).0, Some(setting.facts()));
        let previous = self
            .job
            .source(Role::Replay)
            .filter(|_| role == Role::Rollback)
            .map(|release| Datum::map(release.as_previous()));
        let mut scope = match step {
            Some(step) => setting.spec.step_scope(stage, step, facts, &setting.outputs, previous),
            None => setting.spec.scope(stage, facts, &setting.outputs),
        };
        if step.is_none() {
            scope.set(FLOW, flow(self.job.stages[position].follows_failure));
        }
        let at = step.map_or(&stage.at, |step| &step.at);
        read(&mut scope).map_err(|error| Failure::new(format!("{at}: {}", error.explain())))
    }

    pub fn outputs(&mut self, role: Role) -> &mut Outputs {
        match (role, &mut self.job.undo) {
            (Role::Rollback, Some(undo)) => &mut Arc::make_mut(&mut undo.from).outputs,
            (Role::Replay, Some(undo)) => &mut Arc::make_mut(&mut undo.to).outputs,
            _ => &mut self.job.outputs,
        }
    }

    pub fn leave(&mut self, position: usize, status: StageStatus) {
        let (role, id) = (self.job.stages[position].role, self.job.definition(position).0.id.clone());
        if role.runs_a_pipelines_steps() {
            let has_target = self.job.work.target.is_some();
            let own = self.outputs(role).entry(id).or_default().entry(OWN.to_owned()).or_default();
            own.insert(STATUS.to_owned(), word(&status).to_uppercase());
            if has_target {
                own.insert(OF_TARGET.to_owned(), String::new());
            }
        }
        if matches!(role, Role::Deploy | Role::Finally) {
            self.tell(JobEvent::StageEnded(position, status));
        }
        let stage = &mut self.job.stages[position];
        stage.status = status;
        if stage.steps.iter().any(|record| record.has_acted) || stage.started.is_some() {
            self.commands.push(Command::Release(WorkspaceId { job: self.id, stage: position }));
        }
        let releases_more = self
            .job
            .work
            .spec
            .stages
            .iter()
            .skip(position + 1)
            .any(|stage| stage.deploys() || stage.release && self.job.release.is_some());
        if role == Role::Deploy && status != StageStatus::Failed && !releases_more {
            self.seal_release();
        }
    }
}
