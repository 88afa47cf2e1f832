//! One repository's commits, each as the snapshot that a run would have had with it.
//!
//! The other repositories are held as the run has them, so that only this repository's changes show.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::base::snapshot::{Commit, CommitHeader, Entry, ObjectId, Objects, SeenCommit, Tree};
use crate::daemon::git::Reader;
use crate::daemon::store::Store;
use crate::daemon::writer::repositories::{mounts_of, with_mounts};
use crate::model::plan::Revision;

/// No walk through history visits more commits than this.
pub(super) const MOST_COMMITS: usize = 20_000;

/// What the changes are counted from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Start {
    /// Nothing has been deployed yet.
    Nothing,
    /// What is live: the commit of the watched repository that was deployed, and its stored snapshot. The snapshot can
    /// be read even if a force-push has taken the commit away.
    Live { commit: String, snapshot: ObjectId },
}

impl Start {
    pub fn at(live: Option<&Commit>) -> Self {
        match live {
            Some(commit) => Self::Live { commit: commit.id.clone(), snapshot: commit.tree },
            None => Self::Nothing,
        }
    }
}

/// A point in history that has files to compare.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Point {
    Commit(String),
    Start(Start),
    /// The run's own snapshot.
    Run(ObjectId),
}

/// Reads one repository's commits for one run.
pub(super) struct History<'a> {
    store: &'a Store,
    reader: Option<&'a dyn Reader>,
    /// The tips that belay has kept of a shallow clone, oldest first.
    seen: &'a [SeenCommit],
    /// The commit that the run deploys, read and planned.
    pub run_revision: &'a Arc<Revision>,
    /// For another repository than the watched one, its folder in a snapshot.
    pub mount: Option<String>,
    /// For another repository, its newest commit.
    newest: Option<&'a str>,
    /// A cache for [`Self::header`], by commit id.
    headers: RefCell<HashMap<String, Option<CommitHeader>>>,
}

impl<'a> History<'a> {
    pub fn of_watched_repository(
        store: &'a Store,
        reader: Option<&'a dyn Reader>,
        seen: &'a [SeenCommit],
        run_revision: &'a Arc<Revision>,
    ) -> Self {
        Self { store, reader, seen, run_revision, mount: None, newest: None, headers: RefCell::default() }
    }

    /// Reads the history of the repository that is mounted at `folder`.
    ///
    /// `source` is the repository's newest commit and its reader, once it has answered.
    pub fn of_other_repository(
        store: &'a Store,
        source: Option<(&'a str, &'a dyn Reader)>,
        folder: String,
        run_revision: &'a Arc<Revision>,
    ) -> Self {
        let (newest, reader) = source.unzip();
        Self { store, reader, seen: &[], run_revision, mount: Some(folder), newest, headers: RefCell::default() }
    }

    /// Returns the commit that the run has.
    ///
    /// A snapshot does not name the commit of a mounted repository, so that commit is found by its files.
    pub fn commit_of_run(&self) -> Option<String> {
        if self.mount.is_none() {
            return Some(self.run_revision.commit.id.clone());
        }
        let is_wanted =
            |id: &String| self.snapshot(&Point::Commit(id.clone())).as_ref() == Some(&self.run_revision.catalog.tree);
        self.ancestry(self.newest?).find(is_wanted)
    }

    /// Returns a commit's parents and authors, from the repository or else from the tips that belay has kept.
    pub fn header(&self, id: &str) -> Option<CommitHeader> {
        self.headers.borrow_mut().entry(id.to_owned()).or_insert_with(|| self.read_header(id)).clone()
    }

    fn read_header(&self, id: &str) -> Option<CommitHeader> {
        if let Some(reader) = self.reader
            && let Some(header) = reader.header(id)
        {
            return Some(header);
        }
        self.seen_tip(id)?.header.clone()
    }

    fn seen_tip(&self, id: &str) -> Option<&SeenCommit> {
        self.seen.iter().find(|seen| seen.id == id)
    }

    /// Tells whether a commit is in the repository, or among the tips that belay has kept.
    pub fn has(&self, id: &str) -> bool {
        self.header(id).is_some() || self.seen_tip(id).is_some()
    }

