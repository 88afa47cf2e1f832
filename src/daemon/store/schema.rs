//! Recognises belay's database, and brings its schema up to date.

use std::path::Path;

use super::sql::Sql;
use super::{Result, StoreError};

/// The statements that take the schema from each version to the next. Released ones never change.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
pub(super) const LATEST_VERSION: usize = MIGRATIONS.len();
/// Tells belay's file from any other SQLite file.
const APPLICATION_ID: i64 = 0x6265_6c61;

/// Returns the schema's version, which is 0 for an empty file. Fails for a newer belay's file, or another program's.
pub(super) fn version(sql: &Sql, path: &Path) -> Result<usize> {
    let found = sql.number("PRAGMA user_version", [])?;
    if found > LATEST_VERSION as i64 {
        return Err(StoreError::Newer { path: path.into(), found });
    }
    if sql.number("PRAGMA application_id", [])? != APPLICATION_ID {
        let is_empty = found == 0 && sql.number("SELECT count(*) FROM sqlite_schema", [])? == 0;
        if !is_empty {
            return Err(StoreError::Foreign(path.into()));
        }
    }
    Ok(found.max(0) as usize)
}

/// Applies the migrations after `current_version`, each in a transaction of its own.
pub(super) fn migrate(sql: &Sql, current_version: usize) -> Result<()> {
    for (index, statements) in MIGRATIONS.iter().enumerate().skip(current_version) {
        let version = index + 1;
        sql.begin()?;
        sql.execute_batch(statements)?;
        sql.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}"))?;
        sql.commit()?;
    }
    Ok(())
}
