//! The audit trail: who did what, and when. Entries are never changed or deleted.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Result;
use super::sql::{Json, Sql, json_column, read_id, signed};
use crate::base::time::Time;
use crate::engine::{ReleaseId, RunId};
use crate::model::catalog::TargetId;

const DEFAULT_LIMIT: usize = 100;
const MOST_SERVICES_NAMED: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub id: u64,
    pub at: Time,
    pub actor: String,
    pub action: String,
    pub run: Option<RunId>,
    pub target: Option<TargetId>,
    pub release: Option<ReleaseId>,
    /// For an entry without a target, the services that it concerns, each with the versions that were to be deployed.
    #[serde(default)]
    pub services: BTreeMap<String, BTreeSet<String>>,
    pub detail: String,
}

impl AuditEntry {
    /// Names the entry's target, or else its services with their versions, as in `api 1.4, web`.
    pub fn concerns(&self) -> String {
        if let Some(target) = &self.target {
            return target.to_string();
        }
        let mut names = Vec::new();
        for (service, versions) in self.services.iter().take(MOST_SERVICES_NAMED) {
            let versions: Vec<&str> = versions.iter().map(String::as_str).collect();
            let name = format!("{service} {}", versions.join("/"));
            names.push(name.trim_end().to_owned());
        }
        if self.services.len() > MOST_SERVICES_NAMED {
            names.push(format!("and {} more", self.services.len() - MOST_SERVICES_NAMED));
        }
        names.join(", ")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditQuery {
    pub actor: Option<String>,
    pub service: Option<String>,
    pub run: Option<RunId>,
    /// Lists only entries older than this one.
    pub before: Option<u64>,
    pub limit: Option<usize>,
}

pub struct AuditTable<'a> {
    pub(super) sql: &'a Sql,
}

impl AuditTable<'_> {
    /// Appends an entry. Its `id` is ignored, as the table gives it one.
    pub fn add(&self, entry: &AuditEntry) -> Result<()> {
        self.sql.execute("INSERT INTO audit (data) VALUES (?)", [Json(entry)])
    }

    /// Returns the oldest entry as it is stored.
    pub fn first_as_stored(&self) -> Result<Option<String>> {
        self.sql.value("SELECT data FROM audit ORDER BY id LIMIT 1", [])
    }

    /// Returns the newest entry's id, or 0 if there is no entry.
    pub fn last_id(&self) -> Result<u64> {
        Ok(self.sql.number("SELECT coalesce(max(id), 0) FROM audit", [])? as u64)
    }

    /// Lists the latest of the entries that came after one, oldest first.
    pub fn latest_after(&self, id: u64, limit: usize) -> Result<Vec<AuditEntry>> {
        let statement = "SELECT * FROM (SELECT id, data FROM audit WHERE id > ? ORDER BY id DESC LIMIT ?) ORDER BY id";
        self.sql.rows(statement, (signed(id), signed(limit)), read_entry)
    }

    /// Lists entries, newest first.
    pub fn list(&self, query: &AuditQuery) -> Result<Vec<AuditEntry>> {
        // Entries that were stored without `services` are matched to a service through their runs' jobs.
        let statement = "
            SELECT id, data FROM audit
            WHERE id < ?1
              AND (?2 IS NULL OR data ->> 'actor' = ?2)
              AND (?3 IS NULL
                   OR data ->> '$.target.service' = ?3
                   OR ?3 IN (SELECT key FROM json_each(audit.data, '$.services'))
                   OR (data -> 'services' IS NULL AND data ->> 'target' IS NULL
                       AND data ->> 'run' IN (SELECT run FROM jobs WHERE service = ?3)))
              AND (?4 IS NULL OR data ->> 'run' = ?4)
            ORDER BY id DESC LIMIT ?5";
        let parameters = (
            signed(query.before.unwrap_or(u64::MAX)),
            &query.actor,
            &query.service,
            query.run.map(signed),
            signed(query.limit.unwrap_or(DEFAULT_LIMIT)),
        );
        self.sql.rows(statement, parameters, read_entry)
    }
}

fn read_entry(row: &rusqlite::Row) -> rusqlite::Result<AuditEntry> {
    Ok(AuditEntry { id: read_id(row)?, ..json_column(row, 1)? })
}
