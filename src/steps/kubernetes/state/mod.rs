//! What a step changes besides the cluster.
//!
//! The inventory lasts as long as the target, a record as long as its release, and the journal as long as the attempt.

pub mod holdings;
pub mod inventory;
pub mod journal;
pub mod manifests;
pub mod outputs;
pub mod own_work;
pub mod record;
mod step_state;

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;

pub use self::step_state::{StateParts, StepState};
use crate::system::progress::Fallible;

fn read_if_present(path: &Path) -> io::Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Fallible<T> {
    serde_json::from_str(text)
        .map_err(|_| format!("{} is damaged; restore it from a backup, or delete it", path.display()).into())
}

fn load_if_present<T: DeserializeOwned>(path: &Path) -> Fallible<Option<T>> {
    let Some(text) = read_if_present(path)? else { return Ok(None) };
    parse(&text, path).map(Some)
}
