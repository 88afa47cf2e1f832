//! What belay last saw on each watched ref, and the force-pushes that it has noticed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Result;
use super::sql::{Json, Sql, json_column};
use crate::base::snapshot::{Commit, RefName, SeenCommit};
use crate::base::time::Time;
use crate::model::catalog::Remembered;

/// What belay last saw on a branch or a tag.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RefRecord {
    pub commit_id: String,
    /// The commit that belay deploys from. `None` for a branch that is gone, and for a tag with nothing left to do.
    pub active: Option<Commit>,
    /// What the files that are broken at this tip held when they were last valid.
    pub remembered: Remembered,
    /// The ref's latest tips, oldest first, if the source is shallow and so forgets them.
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

pub struct RefTables<'a> {
    pub(super) sql: &'a Sql,
}

impl RefTables<'_> {
    pub fn all(&self) -> Result<BTreeMap<RefName, RefRecord>> {
        self.sql.rows("SELECT name, data FROM refs", [], |row| Ok((json_column(row, 0)?, json_column(row, 1)?)))
    }

    pub fn set(&self, name: &RefName, record: &RefRecord) -> Result<()> {
        self.sql.execute("INSERT OR REPLACE INTO refs VALUES (?, ?)", (Json(name), Json(record)))
    }

    pub fn clear(&self) -> Result<()> {
        self.sql.execute("DELETE FROM refs", [])
    }

    pub fn add_rewrite(&self, rewrite: &Rewrite) -> Result<()> {
        self.sql.execute("INSERT INTO rewrites (data) VALUES (?)", [Json(rewrite)])
    }

    /// Lists the latest rewrites, newest first.
    pub fn rewrites(&self, limit: u32) -> Result<Vec<Rewrite>> {
        self.sql.json_rows("SELECT data FROM rewrites ORDER BY id DESC LIMIT ?", [limit])
    }
}
