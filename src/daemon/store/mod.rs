//! The state, in one SQLite file. Only this module knows SQL.

mod dora_records;
mod history;
mod objects;
mod outbox;
mod pruning;
mod records;
mod refs;
mod state;

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::system::files::{entries, read_json, write_durably};
pub use crate::system::state_folder::StateFolder;
pub use dora_records::DoraRecord;
pub use history::RunSummary;
pub use outbox::{OutboxMessage, OutboxState};
pub use records::{AuditEntry, AuditQuery, Delivery, DeliveryOutcome};
pub use refs::{RefRecord, Rewrite};

/// The statements that take the schema from each version to the next. Released ones never change.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
/// Tells belay's file from any other SQLite file.
const APPLICATION_ID: i64 = 0x6265_6c61;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the state database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("{0}")]
    Files(#[from] std::io::Error),
    #[error("{path} was written by a newer belay (format {found}; this one reads up to {})", MIGRATIONS.len())]
    Newer { path: PathBuf, found: i64 },
    #[error("{0} is not belay's state")]
    Foreign(PathBuf),
    #[error("{0} has an older format, which `belay serve` upgrades when it starts")]
    Older(PathBuf),
}

impl StoreError {
    pub fn is_damage(&self) -> bool {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        matches!(self, Self::Database(error) if matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase)) || matches!(error, rusqlite::Error::FromSqlConversionFailure(..)))
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

pub struct Store {
    connection: Connection,
    /// The snapshots that have been stored since a search for unused objects began.
    imported: std::cell::RefCell<Option<Vec<crate::base::snapshot::ObjectId>>>,
}

impl Store {
    /// Opens the state for its one writer, and brings the schema up to date.
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite gives its journal the same permissions as this file.
        if !path.exists() {
            std::fs::File::options().append(true).create(true).mode(0o600).open(path)?;
        }
        let store = Self::connect(Connection::open(path)?)?;
        let version = store.version(path)?;
        store.connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216",
        )?;
        store.migrate(version)
    }

    pub fn open_for_reading(path: &Path) -> Result<Self> {
        let store = Self::connect(Connection::open_with_flags(
            path,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?)?;
        if store.version(path)? < MIGRATIONS.len() { Err(StoreError::Older(path.into())) } else { Ok(store) }
    }

    #[cfg(test)]
    pub fn in_memory() -> Result<Self> {
        Self::connect(Connection::open_in_memory()?)?.migrate(0)
    }

    fn connect(connection: Connection) -> Result<Self> {
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.set_prepared_statement_cache_capacity(48);
        Ok(Self { connection, imported: None.into() })
    }

    fn version(&self, path: &Path) -> Result<usize> {
        let number = |sql| self.connection.query_row(sql, [], |row| row.get::<_, i64>(0));
        let found = number("PRAGMA user_version")?;
        if found > MIGRATIONS.len() as i64 {
            return Err(StoreError::Newer { path: path.into(), found });
        }
        if number("PRAGMA application_id")? != APPLICATION_ID
            && (found != 0 || number("SELECT count(*) FROM sqlite_schema")? > 0)
        {
            return Err(StoreError::Foreign(path.into()));
        }
        Ok(found.max(0) as usize)
    }

    fn migrate(self, from: usize) -> Result<Self> {
        for (index, statements) in MIGRATIONS.iter().enumerate().skip(from) {
            self.begin()?;
            self.connection.execute_batch(statements)?;
            self.connection.execute_batch(&format!(
                "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {}",
                index + 1
            ))?;
            self.commit()?;
        }
        Ok(self)
    }

    /// Writes a copy of the state as it is at one moment, without holding up its writer.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        self.write("VACUUM INTO ?", [path.to_string_lossy()])
    }

    /// Returns the first damage that SQLite finds.
    pub fn damage(&self) -> Result<Option<String>> {
        Ok(self.value::<String>("PRAGMA quick_check(1)", [])?.filter(|verdict| verdict != "ok"))
    }

    /// Starts a transaction. One that writes nothing costs no disk flush.
    pub fn begin(&self) -> Result<()> {
        self.write("BEGIN", [])
    }

    pub fn commit(&self) -> Result<()> {
        // After some failures, such as a full disk, SQLite has already rolled back, and this fails.
        self.write("COMMIT", [])
    }

    /// Makes the commit of the open transaction fail, by breaking a constraint that is checked only then.
    #[cfg(test)]
    pub fn doom_transaction(&self) {
        let statements = "CREATE TABLE doom (id PRIMARY KEY, parent REFERENCES doom DEFERRABLE INITIALLY DEFERRED);
            INSERT INTO doom VALUES (1, 2)";
        self.connection.execute_batch(statements).unwrap();
    }

    /// Grows with each row that is written.
    pub fn rows_written(&self) -> u64 {
        self.connection.total_changes()
    }

    pub fn abandon(&self) {
        // Failing here means that there was no transaction left to roll back.
        let _ = self.write("ROLLBACK", []);
    }

    pub fn setting<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.json("SELECT data FROM settings WHERE key = ?", [key])
    }

    pub fn set_setting(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.write("INSERT OR REPLACE INTO settings VALUES (?, ?)", (key, Json(value)))
    }

    fn write(&self, sql: &str, parameters: impl Params) -> Result<()> {
        self.connection.prepare_cached(sql)?.execute(parameters)?;
        Ok(())
    }

    fn rows<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn value<T: FromSql>(&self, sql: &str, parameters: impl Params) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(parameters, |row| row.get(0)).optional()?)
    }

    fn json<T: DeserializeOwned>(&self, sql: &str, parameters: impl Params) -> Result<Option<T>> {
        Ok(self.value::<Json<T>>(sql, parameters)?.map(|json| json.0))
    }
}

/// A column that holds JSON.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let text =
            serde_json::to_string(&self.0).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        text.to_sql(assign)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

fn column<T: DeserializeOwned>(row: &Row, index: usize) -> rusqlite::Result<T> {
    row.get::<_, Json<T>>(index).map(|json| json.0)
}

/// SQLite's integers are signed. An id too large for one belongs to no row.
fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
