//! Runs the stages with `if: always()` or `if: failure()` that a failure on their own target has passed over.

use crate::base::expr::Condition;
use crate::engine::jobs::job::PendingOutcome;
use crate::engine::jobs::note;
use crate::engine::releases::pending_change::PendingChange;
use crate::engine::{Hold, Job, Ledger, Outcome, Phase, Role, StageRun, StageStatus};
use crate::model::entities::Stage;
use crate::model::plan::DeploymentSpec;

/// Adds those stages to a job that is about to end with `outcome`. Returns whether there are any.
///
/// If there are, the job keeps its lock to run them, and `outcome` and `hold` wait in [`Job::pending_outcome`].
pub fn add(job: &mut Job, ledger: &Ledger, outcome: Outcome, hold: &Option<Hold>) -> bool {
    let has_failed = outcome.is_fault() || outcome == Outcome::Blocked;
    let has_had_them = job.stages.iter().any(|stage| stage.role == Role::Finally);
    if !has_failed || !job.holds_lock() || job.is_aborted || has_had_them {
        return false;
    }
    // What was held back by a failure elsewhere has nothing to clean up, and must not deploy after all.
    let was_held_back = outcome == Outcome::Blocked && job.release.is_none();
    let live = ledger.live_release_for(job).map(|live| &*live.spec);
    let passed_over =
        job.stages.iter().filter(|stage| stage.role == Role::Deploy && stage.status == StageStatus::NotRun);
    let mut due = Vec::new();
    let mut remarks = Vec::new();
    for index in passed_over.map(|stage| stage.index) {
        let stage = &job.work.spec.stages[index];
        if !stage.may_follow_failure() || was_held_back && stage.deploys() {
            continue;
        }
        if !would_deploy_again(&job.work.spec, stage, live) {
            due.push(StageRun::new(Role::Finally, index));
        } else if job.note.is_some() {
            remarks.push(format!(
                "the stage `{}` did not run, as it may deploy what has failed: give it `release: false` if it does not",
                stage.name
            ));
        }
    }
    for remark in &remarks {
        note::add(job, remark);
    }
    if due.is_empty() {
        return false;
    }
    job.change_to(Phase::Undoing);
    job.pending_outcome = Some(PendingOutcome { outcome, hold: hold.clone() });
    job.stages.extend(due);
    true
}

/// Tells whether a stage that follows a failure on its own target would put the failed version back there.
///
/// Nothing marks a script as a deployment. One is taken for that if it runs after a success too, and uses the version or
/// a variable that differs from the `live` release's.
fn would_deploy_again(spec: &DeploymentSpec, stage: &Stage, live: Option<&DeploymentSpec>) -> bool {
    if !stage.deploys() || !stage.common.condition.as_ref().is_some_and(Condition::may_follow_success) {
        return false;
    }
    let change = PendingChange::new(spec, live);
    stage.all_steps().any(|step| step.may_change_things() && change.is_used_by(stage, step))
}
