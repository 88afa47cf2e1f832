//! Takes in new runs, and retires the waiting work that they replace.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::time::Time;
use crate::engine::adoption::chosen_targets;
use crate::engine::dispatch::EventContext;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::{ending, version_pins};
use crate::engine::releases::lifecycle;
use crate::engine::releases::lifecycle::Resolved;
use crate::engine::rollback::gates_between;
use crate::engine::scheduler::tickets;
use crate::engine::{Hold, JobId, Origin, Outcome, Pins, Proposal, Run, RunProgress, State};

/// Makes a run of a proposal, and supersedes the older work that waits for the same targets. The scheduler starts it.
pub fn submit(context: &mut EventContext, proposal: Proposal) {
    let mut run = number(context.state, context.now, proposal);
    for job in &mut run.jobs {
        // A version that the run names counts as inherited, so that a newer run which supersedes this job carries it
        // on.
        let mut named = version_pins::pins(&job.work.spec, &run.origin.inputs);
        named.retain(|_, pin| !pin.inputs.is_empty());
        job.inherited.extend(named);
    }
    supersede_older_jobs(context, &mut run);
    chosen_targets::ask_for_looks(&mut context.state.ledger, &run);
    run.progress.may_unwind = run.jobs.iter().any(|job| job.work.spec.may_roll_back_pipeline());
    gates_between::find(&mut run);
    tickets::join_pipeline_queue(&mut run, context.now);
    insert(context.state, run);
}

/// Ends the deployments that have not begun on the targets that the new run deploys to.
fn supersede_older_jobs(context: &mut EventContext, run: &mut Run) {
    let mut job_by_target = HashMap::new();
    for (index, job) in run.jobs.iter().enumerate() {
        if job.work.spec.deploys()
            && let Some(target) = &job.work.target
        {
            job_by_target.insert(target.clone(), index);
        }
    }
    let State { runs, ledger, agenda, .. } = &mut *context.state;
    for older in runs.values_mut() {
        if !run.origin.supersedes(&older.origin) {
            continue;
        }
        // Without a hold, another pipeline would find its work owed again and overwrite this.
        let hold = if older.origin.is_same_lane(&run.origin) { None } else { Some(Hold::Superseded) };
        for index in 0..older.jobs.len() {
            let job = &older.jobs[index];
            let Some(&newer) = job.work.target.as_ref().and_then(|target| job_by_target.get(target)) else { continue };
            if !job.can_be_superseded() || !job.work.spec.deploys() {
                continue;
            }
            if run.origin.keeps_versions && run.jobs[newer].inherited.is_empty() {
                run.jobs[newer].inherited.clone_from(&job.inherited);
            }
            agenda.wake(JobId { run: older.id, index });
            let mut job = JobContext::new(older, index, context.now, ledger, &mut context.commands);
            ending::supersede(&mut job, format!("run {} is newer", run.id), hold.clone());
        }
    }
}

/// Makes a run of a proposal, with the next id.
pub fn number(state: &mut State, now: Time, proposal: Proposal) -> Run {
    let Proposal { origin, nodes, jobs } = proposal;
    let id = state.next_run;
    state.next_run += 1;
    Run {
        id,
        origin: Arc::new(Origin { created: now, ..origin }),
        nodes,
        jobs,
        progress: RunProgress { created: now, ..RunProgress::default() },
    }
}

/// Adds a new run to the state, and has it stored.
pub fn insert(state: &mut State, run: Run) {
    let changes = &mut state.ledger.changes;
    changes.new_runs.insert(run.id);
    changes.runs.insert(run.id);
    changes.jobs.extend(run.jobs_with_ids().map(|(id, _)| id));
    state.agenda.add_run(&run);
    state.runs.insert(run.id, run);
}

/// Ends those of the jobs that have not begun, or that only wait and have changed nothing. It leaves no hold, so a
/// trigger may propose the same work again.
pub fn withdraw(context: &mut EventContext, jobs: &[JobId], reason: &str) {
    for id in jobs {
        if let Some(mut job) = context.job(*id)
            && job.job.can_be_superseded()
        {
            ending::supersede(&mut job, reason.to_owned(), None);
        }
    }
}

/// Gives each target a live release without running anything, so that a forecast has a state to start from.
pub fn assume(context: &mut EventContext, proposal: Proposal) {
    let Proposal { origin, nodes, jobs } = proposal;
    let ledger = &mut context.state.ledger;
    let mut run = Run { id: 0, origin: origin.into(), nodes, jobs, progress: RunProgress::default() };
    for index in 0..run.jobs.len() {
        assume_job(&mut JobContext::new(&mut run, index, context.now, ledger, &mut context.commands));
    }
    ledger.changes.runs.remove(&run.id);
    ledger.changes.jobs.retain(|job| job.run != run.id);
}

fn assume_job(context: &mut JobContext) {
    if let Some(target) = context.job.work.target.clone()
        && context.job.work.spec.deploys()
        && context.ledger.good(&target).is_none()
    {
        version_pins::bind(context, &Pins::new());
        let Resolved { artifacts, variables } = lifecycle::resolve(context.view(), 0);
        let mut release =
            lifecycle::new_release(context, target, artifacts.unwrap_or_default(), variables.unwrap_or_default());
        let stages = &release.spec.stages;
        release.stages_run = (0..stages.len()).filter(|index| stages[*index].deploys()).collect();
        context.job.release = Some(release.into());
        lifecycle::seal(context);
    }
    ending::end(context, Outcome::Succeeded, None, None);
}
