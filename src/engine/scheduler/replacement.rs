//! Lets newer work replace a rollout that only waits for health, so that a fix does not queue behind what it fixes.
//!
//! The engine never stops such a rollout. It asks the step to give way, and the step does so only while it has nothing
//! under way but the wait. So no script, hook or other program is cut short, however late the request arrives.

use std::collections::BTreeSet;

use crate::engine::dispatch::EventContext;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::ending;
use crate::engine::jobs::failure::Failure;
use crate::engine::runs::maintenance;
use crate::engine::scheduler::successor;
use crate::engine::scheduler::successor::Successor;
use crate::engine::steps::transitions;
use crate::engine::{AttemptId, Command, JobId, Ledger, Outcome, State, StepRef, StepStatus, Trigger};
use crate::model::catalog::TargetId;

/// Ends each job that holds a lock without having changed its target, if a newer job is ready to deploy there. Returns
/// whether there were any.
///
/// Such a job is waiting out an outage, or waiting for someone to confirm a deletion. A heal that waits for an approval
/// ends too, even if it is the newer of the two.
pub fn supersede_idle_holders(context: &mut EventContext) -> bool {
    let mut has_ended_any = false;
    for holder in context.state.ledger.locks.contested_holders() {
        if supersede_if_waiting_heal(context, holder) {
            has_ended_any = true;
            continue;
        }
        if !context.state.job(holder).can_be_superseded() {
            continue;
        }
        let Some(successor) = successor::find(context.state, holder) else { continue };
        pass_on_versions(context.state, holder, successor.job);
        if let Some(mut job) = context.job(holder) {
            ending::supersede(&mut job, format!("run {} is newer", successor.job.run), successor.hold());
        }
        has_ended_any = true;
    }
    has_ended_any
}

fn supersede_if_waiting_heal(context: &mut EventContext, holder: JobId) -> bool {
    let Some(target) = context.state.job(holder).work.target.clone() else { return false };
    let Some(contender) = context.state.ledger.locks.contender(&target) else { return false };
    maintenance::supersede_waiting_heal(context, &target, format!("run {} deploys there", contender.run))
}

/// Asks each rollout that has a successor to give way, and takes back the requests that no longer hold.
pub fn ask_to_give_way(context: &mut EventContext) {
    for (attempt, successor) in changed_requests(context.state) {
        if let Some(mut job) = context.job(attempt.workspace.job) {
            job.record_mut(attempt.step_ref()).successor = successor;
            job.commands.push(Command::GiveWay(attempt, successor.is_some()));
        }
    }
}

/// Lists the attempts whose successor is no longer the one on their record, each with the new one.
fn changed_requests(state: &State) -> Vec<(AttemptId, Option<Successor>)> {
    let mut changes = Vec::new();
    let mut holders: BTreeSet<JobId> = state.agenda.asked_to_give_way().collect();
    holders.extend(state.ledger.locks.contested_holders());
    for id in holders {
        let job = state.job(id);
        // A daemon that is stopping would not start the successor.
        let wanted = if state.ledger.slots.is_closed() { None } else { successor::find(state, id) };
        let rollout = if wanted.is_some() { successor::lone_rollout(job) } else { None };
        for (at, record) in job.attempts() {
            let successor = if rollout == Some(at) { wanted } else { None };
            if successor != record.successor {
                changes.push((AttemptId::new(id, at), successor));
            }
        }
    }
    changes
}

/// Passes the versions of an attempt that has given way on to the job that it gave way to.
///
/// Call this before the attempt's report is recorded, because recording it takes the successor off the record.
pub fn prepare_successor(state: &mut State, attempt: AttemptId) {
    let id = attempt.workspace.job;
    let Some(job) = state.runs.get(&id.run).and_then(|run| run.jobs.get(id.index)) else { return };
    if let Some(record) = job.find_attempt(attempt.step_ref())
        && let Some(successor) = record.successor
    {
        pass_on_versions(state, id, successor.job);
    }
}

/// Has the job `to` inherit the versions that `from` got from inputs, unless it has inherited some already or is a
/// promotion.
///
/// Take `belay run ship --input version=2.0`, whose rollout gives way to a push that fixes a variable. The push must
/// deploy 2.0 too, as it would have if the rollout had ended.
fn pass_on_versions(state: &mut State, from: JobId, to: JobId) {
    let mut pins = state.job(from).pins.clone();
    pins.retain(|_, pin| !pin.inputs.is_empty());
    let Some(run) = state.runs.get_mut(&to.run) else { return };
    let job = &mut run.jobs[to.index];
    if run.origin.keeps_versions && job.inherited.is_empty() {
        job.inherited = pins;
        state.ledger.changes.jobs.insert(to);
        state.agenda.wake(to);
    }
}

/// Ends a step that has given way, and returns how its job is to end. `unready` is what it was waiting for.
pub fn give_way(context: &mut JobContext, at: StepRef, unready: &str) -> Failure {
    let record = context.record_mut(at);
    let successor = record.successor.take();
    record.message = Some(unready.to_owned());
    transitions::finish(context, at, StepStatus::Cancelled);
    let newer = match successor {
        Some(successor) => format!("run {}", successor.job.run),
        // The request was taken back too late.
        None => "newer work".to_owned(),
    };
    let message = format!("it gave way to {newer} while it waited for health: {unready}");
    Failure {
        is_taken_over: successor.is_some_and(|successor| successor.takes_over),
        ..Failure::ending_as(Outcome::Superseded, message, successor.and_then(Successor::hold))
    }
}

/// Rolls back the rollouts that gave way to work which then deployed nothing. Returns whether there were any.
pub fn roll_back_abandoned_rollouts(context: &mut EventContext) -> bool {
    let Ledger { targets, locks, looks, .. } = &context.state.ledger;
    // Newer work cannot contend for a target that waits for a look.
    let is_abandoned = |target: &&TargetId| {
        locks.holder(target).is_none() && locks.contender(target).is_none() && !looks.contains(target)
    };
    let abandoned: Vec<TargetId> = targets.awaiting_successor().filter(is_abandoned).cloned().collect();
    let mut has_started_any = false;
    for target in abandoned {
        context.state.ledger.targets.stop_awaiting_successor(&target);
        let state = context.state.ledger.targets.edit(&target);
        let Some(rollout) = state.unconfirmed_release.clone() else { continue };
        let Some(good) = state.release_to_restore(&rollout) else { continue };
        state.good = Some(good.clone());
        let note = format!("{} gave way to newer work, which then deployed nothing", rollout.describe());
        maintenance::submit(context, Trigger::Rollback, &good, "belay".to_owned(), Some(note));
        has_started_any = true;
    }
    has_started_any
}
