//! A repository's files at one moment, as an immutable tree addressed by content.
//!
//! Unchanged folders are shared between snapshots, so comparing two costs what changed.
//! Nothing here knows whether the files came from Git, a folder or the store.

mod commit;
mod diff;
mod encoding;
mod filter;
mod id;
#[cfg(test)]
pub mod memory;
mod pattern;
mod placeholder;
mod select;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use commit::{Commit, CommitHeader, RefName, SeenCommit, short};
pub use diff::{Lookup, TreeDiff};
pub use filter::{Filter, NameFilter};
pub use id::{ObjectId, ParseIdError};
pub use pattern::{PathError, Pattern};
pub use placeholder::Placeholder;
pub use select::{Files, SelectFiles};

/// Where the bytes of files are kept.
pub trait Objects {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>>;

    /// Returns a way to the same bytes that another thread can use meanwhile, if there is one.
    fn for_another_thread(&self) -> Option<Box<dyn Objects + Send + '_>> {
        None
    }
}

/// Lets threads share objects that need no handle for each.
pub struct Borrowed<'a, T>(pub &'a T);

impl<T: Objects> Objects for Borrowed<'_, T> {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        self.0.read(id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct File {
    pub id: ObjectId,
    pub executable: bool,
}

/// What a name in a folder stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File(File),
    Link(PathBuf),
    Folder(Arc<Tree>),
    /// A submodule whose commit could not be read. A submodule that could be read is a `Folder`.
    MissingSubmodule(ObjectId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Link,
    Folder,
    MissingSubmodule,
}

impl Entry {
    pub fn kind(&self) -> EntryKind {
        match self {
            Self::File(_) => EntryKind::File,
            Self::Link(_) => EntryKind::Link,
            Self::Folder(_) => EntryKind::Folder,
            Self::MissingSubmodule(_) => EntryKind::MissingSubmodule,
        }
    }

    fn as_folder(&self) -> Option<&Tree> {
        match self {
            Self::Folder(tree) => Some(tree),
            _ => None,
        }
    }
}

/// A folder. Its id is the hash of everything in it, so two trees with one id are equal.
#[derive(Debug, Eq)]
pub struct Tree {
    id: ObjectId,
    entries: BTreeMap<OsString, Entry>,
    complete: bool,
    /// Whether there is a link or a missing submodule anywhere inside.
    has_links: bool,
}

impl PartialEq for Tree {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Tree {
    pub fn new(entries: BTreeMap<OsString, Entry>) -> Arc<Self> {
        let complete = entries.values().all(|entry| match entry {
            Entry::Folder(tree) => tree.complete,
            Entry::MissingSubmodule(_) => false,
            Entry::File(_) | Entry::Link(_) => true,
        });
        let has_links = entries.values().any(|entry| match entry {
            Entry::Folder(tree) => tree.has_links,
            Entry::Link(_) | Entry::MissingSubmodule(_) => true,
            Entry::File(_) => false,
        });
        Arc::new(Self { id: ObjectId::sha256(&encoding::encode(&entries)), entries, complete, has_links })
    }

    pub fn empty() -> Arc<Self> {
        Self::new(BTreeMap::new())
    }

    /// Builds the folders that hold the given entries.
    pub fn from_paths(paths: impl IntoIterator<Item = (PathBuf, Entry)>) -> Arc<Self> {
        let mut entries = BTreeMap::new();
        let mut folders: BTreeMap<OsString, Vec<(PathBuf, Entry)>> = BTreeMap::new();
        for (path, entry) in paths {
            let mut parts = path.iter();
            let Some(first) = parts.next() else { continue };
            let rest = parts.as_path();
            if rest.as_os_str().is_empty() {
                entries.insert(first.to_owned(), entry);
            } else {
                folders.entry(first.to_owned()).or_default().push((rest.into(), entry));
            }
        }
        for (name, inside) in folders {
            entries.insert(name, Entry::Folder(Self::from_paths(inside)));
        }
        Self::new(entries)
    }

    pub fn id(&self) -> ObjectId {
        self.id
    }

    pub fn entries(&self) -> &BTreeMap<OsString, Entry> {
        &self.entries
    }

    /// Tells whether every submodule inside could be read.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Looks up a path without following links.
    pub fn get(&self, path: &Path) -> Option<&Entry> {
        let mut folder = self;
        for name in path.parent()? {
            folder = folder.subfolder(name)?.as_ref();
        }
        folder.entries.get(path.file_name()?)
    }

    fn subfolder(&self, name: &OsStr) -> Option<&Arc<Self>> {
        match self.entries.get(name)? {
            Entry::Folder(tree) => Some(tree),
            _ => None,
        }
    }

    /// Tells whether there is a link or a missing submodule on the way to a path, at it, or below it.
    pub fn has_links_at(&self, path: &Path) -> bool {
        let mut folder = self;
        for name in path {
            if !folder.has_links {
                return false;
            }
            match folder.entries.get(name) {
                Some(Entry::Folder(inner)) => folder = inner,
                Some(Entry::Link(_) | Entry::MissingSubmodule(_)) => return true,
                Some(Entry::File(_)) | None => return false,
            }
        }
        folder.has_links
    }

    /// Lists the paths of the links, without entering the folders that have none.
    pub fn links(&self) -> Vec<PathBuf> {
        let mut links = Vec::new();
        if !self.has_links {
            return links;
        }
        for (name, entry) in &self.entries {
            match entry {
                Entry::Link(_) => links.push(name.into()),
                Entry::Folder(inner) => links.extend(inner.links().iter().map(|link| Path::new(name).join(link))),
                Entry::File(_) | Entry::MissingSubmodule(_) => {}
            }
        }
        links
    }

    /// Visits everything that is not a folder, in path order, without following links.
    pub fn walk(&self, visit: &mut impl FnMut(&Path, &Entry)) {
        self.walk_below(&mut PathBuf::new(), visit);
    }

    fn walk_below(&self, path: &mut PathBuf, visit: &mut impl FnMut(&Path, &Entry)) {
        for (name, entry) in &self.entries {
            path.push(name);
            match entry {
                Entry::Folder(inner) => inner.walk_below(path, visit),
                _ => visit(path, entry),
            }
            path.pop();
        }
    }
}

/// Shows a path as text. Paths that are not UTF-8 are escaped, so no two look the same.
pub fn path_text(path: &Path) -> String {
    match path.to_str() {
        Some(text) => text.to_owned(),
        None => path.as_os_str().as_encoded_bytes().escape_ascii().to_string(),
    }
}
