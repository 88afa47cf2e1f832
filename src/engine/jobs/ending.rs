//! Turns failures into rollbacks, and ends jobs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::jobs::job::Undo;
use crate::engine::jobs::stages::JobContext;
use crate::engine::scheduler::after_failure::would_deploy_again;
use crate::engine::steps::failure_rules::Again;
use crate::engine::steps::step_run::Stop;
use crate::engine::{
    Hold, Mark, Outcome, Phase, Release, ReleaseStatus, Role, StageRun, StageStatus, StepStatus, Trigger, left_as_is,
    rollback::undo_stages as undo,
};
use crate::model::entities::Step;
use crate::model::entities::{Decision, FailureKind};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// How the job ends, unless a rollback says more.
    pub outcome: Outcome,
    pub hold: Option<Hold>,
    /// What the rules have made of it, once they have.
    pub decision: Option<Decision>,
    pub again: Option<Box<Again>>,
    /// Whether it is a verification that is inconclusive, and no rule has been applied to it yet.
    pub is_doubt: bool,
    /// Whether newer work is about to deploy over what the job has done, so that nothing needs undoing.
    #[serde(default)]
    pub is_taken_over: bool,
    /// Whether no step's rules apply to it.
    #[serde(skip)]
    pub is_of_stage: bool,
}

impl Failure {
    pub fn of(kind: FailureKind, message: String) -> Self {
        Self {
            kind,
            message,
            outcome: Outcome::Failed,
            hold: Some(Hold::Failed),
            decision: None,
            again: None,
            is_doubt: false,
            is_taken_over: false,
            is_of_stage: false,
        }
    }

    pub fn new(message: String) -> Self {
        Self::of(FailureKind::Unknown, message)
    }

    pub fn cancelled(message: String) -> Self {
        Self { kind: FailureKind::All, outcome: Outcome::Cancelled, hold: Some(Hold::Cancelled), ..Self::new(message) }
    }
}

