//! The secrets of one attempt: fetched as its expressions ask, and remembered for masking.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::base::expr::{SEALED, Secrets};
use crate::base::sync::lock;
use crate::model::entities::unscoped;
use crate::model::plan::Outputs;
use crate::system::secrets::SecretStore;

#[derive(Debug)]
pub struct AttemptSecrets {
    secret_store: SecretStore,
    ciphertexts: BTreeMap<String, String>,
    masked_outputs: BTreeSet<String>,
    /// Outside the state folder, and in memory where the machine allows.
    pub folder: PathBuf,
    /// Where the script finds its files: there, or inside its container.
    pub seen_at: PathBuf,
    files: Mutex<BTreeMap<PathBuf, String>>,
}

impl AttemptSecrets {
    pub fn new(
        secret_store: &SecretStore,
        ciphertexts: &BTreeMap<String, String>,
        outputs: &Outputs,
    ) -> std::io::Result<Self> {
        let memory = Path::new("/dev/shm");
        let parent = if rustix::fs::access(memory, rustix::fs::Access::WRITE_OK).is_ok() {
            memory.into()
        } else {
            std::env::temp_dir()
        };
        let folder = parent.join(&crate::system::access::new_token()?[..38]);
        let published = outputs.values().flat_map(|steps| steps.values()).flat_map(|published| published.values());
        let masked_outputs = published.filter(|value| value.starts_with(SEALED)).cloned().collect();
        Ok(Self {
            masked_outputs,
            secret_store: secret_store.clone(),
            ciphertexts: ciphertexts.clone(),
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
        let ids = self.ciphertexts.keys().chain(&self.masked_outputs);
        self.secret_store.given().into_iter().chain(ids.filter_map(|id| self.value(id).ok())).collect()
    }
}

impl Secrets for AttemptSecrets {
    fn value(&self, id: &str) -> Result<String, String> {
        self.secret_store.get(id, self.ciphertexts.get(unscoped(id)).map(String::as_str))
    }

    fn file(&self, id: &str) -> Result<String, String> {
        Ok(self.add_file(unscoped(id), self.value(id)?))
    }
}
