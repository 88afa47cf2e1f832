//! Turns failures into rollbacks, and ends jobs.

use std::sync::Arc;

use super::execute::Turn;
use super::job::Undo;
use super::{
    Hold, Mark, Outcome, Phase, Release, ReleaseStatus, Role, StageRun, StageStatus, StepStatus, Trigger, undo,
};
use crate::spec::{FailureAction, FailureKind, Operation};

pub(super) struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// How the job ends, unless a rollback says more.
    pub outcome: Outcome,
    pub hold: Option<Hold>,
    /// The step that failed, in the current stage.
    pub step: Option<usize>,
}

impl Failure {
    pub fn new(message: String) -> Self {
        Self { kind: FailureKind::Unknown, message, outcome: Outcome::Failed, hold: Some(Hold::Failed), step: None }
    }

    pub fn cancelled(message: String) -> Self {
        Self { kind: FailureKind::All, outcome: Outcome::Cancelled, hold: Some(Hold::Cancelled), ..Self::new(message) }
    }
}

impl Turn<'_> {
    /// The step's rules come first, then the stage's, then the pipeline's.
    pub fn action_for(&self, failure: &Failure) -> FailureAction {
        let Some(position) = self.job.current() else { return FailureAction::StageRollback };
        let (stage, steps) = self.job.definition(position);
        let pipeline = &self.job.recipe(self.job.stages[position].role).pipeline;
        let rules = failure.step.iter().flat_map(|step| &steps[*step].on_failure);
        // Rules for the deployment must not make a failed rollback look like one that worked.
        let wider = stage.common.on_failure.iter().chain(&pipeline.common.on_failure);
        let wider = wider.filter(|_| self.job.stages[position].role.runs_a_pipelines_steps());
        // Nor may a sweeping rule overturn what a person or a policy has refused.
        let is_veto = matches!(failure.hold, Some(Hold::Rejected | Hold::Policy(_)));
        let wider = wider.filter(|rule| {
            let names_it = failure.kind != FailureKind::Timeout && rule.errors.contains(&failure.kind);
            !is_veto || names_it || matches!(rule.action, FailureAction::Fail | FailureAction::StageRollback)
        });
        let mut rules = rules.chain(wider);
        rules.find(|rule| rule.matches(failure.kind)).map_or(FailureAction::StageRollback, |rule| rule.action)
    }

    pub fn fail(&mut self, failure: Failure) {
        self.touch();
        let action = self.action_for(&failure);
        if let Some(position) =
            self.job.current().filter(|position| self.job.stages[*position].status == StageStatus::Running)
        {
            self.leave(position, StageStatus::Failed);
        }
        self.abandon_stages();
        let Failure { message, outcome, hold, .. } = failure;
        if self.job.verdict.is_some() {
            return self.end_after_tidying(Some(format!(
                "pruning did not finish, and the next deployment tries again: {message}"
            )));
        }
        if let (Phase::Undoing, Some(undo)) = (self.job.phase, &self.job.undo) {
            let note = match self.origin.trigger {
                Trigger::Heal => format!("healing failed, and has stopped until `belay resume`: {message}"),
                Trigger::Remove => format!("its objects were not all deleted: {message}"),
                _ => format!("the rollback to {} failed: {message}", undo.to.describe()),
            };
            self.ledger.target_mut(&undo.to.target).attention = Some(note.clone());
            return self.end(Outcome::NeedsAttention, Some(note), Some(Hold::Failed));
        }
        let Some(release) = self.close_release(ReleaseStatus::Failed) else {
            return self.end(outcome, Some(message), hold);
        };

        let untouched = self.job.has_changed_nothing() && self.job.found_clean;
        let state = self.ledger.target_mut(&release.target);
        let consequence = match state.good.clone() {
            _ if untouched => {
                state.stray = None;
                self.ledger.save(Release { undone: Some(self.now), ..Release::clone(&release) });
                "nothing was changed"
            }
            _ if action == FailureAction::Fail => "an `on-failure` rule leaves it as it is",
            None => {
                let note = Some(format!("{message}; this was its first deployment, so there is nothing to restore"));
                return self.tidy_and_end(outcome, note, hold, |step| {
                    step.is_canary() || matches!(step, Operation::BlueGreen | Operation::HelmBlueGreen)
                });
            }
            Some(good) => {
                self.job.note = Some(message);
                return self.undo(
                    release,
                    good,
                    if outcome == Outcome::Cancelled { outcome } else { Outcome::RolledBack },
                    hold,
                );
            }
        };
        self.end(outcome, Some(format!("{message}; {consequence}")), hold);
    }

    fn abandon_stages(&mut self) {
        for stage in &mut self.job.stages {
            if matches!(stage.status, StageStatus::Pending | StageStatus::Running) {
                stage.status = StageStatus::NotRun;
            }
            if let Some(step) = stage.steps.last_mut().filter(|step| step.status == StepStatus::Waiting) {
                (step.status, step.ended) = (StepStatus::Cancelled, Some(self.now));
            }
        }
        (self.job.waiting, self.job.question) = (None, None);
    }

    pub fn undo(&mut self, from: Arc<Release>, to: Arc<Release>, outcome: Outcome, hold: Option<Hold>) {
        self.job.stages.extend(undo::stages(&from, &to));
        self.job.undo = Some(Undo { from, to, outcome, hold });
        self.job.phase = Phase::Undoing;
    }

    /// If a built-in step that `leaves_things` has run, the job first deletes what is no longer wanted.
    fn tidy_and_end(
        &mut self,
        outcome: Outcome,
        note: Option<String>,
        hold: Option<Hold>,
        leaves_things: fn(Operation) -> bool,
    ) {
        let positions = self.job.release.iter().flat_map(|release| &release.stages_run);
        let mut steps = positions.flat_map(|at| self.job.stages[*at].steps.iter().zip(self.job.definition(*at).1));
        if !steps
            .any(|(run, step)| run.started.is_some() && step.built_in().is_some_and(|step| leaves_things(step.uses)))
        {
            return self.end(outcome, note, hold);
        }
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
        if self.job.verdict.is_some() {
            return self.end_after_tidying(None);
        }
        let Some(Undo { from, to, outcome, hold }) = self.job.undo.clone() else {
            let ran = self.job.stages.iter().flat_map(|stage| &stage.steps).any(|step| step.started.is_some());
            return self.tidy_and_end(if ran { Outcome::Succeeded } else { Outcome::Skipped }, None, None, |step| {
                !step.only_reads()
            });
        };
        match self.origin.trigger {
            Trigger::Heal => return self.end(outcome, Some(format!("healed to {}", to.describe())), None),
            Trigger::Remove => {
                self.ledger.forget(&to.target);
                return self.end(outcome, Some("its objects are deleted, and it is forgotten".to_owned()), None);
            }
            _ => {}
        }
        let undoing = || self.job.stages.iter().filter(|stage| stage.role != Role::Deploy);
        if undoing().all(|stage| stage.role == Role::Replay && stage.started.is_none()) {
            return self.fail(Failure::new("every step that would have restored it was skipped".to_owned()));
        }
        let state = self.ledger.target_mut(&to.target);
        let stray = state.stray.take().filter(|stray| stray.id == from.id && stray.status == ReleaseStatus::Failed);
        // Someone may have asked for yet another release meanwhile.
        state.stray = state.good.as_ref().filter(|good| good.id != to.id).map(|_| to.clone());
        state.attention = None;
        if let Some(stray) = stray {
            self.ledger.save(Release {
                status: ReleaseStatus::RolledBack,
                undone: Some(self.now),
                ..Release::clone(&stray)
            });
        }

        self.end(outcome, Some(format!("rolled back to {}", to.describe())), hold);
    }

    /// Lets go of the lock, and marks the fingerprint as carried to an end if it passed or is to be held.
    pub fn end(&mut self, outcome: Outcome, note: Option<String>, hold: Option<Hold>) {
        self.touch();
        self.abandon_stages();
        let held_lock = self.job.holds_lock();
        self.job.phase = Phase::Ended(outcome);
        self.job.ended = Some(self.now);
        self.job.note =
            [self.job.note.take(), note].into_iter().flatten().reduce(|first, then| format!("{first}; {then}"));
        let Some(target) = &self.job.work.target else { return };
        if held_lock {
            self.ledger.locks.remove(target);
        }
        let key = self.origin.mark_key(Some(target));
        let fingerprint = self.job.work.fingerprint;
        // Work that was never tried says nothing against a fingerprint that has succeeded.
        let tried = self.job.stages.iter().any(|stage| stage.started.is_some());
        let stays_proved = !tried
            && self.job.work.promotion.is_none()
            && self.ledger.marks.get(&key).is_some_and(|mark| mark.proves(fingerprint));
        if self.origin.trigger.is_upkeep() || stays_proved || hold.is_none() && !outcome.passed() {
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
