//! Runs cached statements, and converts between columns and belay's types.

use std::time::Duration;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Result;
use crate::model::catalog::TargetId;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 48;

/// The connection, as the tables use it.
pub(super) struct Sql {
    connection: Connection,
}

impl Sql {
    pub fn new(connection: Connection) -> Result<Self> {
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        Ok(Self { connection })
    }

    pub fn begin(&self) -> Result<()> {
        self.execute("BEGIN", [])
    }

    pub fn commit(&self) -> Result<()> {
        self.execute("COMMIT", [])
    }

    pub fn prepare(&self, statement: &str) -> Result<CachedStatement<'_>> {
        Ok(self.connection.prepare_cached(statement)?)
    }

    pub fn execute(&self, statement: &str, parameters: impl Params) -> Result<()> {
        self.prepare(statement)?.execute(parameters)?;
        Ok(())
    }

    pub fn execute_batch(&self, statements: &str) -> Result<()> {
        Ok(self.connection.execute_batch(statements)?)
    }

    /// Reads every row of a query into a collection.
    pub fn rows<T, C: FromIterator<T>>(
        &self,
        query: &str,
        parameters: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<C> {
        let mut statement = self.prepare(query)?;
        let rows = statement.query_map(parameters, read)?;
        Ok(rows.collect::<rusqlite::Result<C>>()?)
    }

    /// Reads the first row of a query, if it has any.
    pub fn row<T>(
        &self,
        query: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.prepare(query)?.query_row(parameters, read).optional()?)
    }

    /// Reads the first column of the first row.
    pub fn value<T: FromSql>(&self, query: &str, parameters: impl Params) -> Result<Option<T>> {
        self.row(query, parameters, |row| row.get(0))
    }

    /// Reads a count or the like. A query without rows gives 0.
    pub fn number(&self, query: &str, parameters: impl Params) -> Result<i64> {
        Ok(self.value(query, parameters)?.unwrap_or(0))
    }

    /// Parses the JSON in the first column of the first row.
    pub fn json<T: DeserializeOwned>(&self, query: &str, parameters: impl Params) -> Result<Option<T>> {
        self.row(query, parameters, |row| json_column(row, 0))
    }

    /// Parses the JSON in the first column of every row.
    pub fn json_rows<T: DeserializeOwned>(&self, query: &str, parameters: impl Params) -> Result<Vec<T>> {
        self.rows(query, parameters, |row| json_column(row, 0))
    }

    /// Counts the rows that the last statement changed.
    pub fn changes(&self) -> u64 {
        self.connection.changes()
    }

    pub fn total_changes(&self) -> u64 {
        self.connection.total_changes()
    }

    pub fn last_inserted_id(&self) -> i64 {
        self.connection.last_insert_rowid()
    }
}

/// A column that holds JSON.
pub(super) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match serde_json::to_string(&self.0) {
            Ok(text) => text.to_sql(assign),
            Err(error) => Err(rusqlite::Error::ToSqlConversionFailure(error.into())),
        }
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        match serde_json::from_str(value.as_str()?) {
            Ok(parsed) => Ok(Self(parsed)),
            Err(error) => Err(FromSqlError::Other(error.into())),
        }
    }
}

pub(super) fn json_column<T: DeserializeOwned>(row: &Row, index: usize) -> rusqlite::Result<T> {
    let Json(value) = row.get(index)?;
    Ok(value)
}

/// Reads the id in a row's first column.
pub(super) fn read_id(row: &Row) -> rusqlite::Result<u64> {
    Ok(row.get::<_, i64>(0)? as u64)
}

/// Reads a row of `service, environment, infrastructure`.
pub(super) fn read_target(row: &Row) -> rusqlite::Result<TargetId> {
    Ok(TargetId { service: row.get(0)?, environment: row.get(1)?, infrastructure: row.get(2)? })
}

/// Returns the parameters for `service, environment, infrastructure`.
pub(super) fn target_parameters(target: &TargetId) -> [&String; 3] {
    [&target.service, &target.environment, &target.infrastructure]
}

/// Converts an id or a limit to SQLite's integers, which are signed. An id that is too large matches no row.
pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
