//! Cancels a run.

use super::permissions::check_reaches_jobs;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, CancelRequest};
use crate::engine::{Event, Phase, Run, RunId, Trigger};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

pub(super) fn cancel(
    transaction: &mut Transaction,
    id: RunId,
    request: &CancelRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let force = request.force;
    let run = transaction.daemon.run(id)?;
    check_reaches_jobs(who, &run.jobs)?;
    if run.status().is_over() {
        let hint = format!("`belay show {id}` says how");
        return Err(RejectionCode::Conflict.because(format!("run {id} has already ended"), hint));
    }
    if !force && is_only_rolling_back(&run) {
        let hint = "`--force` stops it all the same, and leaves the target needing attention";
        let work = if run.origin.trigger == Trigger::Heal { "healing its target" } else { "rolling back" };
        return Err(RejectionCode::Conflict.because(format!("run {id} is {work}"), hint));
    }
    transaction.audit(&who.name, "cancel", if force { "by force" } else { "" }).run = Some(id);
    transaction.decide(Event::Cancel { run: id, by: who.name.clone(), force });

    let has_ended = !transaction.daemon.state.runs.contains_key(&id);
    let note = if has_ended {
        format!("cancelled run {id}")
    } else if force {
        format!("cancelling run {id}")
    } else {
        format!("cancelling run {id}; what it has begun to change is rolled back")
    };
    Ok(Acted::new([id], [note]))
}

/// Tells whether all that is left of a run is rolling back. A heal or a removal counts, as the engine runs it as a
/// rollback.
fn is_only_rolling_back(run: &Run) -> bool {
    run.origin.trigger.is_maintenance()
        || run.jobs.iter().all(|job| job.outcome().is_some() || job.phase() == Phase::Undoing)
}
