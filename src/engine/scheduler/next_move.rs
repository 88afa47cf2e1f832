//! Moves one job, given how things stand before the stage that the walk has come to.

use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::Rest;
use crate::engine::scheduler::pass::{Flow, Pass};
use crate::engine::{Hold, NodeKind, Outcome, Phase, StageStatus, Wait};
use crate::model::entities::Decision;

/// How things stand for a stage when the walk comes to it.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Arrival {
    pub before: Flow,
    pub is_at_rest: bool,
    /// Whether the pace of its groups allows.
    pub may_enter: bool,
}

impl Pass<'_> {
    pub fn move_job(
        &mut self,
        index: usize,
        stage: usize,
        Arrival { before, is_at_rest, may_enter }: Arrival,
        begin: bool,
    ) {
        let (job, progress) = (&self.run.jobs[index], &self.run.progress);
        let is_next = job.current() == Some(stage);
        let entered = job.stages.get(stage).is_some_and(|stage| stage.status == StageStatus::Running);

        let is_under_way = job.phase == Phase::Active && job.verdict.is_none()
            || job.phase == Phase::Pending && before == Flow::Passed && is_next;
        let is_spared = job.current().is_some_and(|next| job.definition(next).0.may_follow_failure());
        let is_after_failure = job.current().is_some_and(|next| job.stages[next].follows_failure);
        let outlasts_halt = is_after_failure || is_spared && !entered && job.work.target.is_none();
        let is_paused = || job.work.target.as_ref().is_some_and(|target| self.ledger.paused(target).is_some());
        match (job.phase, before) {
            _ if job.stopping.is_some() => {}
            (Phase::Pending, _) if begin && self.run.origin.trigger.is_upkeep() => {
                self.begin(index);
                if self.run.jobs[index].holds_lock() {
                    self.turn(index).drive(None);
                }
            }
            _ if let Some(why) = progress.halt.as_ref().filter(|_| is_under_way && !outlasts_halt) => {
                let failure = Failure::cancelled(format!("stopped, as {why}"));
                let hold = Some(self.run.hold_of_halt());
                self.turn(index).fail(Failure { decision: Some(Decision::StageRollback), hold, ..failure });
            }
            (Phase::Pending, Flow::Stopped(cause)) if !is_spared || !self.is_failure(cause) => self.block(index, cause),
            (Phase::Pending, Flow::Stopped(cause)) if begin && is_next && is_at_rest && may_enter => {
                self.approach_after_failure(index, stage, entered, cause)
            }
            (Phase::Pending, Flow::Stopped(_)) => {}
            (Phase::Pending, Flow::Passed) if let Some(key) = progress.awaited_turn(job.work.target.is_some()) => {
                let wait = Wait::Turn(key.to_owned());
                self.run.jobs[index].wait_for(wait);
            }
            (Phase::Pending, Flow::Passed) if begin && is_next && (entered || may_enter) => {
                self.approach(index, stage, entered)
            }
            (Phase::Undoing, _) => {
                self.turn(index).drive(None);
            }
            (Phase::Active, Flow::Stopped(cause)) if is_next && job.has_yet_to_begin() => self.block(index, cause),
            // The pause came during a try that then met an outage.
            (Phase::Active, _) if is_paused() && job.has_yet_to_begin() => self.turn(index).end_for_pause(),
            (Phase::Active, _) if entered || job.verdict.is_some() => {
                self.turn(index).drive(None);
            }
            (Phase::Active, Flow::Stopped(cause)) if is_next => {
                // It has done nothing wrong itself, so it is held only if a gate says so.
                let (_, reason, hold) = self.explain(cause);
                self.turn(index).fail(Failure {
                    outcome: Outcome::Blocked,
                    hold,
                    ..Failure::new(format!("it cannot go on, because {reason}"))
                });
            }
            (Phase::Active, Flow::Passed) if is_next && may_enter => {
                let outputs = self.outputs_before(index, stage);
                self.turn(index).drive(Some(outputs));
            }
            _ => {}
        }
    }

    /// Tells whether a node has stopped for a fault, rather than because its work is no longer wanted.
    fn is_failure(&self, cause: usize) -> bool {
        let NodeKind::Stage { job, .. } = self.run.nodes[cause].kind else { return false };
        let is_fault = |outcome| matches!(outcome, Outcome::Failed | Outcome::RolledBack | Outcome::NeedsAttention);
        let others = || {
            self.run.progress.cancelled_by.is_none()
                && self.run.jobs.iter().any(|job| job.outcome().map_or(job.phase == Phase::Undoing, is_fault))
        };
        let job = &self.run.jobs[job];
        !job.is_aborted && !job.is_superseded() && job.outcome().is_none_or(|outcome| is_fault(outcome) || others())
    }

    /// A stage that would be skipped must not count as passed.
    fn approach_after_failure(&mut self, index: usize, stage: usize, entered: bool, cause: usize) {
        if self.run.would_deploy_what_failed(index, self.ledger) {
            return self.block(index, cause);
        }
        let outputs = self.outputs_before(index, stage);
        if entered || self.bind(index).is_err() || self.turn(index).runs_after_failure(stage, outputs) {
            self.approach(index, stage, entered);
        } else {
            self.block(index, cause);
        }
    }

    /// Takes a job without a lock through its checks, and up to its first script.
    fn approach(&mut self, index: usize, stage: usize, entered: bool) {
        let mut halt = Rest::Waiting;
        if entered {
            halt = self.turn(index).drive(None);
        } else if let Err(failure) = self.bind(index).and_then(|()| self.judge_early(index)) {
            self.turn(index).fail(failure);
        } else {
            let outputs = self.outputs_before(index, stage);
            halt = self.turn(index).drive(Some(outputs));
        }
        if halt == Rest::ForLock {
            self.begin(index);
            self.turn(index).drive(None);
        }
    }

    /// Nobody is asked to approve what a policy is sure to deny.
    fn judge_early(&mut self, index: usize) -> Result<(), Failure> {
        if self.run.jobs[index].work.spec.reads_other_stages() { Ok(()) } else { self.turn(index).consult_policies() }
    }

    fn block(&mut self, index: usize, cause: usize) {
        let (outcome, reason, hold) = self.explain(cause);
        self.turn(index).fail(Failure { outcome, hold, ..Failure::new(reason) });
    }

    /// Says how a job that waits for the stopped node `cause` ends.
    fn explain(&self, cause: usize) -> (Outcome, String, Option<Hold>) {
        let job = match &self.run.nodes[cause].kind {
            NodeKind::Stage { job, .. } => &self.run.jobs[*job],
            NodeKind::Proved { target, .. } => return (Outcome::Blocked, format!("{target} was rolled back"), None),
            NodeKind::Awaited { target, .. } => return (Outcome::Blocked, format!("{target} was not promoted"), None),
            NodeKind::Join => return (Outcome::Blocked, "an earlier stage did not succeed".to_owned(), None),
        };
        let (outcome, what) = match job.outcome() {
            _ if job.is_superseded() => (Outcome::Superseded, "was superseded"),
            Some(Outcome::Succeeded) => (Outcome::Blocked, "was rolled back"),
            Some(Outcome::Blocked) => (Outcome::Blocked, "did not run"),
            Some(Outcome::Cancelled) => (Outcome::Blocked, "was cancelled"),
            _ => (Outcome::Blocked, "failed"),
        };
        let gate_failed = job.work.target.is_none() && job.outcome() == Some(Outcome::Failed);
        (outcome, format!("{} {what}", job.label()), gate_failed.then_some(Hold::Gate(self.run.origin.gates)))
    }
}
