//! What operators do: cancel, pause and roll back.

use std::sync::Arc;

use crate::engine::jobs::stages::JobContext;

use crate::engine::jobs::ending::Failure;
use crate::engine::{Command, Hold, Outcome, Pause, Phase, Release, ReleaseStatus, RunId, State, Trigger};
use crate::model::catalog::TargetId;

use crate::base::time::Time;

impl JobContext<'_> {
    pub fn cancel(&mut self, failure: Failure, force: bool) {
        let is_rollback =
            self.job.phase == Phase::Undoing || self.origin.trigger.is_upkeep() && self.job.phase == Phase::Pending;
        if self.job.outcome().is_some() || is_rollback && !force {
            return;
        }
        if let (Some(target), Trigger::Rollback, Phase::Pending) =
            (&self.job.work.target, self.origin.trigger, self.job.phase)
        {
            self.ledger.target_mut(target).attention = Some(format!("its rollback was {}", failure.message));
        }
        self.fail(failure);
    }

    pub fn end_for_pause(&mut self) {
        self.fail(Failure {
            outcome: Outcome::Blocked,
            hold: None,
            ..Failure::new("the target was paused".to_owned())
        });
    }

    fn drop_after_restore(&mut self) {
        let note = format!("the state is from a backup that was made during run {}", self.id.run);
        (self.job.is_aborted, self.job.stopping) = (true, None);
        if self.job.phase == Phase::Pending && self.origin.trigger != Trigger::Rollback {
            return self.end(Outcome::Blocked, Some(note), None);
        }
        self.close_release(ReleaseStatus::Failed);
        self.job.work.target.iter().for_each(|target| {
            self.ledger.target_mut(target).attention = Some(format!("{note}; look at what is live"))
        });
        self.end(Outcome::NeedsAttention, Some(note), Some(Hold::Cancelled));
    }
}

impl State {
    pub(in crate::engine) fn cancel(
        &mut self,
        now: Time,
        id: RunId,
        by: &str,
        force: bool,
        commands: &mut Vec<Command>,
    ) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        (run.progress.cancelled_by, run.progress.is_unwinding) =
            (Some(by.to_owned()), run.progress.is_unwinding && !force);
        self.ledger.changes.runs.insert(id);
        for index in 0..run.jobs.len() {
            run.turn(index, now, &mut self.ledger, commands)
                .cancel(Failure::cancelled(format!("cancelled by {by}")), force);
        }
        for index in (0..run.jobs.len()).filter(|_| force) {
            self.give_up_silent(now, crate::engine::JobId { run: id, index }, commands);
        }
    }

    /// Later releases may have followed these, so nothing is carried on and nothing is rolled back.
    pub(in crate::engine) fn drop_all_runs(&mut self, now: Time, commands: &mut Vec<Command>) {
        self.ledger.running = 0;
        let awaiting = std::mem::take(&mut self.ledger.awaiting_successor);
        self.ledger.changes.targets.extend(awaiting);
        self.runs.values_mut().for_each(|run| run.progress.is_unwinding = false);
        for id in Vec::from_iter(self.jobs().filter(|(_, job)| job.outcome().is_none()).map(|(id, _)| id)) {
            self.with_job(now, id, commands, |turn| turn.drop_after_restore());
        }
    }

    /// Work that was waiting is dropped without a hold, so a push's is owed again on resuming.
    pub(in crate::engine) fn pause(&mut self, now: Time, target: &TargetId, pause: Pause, commands: &mut Vec<Command>) {
        self.ledger.target_mut(target).paused = Some(pause);
        let waiting = self.jobs().filter(|(_, job)| job.has_yet_to_begin() && job.work.target.as_ref() == Some(target));
        for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.with_job(now, id, commands, |turn| {
                if turn.origin.trigger != Trigger::Rollback {
                    turn.end_for_pause();
                }
            });
        }
    }

    /// The ledger changes at once, so nothing more is built on the undone releases even while
    /// the rollback itself waits for the lock.
    pub(in crate::engine) fn roll_back(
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
            Pause { by: by.clone(), reason: Some(format!("a rollback to {}", to.describe())), at: now },
            commands,
        );
        self.ledger.awaiting_successor.remove(target);
        let state = self.ledger.target_mut(target);
        let replaced = state.good.replace(to.clone().into()).filter(|good| good.id != to.id);
        state.unconfirmed_release = state.unconfirmed_release.take().or(replaced);
        if !state.bars.is_empty() {
            let restored = to.contents();
            state.bars.retain(|bar| bar.release != to.id && !(bar.is_on_versions && bar.covers_fields(&restored)));
        }
        self.ledger.save(Release { status: ReleaseStatus::Succeeded, undone: None, ..to.clone() });
        self.ledger.set_hold(to.id, None);
        self.revoke(now, undone, &Hold::RolledBack, commands);
        if let Some(holder) = self.ledger.lock_holder(target) {
            self.with_job(now, holder, commands, |turn| {
                turn.job.found_clean = false;
                turn.job.found_stray = None;
                turn.cancel(Failure::cancelled(format!("cancelled by {by}, for a rollback")), false);
            });
        }

        self.start_upkeep(now, Trigger::Rollback, to, by, None);
    }

    /// Takes back what successful releases had proved.
    pub(in crate::engine) fn revoke(
        &mut self,
        now: Time,
        undone: &[Arc<Release>],
        hold: &Hold,
        commands: &mut Vec<Command>,
    ) {
        let Some(target) = undone.first().map(|release| &release.target) else { return };
        let on_target = self.ledger.targets.get(target).and_then(|state| Some(state.unconfirmed_release.as_ref()?.id));
        for release in undone {
            // The one that is running has left the target only once the rollback has worked.
            let undone = if on_target == Some(release.id) { None } else { Some(now) };
            self.ledger.save(Release { status: ReleaseStatus::RolledBack, undone, ..Release::clone(release) });
            self.ledger.set_hold(release.id, Some(hold));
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
                // No hold is needed, as the source no longer offers that release.
                let failure = Failure::cancelled(format!("cancelled, as {target} was rolled back"));
                turn.cancel(Failure { hold: None, ..failure }, false)
            });
        }
    }
}
