//! Turns failures into rollbacks, and ends jobs.

use std::sync::Arc;

use crate::base::time::Time;
use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::job::PendingOutcome;
use crate::engine::jobs::{final_stages, marking, note, stages};
use crate::engine::releases::lifecycle;
use crate::engine::rollback::{first_deployment, undoing};
use crate::engine::steps::step_run::Stop;
use crate::engine::steps::{retry_and_failure_rules, transitions};
use crate::engine::{
    Hold, Job, JobEvent, Outcome, Phase, Release, ReleaseStatus, Role, StageRun, StageStatus, StepStatus, Trigger,
};
use crate::model::entities::{Decision, Step};

/// Stops a job that cannot go on, because of a fault, a cancel or newer work.
///
/// If attempts are running, this only tells them to stop and keeps the failure in [`Job::stopping`]. It is called again
/// as each one reports. When none is left, one of four things happens:
/// - A job whose outcome was settled already, as when it is pruning, ends with that outcome, and notes the failure.
/// - A heal that other work has superseded just ends.
/// - A job that was rolling back, healing or removing ends, and its target needs attention.
/// - Any other job has its release closed, and rolls it back if that is called for.
pub fn fail(context: &mut JobContext, failure: Failure) {
    context.touch();
    let decision = failure.decision.unwrap_or_else(|| retry_and_failure_rules::last_resort(context.job, &failure));
    stop_run_if_decided(context, &failure, decision);
    transitions::stop_all(context, Stop::Dropped);
    if context.job.has_open_attempt() {
        context.job.stopping.get_or_insert(Failure { decision: Some(decision), ..failure });
        return;
    }

    let current = context.job.current();
    let role = current.map(|position| context.job.stages[position].role);
    if let Some(position) = current
        && context.job.stages[position].status == StageStatus::Running
    {
        stages::leave(context, position, StageStatus::Failed);
    }
    abandon_stages(context.job, context.now);
    context.job.is_aborted |= decision == Decision::Abort;

    let job = &*context.job;
    if let Some(pending) = job.pending_outcome.clone() {
        let lead = match role {
            Some(Role::Tidy) if pending.outcome.passed() => {
                "pruning did not finish, and the next deployment tries again:"
            }
            Some(Role::Tidy) => "this was its first deployment, and it was not all undone:",
            _ => "then",
        };
        end_with_pending_outcome(context, pending, Some(format!("{lead} {}", failure.message)));
    } else if context.origin.trigger == Trigger::Heal && failure.outcome == Outcome::Superseded {
        end(context, Outcome::Superseded, Some(failure.message), None);
    } else if job.phase == Phase::Undoing
        && let Some(undo) = &job.undo
        && let Some(target) = &job.work.target
    {
        let note = undoing::describe_failure(undo, context.origin.trigger, target, &failure.message);
        context.call_for_attention(note.clone());
        end(context, Outcome::NeedsAttention, Some(note), Some(Hold::Failed));
    } else {
        settle_release(context, failure, decision);
    }
}

/// Ends a job because its work is no longer wanted.
pub fn supersede(context: &mut JobContext, reason: String, hold: Option<Hold>) {
    fail(context, Failure::ending_as(Outcome::Superseded, reason, hold));
}

/// Has the scheduler stop the run's other jobs, if the deployment itself has failed and a rule says so.
fn stop_run_if_decided(context: &mut JobContext, failure: &Failure, decision: Decision) {
    let job = &*context.job;
    let is_deploying = job.phase != Phase::Undoing && job.pending_outcome.is_none();
    if is_deploying
        && failure.outcome == Outcome::Failed
        && matches!(decision, Decision::FailAll | Decision::PipelineRollback)
    {
        context.run.stop_reason.get_or_insert_with(|| format!("{} failed", job.label()));
        context.run.stopped_by.get_or_insert(context.id.index);
        context.run.is_unwinding |= decision == Decision::PipelineRollback;
    }
}

/// What becomes of the changes of a deployment that has not succeeded.
enum Settlement {
    /// It has changed nothing, so the target's state goes back to how the job found it.
    Withdraw,
    /// Newer work deploys over it. Should that deploy nothing after all, it may still be rolled back.
    HandOver {
        may_roll_back: bool,
    },
    /// An `on-failure` rule forbids a rollback.
    Leave,
    /// There is no release to go back to.
    EndFirstDeployment,
    RollBack(Arc<Release>),
}

/// Decides what becomes of a release that has not succeeded. `good` is the release that the target would go back to.
fn choose_settlement(
    job: &Job,
    release: &Release,
    good: Option<Arc<Release>>,
    failure: &Failure,
    decision: Decision,
) -> Settlement {
    // The job may have found an earlier release on the target that had failed or given way. If the job fails, that is
    // rolled back too, even though the job itself has changed nothing. If the job is only called off, it stays.
    let takes_back_earlier = failure.outcome == Outcome::Failed && (good.is_some() || release.taken_over.is_some());
    let leaves_earlier = job.displaced.is_some() && !takes_back_earlier;
    if job.has_changed_nothing() && (job.found_clean || leaves_earlier) {
        return Settlement::Withdraw;
    }
    let may_roll_back = !matches!(decision, Decision::Fail | Decision::Abort);
    if failure.is_taken_over {
        return Settlement::HandOver { may_roll_back };
    }
    if !may_roll_back {
        return Settlement::Leave;
    }
    good.map_or(Settlement::EndFirstDeployment, Settlement::RollBack)
}

