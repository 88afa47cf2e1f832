//! The JSON of the record's files. These keys are stored, so they never change, and a new one needs a default.
//!
//! Releases, marks and jobs are written as the database has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::TargetOverview;
use super::project::RecordedProject;
use crate::base::expr::Value;
use crate::base::snapshot::{Commit, ObjectId, RefName};
use crate::base::time::Time;
use crate::daemon::store::{Delivery, RefRecord, TargetRow};
use crate::engine::{Mark, MarkKey, Node, Origin, ReleaseId, RunId, RunProgress};
use crate::model::catalog::TargetId;
use crate::model::plan::Fingerprint;

/// The newest format that this belay reads, and the one that it writes.
pub const FORMAT: u64 = 1;

const MOST_FORMER_HOLDERS: usize = 100;

/// `record.json`: whose record it is, and how far it has got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub format: u64,
    /// Names the state that it is a copy of. A state that is rebuilt from it, or restored, has the same name.
    pub state: String,
    pub claim: Claim,
    /// The state folders that have held the record before, oldest first.
    pub former_holders: Vec<FormerHolder>,
    /// How many changes of the state it holds.
    pub revision: u64,
    pub changed_at: Time,
    pub next_run: RunId,
    pub last_release: ReleaseId,
    pub project: Option<RecordedProject>,
    /// Names the age key that signs it, without giving that away.
    pub key: Option<String>,
    /// How many files and folders of snapshots it had when the unused ones were last removed.
    pub objects_after_sweep: usize,
}

/// A state folder that the record has passed on from, and how many of its changes the record had by then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FormerHolder {
    pub holder: String,
    pub revision: u64,
}

impl Header {
    /// Puts a new claim in place of the record's.
    pub fn pass_to(&mut self, claim: Claim) {
        let former = std::mem::replace(&mut self.claim, claim);
        if former.holder != self.claim.holder {
            self.former_holders.push(FormerHolder { holder: former.holder, revision: self.revision });
            self.former_holders.drain(..self.former_holders.len().saturating_sub(MOST_FORMER_HOLDERS));
        }
    }

    /// Returns how many changes of a state folder the record has, if it remembers that folder.
    pub fn revision_from(&self, holder: &str) -> Option<u64> {
        if self.claim.holder == holder {
            return Some(self.revision);
        }
        self.former_holders.iter().rfind(|former| former.holder == holder).map(|former| former.revision)
    }
}

/// One start of a daemon on the record. Only the daemon with the newest claim may start work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub number: u64,
    /// Names the daemon's state folder.
    pub holder: String,
    pub host: String,
    pub at: Time,
}

/// `shared.json`: what belongs to no one target.
#[derive(Serialize, Deserialize)]
pub struct SharedFile {
    /// The store's own settings by key, such as emergency stops and the last firing of each schedule.
    pub settings: BTreeMap<String, Value>,
    pub refs: BTreeMap<RefName, RefRecord>,
    /// The marks of the pipelines that have no targets.
    pub marks: Vec<(MarkKey, Mark)>,
    /// The latest calls of webhooks by their keys, oldest first.
    pub deliveries: Vec<(String, Delivery)>,
    /// These are in clear, so that a restored backup learns of them even without an age key.
    pub revoked_tokens: Vec<RevokedToken>,
    pub snapshots: BTreeSet<ObjectId>,
}

/// A name may be given out again, so a token is known by its name and its time together.
#[derive(Serialize, Deserialize)]
pub struct RevokedToken {
    pub name: String,
    pub created_at: Time,
    pub revoked_at: Time,
}

/// `target.json`: all that is known of one target, but for its releases, which have a file each.
#[derive(Serialize, Deserialize)]
pub struct TargetFile {
    pub target: TargetId,
    pub overview: TargetOverview,
    /// `None` for a target that has only marks.
    pub row: Option<TargetRow>,
    pub marks: Vec<(MarkKey, Mark)>,
    pub releases: Vec<ReleaseId>,
    pub last_commits: Vec<RecordedLastCommit>,
    pub snapshots: BTreeSet<ObjectId>,
}

/// The last commit that had the fingerprint of one of a target's releases. A promotion is rendered from it.
#[derive(Serialize, Deserialize)]
pub struct RecordedLastCommit {
    pub pipeline: String,
    pub fingerprint: Fingerprint,
    pub order: i64,
    pub commit: Commit,
}

/// `run.json`: a run that has not ended. Its jobs have a file each.
#[derive(Serialize, Deserialize)]
pub struct RunFile {
    pub id: RunId,
    pub origin: Arc<Origin>,
    pub nodes: Vec<Node>,
    pub progress: RunProgress,
    pub jobs: usize,
}
