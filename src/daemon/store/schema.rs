//! Recognises belay's database, and brings its schema up to date.

use std::path::Path;

use super::sql::Sql;
use super::{Result, StoreError};

/// The statements that take the schema from each version to the next. Released ones never change.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("step_records.sql")];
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

/// Lets a connection that may not write read an earlier schema, so that `belay status` and `belay backup` work before
/// the daemon has been upgraded.
pub(super) fn adapt_for_reading(sql: &Sql, path: &Path) -> Result<()> {
    match version(sql, path)? {
        LATEST_VERSION => Ok(()),
        // Every record is in its job's row. The stand-in is in memory, and no copy of the file has it.
        1 => sql.execute_batch(
            "PRAGMA temp_store = MEMORY; CREATE TEMP TABLE step_records (run, job, stage, position, data)",
        ),
        _ => Err(StoreError::Older(path.into())),
    }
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
