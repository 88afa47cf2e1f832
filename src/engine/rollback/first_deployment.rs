//! Ends a first deployment that has failed. It has no release to go back to, but may have taken over running objects.

use crate::engine::jobs::context::JobContext;
use crate::engine::jobs::ending;
use crate::engine::releases::lifecycle;
use crate::engine::{Doubt, Hold, Outcome, Release, ReleaseStatus};

const NOTHING_TO_RESTORE: &str = "this was its first deployment, so there is nothing to restore";

/// Ends a job whose first deployment has failed.
///
/// If it has applied manifests, the stage that prunes runs first. That deletes any trial copy, and puts back what the
/// job took over.
pub fn end(context: &mut JobContext, outcome: Outcome, message: String, hold: Option<Hold>) {
    if context.job.has_run(|step| step.deploys().is_anything()) {
        ending::start_pruning(context.job, outcome, Some(message), hold);
    } else {
        ending::end(context, outcome, Some(format!("{message}; {}", why_nothing_is_restored(context))), hold);
    }
}

/// Notes that the target is as it was before belay came, so that the release is no longer running.
pub fn note_put_back(context: &mut JobContext) {
    let Some(release) = context.job.release.clone() else { return };
    let undone = Release {
        status: ReleaseStatus::RolledBack,
        undone: Some(context.now),
        late_health: None,
        ..Release::clone(&release)
    };
    context.job.release = Some(context.ledger.save(undone));
    context.ledger.targets.edit(&release.target).unconfirmed_release = None;
}

/// Says what is left of a failed first deployment, once the stage that prunes has run.
pub fn conclude(context: &mut JobContext) -> String {
    let Some(release) = context.job.release.clone() else { return NOTHING_TO_RESTORE.to_owned() };
    if release.status == ReleaseStatus::RolledBack {
        let put_back = "this was its first deployment, and what it had taken over is as it was";
        let pruning = context.job.stages.last().and_then(|stage| stage.steps.last());
        return match pruning.and_then(|step| step.message.as_ref()) {
            Some(left) => format!("{put_back}, except that {left}"),
            None => put_back.to_owned(),
        };
    }
    // What is running is still the rollout that gave way to it.
    if context.job.has_changed_nothing() && context.job.displaced.is_some() {
        lifecycle::withdraw(context, &release);
    }
    why_nothing_is_restored(context)
}

fn why_nothing_is_restored(context: &JobContext) -> String {
    let state = context.job.work.target.as_ref().and_then(|target| context.ledger.targets.get(target));
    let Some(state) = state else { return NOTHING_TO_RESTORE.to_owned() };
    if let Some(good) = &state.good
        && let Some(defect) = good.defect()
    {
        return format!("{} {defect}, so there is nothing to restore", good.describe());
    }
    match state.doubt {
        Some(Doubt::Unobserved | Doubt::Unknown { .. }) => {
            "what ran there before is unknown, so there is nothing to restore".to_owned()
        }
        _ => NOTHING_TO_RESTORE.to_owned(),
    }
}
