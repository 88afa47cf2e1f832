//! Reads what a script has published, encrypts what is to be masked, and makes its report.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::logs::deferred;
use crate::base::expr::SEALED;
use crate::engine::Report;
use crate::runner::local::supervisor::{CAPTURED, MASKED, OUTPUTS};
use crate::system::secrets::{DelegatedSecrets, Masker, SecretStore};

const MOST_OUTPUT: u64 = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Expected {
    /// What to keep out of the log and the outputs.
    pub hidden: Vec<String>,
    pub captures: bool,
    /// The outputs to encrypt: for the recipient, or else for the key.
    pub masked: BTreeSet<String>,
    pub recipient: Option<String>,
    pub key_file: PathBuf,
    /// Whether the script is known to have masked outputs, so that its log is held back from the start.
    #[serde(default)]
    pub holds_log: bool,
}

/// What a script has published, in clear.
struct Published {
    outputs: BTreeMap<String, String>,
    /// The values of the masked ones.
    secrets: Vec<String>,
    masked: BTreeSet<String>,
}

impl Expected {
    /// `failure` says how the script has ended, unless that was well. Its files are in `folder`.
    pub fn report(&self, folder: &Path, failure: Option<String>) -> Report {
        let mut masker = match Masker::new(&self.hidden) {
            Ok(masker) => masker,
            Err(error) => return Report::Failed(format!("failed: {error}"), BTreeMap::new()),
        };
        let mut outputs = self.read(folder);
        // Outputs are stored, and one with a secret masked out of it would be silently wrong.
        let holds_secret = |text: &String| !text.starts_with(SEALED) && masker.finds_secret_in(text);
        let leaks = outputs.iter_mut().flat_map(|outputs| {
            outputs.extract_if(.., |key, value| holds_secret(key) || holds_secret(value)).collect::<Vec<_>>()
        });
        let leak = leaks.last().map(|(key, _)| masker.hide(&key));
        match (failure, outputs) {
            (Some(failure), outputs) => Report::Failed(failure, outputs.unwrap_or_default()),
            (None, Err(error)) => {
                Report::Failed(format!("published outputs that cannot be read: {error}"), BTreeMap::new())
            }
            (None, Ok(outputs)) if self.captures && !folder.join(CAPTURED).exists() => {
                Report::Failed("ended without publishing its `output`, as after `exec`".to_owned(), outputs)
            }
            (None, Ok(outputs)) if let Some(key) = leak => Report::Failed(
                format!("published a secret in the output `{key}`; give that output `mask: true`"),
                outputs,
            ),
            (None, Ok(outputs)) => Report::Succeeded(outputs),
        }
    }

    /// Shows what was held back of a log, unless the script may have printed a masked output that it has not published.
    pub fn release_log(&self, folder: &Path, log: &Path, report: &Report) {
        let has_run = !matches!(report, Report::Unstarted(_));
        let is_incomplete = has_run && !self.masked.is_empty() && !folder.join(CAPTURED).exists();
        // A log that cannot be written is no reason to fail a deployment.
        let _ = match self.published(folder) {
            Ok(published) if !is_incomplete => deferred::release(log, &published.secrets),
            _ => deferred::withhold(log, self.recipient.is_some()),
        };
    }

    /// Returns the outputs as they are stored.
    fn read(&self, folder: &Path) -> io::Result<BTreeMap<String, String>> {
        let loan =
            self.recipient.clone().map(|recipient| DelegatedSecrets { values: BTreeMap::new(), recipient }.into());
        let secret_store = SecretStore { loan, ..SecretStore::new(None, self.key_file.clone()) };
        let Published { mut outputs, secrets, masked } = self.published(folder)?;
        // An output that was made from a masked one, such as a URL with its token, is masked too.
        let masker = Masker::new(&secrets).map_err(io::Error::other)?;
        for (key, value) in &mut outputs {
            if masked.contains(key) || masker.finds_secret_in(value) {
                *value = secret_store.seal_output(value)?;
            }
        }
        Ok(outputs)
    }

    fn published(&self, folder: &Path) -> io::Result<Published> {
        let mut outputs = BTreeMap::new();
        let mut masked = self.masked.clone();
        for (name, separator) in [(OUTPUTS, '\n'), (CAPTURED, '\0'), (MASKED, '\n')] {
            let (path, mut bytes) = (folder.join(name), Vec::new());
            // A link that a container has made would name a file of this machine.
            let is_file = path.is_file() && !path.is_symlink();
            if is_file && File::open(path)?.take(MOST_OUTPUT + 1).read_to_end(&mut bytes)? as u64 > MOST_OUTPUT {
                return Err(io::Error::other("they are larger than 1 MiB; keep large data in a file of the workspace"));
            }
            for entry in String::from_utf8_lossy(&bytes).split(separator).filter(|entry| !entry.trim().is_empty()) {
                let (key, value) = entry.split_once('=').filter(|_| !entry.contains('\0')).ok_or_else(|| {
                    io::Error::other(
                        "each line must be KEY=value; list a variable under `output` to publish several lines",
                    )
                })?;
                let (key, value) = (key.trim(), value.strip_suffix('\r').unwrap_or(value));
                if name == MASKED {
                    masked.insert(key.to_owned());
                }
                outputs.insert(key.to_owned(), value.to_owned());
            }
        }
        let secrets = Vec::from_iter(masked.iter().filter_map(|key| outputs.get(key).cloned()));
        Ok(Published { outputs, secrets, masked })
    }
}

/// Covers a step's masked outputs in a copy of its log, such as the daemon's copy of a delegate's.
pub fn mask_outputs_in_log(log: &Path, report: &Report, secret_store: &SecretStore) -> io::Result<()> {
    let outputs = match report {
        Report::Because(_, inner) => return mask_outputs_in_log(log, inner, secret_store),
        Report::Succeeded(outputs) | Report::Failed(_, outputs) => outputs,
        _ => return Ok(()),
    };
    let sealed = outputs.values().filter_map(|value| value.strip_prefix(SEALED));
    let secrets = Vec::from_iter(sealed.filter_map(|ciphertext| secret_store.unseal(ciphertext).ok()));
    deferred::cover(log, &secrets)
}
