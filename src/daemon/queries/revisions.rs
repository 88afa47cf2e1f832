//! Commits, read and planned: the tips of the watched refs, and past commits from belay's own copy.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::snapshot::{Commit, RefName, Tree};
use crate::daemon::store::{Store, StoreError};
use crate::model::catalog::{Catalog, Remembered, TargetFilter};
use crate::model::plan::{PlanJob, Revision};

const CACHED_REVISIONS: usize = 16;

/// The past commits that were read last, newest first. Reading and planning a commit is slow.
#[derive(Default)]
pub struct RevisionCache(RefCell<Vec<(RefName, Arc<Revision>)>>);

impl RevisionCache {
    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    fn get(&self, commit: &Commit, git_ref: &RefName) -> Option<Arc<Revision>> {
        let entries = self.0.borrow();
        let (_, revision) = entries.iter().find(|(name, revision)| name == git_ref && is_at(revision, commit))?;
        Some(revision.clone())
    }

    fn add(&self, git_ref: &RefName, revision: Arc<Revision>) {
        let mut entries = self.0.borrow_mut();
        entries.truncate(CACHED_REVISIONS - 1);
        entries.insert(0, (git_ref.clone(), revision));
    }
}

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
        if let Some(tip) = self.tips.get(git_ref)
            && is_at(tip, commit)
        {
            return Ok(tip.clone());
        }
        if let Some(revision) = self.cache.get(commit, git_ref) {
            return Ok(revision);
        }
        let revision = Arc::new(self.read_from_store(commit, git_ref, &Remembered::new())?);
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

/// Tells whether a revision is of this commit. The snapshot is compared too, because one commit has several snapshots
/// as the other repositories that are mounted in it move on.
fn is_at(revision: &Revision, commit: &Commit) -> bool {
    revision.commit.id == commit.id && revision.commit.tree == commit.tree
}
