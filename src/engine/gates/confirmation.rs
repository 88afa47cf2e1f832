//! A declarative step that would delete much stops before it changes anything, and asks.

use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::steps::step_run::Awaits;
use crate::engine::steps::step_tree::Progress;
use crate::engine::{Hold, Job, Outcome, Phase};

impl Job {
    /// Tells whether no step of its release can have changed the target.
    pub(in crate::engine) fn has_changed_nothing(&self) -> bool {
        !self.steps_done().any(|(record, step)| record.has_acted && step.may_change_things())
    }

    /// Work that only waits to be asked, or for an outage to end, must not stand in the way of a newer commit.
    pub fn can_be_superseded(&self) -> bool {
        let only_asks = || self.phase == Phase::Active && self.question.is_some() && self.has_changed_nothing();
        self.stopping.is_none() && (self.has_yet_to_begin() || only_asks())
    }

    pub fn has_yet_to_begin(&self) -> bool {
        self.phase == Phase::Pending || self.phase == Phase::Active && self.is_kept_out_by_outage()
    }
}

impl JobContext<'_> {
    pub fn supersede(&mut self, reason: String, hold: Option<Hold>) {
        self.fail(Failure { outcome: Outcome::Superseded, hold, ..Failure::new(reason) });
    }

    pub fn put_question(&mut self, position: usize, index: usize, question: String) {
        let record = self.record_mut(position, index);
        record.wait(Awaits::Confirmation, None);
        record.message = Some(question.clone());
        self.job.question = Some(question);
    }

    pub fn await_confirmation(&mut self, position: usize, index: usize) -> Result<Progress, Failure> {
        match self.is_confirmed() {
            Ok(true) => {
                self.record_mut(position, index).message = None;
                Ok(self.restart(position, index))
            }
            Ok(false) => Ok(Progress::None),
            Err(failure) => {
                self.job.question = None;
                self.conclude(position, index, failure.message.clone(), failure).map(|()| Progress::Moved)
            }
        }
    }

    /// Those who approve the environment's deployments decide, or else anyone who may approve.
    fn is_confirmed(&mut self) -> Result<bool, Failure> {
        let approvers = self.ledger.gate_rules.approvers(&self.job.work.spec).unwrap_or_default();
        let name = format!("deleting objects of {}", self.job.label());
        let request = self.request(name, Vec::new(), approvers, self.job.question.clone());
        self.job.is_confirmed = self.ask(format!("deletion {}", self.id.index), request)?.is_some();
        self.job.question.take_if(|_| self.job.is_confirmed);
        Ok(self.job.is_confirmed)
    }
}
