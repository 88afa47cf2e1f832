//! Reads what a script has published, encrypts what is to be masked, and makes its report.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempt_folder::{CAPTURED, MASKED, OUTPUTS};
use super::logs::deferred;
use crate::base::expr::SEALED;
use crate::engine::{FailureMessage, Report};
use crate::system::secrets::{DelegatedSecrets, Masker, SecretStore};

const MAX_OUTPUT_FILE_BYTES: u64 = 1 << 20;

/// How to treat what a script prints and publishes. This is stored for as long as a pod runs.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OutputRules {
    /// The secrets to keep out of the log and the outputs.
    pub hidden: Vec<String>,
    /// Whether the step lists variables under `output`, which the script must write when it exits.
    pub captures: bool,
    /// The names of the outputs to encrypt.
    pub masked: BTreeSet<String>,
    /// On a delegate, the daemon's public key, for which outputs are encrypted. Otherwise `key_file` is used.
    pub recipient: Option<String>,
    pub key_file: PathBuf,
    /// Whether the script is known to have masked outputs, so that its log is deferred from the start.
    #[serde(default, rename = "holds_log")]
    pub defers_log: bool,
}

/// What a script has published, unencrypted.
struct Published {
    outputs: BTreeMap<String, String>,
    masked_names: BTreeSet<String>,
    masked_values: Vec<String>,
}

impl OutputRules {
    /// Makes the report of a script whose files of outputs are in `folder`. `failure` says how it failed, if it did.
    pub fn report(&self, folder: &Path, failure: Option<String>) -> Report {
        let mut masker = match Masker::new(&self.hidden) {
            Ok(masker) => masker,
            Err(error) => return Report::Failed(FailureMessage::Cause(error.to_string()), BTreeMap::new()),
        };
        let mut outputs = match self.read_and_encrypt(folder) {
            Ok(outputs) => outputs,
            Err(error) => {
                let message = failure.unwrap_or_else(|| format!("published outputs that cannot be read: {error}"));
                return Report::Failed(message.into(), BTreeMap::new());
            }
        };
        let leaking_name = remove_leaks(&mut outputs, &mut masker);

        if let Some(failure) = failure {
            return Report::Failed(failure.into(), outputs);
        }
        if self.captures && !folder.join(CAPTURED).exists() {
            return Report::Failed("ended without publishing its `output`, as after `exec`".into(), outputs);
        }
        if let Some(name) = leaking_name {
            let message = format!("published a secret in the output `{name}`; give that output `mask: true`");
            return Report::Failed(message.into(), outputs);
        }
        Report::Succeeded(outputs)
    }

    /// Shows the deferred part of a log, unless the script may have printed a masked output that it has not published.
    pub fn release_log(&self, folder: &Path, log: &Path, report: &Report) {
        let has_run = !matches!(report, Report::Unstarted(_));
        let is_incomplete = has_run && !self.masked.is_empty() && !folder.join(CAPTURED).exists();
        let is_on_delegate = self.recipient.is_some();
        // A log that cannot be written is no reason to fail a deployment.
        let _ = match self.read(folder) {
            Ok(published) if !is_incomplete => deferred::release(log, &published.masked_values),
            _ => deferred::withhold(log, is_on_delegate),
        };
    }

    /// Returns the outputs as they are stored.
    fn read_and_encrypt(&self, folder: &Path) -> io::Result<BTreeMap<String, String>> {
        let mut secret_store = SecretStore::new(None, self.key_file.clone());
        if let Some(recipient) = self.recipient.clone() {
            secret_store.delegated = Some(Arc::new(DelegatedSecrets { values: BTreeMap::new(), recipient }));
        }
        let Published { mut outputs, masked_names, masked_values } = self.read(folder)?;
        // An output that was made from a masked one, such as a URL with its token, is masked too.
        let masker = Masker::new(&masked_values).map_err(io::Error::other)?;
        for (name, value) in &mut outputs {
            if masked_names.contains(name) || masker.finds_secret_in(value) {
                *value = secret_store.seal_output(value)?;
            }
        }
        Ok(outputs)
    }

    fn read(&self, folder: &Path) -> io::Result<Published> {
        let mut outputs = BTreeMap::new();
        let mut masked_names = self.masked.clone();
        for (file_name, separator) in [(OUTPUTS, '\n'), (CAPTURED, '\0'), (MASKED, '\n')] {
            let bytes = read_output_file(&folder.join(file_name))?;
            for entry in String::from_utf8_lossy(&bytes).split(separator) {
                if entry.trim().is_empty() {
                    continue;
                }
                let (name, value) = parse_entry(entry)?;
                if file_name == MASKED {
                    masked_names.insert(name.to_owned());
                }
                outputs.insert(name.to_owned(), value.to_owned());
            }
        }
        let masked_values = masked_names.iter().filter_map(|name| outputs.get(name).cloned()).collect();
        Ok(Published { outputs, masked_names, masked_values })
    }
}

/// Removes each output that shows a secret, and returns the masked name of the last of them.
///
/// Outputs are stored, and an output with a secret masked out of it would be silently wrong.
fn remove_leaks(outputs: &mut BTreeMap<String, String>, masker: &mut Masker) -> Option<String> {
    let shows_secret = |text: &str| !text.starts_with(SEALED) && masker.finds_secret_in(text);
    let mut leaks: Vec<_> = outputs.extract_if(.., |name, value| shows_secret(name) || shows_secret(value)).collect();
    let (name, _) = leaks.pop()?;
    Some(masker.hide(&name))
}

/// A file that is missing counts as empty.
fn read_output_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    // A link that a container has made would name a file of this machine.
    if path.is_file() && !path.is_symlink() {
        File::open(path)?.take(MAX_OUTPUT_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 > MAX_OUTPUT_FILE_BYTES {
        return Err(io::Error::other("they are larger than 1 MiB; keep large data in a file of the workspace"));
    }
    Ok(bytes)
}

/// Splits `KEY=value` into the name and the value.
fn parse_entry(entry: &str) -> io::Result<(&str, &str)> {
    match entry.split_once('=') {
        Some((name, value)) if !entry.contains('\0') => Ok((name.trim(), value.strip_suffix('\r').unwrap_or(value))),
        _ => Err(io::Error::other(
            "each line must be KEY=value; list a variable under `output` to publish several lines",
        )),
    }
}

/// Masks a step's masked outputs in a copy of its log, such as the daemon's copy of a delegate's.
pub fn mask_outputs_in_log(log: &Path, report: &Report, secret_store: &SecretStore) -> io::Result<()> {
    let outputs = match report {
        Report::Because(_, inner) => return mask_outputs_in_log(log, inner, secret_store),
        Report::Succeeded(outputs) | Report::Failed(_, outputs) => outputs,
        _ => return Ok(()),
    };
    let ciphertexts = outputs.values().filter_map(|value| value.strip_prefix(SEALED));
    let secrets: Vec<String> = ciphertexts.filter_map(|ciphertext| secret_store.unseal(ciphertext).ok()).collect();
    deferred::mask_in_place(log, &secrets)
}
