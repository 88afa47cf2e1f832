//! Decides what a job does when the walk comes to one of its stages, and does that.

use crate::engine::gates::policies;
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::stages::Stopped;
use crate::engine::jobs::{ending, stages};
use crate::engine::scheduler::flows::Flow;
use crate::engine::scheduler::pass::RunContext;
use crate::engine::scheduler::{admission, after_failure, earlier_outputs, input_binding, tickets};
use crate::engine::{Hold, Job, Ledger, NodeKind, Outcome, Phase, Run, StageStatus, Wait};
use crate::model::entities::Decision;

/// The stage that the walk has come to, and how things stand for it.
#[derive(Clone, Copy)]
pub struct Visit {
    /// An index in `Run::jobs`.
    pub job: usize,
    /// A position in that job's stages. It need not be the stage that the job has got to.
    pub stage: usize,
    /// How the nodes that it waits for stand.
    pub before: Flow,
    /// Whether all before it is over, rollbacks included.
    pub is_at_rest: bool,
    /// Whether the `max-parallel` and `fail-fast` of the groups around it allow it to start.
    pub may_enter: bool,
}

/// What a job does at one visit.
enum Move {
    /// The job does nothing, and gives no reason.
    Stay,
    /// The job does nothing, and shows this as the reason.
    Wait(Wait),
    Fail(Failure),
    /// A rollback, healing or removal asks for its lock.
    BeginMaintenance,
    /// A job without a lock runs the steps that need none, such as approvals, and asks for the lock at the first step
    /// that does.
    Approach,
    /// The same, although the node given has failed. If the stage's `if` does not allow that, the job is blocked.
    ApproachAfterFailure(usize),
    /// A job with a lock goes on with what it is doing.
    Continue,
    /// A job with a lock enters its next stage.
    EnterStage,
}

/// Moves the job of the visited stage as far as it can go.
pub fn move_job(context: &mut RunContext, visit: Visit) {
    match choose(context.run, context.ledger, visit) {
        Move::Stay => {}
        Move::Wait(wait) => context.run.jobs[visit.job].wait_for(wait),
        Move::Fail(failure) => ending::fail(&mut context.job(visit.job), failure),
        Move::BeginMaintenance => {
            admission::try_to_begin(context, visit);
            if context.run.jobs[visit.job].holds_lock() {
                stages::drive(&mut context.job(visit.job), None);
            }
        }
        Move::Approach => approach(context, visit),
        Move::ApproachAfterFailure(cause) => {
            if runs_after_failure(context, visit) {
                approach(context, visit);
            } else {
                // A stage that would be skipped must not count as passed.
                let failure = blocked_by(context.run, cause);
                ending::fail(&mut context.job(visit.job), failure);
            }
        }
        Move::Continue => {
            stages::drive(&mut context.job(visit.job), None);
        }
        Move::EnterStage => {
            enter_stage(context, visit);
        }
    }
}

fn choose(run: &Run, ledger: &Ledger, visit: Visit) -> Move {
    let job = &run.jobs[visit.job];
    if job.stopping.is_some() {
        return Move::Stay;
    }
    if visit.before == Flow::Passed
        && let Some(wait) = admission::awaited_look(run, ledger, visit.job)
    {
        return Move::Wait(wait);
    }
    if job.phase() == Phase::Pending && run.origin.trigger.is_maintenance() {
        return Move::BeginMaintenance;
    }
    if let Some(why) = &run.progress.stop_reason
        && stops_with_run(job, visit)
    {
        return Move::Fail(Failure {
            decision: Some(Decision::StageRollback),
            hold: Some(run.hold_for_stopped_work()),
            ..Failure::cancelled(format!("stopped, as {why}"))
        });
    }
    match job.phase() {
        Phase::Pending => choose_for_pending(run, visit),
        Phase::Active => choose_for_active(run, ledger, visit),
        Phase::Undoing => Move::Continue,
        Phase::Ended(_) => Move::Stay,
    }
}

/// Chooses for a job that has no lock yet. It moves only at the stage that it has got to.
///
/// If something before it will never pass, the job is blocked, unless its `if` may ask to follow a failure. Then it
/// waits until all before it is over, rollbacks included.
fn choose_for_pending(run: &Run, visit: Visit) -> Move {
    let job = &run.jobs[visit.job];
    let may_move = job.current() == Some(visit.stage);
    match visit.before {
        Flow::Open => Move::Stay,
        Flow::Stopped(cause) if !may_follow_failure(job) || !after_failure::is_failure(run, cause) => {
            Move::Fail(blocked_by(run, cause))
        }
        Flow::Stopped(cause) if may_move && visit.is_at_rest && visit.may_enter => Move::ApproachAfterFailure(cause),
        Flow::Stopped(_) => Move::Stay,
        Flow::Passed => match tickets::awaited_queue(&run.progress, job) {
            Some(key) => Move::Wait(Wait::Queue(key.to_owned())),
            None if may_move && (has_entered(job, visit.stage) || visit.may_enter) => Move::Approach,
            None => Move::Stay,
        },
    }
}

