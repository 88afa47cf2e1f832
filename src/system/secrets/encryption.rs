//! Encrypts and decrypts texts with age, and keeps this machine's key.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::secrecy::ExposeSecret;

#[derive(Debug, thiserror::Error)]
pub enum EncryptError {
    #[error("that is not an age recipient")]
    InvalidRecipient,
    #[error(transparent)]
    Age(#[from] age::EncryptError),
    #[error(transparent)]
    Write(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum DecryptError {
    /// The key file or the decrypted text cannot be read.
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Age(#[from] age::DecryptError),
}

/// Returns armored ciphertext that each of the recipients can decrypt.
pub(super) fn encrypt_for_all(recipients: &[&str], text: &str) -> Result<String, EncryptError> {
    let mut keys = Vec::new();
    for recipient in recipients {
        keys.push(parse_recipient(recipient)?);
    }
    let armored = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?;
    let mut writer = age::Encryptor::with_recipients(keys.iter().map(|key| &**key))?.wrap_output(armored)?;
    writer.write_all(text.as_bytes())?;
    let ciphertext = writer.finish()?.finish()?;
    Ok(String::from_utf8(ciphertext).map_err(io::Error::other)?)
}

pub(super) fn parse_recipient(recipient: &str) -> Result<Box<dyn age::Recipient>, EncryptError> {
    #[expect(deprecated, reason = "people bring the classic keys that they already have")]
    let classic = recipient.parse::<age::x25519::Recipient>();
    if let Ok(key) = classic {
        return Ok(Box::new(key));
    }
    match recipient.parse::<age::pq::Recipient>() {
        Ok(key) => Ok(Box::new(key)),
        Err(_) => Err(EncryptError::InvalidRecipient),
    }
}

pub(super) fn decrypt(key_file: &Path, ciphertext: &str) -> Result<String, DecryptError> {
    let identities = read_key_file(key_file)?.into_identities()?;
    let decryptor = age::Decryptor::new(ArmoredReader::new(ciphertext.as_bytes()))?;
    let plaintext = decryptor.decrypt(identities.iter().map(|identity| &**identity as &dyn age::Identity))?;
    Ok(io::read_to_string(plaintext)?)
}

/// Returns the first public key of a key file. The file is made if it is missing.
pub(super) fn public_key(key_file: &Path) -> io::Result<String> {
    if !key_file.exists() {
        create_key_file(key_file)?;
    }
    let mut recipients = Vec::new();
    read_key_file(key_file)?
        .write_recipients_file(&mut recipients)
        .map_err(|error| io::Error::other(error.to_string()))?;
    Ok(String::from_utf8_lossy(&recipients).lines().next().unwrap_or_default().to_owned())
}

fn create_key_file(key_file: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(key_file.parent().unwrap_or(key_file))?;
    writeln!(file, "{}", age::pq::Identity::generate().to_string().expose_secret())?;
    file.as_file().sync_all()?;
    // Losing a race to make the key is fine. Replacing a key never is.
    let _ = file.persist_noclobber(key_file);
    Ok(())
}

fn read_key_file(key_file: &Path) -> io::Result<age::IdentityFile<age::NoCallbacks>> {
    let with_path = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", key_file.display()));
    let bytes = fs::read(key_file).map_err(with_path)?;
    age::IdentityFile::from_buffer(bytes.as_slice()).map_err(with_path)
}
