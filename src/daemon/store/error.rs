//! Why the state could not be opened, read or written.

use std::path::PathBuf;

use rusqlite::ErrorCode;

use super::schema::LATEST_VERSION;

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the state database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("{0}")]
    Files(#[from] std::io::Error),
    #[error("{path} was written by a newer belay (format {found}; this one reads up to {LATEST_VERSION})")]
    Newer { path: PathBuf, found: i64 },
    #[error("{0} is not belay's state")]
    Foreign(PathBuf),
    #[error("{0} has an older format, which `belay serve` upgrades when it starts")]
    Older(PathBuf),
}

impl StoreError {
    /// Tells whether the file's contents are damaged, so that trying again cannot help.
    pub fn is_damage(&self) -> bool {
        let Self::Database(error) = self else { return false };
        let is_corrupt =
            matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase));
        let has_unreadable_value = matches!(error, rusqlite::Error::FromSqlConversionFailure(..));
        is_corrupt || has_unreadable_value
    }
}