/// Chooses for a job that holds its lock. It goes on with a stage that it has entered, or with pruning. It enters its
/// next stage once everything before that stage has passed.
fn choose_for_active(run: &Run, ledger: &Ledger, visit: Visit) -> Move {
    let job = &run.jobs[visit.job];
    let is_next = job.current() == Some(visit.stage);
    if let Flow::Stopped(cause) = visit.before
        && is_next
        && job.has_yet_to_begin()
    {
        return Move::Fail(blocked_by(run, cause));
    }
    // A pause ends the jobs that have not begun. If it came while an attempt was running, it passed this job over. That
    // attempt has since met an outage and changed nothing, so the pause applies after all.
    let is_paused = job.work.target.as_ref().is_some_and(|target| ledger.paused(target).is_some());
    if is_paused && job.has_yet_to_begin() {
        return Move::Fail(Failure::paused());
    }
    if has_entered(job, visit.stage) || job.pending_outcome.is_some() {
        return Move::Continue;
    }
    match visit.before {
        Flow::Stopped(cause) if is_next => {
            // The job has done nothing wrong itself, so it is held only if a gate says so.
            let Failure { message, hold, .. } = blocked_by(run, cause);
            Move::Fail(Failure::ending_as(Outcome::Blocked, format!("it cannot go on, because {message}"), hold))
        }
        Flow::Passed if is_next && visit.may_enter => Move::EnterStage,
        _ => Move::Stay,
    }
}

/// Tells whether a job is to be cancelled now that an `on-failure` rule has stopped its whole run.
///
/// That covers a job that is deploying, or is free to start. A stage that is meant to follow a failure goes on, and so
/// does a job that is rolling back or pruning.
fn stops_with_run(job: &Job, visit: Visit) -> bool {
    let is_under_way = match job.phase() {
        Phase::Pending => visit.before == Flow::Passed && job.current() == Some(visit.stage),
        Phase::Active => job.pending_outcome.is_none(),
        Phase::Undoing | Phase::Ended(_) => false,
    };
    let follows_failure = job.current().is_some_and(|next| job.stages[next].follows_failure);
    let is_gate_for_failure = job.work.target.is_none() && may_follow_failure(job) && !has_entered(job, visit.stage);
    is_under_way && !follows_failure && !is_gate_for_failure
}

/// Tells whether the job's next stage has an `if` that can hold after a failure, such as `always()`.
fn may_follow_failure(job: &Job) -> bool {
    job.current().is_some_and(|next| job.stage_definition(next).may_follow_failure())
}

/// Tells whether the stage is under way. One that has ended does not count.
fn has_entered(job: &Job, stage: usize) -> bool {
    job.stages.get(stage).is_some_and(|stage| stage.status == StageStatus::Running)
}

/// Says how a job ends that waits for the node `cause`, which will never pass.
///
/// The job gets a hold only if a gate has failed. Without one, what a push asked for is proposed again once the target
/// before it succeeds.
fn blocked_by(run: &Run, cause: usize) -> Failure {
    let blocked = |reason| Failure::ending_as(Outcome::Blocked, reason, None);
    let job = match &run.nodes[cause].kind {
        NodeKind::Stage { job, .. } => &run.jobs[*job],
        NodeKind::Proved { target, .. } => return blocked(format!("{target} was rolled back")),
        NodeKind::Awaited { target, .. } => return blocked(format!("{target} was not promoted")),
        NodeKind::Join => return blocked("an earlier stage did not succeed".to_owned()),
    };
    let (outcome, what) = match job.outcome() {
        _ if job.is_superseded() => (Outcome::Superseded, "was superseded"),
        Some(Outcome::Succeeded) => (Outcome::Blocked, "was rolled back"),
        Some(Outcome::Blocked) => (Outcome::Blocked, "did not run"),
        Some(Outcome::Cancelled) => (Outcome::Blocked, "was cancelled"),
        _ => (Outcome::Blocked, "failed"),
    };
    let is_failed_gate = job.work.target.is_none() && job.outcome() == Some(Outcome::Failed);
    Failure::ending_as(
        outcome,
        format!("{} {what}", job.label()),
        is_failed_gate.then_some(Hold::Gate(run.origin.gates)),
    )
}

/// Tells whether the visited stage is to run although something before it has failed. Its `if` must hold, and it must
/// not deploy what has failed.
///
/// To evaluate the `if`, this binds the job's inputs, hands it earlier outputs and marks the stage `follows_failure`.
fn runs_after_failure(context: &mut RunContext, visit: Visit) -> bool {
    if after_failure::would_deploy_what_failed(context.run, visit.job, context.ledger) {
        return false;
    }
    let outputs = earlier_outputs::gather(context.run, context.ledger, visit.job, visit.stage);
    // A missing input is left for `approach` to report.
    has_entered(&context.run.jobs[visit.job], visit.stage)
        || input_binding::bind(context, visit.job).is_err()
        || stages::runs_after_failure(&mut context.job(visit.job), visit.stage, outputs)
}

/// Runs a job that has no lock until a step needs one, then asks for the lock and goes on if it gets it.
fn approach(context: &mut RunContext, visit: Visit) {
    let stopped = if has_entered(&context.run.jobs[visit.job], visit.stage) {
        stages::drive(&mut context.job(visit.job), None)
    } else {
        if let Err(failure) = check_before_entering(context, visit.job) {
            return ending::fail(&mut context.job(visit.job), failure);
        }
        enter_stage(context, visit)
    };
    if stopped == Stopped::ForLock {
        admission::try_to_begin(context, visit);
        stages::drive(&mut context.job(visit.job), None);
    }
}

/// Works out the job's inputs, and fails if one is missing or a policy denies the deployment.
fn check_before_entering(context: &mut RunContext, index: usize) -> Result<(), Failure> {
    input_binding::bind(context, index)?;
    // Nobody is asked to approve what a policy is sure to deny. With outputs still to come, that is not sure.
    if !context.run.jobs[index].work.spec.reads_other_stages() {
        policies::check_deployment(&mut context.job(index))?;
    }
    Ok(())
}

fn enter_stage(context: &mut RunContext, visit: Visit) -> Stopped {
    let outputs = earlier_outputs::gather(context.run, context.ledger, visit.job, visit.stage);
    stages::drive(&mut context.job(visit.job), Some(outputs))
}
