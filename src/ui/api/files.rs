//! Reads attempts' files, which needs no turn of the writer.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::store::StateFolder;
use crate::daemon::writer::Handle;
use crate::engine::{AttemptId, RunId};
use crate::system::access::Principal;

pub const LARGEST_LOG_CHUNK: u64 = 1 << 20;

#[derive(Default)]
pub struct LogPart {
    pub start: u64,
    pub bytes: Vec<u8>,
}

pub fn attempt_of(run: RunId, attempt: &str) -> Result<AttemptId, Rejection> {
    attempt.parse::<AttemptId>().ok().filter(|id| id.workspace.job.run == run).ok_or_else(|| {
        RejectionCode::NotFound
            .because(format!("run {run} has no such attempt"), "each step of the run names its `attempt`")
    })
}

pub async fn visible_attempt(
    handle: &Handle,
    who: Principal,
    run: RunId,
    attempt: &str,
) -> Result<AttemptId, Rejection> {
    let id = attempt_of(run, attempt)?;
    if !who.reaches(None) {
        handle.read(move |world| world.check_visible(id.workspace.job, &who)).await?;
    }
    Ok(id)
}

pub async fn off_thread<T: Send + 'static>(
    read: impl FnOnce() -> Result<T, Rejection> + Send + 'static,
) -> Result<T, Rejection> {
    tokio::task::spawn_blocking(read).await.map_err(|_| Rejection::after_panic())?
}

/// `choose` is given the log's size. A log that is not there yet is empty.
pub fn read_log(
    folder: &StateFolder,
    id: AttemptId,
    choose: impl FnOnce(u64) -> Range<u64>,
) -> Result<LogPart, Rejection> {
    let mut part = LogPart::default();
    let read = std::fs::File::open(folder.log(id)).and_then(|mut file| {
        let size = file.metadata()?.len();
        let range = choose(size);
        part.start = file.seek(SeekFrom::Start(range.start.min(size)))?;
        file.take(range.end.saturating_sub(range.start)).read_to_end(&mut part.bytes)
    });
    match read {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(RejectionCode::Unavailable
            .because(format!("cannot read the log: {error}"), "check the permissions of the state folder")),
        _ => Ok(part),
    }
}
