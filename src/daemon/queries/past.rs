//! Past commits, read from belay's own copy.

use std::sync::Arc;

use super::World;
use crate::base::snapshot::Objects;
use crate::base::snapshot::{Commit, RefName};
use crate::daemon::store::StoreError;
use crate::engine::trigger::{Context, History};
use crate::engine::{Origin, Release};
use crate::model::catalog::{Remembered, TargetId};
use crate::model::plan::Revision;

const KEPT_REVISIONS: usize = 16;
/// How far back a promotion looks for a release that has soaked.
const RELEASES_SEARCHED: usize = 200;

/// A pipeline at one commit of one ref.
pub(super) type Vantage<'a> = (&'a str, &'a RefName, &'a Commit);

pub(super) fn vantage(origin: &Origin) -> Vantage<'_> {
    (&origin.pipeline, &origin.git_ref, &origin.commit)
}

impl World {
    pub fn revision(&self, commit: &Commit, git_ref: &RefName) -> Result<Arc<Revision>, StoreError> {
        let mut kept = self.past.borrow_mut();
        let mut known = self.tips.iter().chain(kept.iter().map(|(name, revision)| (name, revision)));
        if let Some((_, revision)) = known.find(|(name, revision)| {
            *name == git_ref && revision.commit.id == commit.id && revision.commit.tree == commit.tree
        }) {
            return Ok(revision.clone());
        }
        let revision = Arc::new(self.stored_revision(commit, git_ref, &Remembered::new())?);
        kept.truncate(KEPT_REVISIONS - 1);
        kept.insert(0, (git_ref.clone(), revision.clone()));
        Ok(revision)
    }

    /// Returns what triggers are decided against: the tip of the first branch, now.
    pub fn context(&self) -> Option<Context<'_>> {
        let (git_ref, tip) = self.first_tip()?;
        Some(Context { state: &self.state, history: self, git_ref, tip, now: self.now })
    }
}

impl History for World {
    fn objects(&self) -> &dyn Objects {
        &self.store
    }

    fn releases(&self, target: &TargetId) -> Vec<Release> {
        let mut listed = 1..RELEASES_SEARCHED;
        self.store.releases(target, |_| listed.next().is_some()).unwrap_or_default()
    }

    fn last_revision(&self, releases: &[Release]) -> Option<Arc<Revision>> {
        let (git_ref, tip) = self.first_tip()?;
        let last = |release: &Release| {
            let own = (0, Commit::clone(&release.origin.commit));
            match release.origin.git_ref == *git_ref {
                false => Some(own),
                true if release.is_meant_by(tip) => Some((i64::MAX, Commit::clone(&tip.commit))),
                true => Some(
                    self.store
                        .last_commit((&release.origin.pipeline, &release.target, release.spec.subject?))
                        .ok()?
                        .unwrap_or(own),
                ),
            }
        };
        let (_, commit) =
            releases.iter().map(last).collect::<Option<Vec<_>>>()?.into_iter().min_by_key(|(order, _)| *order)?;
        self.revision(&commit, git_ref).ok()
    }
}
