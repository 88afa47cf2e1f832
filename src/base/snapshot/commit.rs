//! Commits and refs: where a snapshot came from.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ObjectId;
use crate::base::time::Time;

/// A commit of the source, with the snapshot that belay took of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    /// The snapshot in belay's own store, which outlives the commit.
    pub tree: ObjectId,
    /// Empty when the source is a plain folder.
    pub author: String,
    pub email: String,
    pub message: String,
    /// When it was committed.
    pub time: Option<Time>,
}

impl Commit {
    /// Tells whether both are one commit with the same files. A commit has several snapshots, as the other repositories
    /// that are mounted in it move on.
    pub fn is_same_snapshot(&self, other: &Self) -> bool {
        self.id == other.id && self.tree == other.tree
    }

    /// Describes a snapshot whose source knows no author, message or time, such as a plain folder.
    pub fn without_history(id: impl Into<String>, tree: ObjectId) -> Self {
        Self { id: id.into(), tree, author: String::new(), email: String::new(), message: String::new(), time: None }
    }

    pub fn subject(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }
}

/// A commit's place in history, and who wrote it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommitHeader {
    /// The ids that the commit names, even of parents that a shallow clone lacks.
    pub parents: Vec<String>,
    /// The names and e-mail addresses of its author and co-authors.
    pub authors: Vec<String>,
}

/// A tip of a shallow source, which belay has to remember itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeenCommit {
    pub id: String,
    /// The commit's snapshot. Pruning keeps the snapshot for as long as this record exists.
    pub tree: ObjectId,
    /// `None` if the source was a plain folder.
    pub header: Option<CommitHeader>,
}

/// Shortens a commit id for people.
pub fn short(commit: &str) -> &str {
    commit.get(..7).unwrap_or(commit)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub enum RefName {
    Branch(String),
    Tag(String),
}

impl RefName {
    /// Reads a full name such as `refs/heads/main`.
    pub fn parse(full: &str) -> Option<Self> {
        if let Some(name) = full.strip_prefix("refs/heads/") {
            return Some(Self::Branch(name.into()));
        }
        let name = full.strip_prefix("refs/tags/")?;
        Some(Self::Tag(name.into()))
    }

    pub fn is_tag(&self) -> bool {
        matches!(self, Self::Tag(_))
    }
}

impl fmt::Display for RefName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Branch(name) => write!(f, "branch {name}"),
            Self::Tag(name) => write!(f, "tag {name}"),
        }
    }
}

impl From<RefName> for String {
    fn from(name: RefName) -> Self {
        match name {
            RefName::Branch(name) => format!("refs/heads/{name}"),
            RefName::Tag(name) => format!("refs/tags/{name}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{full}` is neither a branch nor a tag")]
pub struct ParseRefError {
    full: String,
}

impl TryFrom<String> for RefName {
    type Error = ParseRefError;

    fn try_from(full: String) -> Result<Self, ParseRefError> {
        Self::parse(&full).ok_or(ParseRefError { full })
    }
}
