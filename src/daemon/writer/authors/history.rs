//! One repository's commits, each as the snapshot that a run would have had with it.
//!
//! The other repositories are held as the run has them, so that only this one's changes show.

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
    Live {
        commit: String,
        snapshot: ObjectId,
    },
}

impl Start {
    pub fn at(live: Option<&Commit>) -> Self {
        live.map_or(Self::Nothing, |commit| Self::Live { commit: commit.id.clone(), snapshot: commit.tree })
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
    /// The tips that belay has kept of a shallow clone.
    seen: &'a [SeenCommit],
    pub run: &'a Arc<Revision>,
    /// For another repository than the watched one, its folder in a snapshot.
    pub mount: Option<String>,
    newest: Option<&'a str>,
    headers: RefCell<HashMap<String, Option<CommitHeader>>>,
}

impl<'a> History<'a> {
    pub fn of_source(
        store: &'a Store,
        reader: Option<&'a dyn Reader>,
        seen: &'a [SeenCommit],
        run: &'a Arc<Revision>,
    ) -> Self {
        Self { store, reader, seen, run, mount: None, newest: None, headers: RefCell::default() }
    }

    /// `source` is the repository's newest commit and its reader, once it has answered.
    pub fn of_other_repository(
        store: &'a Store,
        source: Option<(&'a str, &'a dyn Reader)>,
        folder: String,
        run: &'a Arc<Revision>,
    ) -> Self {
        let (newest, reader) = source.unzip();
        Self { store, reader, seen: &[], run, mount: Some(folder), newest, headers: RefCell::default() }
    }

    /// Returns the commit that the run has. A snapshot does not name the commit of a mounted repository,
    /// so that commit is found by its files.
    pub fn commit_of_run(&self) -> Option<String> {
        if self.mount.is_none() {
            return Some(self.run.commit.id.clone());
        }
        let is_wanted =
            |id: &String| self.snapshot(&Point::Commit(id.clone())).as_ref() == Some(&self.run.catalog.tree);
        self.ancestry(self.newest?).find(is_wanted)
    }

    pub fn header(&self, id: &str) -> Option<CommitHeader> {
        let read = || {
            let from_source = self.reader.and_then(|reader| reader.header(id));
            from_source.or_else(|| self.seen.iter().find(|seen| seen.id == id)?.header.clone())
        };
        self.headers.borrow_mut().entry(id.to_owned()).or_insert_with(read).clone()
    }

    pub fn has(&self, id: &str) -> bool {
        self.header(id).is_some() || self.seen.iter().any(|seen| seen.id == id)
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

    /// Returns `None` if the files cannot be read.
    pub fn snapshot(&self, point: &Point) -> Option<Arc<Tree>> {
        let own = &self.run.catalog.tree;
        let stored = |id| Tree::load(id, self.store, Some(own)).ok();
        let files = match point {
            Point::Run(_) => return Some(own.clone()),
            Point::Start(Start::Nothing) => Tree::empty(),
            Point::Start(Start::Live { snapshot, .. }) => {
                let whole = stored(*snapshot)?;
                match self.mount.as_ref().map(|folder| whole.get(Path::new(folder))) {
                    None => whole.clone(),
                    Some(Some(Entry::Folder(files))) => files.clone(),
                    Some(_) => Tree::empty(),
                }
            }
            Point::Commit(id) if self.mount.is_none() && *id == self.run.commit.id => return Some(own.clone()),
            Point::Commit(id) => match self.seen.iter().find(|seen| seen.id == *id) {
                Some(seen) => stored(seen.tree)?,
                None => {
                    let reader = self.reader?;
                    reader.header(id)?;
                    match reader.commit(id) {
                        Ok((_, files)) => files,
                        // The watched folder may not have been there yet.
                        Err(error) if error.is_missing_folder() => Tree::empty(),
                        Err(_) => return None,
                    }
                }
            },
        };
        let (files, wanted) = match &self.mount {
            None => (files, mounts_of(own)),
            Some(folder) => {
                let Some(Entry::Folder(all)) = mounts_of(own) else { return None };
                let mut entries = all.entries().clone();
                entries.insert(Path::new(folder).file_name()?.to_owned(), Entry::Folder(files));
                (own.clone(), Some(Entry::Folder(Tree::new(entries))))
            }
        };
        Some(with_mounts(Commit::without_history("", files.id()), files, wanted).1)
    }
}

impl Objects for History<'_> {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        match (self.store.read(id), self.reader) {
            (Err(_), Some(reader)) => reader.read(id),
            (stored, _) => stored,
        }
    }
}
