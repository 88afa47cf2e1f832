//! An age key that is kept outside the state folder, and so outlasts it. The record is encrypted and signed with it.

use std::io::{self, Read, Write};
use std::path::Path;

use subtle::ConstantTimeEq;

use super::encryption::{parse_recipient, public_key};
use super::{DecryptError, sign};

const SECRET_KEY_PREFIX: &str = "AGE-SECRET-KEY-";
const NAME_LENGTH: usize = 32;

/// The keys of one file. The first encrypts and signs. The others are old ones, which still decrypt and verify.
#[derive(Clone)]
pub struct LastingKey {
    secret_keys: Vec<String>,
    recipient: String,
}

impl LastingKey {
    /// Returns `None` if there is no key file, or it is in the state folder.
    pub fn find(key_file: Option<&Path>, state_folder: &Path) -> io::Result<Option<Self>> {
        let Some(key_file) = key_file else { return Ok(None) };
        let recipient = public_key(key_file)?;
        if let Ok(state_folder) = state_folder.canonicalize()
            && key_file.canonicalize()?.starts_with(state_folder)
        {
            return Ok(None);
        }
        let text = std::fs::read_to_string(key_file)?;
        let lines = text.lines().map(str::trim).filter(|line| line.starts_with(SECRET_KEY_PREFIX));
        let secret_keys: Vec<String> = lines.map(str::to_owned).collect();
        if secret_keys.is_empty() {
            return Err(io::Error::other(format!("{} holds no age key", key_file.display())));
        }
        Ok(Some(Self { secret_keys, recipient }))
    }

    /// Names the first key, without giving it away.
    pub fn name(&self) -> String {
        self.name_for(&[])
    }

    /// Names each key of the file in that way.
    pub fn names(&self) -> Vec<String> {
        self.secret_keys.iter().map(|key| keyed_name(key, &[])).collect()
    }

    /// Names some content in a way that lets nobody without the key test a guess at it.
    pub fn name_for(&self, content: &[u8]) -> String {
        keyed_name(&self.secret_keys[0], content)
    }

    pub fn sign(&self, message: &[u8]) -> String {
        signature(&self.secret_keys[0], message)
    }

    pub fn has_signed(&self, message: &[u8], claimed: &str) -> bool {
        self.secret_keys.iter().any(|key| signature(key, message).as_bytes().ct_eq(claimed.as_bytes()).into())
    }

    pub fn encrypt(&self, content: &[u8]) -> io::Result<Vec<u8>> {
        let recipient = parse_recipient(&self.recipient).map_err(io::Error::other)?;
        let encryptor = age::Encryptor::with_recipients(std::iter::once(&*recipient)).map_err(io::Error::other)?;
        let mut writer = encryptor.wrap_output(Vec::new())?;
        writer.write_all(content)?;
        writer.finish()
    }

    /// Decrypts each ciphertext, or gives `None` for one that no key opens. Setting the keys up takes a while, so that is
    /// done once.
    pub fn decrypt_all(&self, ciphertexts: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, DecryptError> {
        let identities = age::IdentityFile::from_buffer(self.secret_keys.join("\n").as_bytes())?.into_identities()?;
        let decrypt = |ciphertext: &[u8]| {
            let decryptor = age::Decryptor::new(ciphertext).ok()?;
            let mut reader =
                decryptor.decrypt(identities.iter().map(|identity| &**identity as &dyn age::Identity)).ok()?;
            let mut content = Vec::new();
            reader.read_to_end(&mut content).ok()?;
            Some(content)
        };
        Ok(ciphertexts.iter().map(|ciphertext| decrypt(ciphertext)).collect())
    }
}

fn keyed_name(secret_key: &str, content: &[u8]) -> String {
    let mut name = sign(&format!("name {secret_key}"), content);
    name.truncate(NAME_LENGTH);
    name
}

fn signature(secret_key: &str, message: &[u8]) -> String {
    sign(&format!("signature {secret_key}"), message)
}
