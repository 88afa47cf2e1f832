//! What an attempt has decided, kept on disk for when the attempt is run again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::system::files::write_durably;
use crate::system::progress::Fallible;

const CHANGED: &str = "changed";

/// Makes a repeated attempt decide as its first try did. A repeated swap sets "green" again, rather than swap back.
pub struct Journal {
    path: PathBuf,
    decisions: BTreeMap<String, Value>,
}

impl Journal {
    pub fn open(path: &Path) -> Fallible<Self> {
        let decisions = super::load_if_present(path)?.unwrap_or_default();
        Ok(Self { path: path.into(), decisions })
    }

    pub fn recall<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_value(self.decisions.get(name)?.clone()).ok()
    }

    pub fn note(&mut self, name: &str, decision: &impl Serialize) -> Fallible<()> {
        self.decisions.insert(name.to_owned(), json!(decision));
        Ok(write_durably(&self.path, &json!(self.decisions).to_string())?)
    }

    /// Notes that something has happened, which must not be done again.
    pub fn note_done(&mut self, name: &str) -> Fallible<()> {
        self.note(name, &true)
    }

    pub fn is_done(&self, name: &str) -> bool {
        self.recall::<bool>(name).is_some()
    }

    /// Returns what an earlier try decided, or else decides.
    pub fn decide<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        decide: impl FnOnce() -> Fallible<T>,
    ) -> Fallible<T> {
        if let Some(earlier) = self.recall(name) {
            return Ok(earlier);
        }
        let decision = decide()?;
        self.note(name, &decision)?;
        Ok(decision)
    }

    /// Must come before the first write to the cluster.
    pub fn begin_changes(&mut self) -> Fallible<()> {
        if self.is_done(CHANGED) { Ok(()) } else { self.note_done(CHANGED) }
    }

    pub fn has_changed_things(&self) -> bool {
        self.decisions.contains_key(CHANGED)
    }
}
