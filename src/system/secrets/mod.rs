//! Where secrets come from: the daemon's environment, a folder, or the repository, encrypted.

mod inherited;
mod mask;
mod sources;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use age::armor::{ArmoredWriter, Format};
use age::secrecy::ExposeSecret;

pub use mask::{Masker, Unmaskable};

use self::sources::{Committed, Environment, Folder, SecretSource, VARIABLE_PREFIX};
use crate::base::expr::SEALED;
use crate::base::snapshot::ObjectId;
use crate::model::entities::unscoped;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

pub const LARGEST_SECRET: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub struct SecretStore {
    pub folder: Option<PathBuf>,
    /// An age identity file.
    pub key_file: PathBuf,
    pub delegated: Option<Arc<DelegatedSecrets>>,
}

/// What a daemon gives a delegate for one attempt. It is never written down.
#[derive(Serialize, Deserialize)]
pub struct DelegatedSecrets {
    /// By what [`SecretStore::get`] takes, without a scope.
    pub values: BTreeMap<String, String>,
    /// The daemon's public key, so that it can read masked outputs.
    pub recipient: String,
}

impl std::fmt::Debug for DelegatedSecrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Loan")
    }
}

pub fn is_valid_id(id: &str) -> bool {
    id.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && id.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

/// The secret store with the repository's ciphertexts, by id, for expressions that run outside any step.
#[derive(Debug)]
pub struct Keyring(SecretStore, BTreeMap<String, String>);

impl crate::base::expr::Secrets for Keyring {
    fn value(&self, id: &str) -> Result<String, String> {
        self.0.get(id, self.1.get(unscoped(id)).map(String::as_str))
    }

    fn file(&self, _: &str) -> Result<String, String> {
        Err("this takes a secret's value, and no file".to_owned())
    }
}

/// Returns the HMAC-SHA256 of a message, in hex.
pub fn sign(secret: &str, message: &[u8]) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    ObjectId::from_bytes(&mac.chain_update(message).finalize().into_bytes()).to_string()
}

impl SecretStore {
    pub fn new(folder: Option<PathBuf>, key_file: PathBuf) -> Self {
        Self { folder, key_file, delegated: None }
    }

    fn lent(&self, id: &str) -> Option<String> {
        self.delegated.as_ref()?.values.get(id).cloned()
    }

    pub fn with(&self, ciphertexts: BTreeMap<String, String>) -> Keyring {
        Keyring(self.clone(), ciphertexts)
    }

    /// `ciphertext` is the repository's value, which counts only if the operator has given none.
    pub fn get(&self, id: &str, ciphertext: Option<&str>) -> Result<String, String> {
        if let Some(sealed) = id.strip_prefix(SEALED) {
            return self
                .unseal(sealed)
                .map_err(|why| format!("cannot decrypt a masked output: {why}; restore the age key"));
        }
        let id = unscoped(id);
        if !is_valid_id(id) {
            return Err("a secret's id is made of letters, digits, `_`, `-` and `.`".to_owned());
        }
        let Some(value) = self.sources(ciphertext).iter().find_map(|source| source.get(id)) else {
            let variable = Environment::variable_for(id);
            return Err(format!(
                "the secret `{id}` is not set: give the daemon {variable}, or a file `{id}` in `--secrets-dir`, or commit the output of `belay secret encrypt {id}`"
            ));
        };
        let value = value?;
        if value.is_empty() {
            return Err(format!("the secret `{id}` is empty"));
        }
        Ok(value)
    }

