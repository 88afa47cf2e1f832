//! Gives the engine's promotions the history that they need, since the engine cannot read the store.

use std::sync::Arc;

use super::DaemonState;
use crate::base::snapshot::{Commit, Objects, RefName};
use crate::daemon::store::{FingerprintKey, LastCommit, Store};
use crate::engine::Release;
use crate::engine::trigger::History;
use crate::model::catalog::TargetId;
use crate::model::plan::{Revision, ServiceJobs};

/// How far back a promotion looks for a release that has soaked.
const RELEASES_SEARCHED: usize = 200;

impl History for DaemonState {
    fn objects(&self) -> &dyn Objects {
        &self.store
    }

    fn releases(&self, target: &TargetId) -> Vec<Release> {
        self.store.releases().latest(target, RELEASES_SEARCHED).unwrap_or_default()
    }

    fn last_commit(&self, releases: &[Release]) -> Option<Commit> {
        let (first_branch, tip) = self.first_tip()?;
        let mut last_commits = Vec::new();
        for release in releases {
            last_commits.push(last_commit_with_fingerprint(release, &self.store, first_branch, tip)?);
        }
        // The earliest of the last commits is the one at which none of the releases was out of date yet.
        let earliest = last_commits.into_iter().min_by_key(|last| last.order)?;
        Some(earliest.commit)
    }

    fn service_jobs(&self, commit: &Commit, service: &str) -> Option<Arc<ServiceJobs>> {
        let (first_branch, _) = self.first_tip()?;
        self.revisions().service_jobs(commit, first_branch, service).ok()
    }

    fn revision_of_service(&self, commit: &Commit, service: &str) -> Option<Arc<Revision>> {
        let (first_branch, _) = self.first_tip()?;
        self.revisions().of_service(commit, first_branch, service).ok()
    }

    fn whole_revision(&self, commit: &Commit) -> Option<Arc<Revision>> {
        let (first_branch, _) = self.first_tip()?;
        self.revision(commit, first_branch).ok()
    }
}

/// Finds the last commit of the first branch that had a release's fingerprint.
///
/// If none is recorded, or the release is from another ref, its own commit stands in, and is ordered before all others.
fn last_commit_with_fingerprint(
    release: &Release,
    store: &Store,
    first_branch: &RefName,
    tip: &Revision,
) -> Option<LastCommit> {
    let own_commit = || LastCommit { order: 0, commit: Commit::clone(&release.origin.commit) };
    if release.origin.git_ref != *first_branch {
        return Some(own_commit());
    }
    if release.is_meant_by(tip) {
        return Some(LastCommit { order: i64::MAX, commit: Commit::clone(&tip.commit) });
    }
    let key = FingerprintKey {
        pipeline: &release.origin.pipeline,
        target: &release.target,
        fingerprint: release.spec.subject?,
    };
    let recorded = store.fingerprints().last_commit(key).ok()?;
    Some(recorded.unwrap_or_else(own_commit))
}
