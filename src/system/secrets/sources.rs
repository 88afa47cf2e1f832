//! The places that a secret's value can come from, each behind [`SecretSource`].

use std::fs::File;
use std::path::{Path, PathBuf};

use super::{DelegatedSecrets, SecretError, SecretStore, inherited, read_value};
use crate::base::expr::SEALED;

pub(super) const VARIABLE_PREFIX: &str = "BELAY_SECRET_";

/// One place where secrets are kept. [`SecretStore::sources`] lists them, strongest first.
pub(super) trait SecretSource {
    /// Returns `None` if this source does not have the secret, so that the next is asked. An error ends the search.
    fn get(&self, id: &str) -> Option<Result<String, SecretError>>;

    /// Lists the values that a script could have come by without asking for them, so that logs hide them.
    fn exposed_values(&self) -> Vec<String>;
}

/// The variables of this process.
pub(super) struct Environment;

impl Environment {
    pub fn variable_for(id: &str) -> String {
        format!("{VARIABLE_PREFIX}{}", id.to_uppercase().replace(['-', '.'], "_"))
    }
}

impl SecretSource for Environment {
    fn get(&self, id: &str) -> Option<Result<String, SecretError>> {
        std::env::var(Self::variable_for(id)).ok().map(Ok)
    }

    /// Programs inherit other credentials from this process too.
    fn exposed_values(&self) -> Vec<String> {
        let mut values = Vec::new();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            let value = value.to_string_lossy();
            if name.starts_with(VARIABLE_PREFIX)
                || ["BELAY_GIT_TOKEN", "BELAY_RECORD_TOKEN", "BELAY_TOKEN"].contains(&&*name)
            {
                values.push(value.into_owned());
            } else if !name.starts_with("BELAY_") {
                values.extend(inherited::credentials_in(&name, &value));
            }
        }
        values
    }
}

/// `--secrets-dir`, which has a file for each secret.
pub(super) struct Folder<'a>(pub &'a Path);

impl Folder<'_> {
    pub fn file_for(&self, id: &str) -> Option<PathBuf> {
        let file = self.0.join(id);
        file.exists().then_some(file)
    }
}

impl SecretSource for Folder<'_> {
    fn get(&self, id: &str) -> Option<Result<String, SecretError>> {
        let value = File::open(self.file_for(id)?).and_then(read_value);
        Some(value.map_err(|cause| SecretError::ReadFile { id: id.to_owned(), cause }))
    }

    fn exposed_values(&self) -> Vec<String> {
        let files = crate::system::files::entries(self.0).map(|entry| entry.path()).filter(|path| path.is_file());
        files.filter_map(|path| File::open(path).and_then(read_value).ok()).collect()
    }
}

impl SecretSource for &DelegatedSecrets {
    fn get(&self, id: &str) -> Option<Result<String, SecretError>> {
        self.values.get(id).cloned().map(Ok)
    }

    fn exposed_values(&self) -> Vec<String> {
        let secrets = self.values.iter().filter(|(id, _)| !id.starts_with(SEALED));
        secrets.map(|(_, value)| value.clone()).collect()
    }
}

/// The ciphertext that the repository has for the secret that is asked for.
pub(super) struct Committed<'a> {
    pub ciphertext: &'a str,
    pub store: &'a SecretStore,
}

impl SecretSource for Committed<'_> {
    fn get(&self, id: &str) -> Option<Result<String, SecretError>> {
        Some(self.store.decrypt(self.ciphertext).map_err(|cause| SecretError::Decrypt { id: id.to_owned(), cause }))
    }

    fn exposed_values(&self) -> Vec<String> {
        Vec::new()
    }
}
