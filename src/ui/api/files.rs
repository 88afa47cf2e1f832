//! Reads the files that a step's attempt leaves, such as its log. That does not involve the writer's thread.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use crate::daemon::writer::Handle;
use crate::engine::{AttemptId, RunId};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::state_folder::StateFolder;

pub const LARGEST_LOG_CHUNK: u64 = 1 << 20;

/// Some consecutive bytes of a log.
#[derive(Default)]
pub struct LogPart {
    /// The offset of the first byte in the log.
    pub start: u64,
    pub bytes: Vec<u8>,
}

/// Parses an attempt's id, and checks that the attempt belongs to `run`.
pub fn attempt_of(run: RunId, attempt: &str) -> Result<AttemptId, Rejection> {
    match attempt.parse::<AttemptId>() {
        Ok(id) if id.workspace.job.run == run => Ok(id),
        _ => Err(RejectionCode::NotFound
            .because(format!("run {run} has no such attempt"), "each step of the run names its `attempt`")),
    }
}

/// Like [`attempt_of`], but also refuses an attempt in an environment that `who` may not see.
pub async fn visible_attempt(
    handle: &Handle,
    who: Principal,
    run: RunId,
    attempt: &str,
) -> Result<AttemptId, Rejection> {
    let id = attempt_of(run, attempt)?;
    let is_limited = !who.reaches(None);
    if is_limited {
        handle.read(move |daemon| daemon.seen_by(&who).check_job(id.workspace.job)).await?;
    }
    Ok(id)
}

/// Runs blocking work elsewhere, since one thread serves all requests.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Rejection> + Send + 'static,
) -> Result<T, Rejection> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Rejection::after_panic())?
}

/// Reads the range that `choose_range` picks, given the log's size. A log that does not exist yet is empty.
pub fn read_log(
    folder: &StateFolder,
    id: AttemptId,
    choose_range: impl FnOnce(u64) -> Range<u64>,
) -> Result<LogPart, Rejection> {
    match read_range(&folder.log(id), choose_range) {
        Ok(part) => Ok(part),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(LogPart::default()),
        Err(error) => Err(RejectionCode::Unavailable
            .because(format!("cannot read the log: {error}"), "check the permissions of the state folder")),
    }
}

fn read_range(path: &Path, choose_range: impl FnOnce(u64) -> Range<u64>) -> io::Result<LogPart> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let range = choose_range(size);
    let start = file.seek(SeekFrom::Start(range.start.min(size)))?;
    let mut bytes = Vec::new();
    file.take(range.end.saturating_sub(range.start)).read_to_end(&mut bytes)?;
    Ok(LogPart { start, bytes })
}
