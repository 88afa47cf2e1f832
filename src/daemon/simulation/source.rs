//! A Git repository in memory, whose commits are written as fixtures.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex};

use crate::base::snapshot::memory::Memory;
use crate::base::snapshot::{Commit, CommitHeader, ObjectId, Objects, RefName, Tree};
use crate::base::sync::lock;
use crate::daemon::git::{Listing, PinnedRefs, Reader, SourceError};

pub(super) fn main_branch() -> RefName {
    RefName::Branch("main".to_owned())
}

#[derive(Default)]
pub(super) struct Source {
    /// The id of the commit that each ref points to.
    pub refs: BTreeMap<RefName, String>,
    history: SharedHistory,
}

/// The commits, shared with the daemon, which reads them as it would read a clone.
#[derive(Clone, Default)]
struct SharedHistory(Arc<Mutex<History>>);

#[derive(Default)]
struct History {
    objects: Memory,
    commits: HashMap<String, StoredCommit>,
}

struct StoredCommit {
    commit: Commit,
    tree: Arc<Tree>,
    parent: Option<String>,
}

impl Source {
    /// Adds a commit to a branch, and returns its id. The fixture is the whole repository.
    pub fn commit(&mut self, branch: &RefName, author: &str, fixture: &str) -> String {
        let mut history = lock(&self.history.0);
        let id = format!("c{}", history.commits.len() + 1);
        let tree = history.objects.add(fixture);
        let commit = Commit { author: author.to_owned(), ..Commit::without_history(&id, tree.id()) };
        let parent = self.refs.insert(branch.clone(), id.clone());
        history.commits.insert(id.clone(), StoredCommit { commit, tree, parent });
        id
    }

    /// Returns what a fetch would find now.
    pub fn list(&self) -> Listing {
        Listing {
            first_branch: "main".to_owned(),
            settled: PinnedRefs::default(),
            refs: self.refs.clone(),
            reader: Box::new(self.history.clone()),
        }
    }
}

impl SharedHistory {
    /// Lists a commit and its ancestors, newest first.
    fn ancestry(&self, id: &str) -> Vec<String> {
        let history = lock(&self.0);
        std::iter::successors(Some(id.to_owned()), |id| history.commits[id].parent.clone()).collect()
    }
}

impl Objects for SharedHistory {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        lock(&self.0).objects.read(id)
    }
}

impl Reader for SharedHistory {
    fn commit(&self, id: &str) -> Result<(Commit, Arc<Tree>), SourceError> {
        let stored = &lock(&self.0).commits[id];
        Ok((stored.commit.clone(), stored.tree.clone()))
    }

    fn signature(&self, _: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        None
    }

    fn rewrites(&self, old: &str, new: &str) -> bool {
        !self.ancestry(new).iter().any(|id| id == old)
    }

    fn header(&self, id: &str) -> Option<CommitHeader> {
        let history = lock(&self.0);
        let stored = history.commits.get(id)?;
        let parents = Vec::from_iter(stored.parent.clone());
        Some(CommitHeader { parents, authors: vec![stored.commit.author.clone()] })
    }

    fn is_ancestor(&self, old: &str, new: &str) -> bool {
        old != new && !self.rewrites(old, new)
    }

    fn is_shallow(&self) -> bool {
        false
    }
}
