//! Holds stages that run side by side at a `barrier` step until all have reached it.

use std::collections::BTreeMap;

use crate::engine::jobs::ending;
use crate::engine::runs::run::ConstrainedStage;
use crate::engine::scheduler::pass::RunContext;
use crate::engine::steps::{step_failures, transitions};
use crate::engine::{Awaits, FailureMessage, Job, Phase, StageStatus, StepRef, StepRun, StepStatus};
use crate::model::entities::FailureKind;

/// Whether a stage has reached a barrier. The variants go from best to worst, and the worst among the stages that meet
/// at a barrier decides what happens there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arrival {
    There,
    Coming,
    Never,
}

/// A step that waits at a barrier.
struct Waiter {
    /// The barrier steps that wait for each other share this number.
    meeting: usize,
    job: usize,
    at: StepRef,
}

/// Lets the steps at a barrier succeed once every stage has reached it, and fails them if some stage never will.
pub fn open(context: &mut RunContext) {
    // For each meeting, the worst arrival, with the index of the job that it is of.
    let mut laggards = BTreeMap::<usize, (Arrival, usize)>::new();
    let mut waiters = Vec::new();
    for ConstrainedStage { constraints, job, stage } in context.run.constrained_stages() {
        for (path, meeting) in &constraints.barriers {
            let own = (arrival(&context.run.jobs[job], stage, path), job);
            let laggard = laggards.entry(*meeting).or_insert(own);
            *laggard = own.max(*laggard);
            let mut records = context.run.jobs[job].records_of(stage);
            if let Some((at, _)) = records.find(|(_, record)| record.path == *path && is_at_barrier(record)) {
                waiters.push(Waiter { meeting: *meeting, job, at });
            }
        }
    }

    for waiter in waiters {
        let (arrival, laggard) = laggards[&waiter.meeting];
        if arrival == Arrival::Coming {
            continue;
        }
        context.run_agenda().wake(waiter.job);
        // Failing at another barrier may have ended this step too.
        if !context.run.jobs[waiter.job].record(waiter.at).is_open() {
            continue;
        }
        if arrival == Arrival::There {
            transitions::succeed(&mut context.job(waiter.job), waiter.at, None);
            continue;
        }
        let message =
            FailureMessage::Cause(format!("{} will not reach this barrier", context.run.jobs[laggard].label()));
        let mut job = context.job(waiter.job);
        if let Err(failure) = step_failures::fail(&mut job, waiter.at, FailureKind::Unknown, message) {
            ending::fail(&mut job, failure);
        }
    }
}

/// Tells whether the stage at `position` has reached the barrier step at `path`.
///
/// A barrier that is skipped, or whose group or stage is, counts as reached, so that it keeps nobody waiting. That does
/// not hold if it was skipped because of a failure or a cancel.
fn arrival(job: &Job, position: usize, path: &[usize]) -> Arrival {
    let stage = &job.stages[position];
    // The barrier's own record, or else that of the innermost group around it.
    let nearest =
        stage.steps.iter().rfind(|record| path.starts_with(&record.path) && record.status != StepStatus::Retried);
    if let Some(record) = nearest {
        let has_failed = record.follows_failure || matches!(record.status, StepStatus::Failed | StepStatus::Cancelled);
        let was_dropped = record.started.is_none() && (job.stopping.is_some() || stage.status == StageStatus::Failed);
        if is_at_barrier(record) || !record.is_open() && !has_failed && !was_dropped {
            return Arrival::There;
        }
    }
    if stage.passed() || job.has_passed() {
        Arrival::There
    } else if job.outcome().is_some() || job.phase() == Phase::Undoing || job.stopping.is_some() {
        Arrival::Never
    } else {
        Arrival::Coming
    }
}

fn is_at_barrier(record: &StepRun) -> bool {
    matches!(record.awaits, Some(Awaits::Barrier(_)))
}
