//! A first deployment that failed only on health becomes live if it turns healthy later.
//!
//! Nothing rolled it back, so it is still deployed. It counts as deployed only if the wait for health was all that it
//! had left to do. Otherwise someone has to retry it.

use serde::{Deserialize, Serialize};

use crate::base::expr::Condition;
use crate::base::time::Time;
use crate::engine::steps::step_run::Shape;
use crate::engine::{
    Hold, Job, Ledger, Origin, Release, ReleaseId, ReleaseStatus, Role, StageStatus, StepStatus, TargetState,
};
use crate::model::catalog::TargetId;
use crate::model::plan::STATUS;

/// What it would mean if a failed release's objects turned healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LateHealth {
    MakesItLive,
    /// Its failure has kept other work from running.
    LeavesWorkUndone,
}

impl Job {
    /// Returns `None` unless it has just failed, and only on health.
    pub(in crate::engine) fn late_health(&self, origin: &Origin) -> Option<LateHealth> {
        let position = self.stages.iter().position(|stage| stage.status == StageStatus::Failed)?;
        let records = &self.stages[position].steps;
        let mut failed = records.iter().enumerate().filter(|(_, record)| record.status == StepStatus::Failed);
        let (index, record) = failed.find(|(_, record)| !record.is_frame())?;
        let of_step = record.late_health?;
        if failed.any(|(_, other)| !other.is_frame()) {
            return None;
        }
        let is_partial = !self.work.spec.stages.iter().all(|stage| stage.is_among(&origin.stages));
        let leaves_work = self.is_aborted
            || is_partial && !origin.keeps_stages
            || self.leaves_steps_undone(position, index)
            || self.leaves_stages_undone();
        Some(if leaves_work { LateHealth::LeavesWorkUndone } else { of_step })
    }

    fn leaves_steps_undone(&self, position: usize, failed: usize) -> bool {
        let stage = &self.stages[position];
        // A loop, or a group that fails fast, has no record of what it did not start.
        let may_be_cut_short = |at: usize| stage.steps[at].shape == Shape::Loop || stage.steps[at].stopping.is_some();
        let was_passed_over = |at: usize| {
            let record = &stage.steps[at];
            record.status == StepStatus::Cancelled || record.status == StepStatus::Skipped && record.follows_failure
        };
        let outputs = &self.definition(position).0.outputs;
        stage.around(failed).any(may_be_cut_short) || (0..stage.steps.len()).any(was_passed_over) || !outputs.is_empty()
    }

    fn leaves_stages_undone(&self) -> bool {
        let is_only_for_failure =
            |condition: &Condition| condition.may_follow_failure() && !condition.may_follow_success();
        let mut not_run =
            self.stages.iter().filter(|run| run.role == Role::Deploy && run.status == StageStatus::NotRun);
        not_run.any(|run| !self.work.spec.stages[run.index].common.condition.as_ref().is_some_and(is_only_for_failure))
    }
}

impl TargetState {
    /// Returns the first deployment that has failed only on health, if that is what the target has.
    pub fn unhealthy_first_release(&self) -> Option<&std::sync::Arc<Release>> {
        let unconfirmed_release = self.unconfirmed_release.as_ref()?;
        (self.good.is_none() && unconfirmed_release.late_health.is_some()).then_some(unconfirmed_release)
    }
}

impl Ledger {
    /// Takes a release that has turned healthy as a success, if that was all that it lacked.
    pub(in crate::engine) fn accept_late_health(&mut self, now: Time, target: &TargetId, id: ReleaseId) {
        let Some(failed) = self.targets.get(target).and_then(TargetState::unhealthy_first_release) else { return };
        if failed.id != id || failed.late_health != Some(LateHealth::MakesItLive) || self.lock_holder(target).is_some()
        {
            return;
        }
        let mut release = Release::clone(failed);
        release.status = ReleaseStatus::Succeeded;
        release.succeeded = true;
        release.late_health = None;
        // Its soak time starts now.
        release.ended = Some(now);
        for stage in release.stages_run.iter().map(|index| &release.spec.stages[*index]) {
            let steps = release.outputs.get_mut(&stage.id).into_iter().flat_map(|steps| steps.values_mut());
            for status in steps.filter_map(|outputs| outputs.get_mut(STATUS)).filter(|status| *status == "FAILED") {
                "SUCCEEDED".clone_into(status);
            }
        }

        for (key, mark) in &mut self.marks {
            if mark.proof.release == Some(id) && mark.hold == Some(Hold::Failed) {
                mark.hold = None;
                mark.proof.outputs.clone_from(&release.outputs);
                mark.proof.failed.retain(|failed| release.pins.values().all(|pin| pin.values != *failed));
                self.changes.marks.insert(key.clone());
            }
        }
        let release = self.save(release);
        self.make_good(release);
    }
}
