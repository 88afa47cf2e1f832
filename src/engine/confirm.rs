//! A built-in step that would delete much stops before it changes anything, and asks.

use super::execute::Turn;
use super::verdict::Failure;
use super::{Hold, Job, Outcome, Phase, StepStatus};

impl Job {
    /// Tells whether no step of its release can have changed the target.
    pub(super) fn has_changed_nothing(&self) -> bool {
        let positions = self.release.iter().flat_map(|release| &release.stages_run);
        let mut steps =
            positions.flat_map(|position| self.stages[*position].steps.iter().zip(self.definition(*position).1));
        !steps.any(|(run, step)| run.deadline.is_some() && step.may_change_things())
    }

    /// Work that only waits to be asked must not stand in the way of the commit that puts it right.
    pub fn can_be_superseded(&self) -> bool {
        self.phase == Phase::Pending
            || self.phase == Phase::Active && self.question.is_some() && self.has_changed_nothing()
    }
}

impl Turn<'_> {
    pub fn supersede(&mut self, reason: String, hold: Option<Hold>) {
        match self.job.phase {
            Phase::Pending => self.end(Outcome::Superseded, Some(reason), hold),
            _ => self.fail(Failure { outcome: Outcome::Superseded, hold, ..Failure::new(reason) }),
        }
    }

    pub fn put_question(&mut self, position: usize, index: usize, question: String) {
        let record = &mut self.job.stages[position].steps[index];
        (record.status, record.message) = (StepStatus::Waiting, Some(question.clone()));
        self.job.question = Some(question);
    }

    /// Those who approve the environment's deployments decide, or else anyone who may approve.
    pub fn is_confirmed(&mut self) -> Result<bool, Failure> {
        let approvers = self.ledger.governance.approvers(&self.job.work.recipe).unwrap_or_default();
        let name = format!("deleting objects of {}", self.job.label());
        let request = self.request(name, Vec::new(), approvers, self.job.question.clone());
        self.job.is_confirmed = self.ask(format!("deletion {}", self.id.index), request)?.is_some();
        self.job.question.take_if(|_| self.job.is_confirmed);
        Ok(self.job.is_confirmed)
    }
}
