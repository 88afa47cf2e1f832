//! The state, in one SQLite file. Only this module knows SQL.
//!
//! [`Store`] is the connection and its transaction. Each group of tables has a small type with its own SQL, in a file
//! of its own: `store.outbox().add(..)`, for example, is in `outbox.rs`.

mod alerts;
mod audit;
mod credentials;
mod deliveries;
mod dora_records;
mod engine_state;
mod error;
mod fingerprints;
mod objects;
mod outbox;
mod refs;
mod releases;
mod runs;
mod schema;
mod settings;
mod sql;
mod targets;
mod unused_objects;

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};

pub use audit::{AuditEntry, AuditQuery};
pub use credentials::CredentialTables;
pub use deliveries::{Delivery, DeliveryOutcome};
pub use dora_records::{DoraRecord, DoraTable};
pub use error::{Result, StoreError};
pub use fingerprints::{FingerprintKey, LastCommit};
pub use outbox::{OutboxMessage, OutboxState, OutboxTable};
pub use refs::{RefRecord, Rewrite};
pub use releases::ReleaseTable;
pub use runs::{RunSummary, RunTables};
pub use settings::recorded as recorded_settings;
pub use targets::TargetRow;

use alerts::AlertTable;
use audit::AuditTable;
use deliveries::DeliveryTable;
use engine_state::EngineStateTables;
use fingerprints::FingerprintTable;
use objects::ObjectTable;
use refs::RefTables;
use settings::SettingTable;
use sql::Sql;
use unused_objects::{RecentImports, UnusedObjects};

/// A connection to the state database.
pub struct Store {
    sql: Sql,
    recent_imports: RecentImports,
}

/// Opening, and looking after the file.
impl Store {
    /// Opens the state for its one writer, and brings the schema up to date.
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite gives its journal the same permissions as this file.
        if !path.exists() {
            std::fs::File::options().append(true).create(true).mode(0o600).open(path)?;
        }
        let store = Self::new(Connection::open(path)?)?;
        let version = schema::version(&store.sql, path)?;
        store.sql.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216",
        )?;
        schema::migrate(&store.sql, version)?;
        Ok(store)
    }

    pub fn open_for_reading(path: &Path) -> Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let store = Self::new(Connection::open_with_flags(path, flags)?)?;
        schema::adapt_for_reading(&store.sql, path)?;
        Ok(store)
    }

    #[cfg(test)]
    pub fn in_memory() -> Result<Self> {
        let store = Self::new(Connection::open_in_memory()?)?;
        schema::migrate(&store.sql, 0)?;
        Ok(store)
    }

    fn new(connection: Connection) -> Result<Self> {
        Ok(Self { sql: Sql::new(connection)?, recent_imports: RecentImports::default() })
    }

    /// Writes a copy of the state as it is at one moment, without holding up its writer.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        self.sql.execute("VACUUM INTO ?", [path.to_string_lossy()])
    }

    /// Returns the first damage that SQLite finds.
    pub fn damage(&self) -> Result<Option<String>> {
        let finding = self.sql.value::<String>("PRAGMA quick_check(1)", [])?;
        Ok(finding.filter(|finding| finding != "ok"))
    }
}

/// The transaction.
impl Store {
    /// Starts a transaction. A transaction that writes nothing costs no disk flush.
    pub fn begin(&self) -> Result<()> {
        self.sql.begin()
    }

    /// Commits the open transaction. After some failures, such as a full disk, SQLite has already rolled it back, and
    /// this fails.
    pub fn commit(&self) -> Result<()> {
        self.sql.commit()
    }

    /// Rolls back the open transaction, if there is one.
    pub fn abandon(&self) {
        // Failing here means that there was no transaction left to roll back.
        let _ = self.sql.execute("ROLLBACK", []);
    }

    /// Counts the rows that this connection has written since it was opened.
    pub fn rows_written(&self) -> u64 {
        self.sql.total_changes()
    }

    /// Makes the commit of the open transaction fail, by breaking a constraint that is checked only then.
    #[cfg(test)]
    pub fn doom_transaction(&self) {
        let statements = "CREATE TABLE doom (id PRIMARY KEY, parent REFERENCES doom DEFERRABLE INITIALLY DEFERRED);
            INSERT INTO doom VALUES (1, 2)";
        self.sql.execute_batch(statements).unwrap();
    }
}

/// The tables.
impl Store {
    pub fn alerts(&self) -> AlertTable<'_> {
        AlertTable { sql: &self.sql }
    }

    pub fn audit(&self) -> AuditTable<'_> {
        AuditTable { sql: &self.sql }
    }

    pub fn credentials(&self) -> CredentialTables<'_> {
        CredentialTables { sql: &self.sql }
    }

    pub fn deliveries(&self) -> DeliveryTable<'_> {
        DeliveryTable { sql: &self.sql }
    }

    pub fn dora_records(&self) -> DoraTable<'_> {
        DoraTable { sql: &self.sql }
    }

    pub fn engine_state(&self) -> EngineStateTables<'_> {
        EngineStateTables::new(&self.sql)
    }

    pub fn fingerprints(&self) -> FingerprintTable<'_> {
        FingerprintTable { sql: &self.sql }
    }

    pub fn objects(&self) -> ObjectTable<'_> {
        ObjectTable { sql: &self.sql, recent_imports: &self.recent_imports }
    }

    pub fn outbox(&self) -> OutboxTable<'_> {
        OutboxTable { sql: &self.sql }
    }

    pub fn refs(&self) -> RefTables<'_> {
        RefTables { sql: &self.sql }
    }

    pub fn releases(&self) -> ReleaseTable<'_> {
        ReleaseTable { sql: &self.sql }
    }

    pub fn runs(&self) -> RunTables<'_> {
        RunTables { sql: &self.sql }
    }

    pub fn settings(&self) -> SettingTable<'_> {
        SettingTable { sql: &self.sql }
    }

    pub fn unused_objects(&self) -> UnusedObjects<'_> {
        UnusedObjects { objects: self.objects() }
    }
}
