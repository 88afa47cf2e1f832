//! What belay last saw on each watched ref.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Json, Result, Store, column};
use crate::base::snapshot::{Commit, RefName, SeenCommit};
use crate::base::time::Time;
use crate::model::catalog::Remembered;
use schemars::JsonSchema;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RefRecord {
    pub commit_id: String,
    /// `None` for a branch that is gone, and for a tag with nothing left to do.
    pub active: Option<Commit>,
    pub remembered: Remembered,
    /// Its latest tips, oldest first, if the source is shallow and so forgets them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen: Vec<SeenCommit>,
}

/// A branch that was force-pushed, or a tag that was moved.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rewrite {
    #[serde(rename = "ref")]
    pub name: RefName,
    pub from: String,
    pub to: String,
    pub at: Time,
}

impl Store {
    pub fn refs(&self) -> Result<BTreeMap<RefName, RefRecord>> {
        Ok(self
            .rows("SELECT name, data FROM refs", [], |row| Ok((column(row, 0)?, column(row, 1)?)))?
            .into_iter()
            .collect())
    }

    pub fn set_ref(&self, name: &RefName, record: &RefRecord) -> Result<()> {
        self.write("INSERT OR REPLACE INTO refs VALUES (?, ?)", (Json(name), Json(record)))
    }

    pub fn add_rewrite(&self, rewrite: &Rewrite) -> Result<()> {
        self.write("INSERT INTO rewrites (data) VALUES (?)", [Json(rewrite)])
    }

    /// Lists the latest rewrites, newest first.
    pub fn rewrites(&self, limit: u32) -> Result<Vec<Rewrite>> {
        self.rows("SELECT data FROM rewrites ORDER BY id DESC LIMIT ?", [limit], |row| column(row, 0))
    }
}