    /// Returns the tip that belay saw before this one. There may have been commits between them.
    pub fn previous_tip(&self, id: &str) -> Option<&str> {
        let position = self.seen.iter().position(|seen| seen.id == id)?;
        Some(&self.seen[position.checked_sub(1)?].id)
    }

    /// Lists a commit and its ancestors, nearest first.
    pub fn ancestry(&self, id: &str) -> impl Iterator<Item = String> {
        let mut pending = VecDeque::from([id.to_owned()]);
        let mut visited = HashSet::new();
        let next = move || {
            let id = pending.pop_front()?;
            for parent in self.header(&id).unwrap_or_default().parents {
                if visited.insert(parent.clone()) {
                    pending.push_back(parent);
                }
            }
            Some(id)
        };
        std::iter::from_fn(next).take(MOST_COMMITS)
    }

    /// Returns the snapshot that the run would have had with this repository at `point`, if that can be read.
    pub fn snapshot(&self, point: &Point) -> Option<Arc<Tree>> {
        let of_run = &self.run_revision.catalog.tree;
        let files = match point {
            Point::Run(_) => return Some(of_run.clone()),
            Point::Commit(id) if self.mount.is_none() && *id == self.run_revision.commit.id => {
                return Some(of_run.clone());
            }
            Point::Commit(id) => self.files_of_commit(id)?,
            Point::Start(Start::Nothing) => Tree::empty(),
            Point::Start(Start::Live { snapshot, .. }) => self.files_in_snapshot(*snapshot)?,
        };
        self.with_other_repositories(files)
    }

    /// Returns this repository's files at a commit, or `None` if they cannot be read.
    fn files_of_commit(&self, id: &str) -> Option<Arc<Tree>> {
        if let Some(seen) = self.seen_tip(id) {
            return self.stored_tree(seen.tree);
        }
        let reader = self.reader?;
        // A commit that has no header is missing from this clone.
        reader.header(id)?;
        match reader.commit(id) {
            Ok((_, files)) => Some(files),
            // The watched folder may not have been there yet.
            Err(error) if error.is_missing_folder() => Some(Tree::empty()),
            Err(_) => None,
        }
    }

    /// Returns this repository's part of a stored snapshot.
    fn files_in_snapshot(&self, snapshot: ObjectId) -> Option<Arc<Tree>> {
        let whole = self.stored_tree(snapshot)?;
        let Some(folder) = &self.mount else { return Some(whole) };
        match whole.get(Path::new(folder)) {
            Some(Entry::Folder(files)) => Some(files.clone()),
            _ => Some(Tree::empty()),
        }
    }

    fn stored_tree(&self, id: ObjectId) -> Option<Arc<Tree>> {
        Tree::load(id, self.store, Some(&self.run_revision.catalog.tree)).ok()
    }

    /// Makes a snapshot of this repository's `files`, and of every other repository as the run has it.
    fn with_other_repositories(&self, files: Arc<Tree>) -> Option<Arc<Tree>> {
        let of_run = &self.run_revision.catalog.tree;
        let Some(folder) = &self.mount else { return Some(replace_mounts(files, mounts_of(of_run))) };
        let Some(Entry::Folder(mounts)) = mounts_of(of_run) else { return None };
        let mut entries = mounts.entries().clone();
        entries.insert(Path::new(folder).file_name()?.to_owned(), Entry::Folder(files));
        Some(replace_mounts(of_run.clone(), Some(Entry::Folder(Tree::new(entries)))))
    }
}

/// Returns `files` with `mounts` as the folder that holds the other repositories.
fn replace_mounts(files: Arc<Tree>, mounts: Option<Entry>) -> Arc<Tree> {
    let (_, snapshot) = with_mounts(Commit::without_history("", files.id()), files, mounts);
    snapshot
}

/// Reads from the store, and from the repository what the store lacks.
impl Objects for History<'_> {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let stored = self.store.read(id);
        if stored.is_err()
            && let Some(reader) = self.reader
        {
            return reader.read(id);
        }
        stored
    }
}
