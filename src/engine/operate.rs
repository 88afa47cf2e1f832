//! What operators do: cancel, pause and roll back.

use std::sync::Arc;

use super::execute::Turn;
use super::job::Stop;
use super::verdict::Failure;
use super::{Command, Hold, Outcome, Pause, Phase, Release, ReleaseStatus, RunId, State, Trigger};
use crate::catalog::TargetId;

use crate::time::Time;

impl Turn<'_> {
    fn cancel(&mut self, reason: String, force: bool) {
        match self.job.phase {
            Phase::Ended(_) => {}
            Phase::Pending | Phase::Undoing
                if !force && (self.job.phase == Phase::Undoing || self.origin.trigger.is_upkeep()) => {}
            Phase::Pending => {
                if let (Some(target), Trigger::Rollback) = (&self.job.work.target, self.origin.trigger) {
                    self.ledger.target_mut(target).attention = Some(format!("its rollback was {reason}"));
                }
                self.end(Outcome::Cancelled, Some(reason), Some(Hold::Cancelled));
            }
            _ if self.job.attempt().is_some() => self.stop(Stop::Cancel(reason)),
            _ => self.fail(Failure::cancelled(reason)),
        }
    }
}

impl State {
    pub(super) fn cancel(&mut self, now: Time, id: RunId, by: &str, force: bool, commands: &mut Vec<Command>) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.progress.cancelled_by = Some(by.to_owned());
        self.ledger.changes.runs.insert(id);
        for index in 0..run.jobs.len() {
            run.turn(index, now, &mut self.ledger, commands).cancel(format!("cancelled by {by}"), force);
        }
    }

    /// Work that was waiting is dropped without a hold, so a push's is owed again on resuming.
    pub(super) fn pause(&mut self, now: Time, target: &TargetId, pause: Pause, commands: &mut Vec<Command>) {
        self.ledger.target_mut(target).paused = Some(pause);
        let waiting =
            self.jobs().filter(|(_, job)| job.phase == Phase::Pending && job.work.target.as_ref() == Some(target));
        for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.with_job(now, id, commands, |turn| {
                if turn.origin.trigger != Trigger::Rollback {
                    turn.end(Outcome::Blocked, Some("the target was paused".to_owned()), None);
                }
            });
        }
    }

    /// The ledger changes at once, so nothing more is built on the undone releases even while
    /// the rollback itself waits for the lock.
    pub(super) fn roll_back(
        &mut self,
        now: Time,
        to: &Release,
        undone: &[Arc<Release>],
        by: String,
        commands: &mut Vec<Command>,
    ) {
        let target = &to.target;
        self.pause(
            now,
            target,
            Pause { by: by.clone(), reason: Some(format!("rolled back to {}", to.describe())), at: now },
            commands,
        );
        let state = self.ledger.target_mut(target);
        let replaced = state.good.replace(to.clone().into()).filter(|good| good.id != to.id);
        state.stray = state.stray.take().or(replaced);
        self.ledger.save(Release { status: ReleaseStatus::Succeeded, undone: None, ..to.clone() });
        self.ledger.set_hold(to.id, None);
        for release in undone {
            self.ledger.save(Release {
                status: ReleaseStatus::RolledBack,
                undone: Some(now),
                ..Release::clone(release)
            });
            self.ledger.set_hold(release.id, Some(&Hold::RolledBack));
            for run in self.runs.values_mut() {
                run.progress.revoked.insert(release.id);
                self.ledger.changes.runs.insert(run.id);
            }
        }
        let is_undone = |source: &u64| undone.iter().any(|release| release.id == *source);
        let promotions = self.jobs().filter(|(_, job)| {
            job.work.promotion.as_ref().is_some_and(|promotion| promotion.sources.iter().any(is_undone))
        });
        for id in promotions.map(|(id, _)| id).collect::<Vec<_>>() {
            self.with_job(now, id, commands, |turn| {
                turn.cancel(format!("cancelled, as {target} was rolled back"), false)
            });
        }
        if let Some(holder) = self.ledger.lock_holder(target) {
            self.with_job(now, holder, commands, |turn| {
                turn.job.found_clean = false;
                turn.cancel(format!("cancelled by {by}, for a rollback"), false);
            });
        }

        self.start_upkeep(now, Trigger::Rollback, to, by, None);
    }
}
