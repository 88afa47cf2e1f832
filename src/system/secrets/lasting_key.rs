//! An age key that is kept outside the state folder, and so outlasts it. The record is encrypted and signed with it.
//!
//! Each use has a key of its own, which is derived from the age key's secret. age's own format would add 1.6 KB and
//! some 2 ms to each of the record's many small files.

use std::io;
use std::path::Path;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use subtle::ConstantTimeEq;

use super::encryption::secret_keys;
use super::{hmac, sign};

const NAME_LENGTH: usize = 32;
const NONCE_LENGTH: usize = 24;

/// The keys of one file. The first encrypts and signs. The others are old ones, which still decrypt and verify.
#[derive(Clone)]
pub struct LastingKey {
    /// There is at least one.
    secret_keys: Vec<String>,
}

impl LastingKey {
    /// Returns `None` if there is no key file, or it is in the state folder.
    pub fn find(key_file: Option<&Path>, state_folder: &Path) -> io::Result<Option<Self>> {
        let Some(key_file) = key_file else { return Ok(None) };
        let secret_keys = secret_keys(key_file)?;
        if secret_keys.is_empty() {
            return Err(io::Error::other(format!("{} holds no age key", key_file.display())));
        }
        if let Ok(state_folder) = state_folder.canonicalize()
            && key_file.canonicalize()?.starts_with(state_folder)
        {
            return Ok(None);
        }
        Ok(Some(Self { secret_keys }))
    }

    /// Names the first key, without giving it away.
    pub fn name(&self) -> String {
        name_of(&self.secret_keys[0])
    }

    /// Names each key of the file in that way.
    pub fn names(&self) -> Vec<String> {
        self.secret_keys.iter().map(|key| name_of(key)).collect()
    }

    pub fn sign(&self, message: &[u8]) -> String {
        signature(&self.secret_keys[0], message)
    }

    pub fn has_signed(&self, message: &[u8], claimed: &str) -> bool {
        self.secret_keys.iter().any(|key| signature(key, message).as_bytes().ct_eq(claimed.as_bytes()).into())
    }

    /// Returns a nonce, and then the ciphertext.
    ///
    /// The nonce is a keyed hash of the content. So the same content always gives the same bytes, which Git stores
    /// once, and nobody without the key can test a guess at it.
    pub fn encrypt(&self, content: &[u8]) -> io::Result<Vec<u8>> {
        let key = &self.secret_keys[0];
        let mut nonce = [0; NONCE_LENGTH];
        nonce.copy_from_slice(&hmac(&format!("nonce {key}"), content)[..NONCE_LENGTH]);
        let ciphertext = cipher(key).encrypt(&nonce.into(), content).map_err(io::Error::other)?;
        Ok([&nonce[..], &ciphertext].concat())
    }

    /// Returns `None` if no key of the file opens it, or it has been changed.
    pub fn decrypt(&self, encrypted: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = encrypted.split_first_chunk::<NONCE_LENGTH>()?;
        self.secret_keys.iter().find_map(|key| cipher(key).decrypt(&(*nonce).into(), ciphertext).ok())
    }
}

fn name_of(secret_key: &str) -> String {
    let mut name = sign(&format!("name {secret_key}"), &[]);
    name.truncate(NAME_LENGTH);
    name
}

fn signature(secret_key: &str, message: &[u8]) -> String {
    sign(&format!("signature {secret_key}"), message)
}

fn cipher(secret_key: &str) -> XChaCha20Poly1305 {
    XChaCha20Poly1305::new(&hmac(&format!("encryption {secret_key}"), &[]).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_file(secret_keys: &[&str]) -> LastingKey {
        LastingKey { secret_keys: secret_keys.iter().map(|key| key.to_string()).collect() }
    }

    #[test]
    fn only_a_file_with_the_key_opens_what_it_encrypted_and_only_if_that_is_unchanged() {
        let encrypted = key_file(&["old"]).encrypt(b"hunter22").unwrap();
        assert_eq!(key_file(&["new", "old"]).decrypt(&encrypted).unwrap(), b"hunter22");
        assert_eq!(key_file(&["new"]).decrypt(&encrypted), None);
        for position in 0..encrypted.len() {
            let mut changed = encrypted.clone();
            changed[position] ^= 1;
            assert_eq!(key_file(&["old"]).decrypt(&changed), None);
            assert_eq!(key_file(&["old"]).decrypt(&encrypted[..position]), None);
        }
    }

    #[test]
    fn a_nonce_is_repeated_only_for_the_same_content_and_key() {
        let nonce = |key, content: &[u8]| key_file(&[key]).encrypt(content).unwrap()[..NONCE_LENGTH].to_vec();
        assert_eq!(nonce("one", b"a"), nonce("one", b"a"));
        assert_ne!(nonce("one", b"a"), nonce("one", b"b"));
        assert_ne!(nonce("one", b"a"), nonce("two", b"a"));
    }
}
