//! Lists a source whenever it may have changed: on a file event, when asked, and by polling.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

use notify::{RecursiveMode, Watcher};

use super::{Listing, Source, SourceError};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

/// Asks for a listing now. Requests that arrive during one are served by a single further listing.
#[derive(Clone)]
pub struct Waker(SyncSender<()>);

impl Waker {
    pub fn wake(&self) {
        let _ = self.0.try_send(());
    }
}

/// Starts a thread that hands listings to `deliver` for as long as that returns true.
pub fn watch(
    mut source: Source,
    poll: Duration,
    mut deliver: impl FnMut(Result<Listing, SourceError>) -> bool + Send + 'static,
) -> std::io::Result<Waker> {
    let (sender, wakes) = mpsc::sync_channel(1);
    let waker = Waker(sender);
    let own_waker = waker.clone();
    std::thread::Builder::new().name("source".into()).spawn(move || {
        let mut watcher = None;
        let mut failures = 0;
        loop {
            let listing = source.list();
            failures = if listing.is_ok() { 0 } else { failures + 1 };
            if !deliver(listing) {
                return;
            }
            let folders = folders_to_watch(&source);
            if watcher.as_ref().is_none_or(|(watched, _)| *watched != folders) && !folders.is_empty() {
                watcher = Some((folders.clone(), file_watcher(&source, &folders, own_waker.clone())));
                // A commit may have come between the listing and the watch.
                own_waker.wake();
            }
            let pause = if source.path().is_some() { poll } else { back_off(poll, failures) };
            if wakes.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                source.local.close();
            }
        }
    })?;
    Ok(waker)
}

/// Doubles the pause after each failure, up to 32 polls or five minutes.
fn back_off(poll: Duration, failures: u32) -> Duration {
    poll.saturating_mul(1 << failures.saturating_sub(1).min(5)).min(LONGEST_BACK_OFF.max(poll))
}

/// A folder, whether to watch below it, and its inode, which tells when it has been replaced.
type Watched = (std::path::PathBuf, bool, u64);

fn folders_to_watch(source: &Source) -> Vec<Watched> {
    let Some(path) = source.path().and_then(|path| std::path::absolute(path).ok()) else { return Vec::new() };
    let parent = path.parent().map(|parent| (parent.to_owned(), false));
    let folders = parent.into_iter().chain(source.local.folders_to_watch());
    let inode = |folder: &Path| folder.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata));
    folders.filter_map(|(folder, below)| inode(&folder).map(|inode| (folder, below, inode))).collect()
}

fn file_watcher(source: &Source, folders: &[Watched], waker: Waker) -> Option<notify::RecommendedWatcher> {
    let own_name = source.path().and_then(|path| path.file_name().map(ToOwned::to_owned));
    let matters = move |path: &std::path::PathBuf| {
        let name = path.file_name().unwrap_or_default();
        let is_ref = path.iter().any(|part| part == "refs")
            || ["HEAD", "packed-refs", "tables.list"].iter().any(|known| name == *known);
        is_ref && path.extension().is_none_or(|end| end != "lock") || Some(name) == own_name.as_deref()
    };
    let handler = move |event: notify::Result<notify::Event>| {
        // Listing the refs reads them, and must not cause another listing.
        if event.is_err()
            || event
                .is_ok_and(|event| !event.kind.is_access() && (event.need_rescan() || event.paths.iter().any(&matters)))
        {
            waker.wake();
        }
    };
    let warn = |error: notify::Error| tracing::warn!("cannot watch for commits, so they are found by polling: {error}");
    let mut watcher = notify::recommended_watcher(handler).map_err(warn).ok()?;
    for (folder, below, _) in folders {
        watcher
            .watch(folder, if *below { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive })
            .unwrap_or_else(warn);
    }
    Some(watcher)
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