/// Closes the release of a deployment that has not succeeded, and ends the job or starts its rollback. A job that has
/// no open release just ends.
fn settle_release(context: &mut JobContext, failure: Failure, decision: Decision) {
    let outcome = failure.outcome;
    let status = if outcome == Outcome::Superseded { ReleaseStatus::Superseded } else { ReleaseStatus::Failed };
    let Some(release) = lifecycle::close(context, status) else {
        return end(context, outcome, Some(failure.message), failure.hold);
    };
    let good = context.ledger.targets.edit(&release.target).release_to_restore(&release);
    let settlement = choose_settlement(context.job, &release, good, &failure, decision);
    let Failure { message, hold, .. } = failure;
    match settlement {
        Settlement::Withdraw => {
            lifecycle::withdraw(context, &release);
            end(context, outcome, Some(format!("{message}; nothing was changed")), hold);
        }
        Settlement::HandOver { may_roll_back } => {
            if may_roll_back {
                context.ledger.targets.await_successor(&release.target);
            }
            end(context, outcome, Some(message), hold);
        }
        Settlement::Leave => {
            end(context, outcome, Some(format!("{message}; an `on-failure` rule leaves it as it is")), hold)
        }
        Settlement::EndFirstDeployment => first_deployment::end(context, outcome, message, hold),
        Settlement::RollBack(good) => {
            context.ledger.targets.edit(&release.target).good = Some(good.clone());
            context.job.note = Some(message);
            let was_called_off = matches!(outcome, Outcome::Cancelled | Outcome::Superseded);
            undoing::begin(context, release, good, if was_called_off { outcome } else { Outcome::RolledBack }, hold);
        }
    }
}

/// Marks the stages that have not ended as not run, and their open steps as cancelled.
fn abandon_stages(job: &mut Job, now: Time) {
    for stage in &mut job.stages {
        if matches!(stage.status, StageStatus::Pending | StageStatus::Running) {
            stage.status = StageStatus::NotRun;
        }
        let open: Vec<usize> = stage.steps.open_from(0).map(|(index, _)| index).collect();
        for index in open {
            stage.steps.edit(index).end(StepStatus::Cancelled, now);
        }
    }
    job.waiting = None;
    job.question = None;
}

/// Adds the stage that prunes, whose role is [`Role::Tidy`]. When that is over, the job ends with `outcome` and `hold`.
///
/// After a success, the stage deletes what the target no longer needs. After a failed first deployment, it deletes any
/// trial copy and puts back what was taken over.
pub fn start_pruning(job: &mut Job, outcome: Outcome, note: Option<String>, hold: Option<Hold>) {
    job.stages.push(StageRun::new(Role::Tidy, 0));
    job.change_to(if outcome.passed() { Phase::Active } else { Phase::Undoing });
    job.pending_outcome = Some(PendingOutcome { outcome, hold });
    job.note = note;
}

/// Ends a job with the outcome that was settled before its last stages ran. If its release has been rolled back
/// meanwhile, its fingerprint is held.
fn end_with_pending_outcome(context: &mut JobContext, pending: PendingOutcome, note: Option<String>) {
    let is_revoked = context.job.release_id().is_some_and(|id| context.run.revoked.contains(&id));
    end(context, pending.outcome, note, pending.hold.or(is_revoked.then_some(Hold::RolledBack)));
}

/// Ends a job that has no stage left, or has it prune first.
pub fn complete(context: &mut JobContext) {
    if let Some(pending) = context.job.pending_outcome.clone() {
        let has_pruned = context.job.stages.last().is_some_and(|stage| stage.role == Role::Tidy);
        let note =
            if has_pruned && !pending.outcome.passed() { Some(first_deployment::conclude(context)) } else { None };
        return end_with_pending_outcome(context, pending, note);
    }
    if let Some(undo) = context.job.undo.clone() {
        return undoing::complete(context, undo);
    }
    let has_run_a_step = context.job.stages.iter().flat_map(|stage| &stage.steps).any(|step| step.started.is_some());
    let outcome = if has_run_a_step { Outcome::Succeeded } else { Outcome::Skipped };
    if context.job.release.is_some() && context.job.has_run(Step::is_restorable) {
        start_pruning(context.job, outcome, None, None);
    } else {
        end(context, outcome, None, None);
    }
}

/// Ends a job: lets go of its lock, and leaves a mark if it has passed or is to be held. `note` is added to any that
/// the job has.
///
/// If stages ask to run after this failure, the job stays open for them, and comes here again once they have run.
pub fn end(context: &mut JobContext, outcome: Outcome, note: Option<String>, hold: Option<Hold>) {
    context.touch();
    abandon_stages(context.job, context.now);
    if let Some(clause) = note {
        note::add(context.job, &clause);
    }
    if final_stages::add(context.job, context.ledger, outcome, &hold) {
        return;
    }

    context.emit(JobEvent::Ended);
    let job = &mut *context.job;
    if job.holds_lock()
        && let Some(target) = &job.work.target
    {
        context.ledger.locks.release(target);
    }
    job.displaced = None;
    job.was_refused = hold == Some(Hold::Rejected);
    job.change_to(Phase::Ended(outcome));
    job.ended = Some(context.now);

    let Some(target) = &job.work.target else { return };
    let key = context.origin.mark_key(Some(target));
    if let Some(mark) = marking::mark_for_job(context.view(), context.ledger.marks.get(&key), hold) {
        context.ledger.marks.set(key, mark);
    }
}
