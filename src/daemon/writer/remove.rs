//! Removes the targets of a service that has left Git.

use std::sync::Arc;

use super::core::Core;
use super::requests::{Acted, RemoveRequest};
use crate::daemon::queries::{Rejection, RejectionCode, World};
use crate::engine::{Event, Release};
use crate::model::catalog::TargetId;
use crate::system::access::Principal;

impl World {
    /// Tells whether a target is an orphan that no run is at work on.
    pub(super) fn is_removable(&self, target: &TargetId) -> bool {
        let mut unfinished = self.state.jobs().filter(|(_, job)| job.outcome().is_none());
        unfinished.all(|(_, job)| job.work.target.as_ref() != Some(target)) && self.is_orphaned(target)
    }

    /// Returns the last release that may have put objects in the target's cluster.
    pub(super) fn release_in_cluster(&self, target: &TargetId) -> Option<&Arc<Release>> {
        let state = self.state.ledger.targets.get(target)?;
        state.unconfirmed_release.iter().chain(&state.good).find(|release| release.spec.manages_cluster())
    }
}

impl Core {
    /// Only orphans among the targets are removed, and none if any is refused. Their history stays.
    pub fn remove(&mut self, request: &RemoveRequest, who: &Principal) -> Result<Acted, Rejection> {
        let mut orphans = Vec::new();
        for target in self.targets_for(&request.targets, who)? {
            if self.world.is_removable(&target) {
                let listing = self.list_deletions(&target, request)?;
                orphans.push((target, listing));
            }
        }
        if orphans.is_empty() {
            let message =
                format!("`{}` is not orphaned there, or a run is still at work on it", request.targets.service);
            return Err(RejectionCode::Conflict
                .because(message, "remove it from Git first; `belay status` then shows it as orphaned"));
        }
        let mut acted = Acted::default();
        for (target, listing) in orphans {
            let note = match (&listing, request.dry_run) {
                (Some(_), true) => format!("would delete the objects of {target}, and then forget it"),
                (None, true) => format!("would forget {target}, and leave whatever it installed"),
                (Some(_), false) => {
                    let run = self.world.state.next_run;
                    self.audit_target(who, "remove", &target, "with its objects").run = Some(run);
                    self.decide(Event::Remove(target.clone(), who.name.clone()));
                    acted.runs.push(run);
                    format!("run {run} deletes the objects of {target}, and then forgets it")
                }
                (None, false) => {
                    self.audit_target(who, "remove", &target, "");
                    self.decide(Event::Forget(target.clone()));
                    format!("forgot {target}; whatever it installed is still there")
                }
            };
            acted.notes.push(note);
            acted.notes.extend(listing.into_iter().flatten());
        }
        Ok(acted)
    }

    /// Returns a line for each object, or `None` if the target is only to be forgotten.
    fn list_deletions(&self, target: &TargetId, request: &RemoveRequest) -> Result<Option<Vec<String>>, Rejection> {
        let Some(release) = self.world.release_in_cluster(target) else { return Ok(None) };
        if request.keep_objects {
            return Ok(None);
        }
        if let Some(wait) = self.world.state.ledger.freeze_on(&release.spec, self.world.now) {
            let message = format!("deleting the objects of {target} must wait for {wait}");
            return Err(RejectionCode::Conflict.because(message, "try again then, or forget it with `--keep-objects`"));
        }
        let listing = request.reviews.listing(&self.world, target)?;
        if let Some(successor) = self.successor_using(target) {
            return Err(RejectionCode::Conflict.because(
                format!("{target} was renamed, and its objects are what is live for {successor}"),
                "remove it once that has been deployed, or forget it with `--keep-objects`",
            ));
        }
        Ok(Some(listing))
    }

    /// Finds a target in Git that still runs, or would roll back to, a release that was made for `old`.
    fn successor_using(&self, old: &TargetId) -> Option<&TargetId> {
        for (target, state) in &self.world.state.ledger.targets {
            let mut releases = state.good.iter().chain(&state.unconfirmed_release);
            let is_successor = target != old && releases.any(|release| release.spec.target().as_ref() == Some(old));
            if is_successor && !self.world.is_orphaned(target) {
                return Some(target);
            }
        }
        None
    }
}
