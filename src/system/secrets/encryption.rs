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

fn parse_recipient(recipient: &str) -> Result<Box<dyn age::Recipient>, EncryptError> {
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
    create_if_missing(key_file)?;
    let mut recipients = Vec::new();
    read_key_file(key_file)?
        .write_recipients_file(&mut recipients)
        .map_err(|error| io::Error::other(error.to_string()))?;
    Ok(String::from_utf8_lossy(&recipients).lines().next().unwrap_or_default().to_owned())
}

/// Returns the secret keys of a key file, as it spells them. The file is made if it is missing.
pub(super) fn secret_keys(key_file: &Path) -> io::Result<Vec<String>> {
    create_if_missing(key_file)?;
    let text = read_text(key_file)?;
    parse_key_file(key_file, &text)?;
    Ok(text.lines().map(str::trim).filter(|line| line.starts_with("AGE-SECRET-KEY-")).map(str::to_owned).collect())
}

fn create_if_missing(key_file: &Path) -> io::Result<()> {
    if key_file.exists() {
        return Ok(());
    }
    let mut file = tempfile::NamedTempFile::new_in(key_file.parent().unwrap_or(key_file))?;
    writeln!(file, "{}", age::pq::Identity::generate().to_string().expose_secret())?;
    file.as_file().sync_all()?;
    // Losing a race to make the key is fine. Replacing a key never is.
    let _ = file.persist_noclobber(key_file);
    Ok(())
}

fn read_key_file(key_file: &Path) -> io::Result<age::IdentityFile<age::NoCallbacks>> {
    parse_key_file(key_file, &read_text(key_file)?)
}

fn read_text(key_file: &Path) -> io::Result<String> {
    fs::read_to_string(key_file).map_err(|error| with_path(key_file, error))
}

fn parse_key_file(key_file: &Path, text: &str) -> io::Result<age::IdentityFile<age::NoCallbacks>> {
    age::IdentityFile::from_buffer(text.as_bytes()).map_err(|error| with_path(key_file, error))
}

fn with_path(key_file: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", key_file.display()))
}
