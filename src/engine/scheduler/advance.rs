//! The scheduler's main loop, which runs after every event until nothing more can move.

use crate::base::time::Time;
use crate::engine::State;
use crate::engine::dispatch::EventContext;
use crate::engine::jobs::marking;
use crate::engine::releases::test_results;
use crate::engine::rollback::pipeline_rollback;
use crate::engine::scheduler::pass::{EarlierWaits, PassKind, RunContext};
use crate::engine::scheduler::{pass, queues, replacement};
use crate::engine::steps::stalls;

/// Moves every job that can move, and notes which jobs now wait for something new.
pub fn advance(context: &mut EventContext) {
    context.state.agenda.wake_for_time(context.now, &context.state.ledger);
    let mut earlier_waits = EarlierWaits::new();
    loop {
        move_jobs(context, &mut earlier_waits);
        end_finished_runs(context.state, context.now);

        // The rest is decided across runs. Each of these may wake a job.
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
    // This comes last, because only the final pass shows which newer jobs are ready to take a target over.
    replacement::ask_to_give_way(context);
    note_changed_waits(context.state, earlier_waits);
}

/// Moves the jobs that are awake, and those that they wake, until all are asleep and no free slot is wanted.
fn move_jobs(context: &mut EventContext, earlier_waits: &mut EarlierWaits) {
    loop {
        // Jobs that hold locks ask for slots first, so what has begun ends before more begins.
        while walk_runs(context, PassKind::LockHolders, earlier_waits)
            || walk_runs(context, PassKind::OtherJobs, earlier_waits)
        {}
        let Some(job) = context.state.ledger.slots.next_in_line() else { return };
        context.state.agenda.wake(job);
    }
}

/// Makes one pass over each run that has a job awake. Returns whether there is reason to make another.
fn walk_runs(context: &mut EventContext, kind: PassKind, earlier_waits: &mut EarlierWaits) -> bool {
    let State { runs, ledger, agenda, .. } = &mut *context.state;
    let mut has_walked = false;
    for id in agenda.catch_up(runs, &ledger.marks) {
        let Some(run) = runs.get_mut(&id) else { continue };
        // Another run's pass may have changed what this one waits for.
        agenda.update(run, &[], &ledger.marks);
        let commands = &mut context.commands;
        let mut run =
            RunContext { now: context.now, run, ledger, commands, agenda, earlier_waits, changed_jobs: Vec::new() };
        has_walked |= pass::walk(&mut run, kind);
    }
    has_walked
}

/// Moves the runs whose jobs have all ended from the state to `Changes::ended`.
///
/// Each first leaves two things in the ledger: which releases its gates have passed or failed, and its mark if its
/// pipeline has no targets.
fn end_finished_runs(state: &mut State, now: Time) {
    let ledger = &mut state.ledger;
    for id in state.agenda.runs_without_unfinished_jobs() {
        let Some((id, mut run)) = state.runs.extract_if(id..=id, |_, run| run.is_over()).next() else { continue };
        state.agenda.remove_run(&run);
        ledger.slots.forget_run(id);
        run.progress.ended = Some(now);
        test_results::note(ledger, &run);
        if let Some(mark) = marking::mark_for_run(&run) {
            ledger.marks.set(run.origin.mark_key(None), mark);
        }
        ledger.changes.runs.insert(id);
        ledger.changes.ended.insert(id, run);
    }
}

/// Has each job stored whose reason to wait differs from the earlier one, and lists the new waits for notifications.
fn note_changed_waits(state: &mut State, earlier_waits: EarlierWaits) {
    let changes = &mut state.ledger.changes;
    for (id, earlier) in earlier_waits {
        let Some(run) = state.runs.get_mut(&id.run) else { continue };
        let job = &mut run.jobs[id.index];
        stalls::show(job);
        if job.waiting == earlier {
            continue;
        }
        if job.waiting.is_some() {
            changes.waits.insert(id);
        }
        changes.jobs.insert(id);
        changes.runs.insert(id.run);
    }
}
