//! Questions about how far a job has got, and what it may have changed.

use crate::engine::steps::outages::Outage;
use crate::engine::steps::stalls;
use crate::engine::{Awaits, Job, Outcome, Phase, ReleaseStatus, RunId, StepRun, Wait};
use crate::model::entities::Step;

impl Job {
    pub fn holds_lock(&self) -> bool {
        matches!(self.phase, Phase::Active | Phase::Undoing)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        if let Phase::Ended(outcome) = self.phase { Some(outcome) } else { None }
    }

    pub fn has_passed(&self) -> bool {
        self.outcome().is_some_and(Outcome::passed)
    }

    pub fn awaits_approval(&self, key: &str) -> bool {
        matches!(&self.waiting, Some(Wait::Approval { key: awaited, .. }) if awaited == key)
    }

    /// Lists the inputs that the job's steps wait for a person to give.
    pub fn awaited_inputs(&self) -> impl Iterator<Item = &String> {
        let awaited = self.open_records().filter_map(|(_, record)| match &record.awaits {
            Some(Awaits::Inputs(names)) => Some(names),
            _ => None,
        });
        awaited.flatten()
    }

    /// Tells whether any attempt has yet to report.
    pub fn has_open_attempt(&self) -> bool {
        self.attempts().next().is_some()
    }

    /// Tells whether any attempt is getting on, rather than being stalled.
    pub fn is_working(&self) -> bool {
        self.attempts().any(|(_, record)| record.stall.is_none())
    }

    /// Says why a person has to look at the job, if nothing is known of one of its attempts.
    pub fn silence(&self, run: RunId) -> Option<String> {
        stalls::describe_silence(self, run)
    }

    /// Returns the outage that a step is waiting out.
    pub fn outage(&self) -> Option<&Outage> {
        self.open_records().find_map(|(_, record)| record.awaited_outage())
    }

    /// Tells whether an outage has kept it from changing anything so far.
    pub fn is_kept_out_by_outage(&self) -> bool {
        self.outage().is_some() && self.is_untouched() && !self.has_open_attempt()
    }

    /// Tells whether the job has changed nothing, either in its release or in the stage under way.
    ///
    /// So scripts count even where they make no release, as in a gate.
    pub(crate) fn is_untouched(&self) -> bool {
        self.has_changed_nothing()
            && !self.records().any(|(at, record)| record.has_acted && self.step(at).may_change_things())
    }

    /// Tells whether no step of its release can have changed the target. That is always so for a job without a release,
    /// even one that has run scripts; [`Self::is_untouched`] counts those too.
    pub(crate) fn has_changed_nothing(&self) -> bool {
        !self.steps_started().any(|(record, step)| record.has_acted && step.may_change_things())
    }

    /// Tells whether the job has opened its release, or started another change that approvals and freezes cover. A job
    /// that has only been approved so far does not count.
    pub(crate) fn has_passed_gates(&self) -> bool {
        self.release.is_some()
            || self.records().any(|(at, record)| {
                let step = self.step(at);
                record.has_acted && step.may_change_things() && step.is_gated(self.stage_definition(at.stage).release)
            })
    }

    /// Tells whether its release has started a step that `is_wanted`.
    pub(crate) fn has_run(&self, is_wanted: impl Fn(&Step) -> bool) -> bool {
        self.steps_started().any(|(_, step)| is_wanted(step))
    }

    /// Lists the steps that have started in the stages of its release, whether or not they have ended.
    fn steps_started(&self) -> impl Iterator<Item = (&StepRun, &Step)> {
        let positions = self.release.iter().flat_map(|release| &release.stages_run);
        let records = positions.flat_map(|position| self.records_of(*position));
        records
            .filter(|(_, record)| record.started.is_some() && !record.is_frame())
            .map(|(at, record)| (record, self.step(at)))
    }

    /// Tells whether the job is pending, or holds its lock but has been kept by an outage from changing anything.
    pub fn has_yet_to_begin(&self) -> bool {
        self.phase == Phase::Pending || self.phase == Phase::Active && self.is_kept_out_by_outage()
    }

    /// Tells whether newer work may simply end the job, as it has changed nothing and is running nothing.
    ///
    /// That covers a job that has yet to begin, and one that waits for someone to confirm a deletion.
    pub fn can_be_superseded(&self) -> bool {
        let only_asks = || self.phase == Phase::Active && self.question.is_some() && self.has_changed_nothing();
        self.stopping.is_none() && (self.has_yet_to_begin() || only_asks())
    }

    /// Tells whether it is a restorable deployment that has begun, and that newer work may yet replace.
    pub fn may_give_way(&self) -> bool {
        self.phase == Phase::Active
            && self.stopping.is_none()
            && self.pending_outcome.is_none()
            && self.work.spec.deploys()
            && self.work.spec.is_restorable()
    }

    /// Tells whether it has ended, or is about to, because newer work has taken its place.
    pub fn is_superseded(&self) -> bool {
        let outcome = self.outcome().or(self.undo.as_ref().map(|undo| undo.outcome));
        outcome == Some(Outcome::Superseded)
    }

    /// Tells whether it has ended with a release that a `pipeline-rollback` would undo.
    pub(crate) fn can_be_unwound(&self) -> bool {
        self.outcome().is_some()
            && self.replaced.is_some()
            && self.release.as_ref().is_some_and(|release| release.status == ReleaseStatus::Succeeded)
    }
}
