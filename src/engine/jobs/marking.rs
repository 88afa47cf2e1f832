//! Decides what mark a job, or a run without targets, leaves when it ends.

use crate::engine::jobs::context::JobView;
use crate::engine::{Hold, Mark, Origin, Run, RunId, RunStatus, Trigger};
use crate::model::plan::Fingerprint;

/// Returns the mark for a job that has just ended, or `None` if the `old` one is to stay.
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
    // Work that was never tried says nothing against a fingerprint that has succeeded. A push, though, asks for such a
    // fingerprint only to go back to it from a later one.
    let fingerprint = job.work.fingerprint;
    let was_tried = job.stages.iter().any(|stage| stage.started.is_some());
    let was_owed = origin.trigger == Trigger::Push || job.work.promotion.is_some() || job.work.has_new_outputs;
    if !was_tried && !was_owed && old.is_some_and(|old| old.proves(fingerprint)) {
        return None;
    }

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
    Some(Mark { proof, hold, ..mark_by(view.id.run, origin, fingerprint) })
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

fn mark_by(run: RunId, origin: &Origin, fingerprint: Fingerprint) -> Mark {
    Mark { run: Some(run), age: origin.retry_of.unwrap_or(run), ..Mark::recorded(fingerprint, &origin.commit) }
}
