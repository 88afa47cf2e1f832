//! Grants the places in each queue, across runs, in the order that they were asked for.
//!
//! If run A is first in a queue but waits for a target that run B has locked, B goes first. Otherwise they would
//! deadlock.

use std::collections::BTreeMap;

use crate::engine::dispatch::EventContext;
use crate::engine::jobs::failure::Failure;
use crate::engine::runs::operator_actions;
use crate::engine::runs::operator_actions::CancelMode;
use crate::engine::scheduler::tickets::{Holder, Ticket};
use crate::engine::{Hold, Job, JobId, Phase, RunId, State, Trigger, Wait};

/// Where a ticket is kept.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TicketId {
    run: RunId,
    index: usize,
}

/// Goes through every queue, and grants the tickets that there is room for.
///
/// Returns whether any ticket has been dropped or granted, has cancelled older work, or has begun or ceased to give
/// way.
pub fn grant(context: &mut EventContext) -> bool {
    let mut has_changed = drop_unwanted_tickets(context.state);
    for mut queue in tickets_by_key(context.state).into_values() {
        queue.sort_by_key(|id| {
            let ticket = ticket(context.state, *id);
            (!ticket.is_granted, ticket.at, *id)
        });
        let mut holders = Vec::new();
        has_changed |= grant_in_order(context, &queue, &mut holders);
        has_changed |= update_giving_way(context, &queue, &holders);
    }
    has_changed
}

/// Returns whether there were any.
fn drop_unwanted_tickets(state: &mut State) -> bool {
    let mut has_dropped_any = false;
    for run in state.runs.values_mut() {
        let before = run.progress.tickets.len();
        run.progress.tickets.retain(|ticket| ticket.is_wanted(&run.jobs));
        if run.progress.tickets.len() < before {
            state.ledger.changes.runs.insert(run.id);
            state.agenda.wake_run(run.id);
            has_dropped_any = true;
        }
    }
    has_dropped_any
}

fn tickets_by_key(state: &State) -> BTreeMap<String, Vec<TicketId>> {
    let mut queues = BTreeMap::<String, Vec<TicketId>>::new();
    for run in state.runs.values() {
        for (index, ticket) in run.progress.tickets.iter().enumerate() {
            queues.entry(ticket.key.clone()).or_default().push(TicketId { run: run.id, index });
        }
    }
    queues
}

fn ticket(state: &State, id: TicketId) -> &Ticket {
    &state.runs[&id.run].progress.tickets[id.index]
}

/// Grants the tickets that there is room for, and lists in `holders` all who then have a place. Returns whether any
/// ticket has changed.
///
/// `queue` must list the granted tickets first, and the others oldest first. A ticket that cancels older work does only
/// that in this call, and asks for its place in the next.
fn grant_in_order(context: &mut EventContext, queue: &[TicketId], holders: &mut Vec<Holder>) -> bool {
    let mut has_changed = false;
    for &id in queue {
        let own = ticket(context.state, id);
        let holder = own.holder(id.run);
        if own.cancels {
            for other in queue.iter().filter(|other| other.run < id.run) {
                let older = ticket(context.state, *other).holder(other.run);
                cancel_older(context, older, id.run);
            }
            context.update_run(id.run, |run| run.tickets[id.index].cancels = false);
            has_changed = true;
            continue;
        }
        if !own.is_granted {
            if !has_room(context.state, holders, holder, own.limit) {
                continue;
            }
            context.update_run(id.run, |run| run.tickets[id.index].is_granted = true);
            has_changed = true;
        }
        if !holders.contains(&holder) {
            holders.push(holder);
        }
    }
    has_changed
}

/// Tells whether `asker` may have a place in a queue that allows `limit` holders.
///
/// It may if it, or its whole run, has a place already. A holder that waits for a target which the asker's run has
/// locked does not count towards the limit.
fn has_room(state: &State, holders: &[Holder], asker: Holder, limit: usize) -> bool {
    let is_inside = holders.contains(&asker) || holders.contains(&Holder { run: asker.run, job: None });
    is_inside || holders.iter().filter(|holder| !waits_for_lock_of(state, **holder, asker.run)).count() < limit
}

/// Sets [`Ticket::gives_way`] for each ticket of a queue, and returns whether that has changed for any.
///
/// [`has_room`] lets a run in beyond the limit when a holder waits for that run's lock. To keep to the limit, that
/// holder then starts nothing on any target until the other run has left the queue.
fn update_giving_way(context: &mut EventContext, queue: &[TicketId], holders: &[Holder]) -> bool {
    let mut has_changed = false;
    for &id in queue {
        let own = ticket(context.state, id);
        let others: Vec<RunId> = holders.iter().map(|holder| holder.run).filter(|run| *run != id.run).collect();
        let waits_for = |other: &RunId| waits_for_lock_of(context.state, own.holder(id.run), *other);
        let gives_way = own.is_granted && others.len() >= own.limit && (own.gives_way || others.iter().any(waits_for));
        if gives_way != own.gives_way {
            context.update_run(id.run, |run| run.tickets[id.index].gives_way = gives_way);
            has_changed = true;
        }
    }
    has_changed
}

/// Tells whether a holder can do nothing until the run `other` lets go of a target.
fn waits_for_lock_of(state: &State, holder: Holder, other: RunId) -> bool {
    let jobs = &state.runs[&holder.run].jobs;
    let holding = match holder.job {
        Some(job) => &jobs[job..=job],
        None => &jobs[..],
    };
    let is_idle = |job: &Job| !job.has_open_attempt() && matches!(job.waiting, None | Some(Wait::Queue(_)));
    if holder.run == other || !holding.iter().all(is_idle) {
        return false;
    }
    let wanted = jobs.iter().filter(|job| job.phase() == Phase::Pending).flat_map(|job| &job.work.target);
    wanted.filter_map(|target| state.ledger.lock_holder(target)).any(|lock_holder| lock_holder.run == other)
}

/// Cancels a holder's work, for a `newer` run whose queue says so.
fn cancel_older(context: &mut EventContext, older: Holder, newer: RunId) {
    let old_run = &context.state.runs[&older.run];
    let origin = &context.state.runs[&newer].origin;
    // When a push cancels work of its own pipeline and ref, it leaves no hold, so a trigger proposes that work again.
    // The run that takes it up is of the same commit as the push, and must not cancel the push's run in turn.
    let is_push = origin.trigger == Trigger::Push;
    if is_push && origin.commit == old_run.origin.commit {
        return;
    }
    let hold = if is_push && origin.is_same_lane(&old_run.origin) { None } else { Some(Hold::Superseded) };
    let jobs = match older.job {
        Some(job) => job..job + 1,
        None => 0..old_run.jobs.len(),
    };
    for index in jobs {
        let Some(mut job) = context.job(JobId { run: older.run, index }) else { continue };
        let failure =
            Failure { hold: hold.clone(), ..Failure::cancelled(format!("cancelled, as run {newer} is newer")) };
        operator_actions::cancel_job(&mut job, failure, CancelMode::SpareRollback);
    }
}
