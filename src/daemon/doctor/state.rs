//! Checks that the state folder can be written to and has room, and that its database is whole.

use std::io;
use std::path::{Path, PathBuf};

use super::Check;
use crate::daemon::store::{Store, StoreError};
use crate::system::rejection::Rejection;
use crate::system::state_folder::StateFolder;

const LEAST_FREE_MIB: u64 = 512;

#[derive(Debug, thiserror::Error)]
enum StateError {
    #[error("cannot write to {}: {source}; give `--state` a folder that belay's user may write to", path.display())]
    NotWritable { path: PathBuf, source: io::Error },
    #[error("its database is missing; move it away, and use `belay restore FILE`")]
    DatabaseMissing,
    #[error("the database is damaged: {0}; move it away, and use `belay restore FILE`")]
    DatabaseDamaged(String),
    #[error("{}; {}", .0.message, .0.hint)]
    DatabaseUnreadable(Rejection),
}

pub(super) fn check(folder: &StateFolder) -> Check {
    let subject = folder.path().display().to_string();
    let path = std::path::absolute(folder.path()).unwrap_or_default();
    if let Err(error) = check_writable(&path) {
        return Check::failed("state", subject, error.to_string());
    }
    let free = StateFolder::at(&path).free_mib().unwrap_or(0);
    match describe_database(folder) {
        Err(error) => Check::failed("state", subject, error.to_string()),
        Ok(_) if free < LEAST_FREE_MIB => Check::warning("state", subject, format!("only {free} MiB are free")),
        Ok(database) => Check::ok("state", subject, format!("{database}, and {free} MiB are free")),
    }
}

/// The folder may not exist yet. Then the daemon must be able to create it.
fn check_writable(folder: &Path) -> Result<(), StateError> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
    match tempfile::tempfile_in(nearest) {
        Ok(_) => Ok(()),
        Err(source) => Err(StateError::NotWritable { path: nearest.to_owned(), source }),
    }
}

fn describe_database(folder: &StateFolder) -> Result<&'static str, StateError> {
    let has_database = folder.database().metadata().is_ok_and(|file| file.len() > 0);
    if !has_database {
        if folder.has_lost_database() {
            return Err(StateError::DatabaseMissing);
        }
        return Ok("no daemon has run here yet");
    }
    match Store::open_for_reading(&folder.database()).and_then(|store| store.damage()) {
        // The daemon upgrades an older database when it starts.
        Ok(None) | Err(StoreError::Older(_)) => Ok("the database is whole"),
        Ok(Some(damage)) => Err(StateError::DatabaseDamaged(damage)),
        Err(error) => Err(StateError::DatabaseUnreadable(error.into())),
    }
}
