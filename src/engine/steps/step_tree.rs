//! Moves the records of a stage: opens the steps that are next, and closes groups and loops.

use crate::base::expr::text_of;
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::stages;
use crate::engine::steps::published::StepOutputs;
use crate::engine::steps::step_run::Stop;
use crate::engine::steps::{loops, published, start, step_run, transitions, waiting};
use crate::engine::{Job, Shape, StageRun, StageStatus, StepRef, StepRun, StepStatus};
use crate::model::entities::{Action, Decision, Pace, Step, awaited_by};

/// What came of looking at a record. Where records differ, the last of these variants stands for the whole stage.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// Nothing can move until something else happens.
    None,
    /// A step could start if the job held its target's lock.
    NeedsLock,
    /// Something has changed, so the stage has to be swept again.
    Moved,
}

/// Looks once at each open record of the stage at `position`, and moves those that can move. Returns a failure if the
/// stage has to end with it.
pub fn sweep(context: &mut JobContext, position: usize) -> Result<Progress, Failure> {
    let mut progress = move_list(context, position, None)?;
    context.job.stages[position].steps.tidy();
    let mut next = 0;
    // Records are added on the way, and the stage may end.
    while context.job.current() == Some(position) {
        let Some((index, record)) = context.job.stages[position].steps.open_from(next).next() else { break };
        let at = StepRef { stage: position, index };
        let of_record = match (record.status, record.shape) {
            (StepStatus::Pending, _) => start::start(context, at)?,
            (StepStatus::Waiting, _) => waiting::look_again(context, at)?,
            (StepStatus::Running, Shape::Group) => move_list(context, position, Some(at.index))?,
            (StepStatus::Running, Shape::Loop) => loops::move_loop(context, at)?,
            _ => Progress::None,
        };
        progress = progress.max(of_record);
        next = index + 1;
    }
    Ok(progress)
}

/// How the steps of a group, or of the stage itself, stand.
struct ListState {
    pace: Pace,
    /// Records for the steps that may start now.
    ready: Vec<StepRun>,
    /// How many of its steps are under way, not counting those that run in the background.
    busy: usize,
}

/// Finds the steps that may start now in the `group` with that record, or with `None` at the top of the stage.
///
/// A step has no record until all that it waits for has ended, and `max-parallel` has room for it.
fn list_state(job: &Job, position: usize, group: Option<usize>) -> ListState {
    let stage = &job.stages[position];
    let mut steps = job.step_definitions(position);
    let mut pace = Pace::default();
    let mut path: &[usize] = &[];
    if let Some(index) = group {
        path = &stage.steps[index].path;
        if let Action::Group(group) = &step_run::step_at(steps, path).action {
            steps = &group.steps;
            pace = group.pace;
        }
    }
    let mut latest = vec![None; steps.len()];
    for record in stage.steps.children(group) {
        latest[record.path[path.len()]] = Some(record);
    }
    let busy = latest.iter().flatten().filter(|record| !record.lets_go_on()).count();
    let is_stopping = group.is_some_and(|index| stage.steps[index].stopping.is_some());
    let room = if is_stopping { 0 } else { pace.max_parallel.map_or(usize::MAX, |most| most.saturating_sub(busy)) };

    let mut ready = Vec::new();
    for (place, step) in steps.iter().enumerate() {
        if ready.len() == room {
            break;
        }
        if latest[place].is_none()
            && let Some(awaited) = finished_before(steps, place, &latest)
        {
            let mut record = StepRun::new(step, [path, &[place]].concat(), group, None);
            record.follows_failure =
                awaited.iter().any(|earlier| earlier.follows_failure || earlier.status == StepStatus::Failed);
            ready.push(record);
        }
    }
    ListState { pace, ready, busy }
}

/// Returns the records that the step at `place` waits for, once all of them let it go on.
fn finished_before<'a>(steps: &[Step], place: usize, latest: &[Option<&'a StepRun>]) -> Option<Vec<&'a StepRun>> {
    let mut finished = Vec::new();
    for earlier in awaited_by(steps, place) {
        finished.push(latest[earlier].filter(|record| record.lets_go_on())?);
    }
    Some(finished)
}

