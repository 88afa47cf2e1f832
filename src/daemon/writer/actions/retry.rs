//! Starts a run for what an earlier run did not get done.

use super::runs;
use crate::daemon::queries::DaemonState;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, RetryRequest};
use crate::engine::trigger::{self, Requested};
use crate::engine::{Origin, ReleaseId, ReleaseStatus, Run, RunId};
use crate::model::catalog::TargetId;
use crate::model::plan::Plan;
use crate::system::access::Principal;
use crate::system::rejection::Rejection;

pub(super) fn retry(
    transaction: &mut Transaction,
    id: RunId,
    request: RetryRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let requested = propose(transaction.daemon, id, who)?;
    runs::submit(transaction, requested, request.override_freeze.as_deref(), who)
}

/// Plans the run again from its own commit, and returns the runs that would retry it.
fn propose(daemon: &DaemonState, id: RunId, who: &Principal) -> Result<Requested, Rejection> {
    let run = daemon.run(id)?;
    let Origin { commit, git_ref, pipeline, inputs, .. } = &*run.origin;
    let revision = daemon.revision(commit, git_ref)?;
    let written_plan = trigger::find_plan(&revision, pipeline);
    let planned_then = written_plan.as_ref().ok().copied();
    // Where inputs choose the targets, the plan is made anew from the run's inputs.
    let shaped_plan = match planned_then {
        Some(plan) => trigger::plan_for_inputs(&revision, plan, inputs, git_ref, &daemon.store)?,
        None => None,
    };
    let own_plan = match &shaped_plan {
        Some(plan) => Ok(plan),
        None => written_plan,
    };

    // A promotion runs at an older commit, whose pipeline may lack the target, or the approvals and policies that the
    // tip has. The tip's pipeline is then planned with that commit's files.
    let mut plan_from_tip = None;
    if let Some((_, tip)) = daemon.first_tip()
        && let Ok(tip_plan) = trigger::find_plan(tip, pipeline)
        && !own_plan.as_ref().is_ok_and(|own_plan| can_repeat(own_plan, &run, tip_plan))
    {
        plan_from_tip = revision.plan_foreign(&tip_plan.pipeline, git_ref, &daemon.store).ok();
    }
    let plan = match &plan_from_tip {
        Some(plan) => plan,
        None => own_plan?,
    };
    // The new run stores the inputs again, and belay 0.1 took any text for a secret's id.
    daemon.known_secrets(&revision, pipeline).check(plan.inputs(), inputs)?;
    let is_undone = |release| !is_still_good(daemon, release);
    let has_left_git = |target: &TargetId| has_left_git(daemon, planned_then, target);
    Ok(trigger::retry(&daemon.state, plan, &run, who.name.clone(), is_undone, has_left_git)?)
}

/// Tells whether a plan has all of a run's targets, and for a promotion, all the checks that the tip has.
fn can_repeat(plan: &Plan, run: &Run, tip_plan: &Plan) -> bool {
    let has_all_targets = run.jobs.iter().flat_map(|job| &job.work.target).all(|target| plan.job_for(target).is_some());
    let is_promotion = run.jobs.iter().any(|job| job.work.promotion.is_some());
    has_all_targets && (!is_promotion || plan.has_checks_of(&tip_plan.pipeline))
}

/// Tells whether a release has succeeded, and has not been rolled back since.
fn is_still_good(daemon: &DaemonState, id: ReleaseId) -> bool {
    matches!(daemon.store.releases().get(id), Ok(Some(release)) if release.status == ReleaseStatus::Succeeded)
}

/// Tells whether a target was in the run's plan, `planned_then`, and is now in none. Such a target is not retried, as
/// its successor may be running in the same place.
///
/// The answer is false while any pipeline is broken, and for a target that inputs chose, which is in no plan.
fn has_left_git(daemon: &DaemonState, planned_then: Option<&Plan>, target: &TargetId) -> bool {
    let was_planned = planned_then.is_some_and(|plan| plan.job_for(target).is_some());
    let mut plans_now = daemon.tips.values().flat_map(|tip| tip.plans.values());
    was_planned && plans_now.all(|plan| plan.as_ref().is_ok_and(|plan| plan.job_for(target).is_none()))
}
