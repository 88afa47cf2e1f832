//! Gathers what a delegate has to tell its daemon in one call: logs, changed files and reports.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use super::attachments::{pack, roots};
use super::protocol::{Bytes, Progress, Work};
use super::starter::ReturnedFiles;
use crate::engine::{AttemptId, Report, Stall};
use crate::runner::AttemptUpdate;
use crate::runner::bundle::Digest;
use crate::system::state_folder::StateFolder;

/// A call carries this much log at most. It also takes no more archives once it has this much of those.
const CALL_BUDGET_BYTES: u64 = 2 << 20;

/// What a delegate knows of one of its attempts.
pub(super) struct AttemptState {
    /// As the daemon last had it.
    pub work: Work,
    stall: Option<Stall>,
    report: Option<Report>,
    /// What the daemon is known to have of the returned files.
    pub synced_files: Option<Digest>,
}

impl AttemptState {
    pub fn new(work: Work) -> Self {
        Self { work, stall: None, report: None, synced_files: None }
    }

    pub fn has_ended(&self) -> bool {
        self.report.is_some()
    }

    pub fn apply(&mut self, update: AttemptUpdate) {
        match update {
            AttemptUpdate::Report(report) => {
                self.report = Some(report);
                // The files always go with the report.
                self.synced_files = None;
            }
            AttemptUpdate::Stall(stall) => self.stall = stall,
            // They are still on the delegate.
            AttemptUpdate::ChangedFiles => {}
        }
    }
}

/// The progress that goes into one call.
#[derive(Default)]
pub(super) struct ProgressBatch {
    pub progress: Vec<Progress>,
    /// The digests of the archives in `progress`. They count as synced once the daemon has answered.
    pub sent_files: Vec<(AttemptId, Digest)>,
    /// Whether something did not fit, so that the next call should follow at once.
    pub has_more: bool,
    log_bytes: u64,
    archive_bytes: u64,
}

impl ProgressBatch {
    /// `returned` is `None` until the attempt has started.
    pub fn add(&mut self, folder: &StateFolder, state: &mut AttemptState, returned: Option<&ReturnedFiles>) {
        let id = state.work.attempt;
        let offset = state.work.log_length;
        let mut log = Vec::new();
        // Until the attempt has started, a log of this name is another attempt's.
        if returned.is_some() {
            let _ = self.read_log(folder, id, offset, &mut log);
        }
        self.log_bytes += log.len() as u64;

        // The files and the report wait until all of the log has been sent.
        let has_room = self.log_bytes < CALL_BUDGET_BYTES && self.archive_bytes < CALL_BUDGET_BYTES;
        let mut files = None;
        let mut report = None;
        if has_room {
            if let Some(returned) = returned
                && (state.has_ended() || !returned.is_of_script)
            {
                files = self.pack_if_changed(folder, state, returned);
            }
            report.clone_from(&state.report);
        } else {
            self.has_more = true;
        }
        let lease = state.work.lease.clone();
        let stall = state.stall.clone();
        self.progress.push(Progress { attempt: id, lease, offset, log: Bytes(log), files, stall, report });
    }

    fn read_log(&self, folder: &StateFolder, id: AttemptId, offset: u64, log: &mut Vec<u8>) -> io::Result<()> {
        let mut file = File::open(folder.log(id))?;
        file.seek(SeekFrom::Start(offset))?;
        file.take(CALL_BUDGET_BYTES - self.log_bytes).read_to_end(log)?;
        Ok(())
    }

    /// A step that has succeeded fails after all if its files cannot be sent.
    fn pack_if_changed(
        &mut self,
        folder: &StateFolder,
        state: &mut AttemptState,
        returned: &ReturnedFiles,
    ) -> Option<Bytes> {
        let (archive, digest) = match pack(&roots(folder, &returned.paths), 1) {
            Ok(packed) => packed,
            Err(error) => {
                if matches!(state.report, Some(Report::Succeeded(_))) {
                    let message = format!("ended, but its release's files cannot be sent: {error}");
                    state.report = Some(Report::Failed(message.into(), BTreeMap::new()));
                }
                return None;
            }
        };
        if state.synced_files.as_ref() == Some(&digest) {
            return None;
        }
        self.archive_bytes += archive.0.len() as u64;
        self.sent_files.push((state.work.attempt, digest));
        Some(archive)
    }
}