impl JobContext<'_> {
    /// Ends the job, or turns it back. With attempts running it only stops them, and is called again as they report.
    pub fn fail(&mut self, failure: Failure) {
        self.touch();
        let decision = failure.decision.unwrap_or_else(|| self.job.last_resort(&failure));
        let is_own =
            failure.outcome == Outcome::Failed && self.job.phase != Phase::Undoing && self.job.verdict.is_none();
        if is_own && matches!(decision, Decision::FailAll | Decision::PipelineRollback) {
            self.run.halt.get_or_insert_with(|| format!("{} failed", self.job.label()));
            self.run.halted_by.get_or_insert(self.id.index);
            self.run.is_unwinding |= decision == Decision::PipelineRollback;
        }
        let open = Vec::from_iter(
            self.job.records().filter(|(.., record)| record.is_open()).map(|(position, index, _)| (position, index)),
        );
        open.iter().for_each(|(position, index)| self.stop(*position, *index, Stop::Dropped));
        if self.job.is_running() {
            self.job.stopping.get_or_insert(Failure { decision: Some(decision), ..failure });
            return;
        }
        let role = self.job.current().map(|position| self.job.stages[position].role);
        if let Some(position) =
            self.job.current().filter(|position| self.job.stages[*position].status == StageStatus::Running)
        {
            self.leave(position, StageStatus::Failed);
        }
        self.abandon_stages();
        self.job.is_aborted |= decision == Decision::Abort;
        let message = &failure.message;
        if let Some((outcome, _)) = &self.job.verdict {
            let lead = match role {
                Some(Role::Tidy) if outcome.passed() => "pruning did not finish, and the next deployment tries again:",
                Some(Role::Tidy) => "this was its first deployment, and it was not all undone:",
                _ => "then",
            };
            return self.end_after_tidying(Some(format!("{lead} {message}")));
        }
        if let (Phase::Undoing, Some(undo), Some(target)) = (self.job.phase, &self.job.undo, &self.job.work.target) {
            let note = match self.origin.trigger {
                Trigger::Heal => {
                    format!("healing failed, and has stopped until `belay resume {}`: {message}", target.arguments())
                }
                Trigger::Remove => format!("its objects were not all deleted: {message}"),
                _ => format!("the rollback to {} failed: {message}", undo.to.describe()),
            };
            self.ledger.target_mut(target).attention = Some(note.clone());
            return self.end(Outcome::NeedsAttention, Some(note), Some(Hold::Failed));
        }
        self.settle_release(failure, decision);
    }

    /// Decides what becomes of the changes of a deployment that has not succeeded.
    fn settle_release(&mut self, failure: Failure, decision: Decision) {
        let Failure { message, outcome, hold, is_taken_over, .. } = failure;
        let status = if outcome == Outcome::Superseded { ReleaseStatus::Superseded } else { ReleaseStatus::Failed };
        let Some(release) = self.close_release(status) else { return self.end(outcome, Some(message), hold) };
        let good = self.ledger.target_mut(&release.target).release_to_restore(&release);

        // A deployment that fails takes back what an earlier one has left, too. One that is only called off does not.
        let takes_back = outcome == Outcome::Failed && (good.is_some() || release.taken_over.is_some());
        let leaves_stray = self.job.found_stray.is_some() && !takes_back;
        if self.job.has_changed_nothing() && (self.job.found_clean || leaves_stray) {
            self.withdraw_release(&release);
            return self.end(outcome, Some(format!("{message}; nothing was changed")), hold);
        }
        let may_roll_back = !matches!(decision, Decision::Fail | Decision::Abort);
        if is_taken_over {
            if may_roll_back {
                self.ledger.awaiting_successor.insert(release.target.clone());
            }
            return self.end(outcome, Some(message), hold);
        }
        if !may_roll_back {
            return self.end(outcome, Some(format!("{message}; an `on-failure` rule leaves it as it is")), hold);
        }
        let Some(good) = good else { return self.end_first_deployment(outcome, message, hold) };
        self.ledger.target_mut(&release.target).good = Some(good.clone());
        self.job.note = Some(message);
        let was_called_off = matches!(outcome, Outcome::Cancelled | Outcome::Superseded);
        self.undo(release, good, if was_called_off { outcome } else { Outcome::RolledBack }, hold);
    }

    fn abandon_stages(&mut self) {
        for stage in &mut self.job.stages {
            if matches!(stage.status, StageStatus::Pending | StageStatus::Running) {
                stage.status = StageStatus::NotRun;
            }
            stage
                .steps
                .iter_mut()
                .filter(|record| record.is_open())
                .for_each(|record| record.end(StepStatus::Cancelled, self.now));
        }
        (self.job.waiting, self.job.question) = (None, None);
    }

    pub fn undo(&mut self, mut from: Arc<Release>, mut to: Arc<Release>, outcome: Outcome, hold: Option<Hold>) {
        let restores_secrets = from.differs_only_in_secrets(&to);
        if !restores_secrets {
            to = self.ledger.with_current_secrets(&to, &from);
            from = self.ledger.with_current_secrets(&from, &from);
            self.ledger.keep_secrets_of(&to);
        }
        let to = self.ledger.under_current_names(to, &from);
        let left = left_as_is(&from, &to);
        let (stages, to) = undo::stages(&from, to);
        self.job.stages.extend(stages);
        self.job.undo = Some(Undo { from, to, outcome, hold, restores_secrets, left });
        self.job.phase = Phase::Undoing;
    }

    /// Has the job delete what is no longer wanted before it ends.
    pub fn start_tidying(&mut self, outcome: Outcome, note: Option<String>, hold: Option<Hold>) {
        self.job.stages.push(StageRun::new(Role::Tidy, 0));
        self.job.phase = if outcome.passed() { Phase::Active } else { Phase::Undoing };
        (self.job.verdict, self.job.note) = (Some((outcome, hold)), note);
    }

    fn end_after_tidying(&mut self, note: Option<String>) {
        let Some((outcome, hold)) = self.job.verdict.clone() else { return };
        let is_revoked = self.job.release.as_ref().is_some_and(|release| self.run.revoked.contains(&release.id));
        self.end(outcome, note, hold.or(is_revoked.then_some(Hold::RolledBack)));
    }

    /// Ends a job that has no stage left.
    pub fn complete(&mut self) {
        if let Some((outcome, _)) = &self.job.verdict {
            let has_tidied = self.job.stages.last().is_some_and(|stage| stage.role == Role::Tidy);
            let note = if has_tidied && !outcome.passed() { Some(self.conclude_first_deployment()) } else { None };
            return self.end_after_tidying(note);
        }
        let Some(Undo { from, to, outcome, hold, left, .. }) = self.job.undo.clone() else {
            let ran = self.job.stages.iter().flat_map(|stage| &stage.steps).any(|step| step.started.is_some());
            let outcome = if ran { Outcome::Succeeded } else { Outcome::Skipped };
            if self.job.has_run(Step::is_restorable) {
                return self.start_tidying(outcome, None, None);
            }
            return self.end(outcome, None, None);
        };
        match self.origin.trigger {
            Trigger::Heal => return self.end(outcome, Some(format!("healed to {}", to.describe())), None),
            Trigger::Remove => {
                // After a rename, the release is its successor's.
                if let Some(target) = &self.job.work.target {
                    self.ledger.forget(target);
                }
                return self.end(outcome, Some("its objects are deleted, and it is forgotten".to_owned()), None);
            }
            _ => {}
        }
        let undoing = || self.job.stages.iter().filter(|stage| stage.role != Role::Deploy);
        if undoing().all(|stage| stage.role == Role::Replay && stage.started.is_none()) {
            return self.fail(Failure::new("every step that would have restored it was skipped".to_owned()));
        }
        let state = self.ledger.target_mut(&to.target);
        let unconfirmed_release = state.unconfirmed_release.take().filter(|unconfirmed_release| {
            unconfirmed_release.id == from.id && unconfirmed_release.status != ReleaseStatus::Succeeded
        });
        // Someone may have asked for yet another release meanwhile.
        state.unconfirmed_release = state.good.as_ref().filter(|good| good.id != to.id).map(|_| to.clone());
        (state.attention, state.disturbed) = (None, Some((from.quiet_until, self.now)));
        if let Some(unconfirmed_release) = unconfirmed_release {
            self.ledger.save(Release {
                status: ReleaseStatus::RolledBack,
                undone: Some(self.now),
                ..Release::clone(&unconfirmed_release)
            });
        }

        let mut note = format!("rolled back to {}", to.describe());
        if !left.is_empty() {
            note = format!("{note}, but {}", left.join("; "));
        }
        self.end(outcome, Some(note), hold);
    }

    /// Has the stages run that a failure passed over, and that ask to run after one. Returns whether there are any.
    fn finish_up(&mut self, outcome: Outcome, hold: &Option<Hold>) -> bool {
        let job = &mut *self.job;
        let has_failed =
            matches!(outcome, Outcome::Failed | Outcome::RolledBack | Outcome::NeedsAttention | Outcome::Blocked);
        if !has_failed
            || !job.holds_lock()
            || job.is_aborted
            || job.stages.iter().any(|stage| stage.role == Role::Finally)
        {
            return false;
        }
        let passed_over =
            job.stages.iter().filter(|stage| stage.role == Role::Deploy && stage.status == StageStatus::NotRun);
        // What was held back by a failure elsewhere has nothing to clean up, and must not deploy after all.
        let was_held_back = outcome == Outcome::Blocked && job.release.is_none();
        let live = job.work.target.as_ref().and_then(|target| self.ledger.good(target));
        let mut due = Vec::new();
        for index in passed_over.map(|stage| stage.index) {
            let stage = &job.work.spec.stages[index];
            if !stage.may_follow_failure() || was_held_back && stage.deploys() {
                continue;
            }
            if !would_deploy_again(&job.work.spec, stage, live.map(|live| &*live.spec)) {
                due.push(StageRun::new(Role::Finally, index));
            } else if let Some(note) = &mut job.note {
                *note += &format!(
                    "; the stage `{}` did not run, as it may deploy what has failed: give it `release: false` if it does not",
                    stage.name
                );
            }
        }
        if !due.is_empty() {
            (job.phase, job.verdict) = (Phase::Undoing, Some((outcome, hold.clone())));
        }
        job.stages.extend(due);
        job.current().is_some()
    }

    /// Lets go of the lock, and marks the fingerprint as carried to an end if it passed or is to be held.
    pub fn end(&mut self, outcome: Outcome, note: Option<String>, hold: Option<Hold>) {
        self.touch();
        self.abandon_stages();
        self.job.note =
            [self.job.note.take(), note].into_iter().flatten().reduce(|first, then| format!("{first}; {then}"));
        if self.finish_up(outcome, &hold) {
            return;
        }
        self.job.found_stray = None;
        self.job.was_refused = hold == Some(Hold::Rejected);
        self.tell(crate::engine::JobEvent::Ended);
        let held_lock = self.job.holds_lock();
        (self.job.phase, self.job.ended) = (Phase::Ended(outcome), Some(self.now));
        let Some(target) = &self.job.work.target else { return };
        if held_lock {
            self.ledger.locks.remove(target);
        }
        let key = self.origin.mark_key(Some(target));
        let fingerprint = self.job.work.fingerprint;
        // Work that was never tried says nothing against a fingerprint that has succeeded.
        let tried = self.job.stages.iter().any(|stage| stage.started.is_some());
        // A push asks for such a fingerprint only to go back to it from a later one.
        let stays_proved = !tried
            && self.origin.trigger != Trigger::Push
            && self.job.work.promotion.is_none()
            && !self.job.work.has_new_outputs
            && self.ledger.marks.get(&key).is_some_and(|mark| mark.proves(fingerprint));
        // Nor do some of its stages say that all would pass, unless those are all that a push runs.
        let is_partial = !self.job.work.spec.stages.iter().all(|stage| stage.is_among(&self.origin.stages));
        let proves_nothing = is_partial && outcome.passed() && !self.origin.keeps_stages;
        if self.origin.trigger.is_upkeep() || proves_nothing || stays_proved || hold.is_none() && !outcome.passed() {
            return;
        }
        let mut proof = self.job.proof();
        let versions = || self.job.pins.values().map(|pin| pin.values.clone());
        let earlier = self
            .ledger
            .marks
            .get(&key)
            .filter(|mark| mark.fingerprint == fingerprint)
            .into_iter()
            .flat_map(|mark| mark.proof.failed.clone());
        proof.failed = earlier.filter(|failed| !tried || versions().all(|version| version != *failed)).collect();
        proof.failed.extend(versions().filter(|_| tried && !outcome.passed()));
        let mark = Mark {
            run: Some(self.id.run),
            age: self.origin.retry_of.unwrap_or(self.id.run),
            proof,
            hold,
            ..Mark::recorded(fingerprint, &self.origin.commit)
        };
        self.ledger.set_mark(key, mark);
    }
}
