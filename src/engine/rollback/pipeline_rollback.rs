//! `pipeline-rollback`: undoes the deployments that a run had finished, the last first.

use crate::engine::dispatch::EventContext;
use crate::engine::rollback::{manual_rollback, undoing};
use crate::engine::runs::maintenance;
use crate::engine::{JobId, NodeKind, Outcome, Run};

/// Starts rolling back the jobs that are next, in each run that is unwinding. Returns whether any has moved.
///
/// These jobs have ended, and hold no lock. So one that waits for its target's lock cannot cause a deadlock.
pub fn unwind(context: &mut EventContext) -> bool {
    let mut next = Vec::new();
    for run in context.state.runs.values().filter(|run| run.progress.is_unwinding) {
        next.extend(next_to_unwind(run).into_iter().map(|index| JobId { run: run.id, index }));
    }
    let mut has_moved = false;
    for id in next {
        has_moved |= unwind_job(context, id);
    }
    has_moved
}

/// Lists the jobs to undo that have nothing after them which is still to be, or is being, undone.
fn next_to_unwind(run: &Run) -> Vec<usize> {
    let mut is_node_held_up = vec![false; run.nodes.len()];
    let mut is_job_held_up = vec![None; run.jobs.len()];
    for (at, node) in run.nodes.iter().enumerate().rev() {
        let mut is_busy = is_node_held_up[at];
        if let NodeKind::Stage { job, .. } = node.kind {
            // A job's last stage says where it stands in the order.
            is_job_held_up[job].get_or_insert(is_node_held_up[at]);
            is_busy |= run.jobs[job].holds_lock() || run.jobs[job].can_be_unwound();
        }
        for earlier in &node.after {
            is_node_held_up[*earlier] |= is_busy;
        }
    }
    (0..run.jobs.len()).filter(|job| run.jobs[*job].can_be_unwound() && is_job_held_up[*job] != Some(true)).collect()
}

/// Reopens a job that had ended, to roll its release back. If its target has changed since, it only notes that.
///
/// Returns false if the job has to wait for its target's lock.
fn unwind_job(context: &mut EventContext, id: JobId) -> bool {
    let job = context.state.job(id);
    let (Some(from), Some(to)) = (job.release.clone(), job.replaced.clone()) else { return false };
    maintenance::supersede_waiting_heal(context, &from.target, format!("run {} is being rolled back", id.run));
    if context.state.ledger.lock_holder(&from.target).is_some() {
        return false;
    }
    let hold = context.state.runs[&id.run].hold_for_stopped_work();
    let state = context.state.ledger.targets.edit(&from.target);
    let is_live = state.unconfirmed_release.is_none() && state.good.as_ref().is_some_and(|good| good.id == from.id);
    if is_live {
        state.good = Some(to.clone());
        state.unconfirmed_release = Some(from.clone());
        manual_rollback::revoke(context, std::slice::from_ref(&from), &hold);
    }

    let Some(mut context) = context.job(id) else { return true };
    context.touch();
    let why = context.run.stop_reason.clone().unwrap_or_default();
    context.job.replaced = None;
    if !is_live {
        context.job.note = Some(format!("{why}, but this target has changed since, and is left"));
        return true;
    }
    context.job.note = Some(why);
    context.job.pending_outcome = None;
    context.job.ended = None;
    context.ledger.locks.acquire(from.target.clone(), id);
    undoing::begin(&mut context, from, to, Outcome::RolledBack, Some(hold));
    true
}
