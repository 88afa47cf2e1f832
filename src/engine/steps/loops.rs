//! Repeats a step or a group.

use crate::base::expr::{Condition, Datum};
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::failure::Failure;
use crate::engine::steps::step_tree::Progress;
use crate::engine::steps::{step_failures, step_tree};
use crate::engine::{Awaits, Job, StepRef, StepRun, StepStatus};
use crate::model::entities::{FailureKind, Loop, Pace, Step, Strategy, iterations};

/// Works out a loop's iterations, and sets it running.
pub fn open(context: &mut JobContext, at: StepRef, step: &Step, strategy: &Strategy) -> Result<(), Failure> {
    let listed = context.view().evaluate(at.stage, Some(step), |scope| Ok(iterations::list(strategy, scope)))?;
    let all = listed.map_err(|problem| Failure::new(format!("{}: {}; {}", step.at, problem.message, problem.hint)))?;
    if strategy.condition().is_none()
        && all.count.saturating_mul(outer_iterations(context.job, at)) > iterations::MAX_ITERATIONS
    {
        let message = format!(
            "{}: with the loops around it, it has more than {} iterations",
            step.at,
            iterations::MAX_ITERATIONS
        );
        return Err(Failure::new(message));
    }
    let record = context.record_mut(at);
    record.status = StepStatus::Running;
    record.iterations = Some(all.into());
    Ok(())
}

/// Counts how often the loops around a record repeat it. A `while` is left out, as it may end at any time.
fn outer_iterations(job: &Job, at: StepRef) -> usize {
    let stage = &job.stages[at.stage];
    let mut total: usize = 1;
    for index in stage.around(at.index) {
        if let Some(all) = &stage.steps[index].iterations
            && let Some(strategy) = &job.step(at.with_index(index)).strategy
            && strategy.condition().is_none()
        {
            total = total.saturating_mul(all.count);
        }
    }
    total
}

/// What a running loop does next.
enum Next {
    Wait,
    /// It begins the iteration with this number.
    Iterate(usize),
    /// It ends, with this failure if there is one.
    End(Option<Box<Failure>>),
    /// A `while` has used up this many iterations, waiting for something that has not come.
    GiveUp(usize),
}

/// Begins a running loop's next iteration, or ends the loop.
pub fn move_loop(context: &mut JobContext, at: StepRef) -> Result<Progress, Failure> {
    let Some(pace) = context.job.step(at).strategy.as_ref().map(|strategy| strategy.pace) else {
        return Ok(Progress::None);
    };
    if step_tree::fail_fast(context, at, pace) {
        return Ok(Progress::Moved);
    }
    match choose_next(context.view(), at, pace) {
        Next::Wait => return Ok(Progress::None),
        Next::Iterate(iteration) => begin_iteration(context, at, iteration),
        Next::End(failure) => step_tree::end_frame(context, at, failure),
        Next::GiveUp(count) => {
            let message = format!(
                "still had its `while` condition true after {}; raise its `iterations` or `delay`, \
                 or go on regardless with `on-failure: {{errors: timeout, action: ignore}}`",
                crate::base::text::count(count, "iteration")
            );
            step_failures::fail(context, at, FailureKind::Timeout, message)?;
        }
    }
    Ok(Progress::Moved)
}

