//! Why the record cannot be used, and what the operator can do about it.

use super::branch::BranchError;
use super::format::FORMAT;
use crate::base::time::Time;
use crate::daemon::git::SourceError;
use crate::daemon::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Branch(#[from] BranchError),
    #[error("the record's branch holds something else: belay has written none of its latest commits")]
    NotARecord,
    #[error("the record's branch has moved each time that belay was about to push")]
    KeepsMoving,
    #[error("the record was written by a newer belay (format {0}; this one reads up to {FORMAT})")]
    Newer(u64),
    #[error("the record's {path} is damaged: {cause}")]
    Damaged { path: String, cause: String },
    #[error("the record belongs to {project}, which looks like another project")]
    OtherProject { project: String, commit: String },
    #[error("the watched repository cannot be read, so belay cannot tell whether the record is its own: {0}")]
    SourceUnreadable(SourceError),
    #[error("the record was written from another state folder of this project")]
    OtherState,
    #[error("both the record and the state folder have changes that the other lacks")]
    Diverged,
    #[error("the record is newer than the state that this daemon has started on")]
    StateIsBehind,
    #[error("a newer daemon, on {host}, has claimed the record at {at}")]
    Fenced { host: String, at: Time },
    #[error("the record's commit {commit} is not signed with this daemon's age key")]
    Unverified { commit: String },
    #[error("the record is signed and encrypted with an age key, and this daemon has none outside its state folder")]
    KeyMissing { commit: String },
    #[error("the record is signed and encrypted with an age key that `--age-key` does not have")]
    OtherKey { commit: String },
    #[error("cannot use the state folder for the record: {0}")]
    Store(#[from] StoreError),
}

impl From<std::io::Error> for RecordError {
    fn from(error: std::io::Error) -> Self {
        Self::Store(error.into())
    }
}

impl RecordError {
    pub(super) fn damaged(path: &str, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    pub(super) fn unverified(commit: &str, has_key: bool) -> Self {
        let commit = commit.to_owned();
        if has_key { Self::Unverified { commit } } else { Self::KeyMissing { commit } }
    }

    /// Says what the operator can do.
    pub fn hint(&self) -> String {
        let choose_one = "to go on from the record, stop belay and move its state folder away; \
                          to go on from the state folder, stop any other daemon and delete the record's branch";
        match self {
            Self::Branch(error) => error.hint.clone(),
            Self::SourceUnreadable(error) => error.hint.clone(),
            Self::NotARecord => {
                "give `--record-branch` a branch of belay's own, or reset this one to belay's last commit".into()
            }
            Self::KeepsMoving => {
                "stop whatever else pushes to it, and give `--record` a server that is no mirror".into()
            }
            Self::Newer(_) => "run that version of belay, or a later one".into(),
            Self::Damaged { .. } => "reset the branch to an earlier commit of belay's".into(),
            Self::OtherProject { commit, .. } => format!(
                "give this daemon a `--record-branch` of its own; or if it is the same project, start with `--continue-from {commit}`"
            ),
            Self::OtherState | Self::Diverged => choose_one.into(),
            Self::StateIsBehind => "start belay again, so that it compares the two".into(),
            Self::Fenced { .. } => "stop this daemon; starting it again takes the record back".into(),
            Self::Unverified { commit } | Self::KeyMissing { commit } | Self::OtherKey { commit } => format!(
                "give `--age-key` the key that the record was written with (belay makes a new one if that path has none); \
                 or if that is lost and you trust the branch, start with `--trust-record {commit}`"
            ),
            Self::Store(_) => "check the free space and permissions of the state folder".into(),
        }
    }

    /// Tells whether another daemon may be deploying the same targets, so that this one must start nothing.
    pub fn stops_work(&self) -> bool {
        matches!(
            self,
            Self::Newer(_)
                | Self::OtherState
                | Self::Diverged
                | Self::StateIsBehind
                | Self::Fenced { .. }
                | Self::Unverified { .. }
                | Self::KeyMissing { .. }
        )
    }
}