    /// Lists where to look for a secret, strongest first. `ciphertext` is the repository's value for that secret.
    fn sources<'a>(&'a self, ciphertext: Option<&'a str>) -> Vec<Box<dyn SecretSource + 'a>> {
        let mut sources: Vec<Box<dyn SecretSource>> = vec![Box::new(Environment)];
        if let Some(folder) = &self.folder {
            sources.push(Box::new(Folder(folder)));
        }
        if let Some(lent) = self.delegated.as_deref() {
            sources.push(Box::new(lent));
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
    pub fn given(&self) -> Vec<String> {
        self.sources(None).iter().flat_map(|source| source.exposed_values()).collect()
    }

    fn decrypt(&self, ciphertext: &str) -> Result<String, Box<dyn std::error::Error>> {
        Ok(read_value(self.unseal(ciphertext)?.as_bytes())?)
    }

    /// Returns what is stored for a masked output, and what [`SecretStore::get`] takes in place of an id.
    pub fn seal_output(&self, value: &str) -> io::Result<String> {
        let recipient =
            self.delegated.as_ref().map_or_else(|| self.recipient(), |delegated| Ok(delegated.recipient.clone()))?;
        Ok(format!("{SEALED}{}", encrypt(&recipient, value).map_err(io::Error::other)?))
    }

    /// Encrypts a text for this machine's own key.
    pub fn seal(&self, text: &str) -> io::Result<String> {
        encrypt(&self.recipient()?, text).map_err(io::Error::other)
    }

    /// Encrypts the record of what a release applied.
    ///
    /// A delegate whose secrets all come from its daemon encrypts it for that too, which lends it to whichever delegate
    /// goes on with the release. Secrets of the delegate's own stay out of the daemon's reach.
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
        let has_files = self.folder.iter().flat_map(std::fs::read_dir).flatten().next().is_some();
        has_files || std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with(VARIABLE_PREFIX))
    }

    /// Decrypts a text of any length.
    pub fn unseal(&self, ciphertext: &str) -> Result<String, Box<dyn std::error::Error>> {
        if let Some(text) = self.lent(&format!("{SEALED}{ciphertext}")) {
            return Ok(text);
        }
        let identities = self.identities()?.into_identities()?;
        let decryptor = age::Decryptor::new(age::armor::ArmoredReader::new(ciphertext.as_bytes()))?;
        Ok(io::read_to_string(decryptor.decrypt(identities.iter().map(|identity| &**identity as &dyn age::Identity))?)?)
    }

    fn identities(&self) -> io::Result<age::IdentityFile<age::NoCallbacks>> {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", self.key_file.display()));
        age::IdentityFile::from_buffer(std::fs::read(&self.key_file).map_err(named)?.as_slice()).map_err(named)
    }

    /// Returns the public key to encrypt for. The first call makes the key, unless there is one.
    pub fn recipient(&self) -> io::Result<String> {
        if !self.key_file.exists() {
            let mut file = tempfile::NamedTempFile::new_in(self.key_file.parent().unwrap_or(&self.key_file))?;
            writeln!(file, "{}", age::pq::Identity::generate().to_string().expose_secret())?;
            file.as_file().sync_all()?;
            // Losing a race to make it is fine. Replacing a key never is.
            let _ = file.persist_noclobber(&self.key_file);
        }
        let mut recipients = Vec::new();
        self.identities()?
            .write_recipients_file(&mut recipients)
            .map_err(|error| io::Error::other(error.to_string()))?;
        Ok(String::from_utf8_lossy(&recipients).lines().next().unwrap_or_default().to_owned())
    }
}

/// The line end after a value of one line is the editor's, and is dropped.
pub fn read_value(source: impl Read) -> io::Result<String> {
    let mut text = String::new();
    if source.take(LARGEST_SECRET + 1).read_to_string(&mut text)? as u64 > LARGEST_SECRET {
        return Err(io::Error::other("it is larger than 64 KiB"));
    }
    Ok(if text.lines().count() == 1 { text.trim_end_matches(['\r', '\n']).to_owned() } else { text })
}

/// Returns armored ciphertext.
pub fn encrypt(recipient: &str, value: &str) -> Result<String, String> {
    encrypt_for_all(&[recipient], value).map_err(|error| error.to_string())
}

fn encrypt_for_all(recipients: &[&str], value: &str) -> Result<String, Box<dyn std::error::Error>> {
    let mut keys: Vec<Box<dyn age::Recipient>> = Vec::new();
    for recipient in recipients {
        #[expect(deprecated, reason = "people bring the classic keys that they already have")]
        let classic = recipient.parse::<age::x25519::Recipient>();
        match (classic, recipient.parse::<age::pq::Recipient>()) {
            (Ok(key), _) => keys.push(Box::new(key)),
            (_, Ok(key)) => keys.push(Box::new(key)),
            _ => return Err("that is not an age recipient".into()),
        }
    }
    let armored = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?;
    let mut writer = age::Encryptor::with_recipients(keys.iter().map(|key| &**key))?.wrap_output(armored)?;
    writer.write_all(value.as_bytes())?;
    Ok(String::from_utf8(writer.finish()?.finish()?)?)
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
