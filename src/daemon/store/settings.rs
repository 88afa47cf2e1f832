//! Single values by name, for state that is too small to need a table of its own.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Result;
use super::sql::{Json, Sql};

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
}