/// Moves a group, or with `None` the stage's own list of steps. It adds records for the steps that are next, or ends
/// the group or stage once none is left.
fn move_list(context: &mut JobContext, position: usize, group: Option<usize>) -> Result<Progress, Failure> {
    let list = list_state(context.job, position, group);
    let frame = group.map(|index| StepRef { stage: position, index });
    if let Some(frame) = frame
        && fail_fast(context, frame, list.pace)
    {
        return Ok(Progress::Moved);
    }
    if !list.ready.is_empty() {
        for record in list.ready {
            context.job.stages[position].steps.push(record);
        }
        return Ok(Progress::Moved);
    }
    if list.busy > 0 {
        return Ok(Progress::None);
    }
    match (frame, weightiest_failure(&context.job.stages[position], group)) {
        (Some(frame), failure) => {
            end_frame(context, frame, failure);
            Ok(Progress::Moved)
        }
        (None, Some(failure)) => Err(*failure),
        (None, None) => end_stage(context, position),
    }
}

/// Stops the rest of a group or loop that is not to go on after a failure. Returns whether it has just done so.
pub fn fail_fast(context: &mut JobContext, frame: StepRef, pace: Pace) -> bool {
    let stage = &context.job.stages[frame.stage];
    if !pace.fail_fast || stage.steps[frame.index].stopping.is_some() {
        return false;
    }
    if !stage.steps.has_failed_child(frame.index) {
        return false;
    }
    for index in stage.within(frame.index) {
        transitions::stop(context, frame.with_index(index), Stop::Dropped);
    }
    true
}

/// Picks the failure that a group or loop ends with, or with `None` the stage, if any of its steps has failed.
///
/// Of several, one that asks for a `pipeline-rollback` wins. Next, a step that failed by itself goes before one that
/// was cleaning up after a failure. Then a rule that forbids a rollback goes before the default, and last the earliest
/// wins.
pub fn weightiest_failure(stage: &StageRun, parent: Option<usize>) -> Option<Box<Failure>> {
    let failed = stage.steps.children(parent).filter(|record| record.status == StepStatus::Failed);
    let weightiest = failed.min_by_key(|record| {
        let decision = record.failure.as_ref().and_then(|failure| failure.decision);
        (
            decision != Some(Decision::PipelineRollback),
            record.follows_failure,
            decision != Some(Decision::Fail),
            record.ended,
        )
    });
    weightiest?.failure.clone()
}

/// Ends a group or loop, or runs a group again if its `failure` asks for that.
pub fn end_frame(context: &mut JobContext, frame: StepRef, failure: Option<Box<Failure>>) {
    let stage = &context.job.stages[frame.stage];
    if let Some(failure) = &failure
        && let Some(retry) = &failure.group_retry
        && retry.group == frame.index
    {
        // What the group had in the background goes with it.
        for index in stage.within(frame.index).into_iter().skip(1) {
            transitions::stop(context, frame.with_index(index), Stop::Done);
        }
        transitions::repeat(context, frame, Some(retry.rule.clone()), retry.pause.0);
        return;
    }
    let status = if failure.is_some() {
        StepStatus::Failed
    } else if stage.steps[frame.index].stopping.is_some() {
        StepStatus::Cancelled
    } else if stage.steps.children(Some(frame.index)).all(|record| record.status == StepStatus::Skipped) {
        StepStatus::Skipped
    } else {
        StepStatus::Succeeded
    };
    context.record_mut(frame).failure = failure;
    transitions::finish(context, frame, status);
}

/// Ends a stage whose steps have passed, once those in the background have stopped.
fn end_stage(context: &mut JobContext, position: usize) -> Result<Progress, Failure> {
    transitions::stop_all(context, Stop::Done);
    if context.job.has_open_attempt() {
        return Ok(Progress::None);
    }
    if context.job.stages[position].role.runs_a_pipelines_steps()
        && !context.job.stage_definition(position).outputs.is_empty()
    {
        let outputs = evaluate_stage_outputs(context.view(), position)?;
        published::set_stage_outputs(context.job, position, outputs);
    }
    stages::leave(context, position, StageStatus::Succeeded);
    Ok(Progress::Moved)
}

fn evaluate_stage_outputs(view: JobView, position: usize) -> Result<StepOutputs, Failure> {
    let stage = view.job.stage_definition(position);
    let values = view.evaluate(position, None, |scope| {
        let mut values = Vec::new();
        for (name, template) in &stage.outputs {
            values.push((name, scope.value(template)?));
        }
        Ok(values)
    })?;
    let mut outputs = StepOutputs::new();
    for (name, found) in values {
        if found.secret {
            let message =
                format!("{}: its output `{name}` holds a secret; read the step's masked output instead", stage.at);
            return Err(Failure::new(message));
        }
        outputs.insert(name.clone(), text_of(&found.value).replace('\0', ""));
    }
    Ok(outputs)
}
