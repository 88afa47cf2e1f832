//! Finds and deletes the objects of snapshots that nothing refers to any more.
//!
//! The search is slow, so it runs on a second connection while the writer carries on. A snapshot that the writer
//! imports meanwhile may share objects that the search has found unused. So the writer records its imports during a
//! search, and spares their objects when it deletes.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::Result;
use super::objects::ObjectTable;
use crate::base::snapshot::{Entry, ObjectId, Tree};

/// The tables and columns whose JSON may hold a commit.
const COLUMNS_WITH_COMMITS: [(&str, &str); 5] =
    [("runs", "origin"), ("jobs", "data"), ("releases", "data"), ("refs", "data"), ("fingerprints", "data")];
/// What comes before the id of a commit's snapshot, wherever the commit is stored.
const SNAPSHOT_FIELD: &str = "\"tree\":\"";

/// The snapshots that have been imported since a search began. `None` while there is no search.
#[derive(Default)]
pub(super) struct RecentImports(RefCell<Option<Vec<ObjectId>>>);

impl RecentImports {
    pub fn record(&self, snapshot: ObjectId) {
        if let Some(snapshots) = self.0.borrow_mut().as_mut() {
            snapshots.push(snapshot);
        }
    }

    fn start(&self) {
        self.0.replace(Some(Vec::new()));
    }

    fn stop(&self) {
        self.0.take();
    }

    fn snapshots(&self) -> Vec<ObjectId> {
        self.0.borrow().clone().unwrap_or_default()
    }
}

pub struct UnusedObjects<'a> {
    pub(super) objects: ObjectTable<'a>,
}

impl UnusedObjects<'_> {
    /// From now until [`Self::stop_watching_imports`], no object of a newly imported snapshot is deleted.
    pub fn watch_imports(&self) {
        self.objects.recent_imports.start();
    }

    pub fn stop_watching_imports(&self) {
        self.objects.recent_imports.stop();
    }

    /// Lists the objects that no stored record and none of `roots` leads to, each folder before what is in it.
    ///
    /// `roots` are the snapshots that are in use although no row names them. Call [`Self::watch_imports`] on the
    /// writer's connection first. Call this on another connection, as it opens a transaction of its own.
    pub fn find(&self, roots: Vec<ObjectId>) -> Result<Vec<ObjectId>> {
        let sql = self.objects.sql;
        sql.begin()?;
        let mut snapshots = self.snapshots_in_records()?;
        snapshots.extend(roots);
        let used = self.reachable_from(snapshots)?;
        // A folder is stored after its contents, so newest first lists it before them. Deleting in that order keeps
        // every stored folder complete, even if the deleting stops halfway.
        let mut ids: Vec<ObjectId> = sql.rows("SELECT id FROM objects ORDER BY rowid DESC", [], |row| {
            Ok(ObjectId::from_bytes(row.get_ref(0)?.as_blob()?))
        })?;
        sql.commit()?;
        ids.retain(|id| !used.contains(id));
        Ok(ids)
    }

    /// Deletes objects, except those that a recent import uses. Returns how many it has deleted.
    pub fn delete(&self, ids: &[ObjectId]) -> Result<usize> {
        let spared = self.reachable_from(self.objects.recent_imports.snapshots())?;
        let mut deleted = 0;
        for id in ids {
            if !spared.contains(id) {
                self.objects.sql.execute("DELETE FROM objects WHERE id = ?", [id.as_bytes()])?;
                deleted += 1;
            }
        }
        Ok(deleted)
    }

    /// Lists the snapshots of all stored commits, by searching the records' text instead of parsing it.
    fn snapshots_in_records(&self) -> Result<BTreeSet<ObjectId>> {
        let mut snapshots = BTreeSet::new();
        for (table, column) in COLUMNS_WITH_COMMITS {
            self.objects.sql.rows::<(), ()>(&format!("SELECT {column} FROM {table}"), [], |row| {
                snapshots.extend(snapshots_in(row.get_ref(0)?.as_str()?));
                Ok(())
            })?;
        }
        Ok(snapshots)
    }

    /// Lists every folder and file of some snapshots.
    fn reachable_from(&self, snapshots: impl IntoIterator<Item = ObjectId>) -> Result<HashSet<ObjectId>> {
        // The two sets stay apart, because a file may hold the very bytes of a folder. Having met that id as a file
        // does not mean that the folder has been looked into.
        let mut folders = HashSet::new();
        let mut files = HashSet::new();
        let mut previous_tree: Option<Arc<Tree>> = None;
        for snapshot in snapshots {
            if folders.contains(&snapshot) || !self.objects.contains(snapshot)? {
                continue;
            }
            let tree = Tree::load(snapshot, &self.objects, previous_tree.as_ref())?;
            collect_objects(&tree, &mut folders, &mut files);
            previous_tree = Some(tree);
        }
        folders.extend(files);
        Ok(folders)
    }
}

fn snapshots_in(json: &str) -> impl Iterator<Item = ObjectId> {
    json.split(SNAPSHOT_FIELD).skip(1).filter_map(|rest| {
        let id = rest.split('"').next()?;
        ObjectId::try_from(id.to_owned()).ok()
    })
}

/// Adds a tree's folders and files, without looking into a folder that is listed already.
fn collect_objects(tree: &Arc<Tree>, folders: &mut HashSet<ObjectId>, files: &mut HashSet<ObjectId>) {
    let mut pending = vec![tree];
    while let Some(folder) = pending.pop() {
        if !folders.insert(folder.id()) {
            continue;
        }
        for entry in folder.entries().values() {
            match entry {
                Entry::Folder(inner) => pending.push(inner),
                Entry::File(file) => {
                    files.insert(file.id);
                }
                Entry::Link(_) | Entry::MissingSubmodule(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::base::snapshot::memory::Memory;
    use crate::daemon::store::Store;

    #[test]
    fn a_snapshot_that_comes_in_during_a_search_keeps_the_old_objects_that_it_shares() {
        let store = Store::in_memory().unwrap();
        let objects = store.objects();
        let unused_objects = store.unused_objects();
        let mut memory = Memory::default();
        let kept = memory.add("#- a\nkept");
        let old = memory.add("#- d/b\nshared\n#- c\nunused");
        let new = memory.add("#- d/b\nshared\n#- c\nnew");
        objects.import(&kept, None, &memory).unwrap();
        objects.import(&old, None, &memory).unwrap();

        unused_objects.watch_imports();
        let unused = unused_objects.find(vec![kept.id()]).unwrap();
        objects.import(&new, None, &memory).unwrap();

        assert_eq!(unused.len(), 4);
        assert_eq!(unused[0], old.id());
        assert_eq!(unused_objects.delete(&unused).unwrap(), 2);
        let needed = unused_objects.reachable_from([kept.id(), new.id()]).unwrap();
        assert_eq!(needed.len(), 6);
        assert!(needed.iter().all(|id| objects.contains(*id).unwrap()));
        assert!(!objects.contains(old.id()).unwrap());
    }
}
