//! Keeps a trigger from deploying to a target that is paused or in doubt, and from bringing back what was rolled back.

use super::{Assessment, TargetStatus};
use crate::engine::adoption::{chosen_targets, defaults};
use crate::engine::{Origin, Trigger};

/// Returns the status of a job whose target may not be deployed now, or `None` if it may be.
pub(super) fn restriction_on(
    assessment: &Assessment,
    job: usize,
    bars_apply_to: Option<&Origin>,
) -> Option<TargetStatus> {
    let ledger = &assessment.state.ledger;
    let planned = &assessment.plan.jobs[job];
    let target = planned.target.as_ref()?;
    let spec = &planned.content.as_ref().ok()?.spec;
    // After a rename, a run may still be at work under the old name. The new name has to wait for that run.
    if let Some(run) = ledger.run_on_predecessor(target) {
        return Some(TargetStatus::InRun(run));
    }
    if ledger.paused(target).is_some() {
        return Some(TargetStatus::Paused);
    }
    let origin = bars_apply_to?;
    if let Some(obstacle) = ledger.looks.obstacle(target, origin.trigger) {
        // A push is owed again after the look. Other triggers fire once, so their jobs start unless barred, and wait.
        if origin.trigger == Trigger::Push {
            return Some(TargetStatus::Unseen(obstacle));
        }
    } else if !chosen_targets::needs_look(ledger, target, spec, origin)
        && let Some(why) = defaults::objection(ledger, target, spec, origin, &origin.inputs)
    {
        return Some(TargetStatus::NeedsVersion(why));
    }
    if !ledger.has_bars(target) {
        return None;
    }
    let outputs = assessment.upstream_outputs().available_to(job);
    let bar = ledger.bar_on(target, spec, origin, &outputs, &assessment.plan.tree)?;
    Some(TargetStatus::Barred(bar.explain()))
}
