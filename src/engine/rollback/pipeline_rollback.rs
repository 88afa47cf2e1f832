//! `pipeline-rollback`: undoes the deployments that a run had finished, the last first.

use crate::base::time::Time;
use crate::engine::{Command, Hold, Job, JobId, NodeKind, Outcome, Phase, ReleaseStatus, Run, State};

impl Job {
    /// Tells whether it has ended with a release that is yet to be undone.
    pub(in crate::engine) fn is_to_unwind(&self) -> bool {
        self.outcome().is_some()
            && self.replaced.is_some()
            && self.release.as_ref().is_some_and(|release| release.status == ReleaseStatus::Succeeded)
    }
}

impl Run {
    /// For the work that is stopped or undone because another job has failed.
    pub(in crate::engine) fn hold_of_halt(&self) -> Hold {
        let culprit = self.progress.halted_by.map(|index| &self.jobs[index].work);
        Hold::Halted(self.origin.gates, culprit.and_then(|work| Some((work.target.clone()?, work.fingerprint).into())))
    }

    pub(in crate::engine) fn is_over(&self) -> bool {
        self.jobs.iter().all(|job| job.outcome().is_some() && !(self.progress.is_unwinding && job.is_to_unwind()))
    }

    /// Lists the jobs to undo that have nothing after them which is still to be, or is being, undone.
    fn next_to_unwind(&self) -> Vec<usize> {
        let (mut held_up, mut blocked) = (vec![false; self.nodes.len()], vec![None; self.jobs.len()]);
        for (at, node) in self.nodes.iter().enumerate().rev() {
            let mut is_busy = held_up[at];
            if let NodeKind::Stage { job, .. } = node.kind {
                // A job's last stage says where it stands in the order.
                blocked[job].get_or_insert(held_up[at]);
                is_busy |= self.jobs[job].holds_lock() || self.jobs[job].is_to_unwind();
            }
            node.after.iter().for_each(|earlier| held_up[*earlier] |= is_busy);
        }
        (0..self.jobs.len()).filter(|job| self.jobs[*job].is_to_unwind() && blocked[*job] != Some(true)).collect()
    }
}

impl State {
    /// Returns whether it has turned any job back. It holds no lock while it waits for one.
    pub(in crate::engine) fn unwind(&mut self, now: Time, commands: &mut Vec<Command>) -> bool {
        let runs = self.runs.values().filter(|run| run.progress.is_unwinding);
        let next = Vec::from_iter(
            runs.flat_map(|run| run.next_to_unwind().into_iter().map(|index| JobId { run: run.id, index })),
        );
        let mut has_moved = false;
        for id in next {
            let job = &self.runs[&id.run].jobs[id.index];
            let Some((from, to)) = job.release.clone().zip(job.replaced.clone()) else { continue };
            if self.ledger.lock_holder(&from.target).is_some() {
                continue;
            }
            let (hold, state) = (self.runs[&id.run].hold_of_halt(), self.ledger.target_mut(&from.target));
            let is_live =
                state.unconfirmed_release.is_none() && state.good.as_ref().is_some_and(|good| good.id == from.id);
            if is_live {
                (state.good, state.unconfirmed_release) = (Some(to.clone()), Some(from.clone()));
                self.revoke(now, std::slice::from_ref(&from), &hold, commands);
            }
            self.with_job(now, id, commands, |turn| {
                turn.touch();
                let why = turn.run.halt.clone().unwrap_or_default();
                (turn.job.replaced, turn.job.note) = (
                    None,
                    Some(if is_live { why } else { format!("{why}, but this target has changed since, and is left") }),
                );
                if is_live {
                    (turn.job.phase, turn.job.verdict, turn.job.ended) = (Phase::Active, None, None);
                    turn.ledger.locks.insert(from.target.clone(), id);
                    turn.undo(from, to, Outcome::RolledBack, Some(hold.clone()));
                }
            });
            has_moved = true;
        }
        has_moved
    }
}
