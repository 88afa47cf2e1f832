//! All that it takes to follow a pod that has started.
//!
//! It is stored, encrypted, because the pod's secrets may be rotated or removed before a restarted daemon returns to
//! it.

use std::path::PathBuf;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::private_log::Redirect;
use crate::runner::attempt::Attempt;
use crate::runner::outputs::OutputRules;
use crate::runner::script::ReadyScript;
use crate::system::files::write_durably;

/// In the attempt's folder.
const RECORD_FILE: &str = "given";

#[derive(Serialize, Deserialize)]
pub(super) struct PodRecord {
    #[serde(rename = "expected")]
    pub output_rules: OutputRules,
    /// Each folder in the pod, with the folder on this machine.
    #[serde(rename = "folders")]
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// Where the outputs are copied to.
    #[serde(rename = "private")]
    pub secret_folder: PathBuf,
    /// Whether the script's output goes to a [`private_log`](super::private_log), and not to its container's own.
    #[serde(default)]
    pub has_private_log: bool,
}

impl PodRecord {
    /// The pod may have been made with the secrets of an `earlier` record, so those stay hidden too.
    pub fn new(ready: &ReadyScript, redirect: Option<&Redirect>, earlier: Option<Self>) -> Self {
        let mut output_rules = ready.output_rules.clone();
        let mut has_private_log = redirect.is_some();
        if let Some(earlier) = earlier {
            has_private_log = earlier.has_private_log;
            output_rules.hidden.extend(earlier.output_rules.hidden);
        }
        Self { output_rules, mounts: ready.mounts(), secret_folder: ready.secret_folder.clone(), has_private_log }
    }

    /// Returns `None` if the record is missing or cannot be read.
    pub fn load(attempt: &Attempt) -> Option<Self> {
        let ciphertext = fs::read_to_string(attempt.folder.join(RECORD_FILE)).ok()?;
        let json = attempt.secret_store.unseal(&ciphertext).ok()?;
        serde_json::from_str(&json).ok()
    }

    pub fn save(&self, attempt: &Attempt) -> io::Result<()> {
        let ciphertext = attempt.secret_store.seal(&serde_json::json!(self).to_string())?;
        write_durably(&attempt.folder.join(RECORD_FILE), &ciphertext)
    }
}
