//! Takes one job through its stages.

use std::collections::BTreeMap;

use crate::engine::adoption::evidence;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::ending;
use crate::engine::jobs::failure::Failure;
use crate::engine::releases::lifecycle;
use crate::engine::runs::maintenance;
use crate::engine::steps::step_tree::Progress;
use crate::engine::steps::{published, step_tree};
use crate::engine::{Command, Job, JobEvent, Phase, Role, StageStatus, WorkspaceId};
use crate::model::plan::Outputs;

/// Why a job has stopped moving.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stopped {
    /// Its next step needs the target's lock, which the job does not have.
    ForLock,
    /// It waits for anything else, or it has ended.
    Waiting,
}

/// Gives a pending job its target's lock. The caller must have checked that no other job holds it.
pub fn begin(context: &mut JobContext) {
    context.touch();
    context.job.change_to(Phase::Active);
    context.job.started = Some(context.now);
    context.run.started.get_or_insert(context.now);
    if let Some(target) = &context.job.work.target {
        context.ledger.locks.acquire(target.clone(), context.id);
    }
    if context.origin.trigger.is_maintenance() {
        maintenance::begin(context);
    }
}

/// Goes as far as the job can without waiting.
///
/// The job enters a stage of its own spec only if it is given `entry`, the outputs of what came before that stage. So
/// it enters one at most, as the next may have other nodes of the graph to wait for.
pub fn drive(context: &mut JobContext, mut entry: Option<Outputs>) -> Stopped {
    while context.job.outcome().is_none() && context.job.stopping.is_none() {
        let Some(position) = context.job.current() else {
            ending::complete(context);
            break;
        };
        match move_stage(context, position, &mut entry) {
            Ok(Progress::Moved) => context.touch(),
            Ok(Progress::NeedsLock) => return Stopped::ForLock,
            Ok(Progress::None) => break,
            Err(failure) => ending::fail(context, failure),
        }
    }
    Stopped::Waiting
}

fn move_stage(context: &mut JobContext, position: usize, entry: &mut Option<Outputs>) -> Result<Progress, Failure> {
    let stage = &context.job.stages[position];
    if stage.status == StageStatus::Running {
        return step_tree::sweep(context, position);
    }
    if stage.role == Role::Deploy {
        let Some(earlier) = entry.take() else { return Ok(Progress::None) };
        context.job.add_earlier_outputs(earlier);
    } else if matches!(stage.role, Role::Rollback | Role::Replay | Role::Restore) && !evidence::clear_rollback(context)?
    {
        return Ok(Progress::None);
    }
    enter(context, position)?;
    Ok(Progress::Moved)
}

/// Sets a stage running, or skips it if the run leaves it out or an `if` does not hold.
fn enter(context: &mut JobContext, position: usize) -> Result<(), Failure> {
    let role = context.job.stages[position].role;
    context.job.stages[position].status = StageStatus::Running;
    if !role.runs_a_pipelines_steps() {
        return Ok(());
    }
    // The stage starts with no outputs. In a replay, those of its first run would still be there.
    let id = context.job.stage_definition(position).id.clone();
    context.job.outputs_mut(role).insert(id, BTreeMap::new());
    if !is_to_run(context.view(), position)? {
        leave(context, position, StageStatus::Skipped);
    } else if role != Role::Replay {
        context.emit(JobEvent::StageStarted(position));
    }
    Ok(())
}

/// Tells whether the run asks for a stage, and both its pipeline's `if` and its own hold.
fn is_to_run(view: JobView, position: usize) -> Result<bool, Failure> {
    let role = view.job.stages[position].role;
    let stage = view.job.stage_definition(position);
    let is_chosen = role == Role::Replay || stage.is_among(&view.origin.stages);
    Ok(is_chosen
        && view.holds(position, None, &view.job.spec(role).pipeline.common.condition)?
        && view.holds(position, None, &stage.common.condition)?)
}

/// Tells whether a stage that has not been entered is to run although something before it has failed.
///
/// To evaluate the stage's `if`, this marks the stage as following a failure, and gives the job the `earlier` outputs.
pub fn runs_after_failure(context: &mut JobContext, position: usize, earlier: Outputs) -> bool {
    context.job.stages[position].follows_failure = true;
    context.job.add_earlier_outputs(earlier);
    // A condition that cannot be evaluated is left for entering the stage to report.
    context.view().holds(position, None, &context.job.stage_definition(position).common.condition).unwrap_or(true)
}

/// Ends a stage. After the last stage that is part of the release, it makes the release live.
pub fn leave(context: &mut JobContext, position: usize, status: StageStatus) {
    let role = context.job.stages[position].role;
    if role.runs_a_pipelines_steps() {
        published::set_stage_status(context.job, position, status);
    }
    if matches!(role, Role::Deploy | Role::Finally) {
        context.emit(JobEvent::StageEnded(position, status));
    }
    let stage = &mut context.job.stages[position];
    stage.status = status;
    let may_have_workspace = stage.started.is_some() || stage.steps.iter().any(|record| record.has_acted);
    if may_have_workspace {
        context.commands.push(Command::Release(WorkspaceId { job: context.id, stage: position }));
    }
    if role == Role::Deploy && status != StageStatus::Failed && !release_goes_on_after(context.job, position) {
        lifecycle::seal(context);
    }
}

/// Tells whether a later stage is still part of the release. Once a release is open, a stage that changes nothing is
/// part of it too, unless it says `release: false`.
fn release_goes_on_after(job: &Job, position: usize) -> bool {
    let mut later = job.work.spec.stages.iter().skip(position + 1);
    later.any(|stage| stage.deploys() || stage.release && job.release.is_some())
}
