//! What a step changes besides the cluster.
//!
//! The inventory lasts as long as the target, a record as long as its release, and the journal as long as the attempt.

pub mod holdings;
pub mod inventory;
pub mod journal;
pub mod manifests;
pub mod outputs;
pub mod record;

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;

use self::inventory::Inventory;
use self::journal::Journal;
use self::manifests::Manifests;
use self::outputs::Outputs;
use self::record::Record;
use super::context::StepContext;
use crate::model::manifest::Object;
use crate::system::progress::Fallible;

/// The parts of an attempt's state. An operation that changes most of them takes the whole. Its helpers, such as
/// `Writer` and `Deleter`, borrow only the parts that they change.
pub struct StepState<'a> {
    pub journal: &'a mut Journal,
    pub inventory: Inventory,
    /// The record of the release that the step is part of.
    pub record: Record,
    pub outputs: Outputs,
    pub manifests: Manifests,
}

impl StepState<'_> {
    /// Returns the step's objects without its hooks, and renders them if that has yet to be done.
    pub fn render(&mut self, step: &StepContext) -> Fallible<Vec<Object>> {
        self.manifests.render_once(step, &self.inventory, &mut self.outputs)?;
        Ok(self.manifests.objects().to_vec())
    }
}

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
