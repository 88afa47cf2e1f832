//! Lets pending jobs take their locks, once they have passed their gates.

use std::collections::BTreeSet;

use crate::engine::gates::clearance;
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::{ending, stages};
use crate::engine::ledger::slots::Claim;
use crate::engine::runs::run::ConstrainedStage;
use crate::engine::scheduler::flows::Flows;
use crate::engine::scheduler::input_binding;
use crate::engine::scheduler::next_move::Visit;
use crate::engine::scheduler::pass::RunContext;
use crate::engine::{JobId, Ledger, NodeKind, Phase, Run, Wait};

/// Takes the job's lock, together with those of every job that it would have to wait for
/// while holding it. No job ever waits for a lock while it holds one, so none can deadlock.
///
/// If any of them has to wait, none begins.
pub fn try_to_begin(context: &mut RunContext, visit: Visit) {
    let together = jobs_to_lock_together(context.run, visit, context.agenda.run(context.run.id).flows());
    if may_begin(context, visit.job, &together) {
        for job in together {
            stages::begin(&mut context.job(job));
        }
    } else if together.len() > 1 || input_binding::reads_later_jobs(context, visit.job) {
        context.run_agenda().note_joint_wait(visit.job);
    }
}

/// Returns whether the jobs have passed their gates, their locks are free, and the job at `index` has a slot.
fn may_begin(context: &mut RunContext, index: usize, together: &BTreeSet<usize>) -> bool {
    if let Some(wait) = together.iter().find_map(|job| awaited_look(context.run, context.ledger, *job)) {
        context.run.jobs[index].wait_for(wait);
        return false;
    }
    if context.run.origin.trigger.is_maintenance() {
        return !context.ledger.slots.is_closed() && are_locks_free(context, together);
    }
    if !clear_all(context, together) {
        return false;
    }
    let id = JobId { run: context.run.id, index };
    if are_locks_free(context, together)
        && !is_behind_older_run(context, together)
        && context.ledger.slots.claim(id, Claim::NewJob)
    {
        return true;
    }
    for job in together {
        note_contender(context.ledger, context.run, *job);
    }
    false
}

fn are_locks_free(context: &RunContext, jobs: &BTreeSet<usize>) -> bool {
    let mut targets = jobs.iter().flat_map(|job| &context.run.jobs[*job].work.target);
    targets.all(|target| context.ledger.lock_holder(target).is_none())
}

/// Tells whether a job of an older run waits only for a slot, to begin on one of these jobs' targets.
///
/// Slots do not go to the oldest run. Without this check, two pipelines that one push fires would reach a target in
/// either order, depending on how busy the daemon is.
fn is_behind_older_run(context: &RunContext, jobs: &BTreeSet<usize>) -> bool {
    let targets = jobs.iter().flat_map(|job| &context.run.jobs[*job].work.target);
    let mut on_targets = targets.flat_map(|target| context.agenda.targets().unfinished_jobs(target));
    on_targets.any(|other| other.run < context.run.id && context.ledger.slots.is_waiting_to_begin(other))
}

/// A job that has not begun waits until belay has seen its target, as that may tell which version to keep.
pub fn awaited_look(run: &Run, ledger: &Ledger, index: usize) -> Option<Wait> {
    let job = &run.jobs[index];
    if job.phase() != Phase::Pending {
        return None;
    }
    ledger.looks.obstacle(job.work.target.as_ref()?, run.origin.trigger).map(Wait::Look)
}

/// Returns whether all of the jobs may begin. Each is checked whatever the others' result, so that all their approvals
/// are asked for at once.
fn clear_all(context: &mut RunContext, jobs: &BTreeSet<usize>) -> bool {
    let mut are_all_cleared = true;
    for &index in jobs {
        match clear(context, index) {
            Ok(is_cleared) => are_all_cleared &= is_cleared,
            Err(failure) => {
                ending::fail(&mut context.job(index), failure);
                are_all_cleared = false;
            }
        }
    }
    are_all_cleared
}

/// Returns whether a job has passed its environment's policies, approval and freezes. If it has to wait, the job notes
/// what for.
///
/// The inputs are worked out first, because the version check and the policies read them.
fn clear(context: &mut RunContext, index: usize) -> Result<bool, Failure> {
    input_binding::bind(context, index)?;
    input_binding::check_versions(context.run, context.ledger, index)?;
    clearance::request(&mut context.job(index))
}

/// Makes a deployment that has passed its gates a contender for its target, if another job holds the target's lock or
/// a rollout that gave way is still on it.
///
/// `replacement` then decides whether the holder makes way for the newest.
fn note_contender(ledger: &mut Ledger, run: &Run, index: usize) {
    let work = &run.jobs[index].work;
    if let Some(target) = &work.target
        && (ledger.lock_holder(target).is_some() || ledger.targets.awaits_successor(target))
        && work.spec.deploys()
    {
        ledger.locks.add_contender(target.clone(), JobId { run: run.id, index });
    }
}

/// Lists a job and the pending jobs that it might wait for: before a later stage, at a barrier, or in a pool.
///
/// Take a job that deploys, waits for a gate, and then runs a smoke test. If that gate also waits for another target's
/// deployment, the job would wait for that target while it holds its own. So both jobs are listed. Other jobs that have
/// no target are left out, as they have no lock to take.
fn jobs_to_lock_together(run: &Run, visit: Visit, flows: &Flows) -> BTreeSet<usize> {
    let index = visit.job;
    let visited_node = run.jobs[index].work.nodes[visit.stage];
    let mut together = BTreeSet::from([index]);
    let mut to_visit = vec![index];
    let mut seen_nodes = BTreeSet::new();
    while let Some(job) = to_visit.pop() {
        for other in companions(run, job) {
            if together.insert(other) {
                to_visit.push(other);
            }
        }
        for node in &run.jobs[job].work.nodes {
            run.visit_ancestors(*node, &mut seen_nodes, |node| {
                let is_open = node >= visited_node || !flows.has_passed(node);
                if is_open
                    && let NodeKind::Stage { job, .. } = run.nodes[node].kind
                    && together.insert(job)
                {
                    to_visit.push(job);
                }
                is_open
            });
        }
    }
    together.retain(|job| {
        run.jobs[*job].phase() == Phase::Pending && (*job == index || run.jobs[*job].work.target.is_some())
    });
    together
}

/// Lists the jobs that a job might wait for although they do not come before it in the graph: those that share a
/// barrier with it, and those ahead of it in a group with `max-parallel`. The list may include the job itself.
fn companions(run: &Run, job: usize) -> Vec<usize> {
    let own = run.jobs[job].work.nodes.iter().map(|node| &run.nodes[*node].constraints);
    let meetings: BTreeSet<usize> =
        own.clone().flat_map(|constraints| &constraints.barriers).map(|(_, meeting)| *meeting).collect();
    // For the pools of its first stage, the job waits before it takes its lock.
    let pools: Vec<_> = own
        .skip(1)
        .flat_map(|constraints| &constraints.pools)
        .filter(|pool| pool.pace.max_parallel.is_some())
        .collect();
    if meetings.is_empty() && pools.is_empty() {
        return Vec::new();
    }
    let mut companions = Vec::new();
    for ConstrainedStage { constraints, job, .. } in run.constrained_stages() {
        let shares_barrier = constraints.barriers.iter().any(|(_, meeting)| meetings.contains(meeting));
        let is_ahead_in_pool = constraints
            .pools
            .iter()
            .any(|theirs| pools.iter().any(|ours| ours.id == theirs.id && ours.member > theirs.member));
        if shares_barrier || is_ahead_in_pool {
            companions.push(job);
        }
    }
    companions
}
