//! A repository's files at one moment, as an immutable tree addressed by content.
//!
//! Unchanged folders are shared between snapshots, so comparing two costs what changed.
//! Nothing here knows whether the files came from Git, a folder or the store.

mod commit;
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
pub use filter::{Filter, NameFilter};
pub use id::{ObjectId, ParseIdError};
pub use pattern::{PathError, Pattern};
pub use placeholder::Placeholder;
pub use select::Files;

/// Where the bytes of files are kept.
pub trait Objects {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>>;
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

/// A folder. Its id is the hash of everything in it, so two trees with one id are equal.
#[derive(Debug, Eq)]
pub struct Tree {
    id: ObjectId,
    entries: BTreeMap<OsString, Entry>,
    complete: bool,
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
        Arc::new(Self { id: ObjectId::sha256(&encoding::encode(&entries)), entries, complete })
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

    /// Lists the files that were edited since `old`, as they were in `old`.
    ///
    /// Returns `None` if the trees differ in any other way, such as an added file or a changed link.
    pub fn replaced_files(&self, old: &Self) -> Option<Files> {
        if self.entries.len() != old.entries.len() {
            return None;
        }
        let mut files = Files::new();
        for ((name, entry), (old_name, old_entry)) in self.entries.iter().zip(&old.entries) {
            if name != old_name {
                return None;
            }
            if entry == old_entry {
                continue;
            }
            match (entry, old_entry) {
                (Entry::File(_), Entry::File(old_file)) => {
                    files.insert(name.into(), *old_file);
                }
                (Entry::Folder(folder), Entry::Folder(old_folder)) => {
                    for (path, old_file) in folder.replaced_files(old_folder)? {
                        files.insert(Path::new(name).join(path), old_file);
                    }
                }
                _ => return None,
            }
        }
        Some(files)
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
