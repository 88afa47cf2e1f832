//! What the record needs of the Git branch that holds it. `daemon/git` implements this; tests keep one in memory.

use std::collections::BTreeMap;

use crate::base::time::Time;
use crate::daemon::git::Credentials;

pub const DEFAULT_BRANCH: &str = "belay/record";

/// Where a record is kept.
#[derive(Clone, Debug)]
pub struct BranchConfig {
    /// A URL, or the path of a repository.
    pub location: String,
    pub branch: String,
    pub credentials: Credentials,
}

/// One commit of the branch.
#[derive(Clone, Debug)]
pub struct BranchCommit {
    pub id: String,
    /// The first parent that the commit names, whether or not that has been fetched.
    pub parent: Option<String>,
    /// The id of its Git tree.
    pub tree: String,
    pub author: String,
    pub message: String,
}

/// The new content of each path. `None` removes a file.
pub type FileChanges = BTreeMap<String, Option<Vec<u8>>>;

/// Why the branch could not be read or written, and what the operator can do about it. Neither text has a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct BranchError {
    pub message: String,
    pub hint: String,
}

/// What came of a push that the remote has answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pushed {
    /// The branch is now at this commit.
    Accepted(String),
    /// The branch was not at the expected parent, and is unchanged.
    BranchMoved,
}

/// A branch of a remote repository, with a local copy of what has been fetched from it or written for it.
pub trait Branch: Send {
    /// Asks the remote where the branch is, without fetching. `None` means that the repository has no such branch.
    fn remote_tip(&mut self) -> Result<Option<String>, BranchError>;

    /// Fetches the branch's tip, and returns it. `None` means that the repository has no such branch.
    fn fetch(&mut self) -> Result<Option<String>, BranchError>;

    /// Fetches the latest commits before the tip too.
    fn fetch_history(&mut self) -> Result<(), BranchError>;

    fn commit(&self, id: &str) -> Result<BranchCommit, BranchError>;

    /// Lists those of a commit's parents that have been fetched.
    fn fetched_parents(&self, id: &str) -> Result<Vec<String>, BranchError>;

    /// Lists the path of everything in a tree that is not a folder.
    fn list(&self, tree: &str) -> Result<Vec<String>, BranchError>;

    /// Reads the files of a tree that have these paths, in that order. A path that the tree lacks is an error.
    fn read(&self, tree: &str, paths: &[&str]) -> Result<Vec<Vec<u8>>, BranchError>;

    /// Stores a tree that is `base` with these changes, and returns its id. Equal files give equal ids.
    fn write_tree(&mut self, base: Option<&str>, changes: &FileChanges) -> Result<String, BranchError>;

    /// Commits a tree, and moves the remote's branch to that commit if the branch is still at `parent`. It never
    /// discards a commit that the remote has.
    fn push(&mut self, parent: Option<&str>, tree: &str, message: &str, at: Time) -> Result<Pushed, BranchError>;
}
