//! Removes the targets of a service that has left Git.

use std::sync::Arc;

use super::permissions::reachable_targets;
use crate::daemon::queries::DaemonState;
use crate::daemon::writer::transaction::Transaction;
use crate::daemon::writer::{Acted, Note, RemoveRequest};
use crate::engine::{Event, Release};
use crate::model::catalog::TargetId;
use crate::model::statement::Statement;
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};

/// Tells whether a target is an orphan that no run is at work on.
pub(super) fn is_removable(daemon: &DaemonState, target: &TargetId) -> bool {
    let mut unfinished = daemon.state.jobs().filter(|(_, job)| job.outcome().is_none());
    unfinished.all(|(_, job)| job.work.target.as_ref() != Some(target)) && daemon.survey().is_orphaned(target)
}

/// Returns the last release that may have put objects in the target's cluster.
pub(super) fn release_in_cluster<'a>(daemon: &'a DaemonState, target: &TargetId) -> Option<&'a Arc<Release>> {
    let state = daemon.state.ledger.targets.get(target)?;
    state.unconfirmed_release.iter().chain(&state.good).find(|release| release.spec.is_restorable())
}

/// Removes the orphans among the targets, or none of them if any is refused. Their history stays.
pub(super) fn remove(
    transaction: &mut Transaction,
    request: &RemoveRequest,
    who: &Principal,
) -> Result<Acted, Rejection> {
    let mut orphans = Vec::new();
    for target in reachable_targets(transaction.daemon, &request.targets, who)? {
        if is_removable(transaction.daemon, &target) {
            let listing = list_deletions(transaction.daemon, &target, request)?;
            orphans.push((target, listing));
        }
    }
    if orphans.is_empty() {
        let message = format!("`{}` is not orphaned there, or a run is still at work on it", request.targets.service);
        return Err(RejectionCode::Conflict
            .because(message, "remove it from Git first; `belay status` then shows it as orphaned"));
    }
    let mut acted = Acted::default();
    for (target, listing) in orphans {
        let note = match listing {
            Some(_) if request.dry_run => format!("would delete the objects of {target}, and then forget it"),
            None if request.dry_run => format!("would forget {target}, and leave whatever it installed"),
            Some(_) => {
                let run = transaction.daemon.state.next_run;
                transaction.audit_target(who, "remove", &target, "with its objects").run = Some(run);
                transaction.decide(Event::Remove(target.clone(), who.name.clone()));
                acted.runs.push(run);
                format!("run {run} deletes the objects of {target}, and then forgets it")
            }
            None => {
                transaction.audit_target(who, "remove", &target, "");
                transaction.decide(Event::Forget(target.clone()));
                format!("forgot {target}; whatever it installed is still there")
            }
        };
        acted.notes.push(note.into());
        acted.notes.extend(listing.into_iter().flatten().map(Note::detail));
    }
    Ok(acted)
}

/// Returns a line for each object, or `None` if the target is only to be forgotten.
fn list_deletions(
    daemon: &DaemonState,
    target: &TargetId,
    request: &RemoveRequest,
) -> Result<Option<Vec<String>>, Rejection> {
    let Some(release) = release_in_cluster(daemon, target) else { return Ok(None) };
    if request.keep_objects {
        return Ok(None);
    }
    if let Some(wait) = daemon.state.ledger.freeze_on(&release.spec, daemon.now) {
        let message = format!("deleting the objects of {target} must wait for {wait}");
        return Err(RejectionCode::Conflict.because(message, "try again then, or forget it with `--keep-objects`"));
    }
    let listing = request.reviews.listing(daemon, target)?;
    if let Some(successor) = successor_using(daemon, target) {
        return Err(RejectionCode::Conflict.because(
            Statement::about(target, "was renamed, and its objects are what is live for ")
                .followed_by(Statement::naming(successor)),
            "remove it once that has been deployed, or forget it with `--keep-objects`",
        ));
    }
    Ok(Some(listing))
}

/// Finds a target in Git that still runs, or would roll back to, a release that was made for `old`.
fn successor_using<'a>(daemon: &'a DaemonState, old: &TargetId) -> Option<&'a TargetId> {
    for (target, state) in &daemon.state.ledger.targets {
        let mut releases = state.good.iter().chain(&state.unconfirmed_release);
        let is_successor = target != old && releases.any(|release| release.spec.target().as_ref() == Some(old));
        if is_successor && !daemon.survey().is_orphaned(target) {
            return Some(target);
        }
    }
    None
}
