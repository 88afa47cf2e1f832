//! Works out when stages, groups and steps run out of time.

use std::time::Duration;

use crate::base::time::Time;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::{Role, Shape, StepRef};
use crate::model::entities::{Action, Step, all_of};

/// For a stage that has no `timeout` of its own.
const DEFAULT_STAGE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// What a step that follows a failure has beyond its stage's time, as that may be what ran out.
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(300);

/// Returns when a step that starts now has to end.
pub fn of_step(view: JobView, at: StepRef, step: &Step) -> Time {
    let limit = around_step(view, at).plus(extra_time(step));
    match step.timeout {
        Some(timeout) => limit.min(view.now.plus(timeout.0)),
        None => limit,
    }
}

/// Returns when a `wait` step that starts now is cut short. Only a timeout that someone has written does that.
pub fn of_wait(view: JobView, at: StepRef, step: &Step) -> Option<Time> {
    let around = of_groups(view, at).chain(written_for_stage(view, at.stage)).chain(around_stage(view, at.stage));
    let own = step.timeout.map(|timeout| view.now.plus(timeout.0));
    around.map(|limit| limit.plus(extra_time(step))).chain(own).min()
}

fn extra_time(step: &Step) -> Duration {
    if step.frame.follows_failure { TIME_TO_CLEAN_UP } else { Duration::ZERO }
}

/// Returns when the stage, or a group around a step, runs out of time.
pub fn around_step(view: JobView, at: StepRef) -> Time {
    of_groups(view, at).fold(of_stage(view, at.stage), Time::min)
}

/// Returns when a stage runs out of time: by its own timeout, a group's or the pipeline's, whichever is first. A stage
/// that has not started is taken to start now.
pub fn of_stage(view: JobView, position: usize) -> Time {
    let own = written_for_stage(view, position).unwrap_or_else(|| default_for_stage(view, position));
    around_stage(view, position).map_or(own, |outer| outer.min(own))
}

/// Returns when a stage's own `timeout` runs out, if it has one.
fn written_for_stage(view: JobView, position: usize) -> Option<Time> {
    let timeout = view.job.stage_definition(position).common.timeout?;
    Some(view.job.stages[position].started.unwrap_or(view.now).plus(timeout.0))
}

/// The default counts anew from the end of each `wait`. Otherwise a long wait would leave the steps after it no time.
fn default_for_stage(view: JobView, position: usize) -> Time {
    let mut start = view.job.stages[position].started.unwrap_or(view.now);
    // A long loop has thousands of records, and this is asked for each of its steps.
    let has_wait = all_of(view.job.step_definitions(position)).any(|step| matches!(step.action, Action::Wait(_)));
    if !has_wait {
        return start.plus(DEFAULT_STAGE_TIMEOUT);
    }
    for (at, record) in view.job.records_of(position) {
        if let Some(ended) = record.ended
            && record.started.is_some()
            && matches!(view.job.step(at).action, Action::Wait(_))
        {
            start = start.max(ended);
        }
    }
    start.plus(DEFAULT_STAGE_TIMEOUT)
}

/// Returns when an approval step is cut short. Its stage's timeout is left out, as that is the approval's own.
pub fn around_approval(view: JobView, at: StepRef) -> Option<Time> {
    of_groups(view, at).chain(around_stage(view, at.stage)).min()
}

/// Returns when a group around a stage, or its pipeline, runs out of time. A rollback is bound by
/// neither, and nor is a stage that follows a failure.
fn around_stage(view: JobView, position: usize) -> Option<Time> {
    let stage = &view.job.stages[position];
    if stage.follows_failure {
        return None;
    }
    let mut of_pipeline = None;
    if stage.role == Role::Deploy
        && let Some(timeout) = view.job.work.spec.pipeline.common.timeout
        && let Some(started) = view.run.restarted.or(view.run.started)
    {
        of_pipeline = Some(started.plus(timeout.0));
    }
    stage.limit.into_iter().chain(of_pipeline).min()
}

/// Lists when each group of steps around a record runs out of time, for those that have a `timeout`.
fn of_groups(view: JobView, at: StepRef) -> impl Iterator<Item = Time> {
    let stage = &view.job.stages[at.stage];
    let groups = stage.around(at.index).skip(1).filter(|index| stage.steps[*index].shape == Shape::Group);
    groups.filter_map(move |index| {
        let timeout = view.job.step(at.with_index(index)).timeout?;
        Some(stage.steps[index].started.unwrap_or(view.now).plus(timeout.0))
    })
}

/// Has the timeouts of a step's groups, stage and pipeline count from now. The limit from a group of stages is dropped.
pub fn restart(context: &mut JobContext, at: StepRef) {
    let now = Some(context.now);
    let stage = &mut context.job.stages[at.stage];
    let frames: Vec<usize> = stage.around(at.index).skip(1).collect();
    for index in frames {
        stage.steps.edit(index).started = now;
    }
    if stage.started.is_some() {
        stage.started = now;
    }
    stage.limit = None;
    context.run.restarted = now;
}