/// Decides what the loop at `at` does next.
///
/// A `while` runs one iteration at a time, and the number of its iterations is only an upper limit. Any other loop runs
/// all of its iterations, as many at once as `pace` allows.
fn choose_next(view: JobView, at: StepRef, pace: Pace) -> Next {
    let stage = &view.job.stages[at.stage];
    let record = view.job.record(at);
    let condition = view.job.step(at).strategy.as_ref().and_then(|strategy| strategy.condition());
    let begun = stage.steps.iterations_begun(at.index);
    let later_records = || stage.steps.open_from(at.index + 1).map(|(_, later)| later);
    let busy = later_records().filter(|later| later.parent == Some(at.index) && !later.lets_go_on()).count();
    let count = record.iterations.as_ref().map_or(0, |all| all.count);
    let is_over = begun >= count || record.stopping.is_some();
    let most_at_once = if condition.is_some() { 1 } else { pace.max_parallel.unwrap_or(usize::MAX) };
    // While any later record has yet to start, as when it waits for a slot, another iteration would only wait too.
    // Holding it back keeps a large loop from making all its records at once.
    let is_queued = || later_records().any(|later| later.status == StepStatus::Pending);
    if busy > 0 && (is_over || busy >= most_at_once || is_queued()) {
        return Next::Wait;
    }

    let Some(condition) = condition else {
        return if is_over {
            Next::End(step_tree::weightiest_failure(stage, Some(at.index)))
        } else {
            Next::Iterate(begun)
        };
    };
    // Only its last iteration speaks for a `while`.
    let last = stage.steps.children(Some(at.index)).next_back();
    let failure = last.filter(|last| last.status == StepStatus::Failed).and_then(|last| last.failure.clone());
    let last = last.map(|last| last.status);
    if is_over {
        // It has used up its iterations. If it was polling for a result that has still not come, that is a timeout.
        let may_be_waiting = failure.is_none()
            && record.stopping.is_none()
            && last.is_some_and(|status| status != StepStatus::Skipped)
            && reads_results(condition);
        if may_be_waiting && while_holds(view, at, condition, begun, last).unwrap_or(true) {
            return Next::GiveUp(count);
        }
        return Next::End(failure);
    }
    match while_holds(view, at, condition, begun, last) {
        Ok(true) => Next::Iterate(begun),
        Ok(false) => Next::End(failure),
        Err(failure) => Next::End(Some(failure.into())),
    }
}

/// Tells whether a `while` goes on to `iteration`. `last` is how the one before it ended.
///
/// A `while` that reads what its own steps publish runs once before there is anything to read. It goes on after a
/// failed iteration only if it asks about that.
fn while_holds(
    view: JobView,
    at: StepRef,
    condition: &Condition,
    iteration: usize,
    last: Option<StepStatus>,
) -> Result<bool, Failure> {
    let is_first = last.is_none();
    let has_failed = last == Some(StepStatus::Failed);
    if has_failed && !asks_about_failure(condition) {
        return Ok(false);
    }
    let mut step = view.job.framed(at);
    if let Some(all) = &view.job.record(at).iterations {
        all.enter(iteration, &mut step.frame);
    }
    step.frame.follows_failure = has_failed || is_first && condition.may_follow_failure();
    let holds = view.evaluate(at.stage, Some(&step), |scope| {
        if !is_first {
            scope.set("status", Datum::text(if has_failed { "failure" } else { "success" }));
        }
        scope.holds(condition)
    });
    if is_first { Ok(holds.unwrap_or(true)) } else { holds }
}

/// Adds the record of an iteration, which the sweep then starts. In a `while` with a `delay`, each but the first waits
/// for that.
fn begin_iteration(context: &mut JobContext, of_loop: StepRef, iteration: usize) {
    let path = context.job.record(of_loop).path.clone();
    let record = StepRun::new(context.job.step(of_loop), path, Some(of_loop.index), Some(iteration));
    let at = of_loop.with_index(context.job.stages[of_loop.stage].steps.push(record));

    let view = context.view();
    let mut label = None;
    let mut start = None;
    if let Some(strategy) = &view.job.step(at).strategy {
        if let Some(template) = &strategy.label {
            label = view.render(at.stage, &view.job.framed(at), template).ok();
        }
        if iteration > 0
            && let Loop::While { delay: Some(delay), .. } = &strategy.kind
        {
            start = Some(view.now.plus(delay.0));
        }
    }
    let record = context.record_mut(at);
    record.label = label;
    if start.is_some() {
        record.wait(Awaits::Start, start);
    }
}

/// Tells whether a `while` condition reads what steps or stages have published.
///
/// One that does not, such as `true`, cannot be waiting for a result. Its loop only counts, and ends without a failure.
fn reads_results(condition: &Condition) -> bool {
    const RESULTS: [&str; 5] = ["steps", "stages", "exportedVariables", "status", "outputs"];
    condition.template().references().any(|name| name.path.iter().any(|part| RESULTS.contains(&part.as_str())))
}

/// Tells whether a `while` condition means to go on after a failed iteration. It does if it is like `failure()` or
/// `always()`, or reads a status. An output that happens to be named `status` does not count.
fn asks_about_failure(condition: &Condition) -> bool {
    let is_status = |part: &String| part == "status" || part == "outcome";
    condition.may_follow_failure()
        || condition.template().references().any(|name| {
            name.path.last().is_some_and(is_status) && !name.path.iter().any(|part| part.starts_with("output"))
        })
}
