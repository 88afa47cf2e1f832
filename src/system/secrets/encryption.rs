//! Encrypts and decrypts texts with age, and keeps this machine's key.

use std::fs;
use std::io::{self, Read, Write};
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
    let armored = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?;
    let ciphertext = encrypt_into(armored, recipients, text.as_bytes())?.finish()?;
    Ok(String::from_utf8(ciphertext).map_err(io::Error::other)?)
}

/// Writes ciphertext that each of the recipients can decrypt to `output`, and returns that.
pub(super) fn encrypt_into<W: Write>(output: W, recipients: &[&str], content: &[u8]) -> Result<W, EncryptError> {
    let mut keys = Vec::new();
    for recipient in recipients {
        keys.push(parse_recipient(recipient)?);
    }
    let mut writer = age::Encryptor::with_recipients(keys.iter().map(|key| &**key))?.wrap_output(output)?;
    writer.write_all(content)?;
    Ok(writer.finish()?)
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

/// The text of a file of age keys.
#[derive(Clone)]
pub(super) struct KeyFile {
    text: String,
}

impl KeyFile {
    pub fn read(path: &Path) -> io::Result<Self> {
        let with_path = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        let file = Self { text: fs::read_to_string(path).map_err(with_path)? };
        file.parse().map_err(with_path)?;
        Ok(file)
    }

    pub fn read_or_create(path: &Path) -> io::Result<Self> {
        if !path.exists() {
            create_key_file(path)?;
        }
        Self::read(path)
    }

    /// Returns the public half of the file's first key.
    pub fn public_key(&self) -> io::Result<String> {
        let mut recipients = Vec::new();
        self.parse()?.write_recipients_file(&mut recipients).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(String::from_utf8_lossy(&recipients).lines().next().unwrap_or_default().to_owned())
    }

    pub fn secret_keys(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim).filter(|line| line.starts_with("AGE-SECRET-KEY-"))
    }

    /// Sets the keys up for decrypting. That takes a while, so use the result for as many ciphertexts as there are.
    pub fn decryptor(&self) -> Result<Decryptor, DecryptError> {
        Ok(Decryptor { identities: self.parse()?.into_identities()? })
    }

    fn parse(&self) -> io::Result<age::IdentityFile<age::NoCallbacks>> {
        age::IdentityFile::from_buffer(self.text.as_bytes())
    }
}

/// Decrypts what was encrypted for any key of one file.
pub(super) struct Decryptor {
    identities: Vec<Box<dyn age::Identity + Send + Sync>>,
}

impl Decryptor {
    /// The ciphertext may be armored or not. Returns a reader of what it holds.
    pub fn open(&self, ciphertext: &[u8]) -> Result<impl Read, DecryptError> {
        let identities = self.identities.iter().map(|identity| &**identity as &dyn age::Identity);
        Ok(age::Decryptor::new(ArmoredReader::new(ciphertext))?.decrypt(identities)?)
    }
}

fn create_key_file(key_file: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(key_file.parent().unwrap_or(key_file))?;
    writeln!(file, "{}", age::pq::Identity::generate().to_string().expose_secret())?;
    file.as_file().sync_all()?;
    // Losing a race to make the key is fine. Replacing a key never is.
    let _ = file.persist_noclobber(key_file);
    Ok(())
}
