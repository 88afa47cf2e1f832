//! Decides what mark a job, or a run without targets, leaves when it ends.

use crate::engine::jobs::context::JobView;
use crate::engine::{Hold, Mark, Origin, Run, RunId, RunStatus, Trigger};
use crate::model::plan::Fingerprint;

/// Returns the mark for a job that has just ended, or `None` if the `old` one is to stay.
///
/// A job leaves a mark if it has passed or is to be held. Any other, such as one that is withdrawn, leaves none, so a
/// trigger may propose its work again. Nor does a rollback, a heal or a removal leave one.
pub fn mark_for_job(view: JobView, old: Option<&Mark>, hold: Option<Hold>) -> Option<Mark> {
    let JobView { job, origin, .. } = view;
    let has_passed = job.has_passed();
    if origin.trigger.is_maintenance() || hold.is_none() && !has_passed {
        return None;
    }
    // That some stages pass does not say that all would.
    if has_passed && origin.leaves_out_stages_of(&job.work.spec) {
        return None;
    }
    // A job that never started must not put a hold on a fingerprint that has succeeded, as when someone cancels a
    // `belay run` of what is live. It is different if belay itself found the work to be due, as when a push goes back
    // to that fingerprint from a later one. Without the hold, that work would be proposed again.
    let fingerprint = job.work.fingerprint;
    let was_tried = job.stages.iter().any(|stage| stage.started.is_some());
    let was_owed = origin.trigger == Trigger::Push || job.work.promotion.is_some() || job.work.has_new_outputs;
    if !was_tried && !was_owed && old.is_some_and(|old| old.proves(fingerprint)) {
        return None;
    }

    // The mark lists the versions from inputs that have failed at this fingerprint. This job's result replaces what it
    // said of the job's own versions.
    let mut proof = job.proof();
    if let Some(old) = old
        && old.fingerprint == fingerprint
    {
        proof.failed.clone_from(&old.proof.failed);
    }
    if was_tried {
        proof.failed.retain(|failed| job.pins.values().all(|pin| pin.values != *failed));
        if !has_passed {
            proof.failed.extend(job.pins.values().map(|pin| pin.values.clone()));
        }
    }
    // A job that a `pipeline-rollback` has undone ends a second time.
    let is_revoked = old.is_some_and(|old| old.is_revoked && old.run == Some(view.id.run));
    Some(Mark { proof, hold, is_revoked, ..mark_by(view.id.run, origin, fingerprint) })
}

/// Returns the mark for a run that has ended, if its pipeline has no targets.
pub fn mark_for_run(run: &Run) -> Option<Mark> {
    let fingerprint = run.origin.fingerprint?;
    let hold = match run.status() {
        RunStatus::Succeeded => None,
        RunStatus::Cancelled => Some(Hold::Cancelled),
        _ => Some(Hold::Failed),
    };
    Some(Mark { hold, ..mark_by(run.id, &run.origin, fingerprint) })
}

/// Returns a mark that `run` has left, with no hold and an empty proof.
fn mark_by(run: RunId, origin: &Origin, fingerprint: Fingerprint) -> Mark {
    Mark { run: Some(run), age: origin.retry_of.unwrap_or(run), ..Mark::recorded(fingerprint, &origin.commit) }
}
