//! Lists a source whenever it may have changed: on a file event, when asked, and by polling.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};

use super::{Listing, Source, SourceError, WatchedRefs};
use crate::daemon::record::branch::DEFAULT_BRANCH;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

/// Asks for a listing now. Requests that arrive during a listing are served by a single further listing.
#[derive(Clone)]
pub struct Waker(SyncSender<()>);

impl Waker {
    pub fn wake(&self) {
        let _ = self.0.try_send(());
    }
}

/// Starts a thread that hands listings to `deliver` for as long as that returns true.
pub fn watch(
    source: Source,
    poll: Duration,
    deliver: impl FnMut(Result<Listing, SourceError>) -> bool + Send + 'static,
) -> std::io::Result<Waker> {
    let (sender, wake_ups) = mpsc::sync_channel(1);
    let waker = Waker(sender);
    let file_events = FileEvents { waker: waker.clone(), folders: Vec::new(), watcher: None };
    std::thread::Builder::new()
        .name("source".into())
        .spawn(move || keep_listing(source, poll, &wake_ups, file_events, deliver))?;
    Ok(waker)
}

/// Lists the source, waits for a wake-up or the next poll, and lists it again, until `deliver` returns false.
fn keep_listing(
    mut source: Source,
    poll: Duration,
    wake_ups: &Receiver<()>,
    mut file_events: FileEvents,
    mut deliver: impl FnMut(Result<Listing, SourceError>) -> bool,
) {
    let mut failures = 0;
    loop {
        let listing = source.list();
        failures = if listing.is_ok() { 0 } else { failures + 1 };
        if !deliver(listing) {
            return;
        }
        file_events.follow(&source);
        // Backing off spares a remote that is in trouble. A local source needs no sparing.
        let is_local = source.path().is_some();
        let pause = if is_local { poll } else { back_off(poll, failures) };
        if wake_ups.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            // Each poll opens the repository again, in case it was replaced without a file event.
            source.local.close();
        }
    }
}

/// Doubles the pause after each failure, up to 32 polls or five minutes.
fn back_off(poll: Duration, failures: u32) -> Duration {
    let doublings = failures.saturating_sub(1).min(5);
    let longest = LONGEST_BACK_OFF.max(poll);
    poll.saturating_mul(1 << doublings).min(longest)
}

/// Asks for a listing when the files of a local source change.
struct FileEvents {
    waker: Waker,
    folders: Vec<WatchedFolder>,
    /// Events come for as long as this is kept.
    watcher: Option<RecommendedWatcher>,
}

#[derive(PartialEq)]
struct WatchedFolder {
    path: PathBuf,
    mode: RecursiveMode,
    /// Changes when the folder is replaced, which ends its watch.
    inode: u64,
}

impl FileEvents {
    /// Starts a new watch if the source's folders are no longer the ones that are watched.
    fn follow(&mut self, source: &Source) {
        let folders = folders_to_watch(source);
        if folders.is_empty() || folders == self.folders {
            return;
        }
        self.watcher = start_watcher(source, &folders, self.waker.clone());
        self.folders = folders;
        // A commit may have come between the listing and the watch.
        self.waker.wake();
    }
}

fn folders_to_watch(source: &Source) -> Vec<WatchedFolder> {
    let Some(path) = source.path() else { return Vec::new() };
    let Ok(path) = std::path::absolute(path) else { return Vec::new() };
    let mut wanted = Vec::new();
    // The parent shows when the source itself is replaced, as a git-sync link is.
    if let Some(parent) = path.parent() {
        wanted.push((parent.to_owned(), RecursiveMode::NonRecursive));
    }
    wanted.extend(source.local.folders_to_watch());

    let mut existing = Vec::new();
    for (path, mode) in wanted {
        if let Ok(metadata) = path.metadata() {
            existing.push(WatchedFolder { path, mode, inode: metadata.ino() });
        }
    }
    existing
}

/// Starts to watch folders. A failure is only logged, as polling still finds every commit.
fn start_watcher(source: &Source, folders: &[WatchedFolder], waker: Waker) -> Option<RecommendedWatcher> {
    let source_name = source.path().and_then(|path| path.file_name().map(OsStr::to_owned));
    let refs = source.config.refs.clone();
    let handler = move |event: notify::Result<notify::Event>| {
        if may_show_a_commit(&event, source_name.as_deref(), &refs) {
            waker.wake();
        }
    };
    let mut watcher = match notify::recommended_watcher(handler) {
        Ok(watcher) => watcher,
        Err(error) => {
            warn_of_polling(&error);
            return None;
        }
    };
    for folder in folders {
        if let Err(error) = watcher.watch(&folder.path, folder.mode) {
            warn_of_polling(&error);
        }
    }
    Some(watcher)
}

fn warn_of_polling(error: &notify::Error) {
    tracing::warn!("cannot watch for commits, so they are found by polling: {error}");
}

/// Tells whether a file event calls for a listing. An error does, as events may have been lost.
///
/// `source_name` is the last part of the source's path. An event for that name means that the source may have been
/// replaced.
fn may_show_a_commit(event: &notify::Result<notify::Event>, source_name: Option<&OsStr>, refs: &WatchedRefs) -> bool {
    let Ok(event) = event else { return true };
    // Listing the refs reads them, and must not cause another listing.
    if event.kind.is_access() {
        return false;
    }
    let is_the_source = |path: &Path| Some(path.file_name().unwrap_or_default()) == source_name;
    let holds_watched_refs = |path: &Path| holds_refs(path) && !is_the_records_ref(path, refs);
    event.need_rescan() || event.paths.iter().any(|path| holds_watched_refs(path) || is_the_source(path))
}

/// Tells whether a path is the ref of the record's branch. belay moves that itself, and deploys nothing from it.
fn is_the_records_ref(path: &Path, refs: &WatchedRefs) -> bool {
    let branches = [Some(DEFAULT_BRANCH), refs.record_branch.as_deref()];
    branches
        .into_iter()
        .flatten()
        .any(|branch| refs.is_record(branch) && path.ends_with(format!("refs/heads/{branch}")))
}

/// Tells whether a path is a ref, or one of the files in which Git keeps refs. A lock file is neither.
fn holds_refs(path: &Path) -> bool {
    if path.extension().is_some_and(|extension| extension == "lock") {
        return false;
    }
    let name = path.file_name().unwrap_or_default();
    path.iter().any(|part| part == "refs") || ["HEAD", "packed-refs", "tables.list"].iter().any(|known| name == *known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_lengthen_the_pause_up_to_a_limit() {
        let pauses =
            |poll| [0, 1, 2, 3, 6, 900].map(|failures| back_off(Duration::from_secs(poll), failures).as_secs());
        assert_eq!(pauses(1), [1, 1, 2, 4, 32, 32]);
        assert_eq!(pauses(30), [30, 30, 60, 120, 300, 300]);
        assert_eq!(pauses(600), [600; 6]);
    }
}
