//! The scheduler's main loop, which runs after every event until nothing more can move.

use std::collections::{BTreeMap, HashSet};

use crate::base::time::Time;
use crate::engine::dispatch::EventContext;
use crate::engine::jobs::marking;
use crate::engine::releases::test_results;
use crate::engine::rollback::pipeline_rollback;
use crate::engine::scheduler::pass::{PassKind, RunContext};
use crate::engine::scheduler::{pass, queues, replacement};
use crate::engine::steps::stalls;
use crate::engine::{JobId, State, Wait};

/// Moves every job that can move, and notes which jobs now wait for something new.
pub fn advance(context: &mut EventContext) {
    let earlier_waits = take_waits(context.state);
    loop {
        // Jobs that hold locks get free slots first, so what has begun ends before more begins.
        while walk_all_runs(context, PassKind::LockHoldersOnly) || walk_all_runs(context, PassKind::AllJobs) {}
        end_finished_runs(context.state, context.now);

        // The rest is decided across runs. Each of these may free a job to move, so the graphs are then walked again.
        let has_unwound = pipeline_rollback::unwind(context);
        let has_moved_queues = queues::grant(context);
        let has_moved = has_unwound
            || has_moved_queues
            || replacement::supersede_idle_holders(context)
            || replacement::roll_back_abandoned_rollouts(context);
        if !has_moved {
            break;
        }
    }
    // This comes last, because only the final walk shows which newer jobs are ready to take a target over.
    replacement::ask_to_give_way(context);
    note_changed_waits(context.state, &earlier_waits);
}

/// Walks every run's graph once. Returns whether any job has moved in a way that may let others move.
fn walk_all_runs(context: &mut EventContext, kind: PassKind) -> bool {
    let mut promotions = HashSet::new();
    for (_, job) in context.state.jobs() {
        if job.work.promotion.is_some() && job.outcome().is_none() {
            promotions.insert(job.work.fingerprint);
        }
    }
    let State { runs, ledger, .. } = &mut *context.state;
    // Each job that is still ready to deploy to a locked target says so again during a walk of all jobs.
    ledger.locks.clear_contenders();
    let mut has_moved = false;
    for run in runs.values_mut() {
        let mut run = RunContext { now: context.now, run, ledger, commands: &mut context.commands };
        has_moved |= pass::walk(&mut run, kind, &promotions);
    }
    has_moved
}

/// Moves the runs whose jobs have all ended from the state to `Changes::ended`.
///
/// Each first leaves two things in the ledger: which releases its gates have passed or failed, and its mark if its
/// pipeline has no targets.
fn end_finished_runs(state: &mut State, now: Time) {
    let ledger = &mut state.ledger;
    for (id, mut run) in state.runs.extract_if(.., |_, run| run.is_over()) {
        run.progress.ended = Some(now);
        test_results::note(ledger, &run);
        if let Some(mark) = marking::mark_for_run(&run) {
            ledger.marks.set(run.origin.mark_key(None), mark);
        }
        ledger.changes.runs.insert(id);
        ledger.changes.ended.insert(id, run);
    }
}

/// Clears what each job waits for, and returns the old values for [`note_changed_waits`] to compare with.
fn take_waits(state: &mut State) -> BTreeMap<JobId, Wait> {
    let mut waits = BTreeMap::new();
    for run in state.runs.values_mut() {
        for (index, job) in run.jobs.iter_mut().enumerate() {
            if let Some(wait) = job.waiting.take() {
                waits.insert(JobId { run: run.id, index }, wait);
            }
        }
    }
    waits
}

/// Has each job stored whose reason to wait differs from the `earlier` one, and lists the new waits for notifications.
fn note_changed_waits(state: &mut State, earlier: &BTreeMap<JobId, Wait>) {
    let changes = &mut state.ledger.changes;
    for run in state.runs.values_mut() {
        for (index, job) in run.jobs.iter_mut().enumerate() {
            stalls::show(job);
            let id = JobId { run: run.id, index };
            if job.waiting.as_ref() == earlier.get(&id) {
                continue;
            }
            if job.waiting.is_some() {
                changes.waits.insert(id);
            }
            changes.jobs.insert(id);
            changes.runs.insert(id.run);
        }
    }
}
