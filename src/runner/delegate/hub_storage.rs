//! What the daemon keeps on disk of its delegates' work: leases, pins, logs and returned files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;

use super::attachments::roots;
use super::scheduler::Pin;
use super::task::Lease;
use crate::engine::{AttemptId, WorkspaceId};
use crate::runner::bundle::{self, Durability};
use crate::system::files::{create_parent, open_to_append, read_json, write_durably};
use crate::system::state_folder::StateFolder;

/// A little more than a delegate's own limit on a log.
const MAX_LOG_BYTES: u64 = 65 << 20;

pub(super) struct HubStorage {
    folder: StateFolder,
}

impl HubStorage {
    pub fn new(folder: StateFolder) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &StateFolder {
        &self.folder
    }

    fn lease_file(&self, id: AttemptId) -> PathBuf {
        self.folder.attempt(id).join("lease")
    }

    pub fn load_lease(&self, id: AttemptId) -> Option<Lease> {
        read_json(&self.lease_file(id))
    }

    pub fn save_lease(&self, id: AttemptId, lease: &Lease) -> io::Result<()> {
        write_durably(&self.lease_file(id), &json!(lease).to_string())
    }

    fn pins_file(&self, workspace: WorkspaceId) -> PathBuf {
        self.folder.attempts().join(workspace.to_string())
    }

    pub fn load_pins(&self, workspace: WorkspaceId) -> Option<Vec<Pin>> {
        read_json(&self.pins_file(workspace))
    }

    pub fn save_pins(&self, workspace: WorkspaceId, pins: &[Pin]) -> io::Result<()> {
        write_durably(&self.pins_file(workspace), &json!(pins).to_string())
    }

    pub fn remove_pins(&self, workspace: WorkspaceId) {
        let _ = fs::remove_file(self.pins_file(workspace));
    }

    pub fn log_length(&self, id: AttemptId) -> u64 {
        fs::metadata(self.folder.log(id)).map_or(0, |metadata| metadata.len())
    }

    /// Returns the log, for the caller to sync.
    pub fn append_to_log(&self, id: AttemptId, bytes: &[u8]) -> io::Result<File> {
        let path = self.folder.log(id);
        create_parent(&path)?;
        let mut log = open_to_append(&path)?;
        log.write_all(bytes)?;
        Ok(log)
    }

    /// Adds the bytes that start at `offset` of the delegate's log, without those that were sent before. Returns
    /// `None`, and adds nothing, if they would leave a gap.
    pub fn receive_log(&self, id: AttemptId, lease: &Lease, offset: u64, bytes: &[u8]) -> io::Result<Option<File>> {
        let length = self.log_length(id);
        let received = length.saturating_sub(lease.log_start);
        let Some(repeated) = received.checked_sub(offset) else { return Ok(None) };
        let new_bytes = if length < MAX_LOG_BYTES { bytes.get(repeated as usize..).unwrap_or_default() } else { &[] };
        self.append_to_log(id, new_bytes).map(Some)
    }

    /// Merges an archive of the files at `paths`, and notes in the lease that both sides now have the same.
    pub fn receive_files(&self, id: AttemptId, lease: &mut Lease, paths: &[PathBuf], archive: &[u8]) -> io::Result<()> {
        lease.synced_files =
            bundle::merge(archive, &roots(&self.folder, paths), &lease.synced_files, Durability::Synced)?;
        self.save_lease(id, lease)
    }
}
