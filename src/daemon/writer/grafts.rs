//! Puts other repositories into a snapshot.
//!
//! A graft is a folder like any other, so it is fingerprinted, kept and rolled back with the rest.

use std::path::Path;
use std::sync::Arc;

use super::core::Core;
use crate::base::snapshot::{Commit, Entry, File, ObjectId, RefName, Tree};
use crate::daemon::store::StoreError;
use crate::model::entities::GitStore;
use crate::model::plan::Revision;

pub(super) fn grafts(tree: &Tree) -> Option<Entry> {
    tree.get(Path::new(GitStore::PARENT)).cloned()
}

pub(super) fn with_grafts(commit: Commit, tree: Arc<Tree>, wanted: Option<Entry>) -> (Commit, Arc<Tree>) {
    if grafts(&tree) == wanted {
        return (commit, tree);
    }
    let mut entries = tree.entries().clone();
    entries.remove(Path::new(GitStore::PARENT).as_os_str());
    entries.extend(wanted.map(|entry| (GitStore::PARENT.into(), entry)));
    let tree = Tree::new(entries);
    (Commit { tree: tree.id(), ..commit }, tree)
}

impl Core {
    /// Returns the revision with the other repositories as they were last seen, if it lacks any of that.
    /// Until one has answered, what `old` had of it stays.
    pub fn regraft(
        &self,
        name: &RefName,
        tip: &Revision,
        old: Option<&Revision>,
    ) -> Result<Option<Revision>, StoreError> {
        let (store, earlier) = (&self.world.store, old.map(|old| old.catalog.repositories()).unwrap_or_default());
        let entries = tip.catalog.repositories().into_iter().map(|(folder, repository)| {
            let seen = self.others.files(&repository).map(Entry::Folder);
            let is_same = earlier.get(&folder).is_some_and(|earlier| earlier.key() == repository.key());
            let kept = old.filter(|_| is_same).and_then(|old| old.catalog.tree.get(Path::new(&folder)).cloned());
            let own = self.is_watched(&repository).then(|| Entry::Link("..".into()));
            let unread = Entry::File(File { id: ObjectId::sha256(b""), executable: false });
            (folder.into(), own.or(seen).or(kept).unwrap_or(unread))
        });
        let wanted = grafts(&Tree::from_paths(Vec::from_iter(entries)));
        let (commit, tree) = with_grafts(Commit::clone(&tip.commit), tip.catalog.tree.clone(), wanted);
        if tree == tip.catalog.tree {
            return Ok(None);
        }
        store.import(&tree, Some(&tip.catalog.tree), &EmptyFile)?;
        Ok(Some(tip.next(commit, tree, Some(name), store)?))
    }
}

/// All else in a graft has been stored before it is made.
struct EmptyFile;

impl crate::base::snapshot::Objects for EmptyFile {
    fn read(&self, id: ObjectId) -> std::io::Result<Vec<u8>> {
        (id == ObjectId::sha256(b"")).then(Vec::new).ok_or_else(|| std::io::ErrorKind::NotFound.into())
    }
}
