//! The secrets of one attempt: fetched as its expressions ask, and remembered for masking.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::base::expr::{SEALED, SecretUnavailable, Secrets};
use crate::base::sync::lock;
use crate::model::entities::unscoped;
use crate::model::plan::Outputs;
use crate::system::access::new_token;
use crate::system::secrets::SecretStore;

/// A secret folder is named by the first characters of a random token, which starts with `belay_`.
const FOLDER_NAME_LENGTH: usize = 38;

/// Gives an attempt's expressions their secrets, and collects the secret files that they ask for.
#[derive(Debug)]
pub struct AttemptSecrets {
    secret_store: SecretStore,
    /// The repository's encrypted secrets, by id.
    ciphertexts: BTreeMap<String, String>,
    /// The encrypted outputs of earlier steps. Each serves as its own id.
    masked_outputs: BTreeSet<String>,
    /// The folder for secret files, which is yet to be made. It is outside the state folder, and in memory if possible.
    pub folder: PathBuf,
    /// Where the script finds its secret files: in `folder`, or inside its container.
    pub seen_at: PathBuf,
    files: Mutex<BTreeMap<PathBuf, String>>,
}

impl AttemptSecrets {
    pub fn new(
        secret_store: &SecretStore,
        ciphertexts: &BTreeMap<String, String>,
        outputs: &Outputs,
    ) -> io::Result<Self> {
        let folder = choose_secret_folder()?;
        let output_values = outputs.values().flat_map(|steps| steps.values()).flat_map(|of_step| of_step.values());
        Ok(Self {
            secret_store: secret_store.clone(),
            ciphertexts: ciphertexts.clone(),
            masked_outputs: output_values.filter(|value| value.starts_with(SEALED)).cloned().collect(),
            seen_at: folder.clone(),
            folder,
            files: Mutex::default(),
        })
    }

    /// Returns the path that the file will have.
    pub fn add_file(&self, name: &str, content: String) -> String {
        let path = self.seen_at.join(name);
        lock(&self.files).insert(path.clone(), content);
        path.to_string_lossy().into_owned()
    }

    /// Returns the files that the supervisor is to write for the script.
    pub fn files(&self) -> BTreeMap<PathBuf, String> {
        lock(&self.files).clone()
    }

    /// Lists everything to hide. An earlier step may have left any of the job's secrets in the workspace.
    pub fn all(&self) -> Vec<String> {
        let mut values = self.secret_store.exposed_values();
        for id in self.ciphertexts.keys().chain(&self.masked_outputs) {
            if let Ok(value) = self.value(id) {
                values.push(value);
            }
        }
        values
    }
}

fn choose_secret_folder() -> io::Result<PathBuf> {
    let in_memory = Path::new("/dev/shm");
    let is_writable = rustix::fs::access(in_memory, rustix::fs::Access::WRITE_OK).is_ok();
    let parent = if is_writable { in_memory.to_owned() } else { std::env::temp_dir() };
    Ok(parent.join(&new_token()?[..FOLDER_NAME_LENGTH]))
}

/// Tells whether a path is named like an attempt's folder of secret files.
pub(super) fn is_secret_folder(path: &Path) -> bool {
    let Some(name) = path.file_name() else { return false };
    name.len() == FOLDER_NAME_LENGTH && name.as_encoded_bytes().starts_with(b"belay_")
}

impl Secrets for AttemptSecrets {
    fn value(&self, id: &str) -> Result<String, SecretUnavailable> {
        Ok(self.secret_store.get(id, self.ciphertexts.get(unscoped(id)).map(String::as_str))?)
    }

    fn file(&self, id: &str) -> Result<String, SecretUnavailable> {
        Ok(self.add_file(unscoped(id), self.value(id)?))
    }
}
