//! Where secrets come from: the daemon's environment, a folder, or the repository, encrypted.

mod encryption;
mod error;
mod forms;
mod inherited;
mod lasting_key;
mod mask;
mod sources;

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use self::encryption::encrypt_for_all;
pub use self::encryption::{DecryptError, EncryptError};
pub use self::error::SecretError;
pub use self::lasting_key::LastingKey;
pub use self::mask::{Masker, Unmaskable};
use self::sources::{Committed, Environment, Folder, SecretSource, VARIABLE_PREFIX};
use crate::base::expr::{SEALED, SecretUnavailable, Secrets};
use crate::base::snapshot::ObjectId;
use crate::model::entities::unscoped;

pub const LARGEST_SECRET: u64 = 64 << 10;

/// Looks secrets up by id, and encrypts what belay has to store.
#[derive(Clone, Debug)]
pub struct SecretStore {
    /// The operator's `--secrets-dir`.
    pub folder: Option<PathBuf>,
    /// An age identity file.
    pub key_file: PathBuf,
    /// Set only on a delegate, for the length of one attempt.
    pub delegated: Option<Arc<DelegatedSecrets>>,
}

/// What a daemon gives a delegate for one attempt. It is never written down.
#[derive(Serialize, Deserialize)]
pub struct DelegatedSecrets {
    /// Each key is an id as [`SecretStore::get`] takes it, without a scope.
    pub values: BTreeMap<String, String>,
    /// The daemon's public key, so that the daemon can read masked outputs.
    pub recipient: String,
}

/// Shows no value.
impl std::fmt::Debug for DelegatedSecrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("DelegatedSecrets")
    }
}

