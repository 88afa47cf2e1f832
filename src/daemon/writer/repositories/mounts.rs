//! Mounts the files of other repositories in a snapshot.
//!
//! A mount is a folder like any other, so it is fingerprinted, kept and rolled back with the rest.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::OtherRepositories;
use crate::base::snapshot::{Commit, Entry, File, ObjectId, Objects, RefName, Tree};
use crate::daemon::store::{Store, StoreError};
use crate::model::entities::GitStore;
use crate::model::plan::Revision;

/// Returns the folder that holds all of a snapshot's mounts.
pub fn mounts_of(tree: &Tree) -> Option<Entry> {
    tree.get(Path::new(GitStore::PARENT)).cloned()
}

/// Returns a commit and its files, with `mounts` in place of those that it has.
pub fn with_mounts(commit: Commit, tree: Arc<Tree>, mounts: Option<Entry>) -> (Commit, Arc<Tree>) {
    if mounts_of(&tree) == mounts {
        return (commit, tree);
    }
    let mut entries = tree.entries().clone();
    entries.remove(Path::new(GitStore::PARENT).as_os_str());
    if let Some(mounts) = mounts {
        entries.insert(GitStore::PARENT.into(), mounts);
    }
    let tree = Tree::new(entries);
    (Commit { tree: tree.id(), ..commit }, tree)
}

/// Returns `tip` with the other repositories as they were last seen, or `None` if it has them already.
///
/// Until a repository has answered, the files that `old` had of it stay.
pub(super) fn update(
    store: &Store,
    others: &OtherRepositories,
    name: &RefName,
    tip: &Revision,
    old: Option<&Revision>,
) -> Result<Option<Revision>, StoreError> {
    let old_repositories = old.map(|old| old.catalog.repositories()).unwrap_or_default();
    let mut entries = Vec::new();
    for (folder, repository) in tip.catalog.repositories() {
        let was_mounted = old_repositories.get(&folder).is_some_and(|earlier| earlier.key() == repository.key());
        let entry = if others.is_watched_repository(&repository) {
            // A store in the watched repository itself is a link back to the snapshot's root.
            Entry::Link("..".into())
        } else if let Some(files) = others.files(&repository) {
            Entry::Folder(files)
        } else if was_mounted && let Some(kept) = old.and_then(|old| old.catalog.tree.get(Path::new(&folder))) {
            kept.clone()
        } else {
            // An empty file stands for a repository that has not been read yet.
            Entry::File(File { id: ObjectId::sha256(b""), executable: false })
        };
        entries.push((folder.into(), entry));
    }
    let mounts = mounts_of(&Tree::from_paths(entries));
    let (commit, tree) = with_mounts(Commit::clone(&tip.commit), tip.catalog.tree.clone(), mounts);
    if tree == tip.catalog.tree {
        return Ok(None);
    }
    store.objects().import(&tree, Some(&tip.catalog.tree), &EmptyFile)?;
    Ok(Some(tip.next(commit, tree, Some(name), store)?))
}

/// Supplies the empty file. Everything else in a mount has been stored before the mount is made.
struct EmptyFile;

impl Objects for EmptyFile {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        if id == ObjectId::sha256(b"") { Ok(Vec::new()) } else { Err(io::ErrorKind::NotFound.into()) }
    }
}
