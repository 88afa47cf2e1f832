//! Commits, read and planned: the tips of the watched refs, and past commits from belay's own copy.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::revision_cache::RevisionCache;
use crate::base::snapshot::{Commit, RefName, Tree};
use crate::daemon::store::{Store, StoreError};
use crate::model::catalog::{Catalog, Remembered, TargetFilter};
use crate::model::plan::{PlanJob, Revision, ServiceJobs};

/// Gives out the tips, and any other commit that is stored.
#[derive(Clone, Copy)]
pub(super) struct Revisions<'a> {
    store: &'a Store,
    tips: &'a BTreeMap<RefName, Arc<Revision>>,
    first_tip: Option<(&'a RefName, &'a Arc<Revision>)>,
    cache: &'a RevisionCache,
}

impl<'a> Revisions<'a> {
    pub fn new(
        store: &'a Store,
        tips: &'a BTreeMap<RefName, Arc<Revision>>,
        first_tip: Option<(&'a RefName, &'a Arc<Revision>)>,
        cache: &'a RevisionCache,
    ) -> Self {
        Self { store, tips, first_tip, cache }
    }

    pub fn tips(self) -> &'a BTreeMap<RefName, Arc<Revision>> {
        self.tips
    }

    /// Returns the tip of the first branch.
    pub fn first_tip(self) -> Option<&'a Revision> {
        let (_, tip) = self.first_tip?;
        Some(tip)
    }

    pub fn is_first_branch(self, git_ref: &RefName) -> bool {
        self.first_tip.is_some_and(|(first_branch, _)| first_branch == git_ref)
    }

    /// Lists the jobs of every pipeline that could be planned, at every tip.
    pub fn planned_jobs(self) -> impl Iterator<Item = &'a PlanJob> {
        self.tips.values().flat_map(|tip| tip.healthy_plans()).flat_map(|plan| &plan.jobs)
    }

    /// Replaces the names in a filter with the ids that they have on the first branch.
    pub fn resolve_names(self, filter: &mut TargetFilter) {
        if let Some(tip) = self.first_tip() {
            filter.resolve_names(&tip.catalog);
        }
    }

    /// Returns a commit as it is planned for a ref.
    pub fn get(self, commit: &Commit, git_ref: &RefName) -> Result<Arc<Revision>, StoreError> {
        match self.in_memory(commit, git_ref) {
            Some(revision) if revision.only_service.is_none() => Ok(revision),
            _ => self.read_past(commit, git_ref, None),
        }
    }

    /// Returns a commit with at least this service planned. See [`Revision::only_service`].
    pub fn of_service(self, commit: &Commit, git_ref: &RefName, service: &str) -> Result<Arc<Revision>, StoreError> {
        match self.in_memory(commit, git_ref) {
            Some(revision) if revision.only_service.as_ref().is_none_or(|only| only == service) => Ok(revision),
            // Where a second service asks, thousands may. One whole plan then serves them all.
            Some(_) => self.read_past(commit, git_ref, None),
            None => self.read_past(commit, git_ref, Some(service)),
        }
    }

    /// Returns what a commit plans for one service.
    pub fn service_jobs(
        self,
        commit: &Commit,
        git_ref: &RefName,
        service: &str,
    ) -> Result<Arc<ServiceJobs>, StoreError> {
        if let Some(tip) = self.tip_at(commit, git_ref) {
            return Ok(ServiceJobs::of(tip, service).into());
        }
        if let Some(jobs) = self.cache.service_jobs(commit, git_ref, service) {
            return Ok(jobs);
        }
        let revision = self.of_service(commit, git_ref, service)?;
        Ok(self.cache.keep_service_jobs(&revision, git_ref, service))
    }

    fn tip_at(self, commit: &Commit, git_ref: &RefName) -> Option<&'a Arc<Revision>> {
        self.tips.get(git_ref).filter(|tip| tip.commit.is_same_snapshot(commit))
    }

    fn in_memory(self, commit: &Commit, git_ref: &RefName) -> Option<Arc<Revision>> {
        self.tip_at(commit, git_ref).cloned().or_else(|| self.cache.get(commit, git_ref))
    }

    /// Plans a stored commit with the help of a tip, which has most of it planned already.
    fn read_past(
        self,
        commit: &Commit,
        git_ref: &RefName,
        only_service: Option<&str>,
    ) -> Result<Arc<Revision>, StoreError> {
        let revision = match self.tips.get(git_ref).map(Arc::as_ref).or(self.first_tip()) {
            Some(tip) => {
                let tree = Tree::load(commit.tree, self.store, Some(&tip.catalog.tree))?;
                tip.read_similar(commit.clone(), tree, Some(git_ref), self.store, only_service)?
            }
            None => self.read_from_store(commit, git_ref, &Remembered::new())?,
        };
        let revision = Arc::new(revision);
        self.cache.add(git_ref, revision.clone());
        Ok(revision)
    }

    /// Reads and plans a commit from belay's own copy, without the cache.
    pub fn read_from_store(
        self,
        commit: &Commit,
        git_ref: &RefName,
        remembered: &Remembered,
    ) -> Result<Revision, StoreError> {
        let similar_tree = self.first_tip().map(|tip| &tip.catalog.tree);
        let tree = Tree::load(commit.tree, self.store, similar_tree)?;
        let catalog = Catalog::load(tree, self.store, None, remembered)?;
        Ok(Revision::new(commit.clone(), catalog, Some(git_ref), self.store))
    }
}