pub fn is_valid_id(id: &str) -> bool {
    id.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && id.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

/// The secret store with the repository's ciphertexts, by id, for expressions that run outside any step.
#[derive(Debug)]
pub struct Keyring {
    store: SecretStore,
    ciphertexts: BTreeMap<String, String>,
}

impl Secrets for Keyring {
    fn value(&self, id: &str) -> Result<String, SecretUnavailable> {
        Ok(self.store.get(id, self.ciphertexts.get(unscoped(id)).map(String::as_str))?)
    }

    fn file(&self, _: &str) -> Result<String, SecretUnavailable> {
        Err(SecretError::FileNotAllowed.into())
    }
}

/// Returns the HMAC-SHA256 of a message, in hex.
pub fn sign(secret: &str, message: &[u8]) -> String {
    ObjectId::from_bytes(&hmac(secret, message)).to_string()
}

fn hmac(secret: &str, message: &[u8]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

impl SecretStore {
    pub fn new(folder: Option<PathBuf>, key_file: PathBuf) -> Self {
        Self { folder, key_file, delegated: None }
    }

    /// Adds the repository's encrypted secrets.
    pub fn with(&self, ciphertexts: BTreeMap<String, String>) -> Keyring {
        Keyring { store: self.clone(), ciphertexts }
    }

    /// Returns the value of a secret, or of a masked output.
    ///
    /// `ciphertext` is the repository's value, which counts only if the operator has given none.
    pub fn get(&self, id: &str, ciphertext: Option<&str>) -> Result<String, SecretError> {
        if let Some(sealed) = id.strip_prefix(SEALED) {
            return self.unseal(sealed).map_err(SecretError::DecryptOutput);
        }
        let id = unscoped(id);
        if !is_valid_id(id) {
            return Err(SecretError::InvalidId);
        }
        let Some(value) = self.sources(ciphertext).iter().find_map(|source| source.get(id)) else {
            return Err(SecretError::NotSet { id: id.to_owned() });
        };
        let value = value?;
        if value.is_empty() {
            return Err(SecretError::Empty { id: id.to_owned() });
        }
        Ok(value)
    }

    /// Lists where to look for a secret, strongest first. `ciphertext` is the repository's value for that secret.
    fn sources<'a>(&'a self, ciphertext: Option<&'a str>) -> Vec<Box<dyn SecretSource + 'a>> {
        let mut sources: Vec<Box<dyn SecretSource>> = vec![Box::new(Environment)];
        if let Some(folder) = &self.folder {
            sources.push(Box::new(Folder(folder)));
        }
        if let Some(delegated) = self.delegated.as_deref() {
            sources.push(Box::new(delegated));
        }
        if let Some(ciphertext) = ciphertext {
            sources.push(Box::new(Committed { ciphertext, store: self }));
        }
        sources
    }

    /// Tells whether the operator has given a secret, in a file or a variable.
    pub fn is_supplied(&self, id: &str) -> bool {
        let has_file = self.folder.as_ref().is_some_and(|folder| Folder(folder).file_for(id).is_some());
        has_file || std::env::var_os(Environment::variable_for(id)).is_some()
    }

    /// Lists every secret that the operator has given, and the credentials that programs inherit from this
    /// process, so that logs hide them however a script came by them.
    pub fn exposed_values(&self) -> Vec<String> {
        self.sources(None).iter().flat_map(|source| source.exposed_values()).collect()
    }

    /// Decrypts a secret that the repository has.
    fn decrypt(&self, ciphertext: &str) -> Result<String, DecryptError> {
        Ok(read_value(self.unseal(ciphertext)?.as_bytes())?)
    }

    /// Returns what is stored for a masked output, and what [`SecretStore::get`] takes in place of an id. A delegate
    /// encrypts the output for its daemon.
    pub fn seal_output(&self, value: &str) -> io::Result<String> {
        let recipient = match &self.delegated {
            Some(delegated) => delegated.recipient.clone(),
            None => self.recipient()?,
        };
        let ciphertext = encrypt(&recipient, value).map_err(io::Error::other)?;
        Ok(format!("{SEALED}{ciphertext}"))
    }

    /// Encrypts a text for this machine's own key.
    pub fn seal(&self, text: &str) -> io::Result<String> {
        encrypt(&self.recipient()?, text).map_err(io::Error::other)
    }

    /// Encrypts the record of what a release applied.
    ///
    /// A delegate whose secrets all come from its daemon encrypts the record for the daemon too, which passes it to
    /// whichever delegate goes on with the release. Secrets of the delegate's own stay out of the daemon's reach.
    pub fn seal_record(&self, text: &str) -> io::Result<String> {
        if let Some(delegated) = &self.delegated
            && !self.has_own_secrets()
            // age refuses to mix classic and post-quantum keys.
            && let Ok(sealed) = encrypt_for_all(&[&self.recipient()?, &delegated.recipient], text)
        {
            return Ok(sealed);
        }
        self.seal(text)
    }

    fn has_own_secrets(&self) -> bool {
        if let Some(folder) = &self.folder
            && let Ok(mut files) = std::fs::read_dir(folder)
            && files.next().is_some()
        {
            return true;
        }
        std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with(VARIABLE_PREFIX))
    }

    /// Decrypts a text of any length. A delegate may have been sent the text, already decrypted, by its daemon.
    pub fn unseal(&self, ciphertext: &str) -> Result<String, DecryptError> {
        if let Some(delegated) = &self.delegated
            && let Some(text) = delegated.values.get(&format!("{SEALED}{ciphertext}"))
        {
            return Ok(text.clone());
        }
        encryption::decrypt(&self.key_file, ciphertext)
    }

    /// Returns the public key to encrypt for. The first call makes the key, unless there is one.
    pub fn recipient(&self) -> io::Result<String> {
        encryption::public_key(&self.key_file)
    }
}

/// Reads a secret's value. The line end after a value of one line is the editor's, and is dropped.
pub fn read_value(source: impl Read) -> io::Result<String> {
    let mut text = String::new();
    source.take(LARGEST_SECRET + 1).read_to_string(&mut text)?;
    if text.len() as u64 > LARGEST_SECRET {
        return Err(io::Error::other("it is larger than 64 KiB"));
    }
    if text.lines().count() == 1 {
        return Ok(text.trim_end_matches(['\r', '\n']).to_owned());
    }
    Ok(text)
}

/// Returns armored ciphertext.
pub fn encrypt(recipient: &str, value: &str) -> Result<String, EncryptError> {
    encrypt_for_all(&[recipient], value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daemon_can_read_a_record_unless_its_delegate_has_secrets_of_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let daemon = SecretStore::new(None, folder.path().join("daemon.key"));
        let delegated = DelegatedSecrets { values: BTreeMap::new(), recipient: daemon.recipient().unwrap() };
        let own = folder.path().join("secrets");
        let delegate = SecretStore {
            folder: Some(own.clone()),
            key_file: folder.path().join("delegate.key"),
            delegated: Some(delegated.into()),
        };
        let readers = |sealed: String| [&daemon, &delegate].map(|secret_store| secret_store.unseal(&sealed).ok());
        let text = Some("applied".to_owned());
        assert_eq!(readers(delegate.seal_record("applied").unwrap()), [text.clone(), text.clone()]);

        std::fs::create_dir(&own).unwrap();
        std::fs::write(own.join("db"), "only here").unwrap();
        assert_eq!(readers(delegate.seal_record("applied").unwrap()), [None, text]);
    }
}
