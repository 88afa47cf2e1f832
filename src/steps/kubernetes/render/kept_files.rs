//! Keeps, with each release, the files that its kustomizations have taken from a URL.
//!
//! A server need not go on serving what a release has pinned. Each release has its own copy, so retention and backups
//! treat the copy as they treat the release. Copies are encrypted, as such a file may hold a Secret.

use std::fs;
use std::io;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::base::snapshot::ObjectId;
use crate::engine::ReleaseId;
use crate::system::files::{entries, write_durably};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

const SUBFOLDER: &str = "downloads";
const DIGEST_PREFIX: &str = "sha256:";

/// The copies that a state folder has.
#[derive(Clone, Copy)]
pub struct KeptFiles<'a> {
    pub folder: &'a StateFolder,
    pub secret_store: &'a SecretStore,
    /// The release that is being made, if any.
    pub release: Option<ReleaseId>,
}

impl KeptFiles<'_> {
    /// Returns the content that has this digest, if any release has a copy that can be decrypted here.
    pub(super) fn read(&self, digest: &str) -> Option<Vec<u8>> {
        for path in copies_of(self.folder, digest) {
            if let Ok(sealed) = fs::read_to_string(path)
                && let Ok(encoded) = self.secret_store.unseal(&sealed)
                && let Ok(content) = BASE64_STANDARD.decode(encoded)
                && digest_of(&content) == digest
            {
                return Some(content);
            }
        }
        None
    }

    /// Gives the release that is being made a copy, unless it has one.
    pub(super) fn keep(&self, content: &[u8]) -> io::Result<()> {
        let Some(release) = self.release else { return Ok(()) };
        let path = copies_folder(self.folder, release).join(ObjectId::sha256(content).to_string());
        if path.exists() {
            return Ok(());
        }
        write_durably(&path, &self.secret_store.seal_record(&BASE64_STANDARD.encode(content))?)
    }
}

/// Returns what a file is pinned to.
pub(super) fn digest_of(content: &[u8]) -> String {
    format!("{DIGEST_PREFIX}{}", ObjectId::sha256(content))
}

pub fn copies_folder(folder: &StateFolder, release: ReleaseId) -> PathBuf {
    folder.release(release).join(SUBFOLDER)
}

/// Lists every release's copy of the file that `pin` is the digest of. Any other pin, such as a version, has none.
pub fn copies_of(folder: &StateFolder, pin: &str) -> impl Iterator<Item = PathBuf> {
    let mut candidates = Vec::new();
    if let Some(name) = pin.strip_prefix(DIGEST_PREFIX)
        && name.chars().all(|digit| digit.is_ascii_hexdigit())
    {
        candidates.extend(entries(folder.releases()).map(|release| release.path().join(SUBFOLDER).join(name)));
    }
    candidates.into_iter().filter(|path| path.is_file())
}
