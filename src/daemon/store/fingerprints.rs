//! For each fingerprint that the first branch has moved on from, the last commit that had it.
//!
//! A promotion is rendered from that commit: it is the newest at which Git still described what the source environment
//! has proved. The fingerprint meant here is a spec's `subject`, which also covers the files that its scripts may read.

use super::Result;
use super::sql::{Json, Sql, json_column};
use crate::base::snapshot::Commit;
use crate::model::catalog::TargetId;
use crate::model::plan::Fingerprint;

/// A fingerprint that a pipeline planned for a target.
#[derive(Clone, Copy)]
pub struct FingerprintKey<'a> {
    pub pipeline: &'a str,
    pub target: &'a TargetId,
    pub fingerprint: Fingerprint,
}

impl<'a> FingerprintKey<'a> {
    /// The key is stored as a JSON array.
    fn to_column(self) -> Json<(&'a str, &'a TargetId, Fingerprint)> {
        Json((self.pipeline, self.target, self.fingerprint))
    }
}

/// The last commit that had a fingerprint.
pub struct LastCommit {
    /// Larger for a commit that was recorded later.
    pub order: i64,
    pub commit: Commit,
}

pub struct FingerprintTable<'a> {
    pub(super) sql: &'a Sql,
}

impl FingerprintTable<'_> {
    pub fn last_commit(&self, key: FingerprintKey) -> Result<Option<LastCommit>> {
        self.sql.row("SELECT id, data FROM fingerprints WHERE key = ?", [key.to_column()], |row| {
            Ok(LastCommit { order: row.get(0)?, commit: json_column(row, 1)? })
        })
    }

    /// Records a fingerprint's last commit. The row is made anew, so it gets a larger [`LastCommit::order`] than any
    /// other.
    pub fn set_last_commit(&self, key: FingerprintKey, commit: &Commit) -> Result<()> {
        let statement = "INSERT OR REPLACE INTO fingerprints (key, data) VALUES (?, ?)";
        self.sql.execute(statement, (key.to_column(), Json(commit)))
    }

    /// Writes a last commit that comes from the record in Git, and keeps the [`LastCommit::order`] that it has there.
    pub fn put_last_commit(&self, key: FingerprintKey, order: i64, commit: &Commit) -> Result<()> {
        self.sql.execute("INSERT OR REPLACE INTO fingerprints VALUES (?, ?, ?)", (order, key.to_column(), Json(commit)))
    }

    pub(super) fn delete(&self, key: FingerprintKey) -> Result<()> {
        self.sql.execute("DELETE FROM fingerprints WHERE key = ?", [key.to_column()])
    }
}
