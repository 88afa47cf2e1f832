//! The commits that the campaign has made, as it remembers them.

use std::collections::BTreeMap;

use super::repository::{Place, Repository};

pub struct Commit {
    pub repository: Repository,
    pub author: &'static str,
    pub parent: Option<String>,
}

#[derive(Default)]
pub struct History {
    by_id: BTreeMap<String, Commit>,
}

impl History {
    pub fn add(&mut self, id: String, commit: Commit) {
        self.by_id.insert(id, commit);
    }

    pub fn get(&self, id: &str) -> &Commit {
        &self.by_id[id]
    }

    /// Lists the commits of all branches, in the order of their ids.
    pub fn commits(&self) -> impl ExactSizeIterator<Item = &Commit> {
        self.by_id.values()
    }

    /// Tells whether `ancestor` is the commit `id` itself, or one of its ancestors.
    pub fn includes(&self, id: &str, ancestor: &str) -> bool {
        self.ancestry(id).any(|other| other == ancestor)
    }

    /// Lists the ids of a commit and its ancestors, newest first.
    pub fn ancestry<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(id), |id| self.get(id).parent.as_deref())
    }

    /// Tells whether anything has been renamed since the last commit that was not broken.
    pub fn has_hidden_rename(&self, id: &str) -> bool {
        let mut repositories = self.ancestry(id).map(|id| &self.get(id).repository);
        let last_unbroken =
            repositories.find(|repository| !repository.is_broken).expect("the first commit is not broken");
        last_unbroken.renamed != self.get(id).repository.renamed
    }

    /// Tells whether a commit plainly changed a place's version or setting.
    ///
    /// A commit beside a broken file does not count, as the daemon may not have seen its change.
    pub fn has_changed(&self, id: &str, place: &Place) -> bool {
        let commit = self.get(id);
        let Some(parent) = &commit.parent else { return false };
        let before = &self.get(parent).repository;
        let after = &commit.repository;
        if before.is_broken || after.is_broken {
            return false;
        }
        before.version(place) != after.version(place) || before.setting(place) != after.setting(place)
    }
}
