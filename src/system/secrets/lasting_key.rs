//! An age key that is kept outside the state folder, and so outlasts it. The record is encrypted and signed with it.

use std::io::{self, Read};
use std::path::Path;

use subtle::ConstantTimeEq;

use super::encryption::{KeyFile, encrypt_into};
use super::{DecryptError, sign};

const NAME_LENGTH: usize = 32;

/// The keys of one file. The first encrypts and signs. The others are old ones, which still decrypt and verify.
#[derive(Clone)]
pub struct LastingKey {
    file: KeyFile,
    first_secret_key: String,
    recipient: String,
}

impl LastingKey {
    /// Returns `None` if there is no key file, or it is in the state folder.
    pub fn find(key_file: Option<&Path>, state_folder: &Path) -> io::Result<Option<Self>> {
        let Some(key_file) = key_file else { return Ok(None) };
        let file = KeyFile::read_or_create(key_file)?;
        if let Ok(state_folder) = state_folder.canonicalize()
            && key_file.canonicalize()?.starts_with(state_folder)
        {
            return Ok(None);
        }
        let Some(first_secret_key) = file.secret_keys().next().map(str::to_owned) else {
            return Err(io::Error::other(format!("{} holds no age key", key_file.display())));
        };
        Ok(Some(Self { recipient: file.public_key()?, first_secret_key, file }))
    }

    /// Names the first key, without giving it away.
    pub fn name(&self) -> String {
        self.name_for(&[])
    }

    /// Names each key of the file in that way.
    pub fn names(&self) -> Vec<String> {
        self.file.secret_keys().map(|key| keyed_name(key, &[])).collect()
    }

    /// Names some content in a way that lets nobody without the key test a guess at it.
    pub fn name_for(&self, content: &[u8]) -> String {
        keyed_name(&self.first_secret_key, content)
    }

    pub fn sign(&self, message: &[u8]) -> String {
        signature(&self.first_secret_key, message)
    }

    pub fn has_signed(&self, message: &[u8], claimed: &str) -> bool {
        self.file.secret_keys().any(|key| signature(key, message).as_bytes().ct_eq(claimed.as_bytes()).into())
    }

    pub fn encrypt(&self, content: &[u8]) -> io::Result<Vec<u8>> {
        encrypt_into(Vec::new(), &[&self.recipient], content).map_err(io::Error::other)
    }

    /// Decrypts each ciphertext, or gives `None` for one that no key opens.
    pub fn decrypt_all(&self, ciphertexts: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>, DecryptError> {
        let decryptor = self.file.decryptor()?;
        let decrypt = |ciphertext: &Vec<u8>| {
            let mut content = Vec::new();
            decryptor.open(ciphertext).ok()?.read_to_end(&mut content).ok()?;
            Some(content)
        };
        Ok(ciphertexts.iter().map(decrypt).collect())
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
