//! Content addresses.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A hash of up to 32 bytes: a file's Git blob id, or a SHA-256 of belay's own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct ObjectId {
    bytes: [u8; 32],
    length: u8,
}

impl ObjectId {
    /// Takes at most the first 32 bytes.
    pub fn from_bytes(hash: &[u8]) -> Self {
        let length = hash.len().min(32);
        let mut bytes = [0; 32];
        bytes[..length].copy_from_slice(&hash[..length]);
        Self { bytes, length: length as u8 }
    }

    pub fn sha256(data: &[u8]) -> Self {
        Self::from_bytes(&Sha256::digest(data))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.length)]
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        let mut hex = String::with_capacity(2 * self.as_bytes().len());
        for byte in self.as_bytes() {
            hex.push(char::from(DIGITS[usize::from(byte >> 4)]));
            hex.push(char::from(DIGITS[usize::from(byte & 15)]));
        }
        f.write_str(&hex)
    }
}

impl fmt::Debug for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<ObjectId> for String {
    fn from(id: ObjectId) -> Self {
        id.to_string()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{hex}` is not a hash")]
pub struct ParseIdError {
    hex: String,
}

impl TryFrom<String> for ObjectId {
    type Error = ParseIdError;

    fn try_from(hex: String) -> Result<Self, ParseIdError> {
        let mut bytes = Vec::new();
        for start in (0..hex.len()).step_by(2) {
            let byte = hex.get(start..start + 2).and_then(|pair| u8::from_str_radix(pair, 16).ok());
            bytes.push(byte.ok_or_else(|| ParseIdError { hex: hex.clone() })?);
        }
        Ok(Self::from_bytes(&bytes))
    }
}
