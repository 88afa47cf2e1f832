//! Looks again at a step that waits: for a time, a turn, an approval or an input.

use std::collections::BTreeSet;

use crate::base::expr::{Condition, Trace};
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::steps::step_run::Awaits;
use crate::engine::steps::step_tree::Progress;
use crate::engine::{Hold, Role, StepStatus, Wait};
use crate::model::entities::{Action, FailureKind, Step};

impl JobContext<'_> {
    pub fn look_again(&mut self, position: usize, index: usize) -> Result<Progress, Failure> {
        let record = &self.job.stages[position].steps[index];
        let (Some(awaits), deadline) = (record.awaits.clone(), record.deadline) else { return Ok(Progress::None) };
        let is_up = deadline.is_some_and(|deadline| deadline <= self.now);
        let is_given = |name: &String| self.job.inputs.contains_key(name) || self.run.defaulted.contains(name);
        let (wait, kind) = match awaits {
            Awaits::Approval => return self.check(position, index),
            Awaits::Confirmation => return self.await_confirmation(position, index),
            Awaits::Intervention if is_up => return self.give_up_on_person(position, index).map(|()| Progress::Moved),
            Awaits::Start | Awaits::Outage if is_up => return Ok(self.restart(position, index)),
            Awaits::Inputs(names) if names.iter().all(is_given) => return Ok(self.restart(position, index)),
            Awaits::Time if is_up && record.gives_up.is_none() => return Ok(self.pass(position, index, None)),
            Awaits::Turn(_) if self.run.has_turn(self.id.index, position, index) => {
                return Ok(self.pass(position, index, None));
            }
            Awaits::Start | Awaits::Time => (Wait::Time(deadline.unwrap_or(self.now)), FailureKind::Timeout),
            Awaits::Outage => {
                let problem = record.outage.as_ref().map(|outage| outage.problem.clone());
                (Wait::Outage(problem.unwrap_or_default()), FailureKind::Connectivity)
            }
            Awaits::Intervention => {
                let is_doubt = record.failure.as_ref().is_some_and(|failure| failure.is_doubt);
                let wait = if is_doubt { Wait::Judgement } else { Wait::Intervention };
                (wait(self.job.step(position, index).name.clone()), FailureKind::Timeout)
            }
            Awaits::Inputs(names) => (Wait::Inputs(names), FailureKind::InputTimeout),
            Awaits::Barrier(name) => (Wait::Barrier(name), FailureKind::Timeout),
            Awaits::Turn(key) => (Wait::Turn(key), FailureKind::Timeout),
        };
        if is_up {
            let message =
                if let Wait::Time(_) = wait { "timed out".to_owned() } else { format!("timed out waiting for {wait}") };
            return self.fail_step(position, index, kind, message).map(|()| Progress::Moved);
        }
        self.job.wait_for(wait);
        Ok(Progress::None)
    }

    pub fn restart(&mut self, position: usize, index: usize) -> Progress {
        let record = self.record_mut(position, index);
        (record.status, record.awaits, record.deadline) = (StepStatus::Pending, None, None);
        Progress::Moved
    }

    pub fn pass(&mut self, position: usize, index: usize, message: Option<String>) -> Progress {
        self.record_mut(position, index).message = message;
        self.finish(position, index, StepStatus::Succeeded);
        Progress::Moved
    }

    /// Runs an approval or policy step, which the engine decides by itself.
    fn check(&mut self, position: usize, index: usize) -> Result<Progress, Failure> {
        let step = self.job.framed(position, index);
        let limit = self.group_limits(position, index).chain(self.outer_limits(position)).min();
        let decided = match &step.action {
            Action::Policy(policy) => self.policy_step(position, &step, policy).map(|()| Some("allowed".to_owned())),
            Action::Approval(approval) => self.approval_step(position, index, &step, approval),
            _ => Ok(None),
        };
        match decided {
            Ok(None) if limit.is_some_and(|limit| limit <= self.now) => {
                let failure = Failure::of(FailureKind::Timeout, "not approved in time".to_owned());
                self.job.waiting = None;
                self.conclude(
                    position,
                    index,
                    failure.message.clone(),
                    Failure { hold: Some(Hold::Rejected), ..failure },
                )
                .map(|()| Progress::Moved)
            }
            Ok(None) => {
                let record = &mut self.job.stages[position].steps[index];
                record.deadline = record.deadline.into_iter().chain(limit).min();
                Ok(Progress::None)
            }
            Ok(message) => Ok(self.pass(position, index, message)),
            Err(failure) => self.conclude(position, index, failure.message.clone(), failure).map(|()| Progress::Moved),
        }
    }

    pub fn asks_for_inputs(&self) -> bool {
        self.job.work.spec.declared_inputs().any(|(_, input)| input.asked)
    }

    /// Lists the inputs that a step reads, and that a person has yet to give.
    pub fn missing_inputs(&self, position: usize, step: &Step) -> Result<BTreeSet<String>, Failure> {
        let (spec, mut trace) = (&self.job.work.spec, Trace::default());
        if self.job.stages[position].role != Role::Deploy || !self.asks_for_inputs() {
            return Ok(trace.inputs);
        }
        let runs = step.action.script().is_some() || step.is_declarative();
        let outer = spec.variables(self.job.definition(position).0, step).into_values().chain(spec.target_templates());
        let outer = outer.chain(spec.file_expressions.iter().filter(|_| step.is_declarative())).filter(|_| runs);
        let own = step
            .condition
            .iter()
            .map(Condition::template)
            .chain(step.strategy.iter().flat_map(|strategy| strategy.templates()));
        self.evaluate(position, Some(step), |scope| {
            own.chain(step.templates())
                .chain(step.verdicts())
                .chain(spec.delegate(self.job.definition(position).0, step))
                .chain(spec.surroundings(self.job.definition(position).0, step))
                .chain(outer)
                .for_each(|template| scope.trace(template, false, &mut trace));
            Ok(())
        })?;
        trace.inputs.retain(|name| {
            spec.declared_inputs().any(|(declared, input)| declared == name && input.asked && !input.fixed)
        });
        trace.inputs.retain(|name| {
            !self.job.inputs.contains_key(name)
                && !self.run.defaulted.contains(name)
                && !spec.presets.contains_key(name)
        });
        Ok(trace.inputs)
    }

    /// Nobody is asked for the inputs of a step that is skipped, unless they decide that.
    pub fn waits_for_condition(&self, step: &Step, missing: &BTreeSet<String>) -> bool {
        let names = step.condition.iter().flat_map(|condition| condition.template().references());
        !missing.is_empty()
            && names.into_iter().any(|name| name.path.iter().any(|part| part == "inputs" || part == "variables"))
    }
}
