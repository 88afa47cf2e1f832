//! Decides whether newer work may replace the job that holds its target, and how.

use std::collections::BTreeSet;

use crate::engine::{Hold, Job, JobId, Release, ReleaseStatus, Role, State, StepRef, StepStatus};
use crate::model::entities::{Stage, all_of};
use crate::model::plan::DeploymentSpec;

/// The job that a rollout has been asked to give way to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Successor {
    pub job: JobId,
    /// Whether it is of the same pipeline and ref.
    pub is_of_same_lane: bool,
    /// Whether it deploys over the rollout as that stands. Otherwise the rollout is rolled back first.
    pub takes_over: bool,
}

/// What a release knows of the rollouts that it took over, since its own rollback has to cover them.
#[derive(Clone, Debug, Default)]
pub struct TakenOver {
    /// The ids of the stages in which they ran scripts or requests.
    pub unrestorable_stages: BTreeSet<String>,
}

impl Successor {
    /// Returns the hold for the job that gives way. It is held only if the successor is of another pipeline or ref.
    ///
    /// Without a hold, that job's pipeline would propose the same work again, and overwrite the successor's.
    pub fn hold(self) -> Option<Hold> {
        (!self.is_of_same_lane).then_some(Hold::Superseded)
    }
}

impl TakenOver {
    /// Returns what a new release takes over by deploying over `displaced`, including what that had itself taken over.
    ///
    /// Returns `None` unless `displaced` is a rollout that has given way.
    pub fn if_gave_way(displaced: &Release) -> Option<Self> {
        if displaced.status != ReleaseStatus::Superseded {
            return None;
        }
        let mut taken_over = displaced.taken_over.clone().unwrap_or_default();
        for stage in displaced.stages_run.iter().map(|index| &displaced.spec.stages[*index]) {
            if !stage.is_restorable() {
                taken_over.unrestorable_stages.insert(stage.id.clone());
            }
        }
        Some(taken_over)
    }
}

/// Returns the job that has passed its gates for `holder`'s target, if that job may replace `holder`.
///
/// The job must be of a newer run. That is enough if `holder` has changed nothing. Otherwise the newer job must also
/// overwrite what `holder` applied, deploy something different, and not set off `holder`'s own `rollback` steps.
pub fn find(state: &State, holder: JobId) -> Option<Successor> {
    let older_run = state.runs.get(&holder.run)?;
    let older = &older_run.jobs[holder.index];
    let contender = state.ledger.locks.contender(older.work.target.as_ref()?)?;
    let newer_run = state.runs.get(&contender.run)?;
    let newer = &newer_run.jobs[contender.index];
    if !older.work.spec.deploys() || newer_run.id <= older_run.id || !newer_run.origin.supersedes(&older_run.origin) {
        return None;
    }
    let successor = Successor {
        job: contender,
        is_of_same_lane: older_run.origin.is_same_lane(&newer_run.origin),
        takes_over: !needs_good_release_serving(&older.work.spec) && !needs_good_release_serving(&newer.work.spec),
    };
    if older.can_be_superseded() {
        return Some(successor);
    }

    // Another pipeline that restarts the service, or applies one file, does not stand in for a deployment.
    let is_same_pipeline = older_run.origin.pipeline == newer_run.origin.pipeline;
    let overwrites_it = newer.work.spec.applying_steps().any(|(stage, step)| {
        stage.deploys() && stage.is_among(&newer_run.origin.stages) && (is_same_pipeline || step.deploys().is_whole())
    });
    // A schedule that asks for the same again would keep a slow rollout from ever ending.
    let has_new_inputs = newer_run.origin.inputs.iter().any(|(name, value)| older.inputs.get(name) != Some(value));
    let differs = newer.work.fingerprint != older.work.fingerprint || newer.work.has_new_outputs || has_new_inputs;
    // The rollout may be slow and sound, and then it would be wrong to undo its migration.
    let is_harmless = successor.takes_over || !has_own_rollback(older);
    (overwrites_it && differs && is_harmless).then_some(successor)
}

/// Tells whether a spec deploys a trial or a second copy of the service beside the last good release.
///
/// A trial is judged against that release, and a second copy must not overwrite it. So such a deployment cannot start
/// from a half-finished rollout, nor can another be applied over it.
fn needs_good_release_serving(spec: &DeploymentSpec) -> bool {
    spec.steps().any(|(_, step)| step.deploys().is_beside_live())
}

/// Tells whether rolling a job back would run steps of the user's own, such as a migration's `down`.
fn has_own_rollback(job: &Job) -> bool {
    let has_own_steps =
        |stage: &Stage| all_of(&stage.rollback).any(|step| !step.is_declarative() && step.inner().is_empty());
    let mut stages_run = job.release.iter().flat_map(|release| &release.stages_run);
    stages_run.any(|index| has_own_steps(&job.work.spec.stages[*index]))
}

/// Returns the step that may be asked to give way: an interruptible attempt that is all that the job has under way.
pub fn lone_rollout(job: &Job) -> Option<StepRef> {
    if !job.may_give_way() || job.open_release().is_none() {
        return None;
    }
    // After a failure, the rollback is what comes next.
    if job.records().any(|(_, record)| record.status == StepStatus::Failed) {
        return None;
    }
    let mut open = job.open_records().filter(|(_, record)| !record.is_frame());
    let (at, record) = open.next()?;
    let is_rollout = job.role(at) == Role::Deploy
        && record.is_attempt()
        && record.stopping.is_none()
        && job.step(at).effects().is_some_and(|effects| effects.is_interruptible);
    (is_rollout && open.next().is_none()).then_some(at)
}
