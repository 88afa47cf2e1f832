//! What the functions that move one job are given.

use std::sync::Arc;

use crate::base::expr::{Condition, Datum, ExprError, FLOW, Scope, Template};
use crate::base::time::Time;
use crate::engine::jobs::failure::Failure;
use crate::engine::{
    Command, Job, JobEvent, JobId, Ledger, Origin, Role, Run, RunProgress, StageContext, StageRun, StepRef, StepRun,
};
use crate::model::entities::Step;
use crate::model::plan::{RunFacts, flow};

/// One job, with everything that moving it may touch.
///
/// It has only primitive operations. What merely decides takes a [`JobView`] or a [`Job`] instead.
pub struct JobContext<'a> {
    pub now: Time,
    pub id: JobId,
    pub job: &'a mut Job,
    pub origin: &'a Arc<Origin>,
    pub run: &'a mut RunProgress,
    pub ledger: &'a mut Ledger,
    pub commands: &'a mut Vec<Command>,
}

impl<'a> JobContext<'a> {
    pub fn new(
        run: &'a mut Run,
        index: usize,
        now: Time,
        ledger: &'a mut Ledger,
        commands: &'a mut Vec<Command>,
    ) -> Self {
        let id = JobId { run: run.id, index };
        Self { now, id, job: &mut run.jobs[index], origin: &run.origin, run: &mut run.progress, ledger, commands }
    }

    pub fn view(&self) -> JobView<'_> {
        JobView { now: self.now, id: self.id, job: self.job, origin: self.origin, run: self.run }
    }

    /// Notes that the job and its run have changed, so that the caller stores them. A change to `job` or `run` is lost
    /// in a restart unless this is called during the same event.
    pub fn touch(&mut self) {
        self.ledger.changes.jobs.insert(self.id);
        self.ledger.changes.runs.insert(self.id.run);
    }

    /// Returns a record for changing, and has the job stored.
    pub fn record_mut(&mut self, at: StepRef) -> &mut StepRun {
        self.touch();
        self.job.stages[at.stage].steps.edit(at.index)
    }

    /// Notes something for notifications to tell of.
    pub fn emit(&mut self, event: JobEvent) {
        self.ledger.changes.job_events.push((self.id, event));
    }

    /// Says why a person has to look at the job's target, if it has one.
    pub fn call_for_attention(&mut self, why: String) {
        if let Some(target) = &self.job.work.target {
            self.ledger.targets.edit(target).attention = Some(why);
        }
    }
}

/// A job and its run at one moment, for deciding and for evaluating expressions. It can change nothing.
#[derive(Clone, Copy)]
pub struct JobView<'a> {
    pub now: Time,
    pub id: JobId,
    pub job: &'a Job,
    pub origin: &'a Arc<Origin>,
    pub run: &'a RunProgress,
}

impl<'a> JobView<'a> {
    /// Returns what expressions may read about the run.
    pub fn facts(self) -> RunFacts<'a> {
        self.origin.facts(self.id.run, &self.job.inputs)
    }

    /// Evaluates the `if` of a step, or with `None` of a stage or pipeline. One that is absent holds.
    pub fn holds(self, position: usize, step: Option<&Step>, condition: &Option<Condition>) -> Result<bool, Failure> {
        match condition {
            Some(condition) => self.evaluate(position, step, |scope| scope.holds(condition)),
            None => Ok(true),
        }
    }

    pub fn render(self, position: usize, step: &Step, template: &Template) -> Result<String, Failure> {
        self.evaluate(position, Some(step), |scope| scope.render(template))
    }

    /// Calls `read` with the values that the expressions of a step can see, or with `None` those of the stage at
    /// `position`. An error becomes a failure that says where the step or stage is written.
    pub fn evaluate<T>(
        self,
        position: usize,
        step: Option<&Step>,
        read: impl FnOnce(&mut Scope) -> Result<T, ExprError>,
    ) -> Result<T, Failure> {
        let StageRun { role, follows_failure, .. } = self.job.stages[position];
        let stage = self.job.stage_definition(position);
        let values = StageContext::of(self.id.run, self.job, self.origin, role);
        let facts = Some(values.facts());
        let mut scope = match step {
            Some(step) => {
                let previous = if role == Role::Rollback { self.job.source(Role::Replay) } else { None };
                let previous = previous.map(|release| Datum::map(release.as_previous()));
                values.spec.step_scope(stage, step, facts, &values.outputs, previous)
            }
            None => {
                let mut scope = values.spec.scope(stage, facts, &values.outputs);
                scope.set(FLOW, flow(follows_failure));
                scope
            }
        };
        let place = step.map_or(&stage.at, |step| &step.at);
        read(&mut scope).map_err(|error| Failure::new(format!("{place}: {}", error.explain())))
    }
}
