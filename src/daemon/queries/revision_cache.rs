//! What has been planned of past commits lately.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use crate::base::snapshot::{Commit, RefName};
use crate::model::plan::{Revision, ServiceJobs};

/// Each revision has a catalog of its own, which takes some MiB in a large repository.
const CACHED_REVISIONS: usize = 4;
/// A promotion may ask about the release that has soaked, and about the newest.
const CACHED_COMMITS_OF_SERVICE: usize = 2;

/// Each list has the newest entry first.
#[derive(Default)]
pub struct RevisionCache {
    revisions: RefCell<Vec<Entry<Revision>>>,
    /// These are small, so every service that is soaking can have its own past commit.
    by_service: RefCell<HashMap<String, Vec<Entry<ServiceJobs>>>>,
}

struct Entry<T> {
    git_ref: RefName,
    planned: Arc<T>,
}

impl RevisionCache {
    pub fn clear(&self) {
        self.revisions.take();
        self.by_service.take();
    }

    pub(super) fn get(&self, commit: &Commit, git_ref: &RefName) -> Option<Arc<Revision>> {
        let entries = self.revisions.borrow();
        let entry =
            entries.iter().find(|entry| entry.git_ref == *git_ref && entry.planned.commit.is_same_snapshot(commit))?;
        Some(entry.planned.clone())
    }

    pub(super) fn add(&self, git_ref: &RefName, revision: Arc<Revision>) {
        let mut entries = self.revisions.borrow_mut();
        entries.truncate(CACHED_REVISIONS - 1);
        entries.insert(0, Entry { git_ref: git_ref.clone(), planned: revision });
    }

    pub(super) fn service_jobs(&self, commit: &Commit, git_ref: &RefName, service: &str) -> Option<Arc<ServiceJobs>> {
        let by_service = self.by_service.borrow();
        let mut entries = by_service.get(service)?.iter();
        let entry = entries.find(|entry| entry.git_ref == *git_ref && entry.planned.commit.is_same_snapshot(commit))?;
        Some(entry.planned.clone())
    }

    /// Keeps a service's jobs for when the revision is gone.
    pub fn keep_service_jobs(&self, revision: &Revision, git_ref: &RefName, service: &str) -> Arc<ServiceJobs> {
        if let Some(jobs) = self.service_jobs(&revision.commit, git_ref, service) {
            return jobs;
        }
        let jobs = Arc::new(ServiceJobs::of(revision, service));
        let mut by_service = self.by_service.borrow_mut();
        let entries = by_service.entry(service.to_owned()).or_default();
        entries.truncate(CACHED_COMMITS_OF_SERVICE - 1);
        entries.insert(0, Entry { git_ref: git_ref.clone(), planned: jobs.clone() });
        jobs
    }

    /// Runs `work` with an empty cache, and then puts the entries back.
    #[cfg(test)]
    pub fn without_entries<T>(&self, work: impl FnOnce() -> T) -> T {
        let revisions = self.revisions.take();
        let by_service = self.by_service.take();
        let result = work();
        self.revisions.replace(revisions);
        self.by_service.replace(by_service);
        result
    }
}
