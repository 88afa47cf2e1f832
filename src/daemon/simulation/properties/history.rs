//! The commits that the campaign has made, as it remembers them.

use std::collections::BTreeMap;

use super::repository::{Place, Repository};

pub struct Commit {
    pub repository: Repository,
    pub author: &'static str,
    pub parent: Option<String>,
}

/// By commit id.
#[derive(Default)]
pub struct History(pub BTreeMap<String, Commit>);

impl History {
    /// Lists the ids of a commit and its ancestors, newest first.
    pub fn ancestry<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(id), |id| self.0[*id].parent.as_deref())
    }

    /// Tells whether anything has been renamed since the last commit that was not broken.
    pub fn has_hidden_rename(&self, id: &str) -> bool {
        let mut repositories = self.ancestry(id).map(|id| &self.0[id].repository);
        let whole = repositories.find(|repository| !repository.is_broken).expect("the first commit is not broken");
        whole.renamed != self.0[id].repository.renamed
    }

    /// Tells whether a commit plainly changed a place's version or setting. One beside a broken file may not have.
    pub fn has_changed(&self, id: &str, place: &Place) -> bool {
        let commit = &self.0[id];
        let Some(parent) = &commit.parent else { return false };
        let before = &self.0[parent].repository;
        let after = &commit.repository;
        if before.is_broken || after.is_broken {
            return false;
        }
        before.version(place) != after.version(place) || before.setting(place) != after.setting(place)
    }
}
