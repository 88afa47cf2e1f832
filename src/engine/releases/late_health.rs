//! A first deployment that failed only on health becomes live if it turns healthy later.
//!
//! Nothing rolled it back, so it is still deployed. It counts as deployed only if the wait for health was all that it
//! had left to do. Otherwise someone has to retry it.
//!
//! So it is with a deployment by script that was cut off when the state was lost, once `observe` shows its version.

use crate::base::expr::Condition;
use crate::base::time::Time;
use crate::engine::jobs::context::JobView;
use crate::engine::{
    Job, Ledger, Origin, Release, ReleaseId, ReleaseStatus, Role, Shape, StageStatus, StepStatus, TargetState,
};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, STATUS};

/// What it would mean if a failed release's objects turned healthy, or if its version was seen running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LateHealth {
    /// Health was all that it lacked, so it would count as deployed.
    MakesItLive,
    /// Its failure has kept other work from running.
    LeavesWorkUndone,
    /// It was cut off in its only step, so its version on the target makes it live.
    ProvesInterruptedStep,
    /// It was cut off, and its version on the target would not show that all of it has run.
    ProvesTooLittle,
}

impl LateHealth {
    pub fn is_of_interruption(self) -> bool {
        matches!(self, Self::ProvesInterruptedStep | Self::ProvesTooLittle)
    }
}

/// Says what it would mean if the release of a job that has just failed turned healthy.
///
/// Returns `None` unless exactly one step has failed, and only on health.
pub fn of_failed_job(job: &Job, origin: &Origin) -> Option<LateHealth> {
    let position = job.stages.iter().position(|stage| stage.status == StageStatus::Failed)?;
    let records = job.stages[position].steps.iter().enumerate();
    let mut failed = records.filter(|(_, record)| record.status == StepStatus::Failed && !record.is_frame());
    let (index, record) = failed.next()?;
    let of_step = record.late_health?;
    if failed.next().is_some() {
        return None;
    }
    let leaves_work = job.is_aborted
        || origin.leaves_out_stages_of(&job.work.spec)
        || leaves_steps_undone(job, position, index)
        || leaves_stages_undone(job);
    Some(if leaves_work { LateHealth::LeavesWorkUndone } else { of_step })
}

/// Tells whether the failure of the record `failed` may have kept the rest of its stage from running, or from
/// publishing the stage's outputs.
fn leaves_steps_undone(job: &Job, position: usize, failed: usize) -> bool {
    let stage = &job.stages[position];
    // A loop, or a group that fails fast, has no record of what it did not start.
    let may_be_cut_short = |at: usize| stage.steps[at].shape == Shape::Loop || stage.steps[at].stopping.is_some();
    let was_passed_over = |at: usize| {
        let record = &stage.steps[at];
        record.status == StepStatus::Cancelled || record.status == StepStatus::Skipped && record.follows_failure
    };
    let outputs = &job.stage_definition(position).outputs;
    stage.around(failed).any(may_be_cut_short) || (0..stage.steps.len()).any(was_passed_over) || !outputs.is_empty()
}

/// Tells whether a stage has not run that would have after a success.
fn leaves_stages_undone(job: &Job) -> bool {
    let is_only_for_failure = |condition: &Condition| condition.may_follow_failure() && !condition.may_follow_success();
    let mut not_run = job.stages.iter().filter(|run| run.role == Role::Deploy && run.status == StageStatus::NotRun);
    not_run.any(|run| !job.work.spec.stages[run.index].common.condition.as_ref().is_some_and(is_only_for_failure))
}

/// Says what it would prove to see the version of a job's release, when nothing is known of how far the job got.
pub fn of_interrupted_job(view: JobView, ledger: &Ledger, release: &Release) -> Option<LateHealth> {
    let job = view.job;
    if release.spec.is_restorable() {
        return None;
    }
    // A version that was there before says nothing about this deployment.
    let displaced = job.displaced.as_ref().map(|displaced| &displaced.release);
    let mut earlier = ledger.good(&release.target).into_iter().chain(displaced);
    let is_new_version = earlier.all(|earlier| earlier.expected_version().name() != release.expected_version().name());
    let was_called_off = job.stopping.is_some() || view.run.cancelled_by.is_some();
    let is_proved = is_new_version && !was_called_off && is_one_step(&release.spec);
    Some(if is_proved { LateHealth::ProvesInterruptedStep } else { LateHealth::ProvesTooLittle })
}

/// Tells whether a deployment is one step, after any approvals, and has declared no outputs that would now be missing.
fn is_one_step(spec: &DeploymentSpec) -> bool {
    let steps = spec.stages.iter().flat_map(|stage| &stage.steps);
    let mut work = steps.skip_while(|step| step.action.is_check());
    let Some(step) = work.next() else { return false };
    let is_plain = step.inner().is_empty() && step.strategy.is_none() && step.after.is_none();
    let has_outputs = step.action.script().is_some_and(|script| !script.outputs.is_empty())
        || spec.stages.iter().any(|stage| !stage.outputs.is_empty());
    work.next().is_none() && is_plain && !has_outputs
}

/// Takes a release that has turned healthy as a success, if that was all that it lacked.
pub fn accept(ledger: &mut Ledger, now: Time, target: &TargetId, id: ReleaseId) {
    let Some(failed) = ledger.targets.get(target).and_then(TargetState::recoverable_release) else { return };
    let was_cut_off = match failed.late_health {
        Some(LateHealth::MakesItLive) => false,
        Some(LateHealth::ProvesInterruptedStep) => true,
        Some(LateHealth::LeavesWorkUndone | LateHealth::ProvesTooLittle) | None => return,
    };
    if failed.id != id || ledger.lock_holder(target).is_some() {
        return;
    }
    let release = Release { was_cut_off, ..as_succeeded(Release::clone(failed), now) };
    // The rest of a script that was cut off might have failed, so the stages that come after it stay blocked.
    if !was_cut_off {
        ledger.marks.clear_failure_of(&release);
    }
    let release = ledger.save(release);
    ledger.make_good(release);
}

/// Rewrites a failed release as a success, including the status that its failed step had published.
fn as_succeeded(mut release: Release, now: Time) -> Release {
    release.status = ReleaseStatus::Succeeded;
    release.succeeded = true;
    release.late_health = None;
    // Its soak time starts now.
    release.ended = Some(now);
    for index in &release.stages_run {
        let Some(steps) = release.outputs.get_mut(&release.spec.stages[*index].id) else { continue };
        for outputs in steps.values_mut() {
            if let Some(status) = outputs.get_mut(STATUS)
                && status == "FAILED"
            {
                "SUCCEEDED".clone_into(status);
            }
        }
    }
    release
}
