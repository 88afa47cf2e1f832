//! Single values by name, for state that is too small to need a table of its own.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Result;
use super::sql::{Json, Sql, json_column};
use crate::base::expr::Value;

/// The keys of the settings that the record holds. Any other setting is about this machine, or is worked out again.
pub mod recorded {
    pub const MANUAL_FREEZES: &str = "freezes";
    pub const SUCCESSIONS: &str = "renames";
    /// Says up to when each schedule has been handled.
    pub const SCHEDULE_CURSORS: &str = "schedule-cursors";
    /// Says what was being watched when refs were last seen.
    pub const SOURCE: &str = "source";
    /// Says which project the state belongs to.
    pub const PROJECT: &str = "project";
    /// Lists the calls of webhooks that wait. Their payloads are encrypted.
    pub const WAITING_CALLS: &str = "waiting-calls";
    /// Has the tags that one artifact trigger has seen. A hash of the trigger stands in place of the `*`.
    pub const KNOWN_TAGS: &str = "tags *";

    /// All of those, as SQLite's `GLOB` patterns.
    pub const ALL: [&str; 7] =
        [MANUAL_FREEZES, SUCCESSIONS, SCHEDULE_CURSORS, SOURCE, PROJECT, WAITING_CALLS, KNOWN_TAGS];
}

pub struct SettingTable<'a> {
    pub(super) sql: &'a Sql,
}

impl SettingTable<'_> {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.sql.json("SELECT data FROM settings WHERE key = ?", [key])
    }

    pub fn set(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.sql.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (key, Json(value)))
    }

    /// Returns the settings whose keys match a `GLOB` pattern.
    pub fn matching(&self, pattern: &str) -> Result<BTreeMap<String, Value>> {
        let query = "SELECT key, data FROM settings WHERE key GLOB ?";
        self.sql.rows(query, [pattern], |row| Ok((row.get(0)?, json_column(row, 1)?)))
    }

    /// Replaces the settings whose keys match a `GLOB` pattern with those of `settings` that do.
    pub fn replace_matching(&self, pattern: &str, settings: &BTreeMap<String, Value>) -> Result<()> {
        self.sql.execute("DELETE FROM settings WHERE key GLOB ?", [pattern])?;
        for (key, value) in settings {
            self.sql.execute("INSERT INTO settings SELECT ?1, ?2 WHERE ?1 GLOB ?3", (key, Json(value), pattern))?;
        }
        Ok(())
    }
}
