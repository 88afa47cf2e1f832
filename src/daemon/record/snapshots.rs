//! Lists the files and folders of a snapshot, as the record keeps them.

use std::collections::HashSet;
use std::path::Path;

use crate::base::snapshot::{Entry, ObjectId, Tree};
use crate::model::entities::GitStore;

/// A file or a folder of a snapshot.
pub struct Object {
    pub id: ObjectId,
    /// Whether it is from a connector's repository. Those who read the record may have no right to that.
    pub is_private: bool,
}

/// Lists a snapshot's objects, without looking into a folder for which `is_known` holds.
pub fn objects_of(snapshot: &Tree, is_known: &dyn Fn(ObjectId) -> bool) -> Vec<Object> {
    let mounts = match snapshot.get(Path::new(GitStore::PARENT)) {
        Some(Entry::Folder(mounts)) => Some(mounts.id()),
        _ => None,
    };
    let mut objects = Vec::new();
    let mut visited = HashSet::new();
    let mut pending = vec![(snapshot, false)];
    while let Some((folder, is_private)) = pending.pop() {
        if is_known(folder.id()) || !visited.insert((folder.id(), is_private)) {
            continue;
        }
        objects.push(Object { id: folder.id(), is_private });
        for entry in folder.entries().values() {
            match entry {
                Entry::Folder(inner) => pending.push((inner, is_private || mounts == Some(inner.id()))),
                Entry::File(file) => objects.push(Object { id: file.id, is_private }),
                Entry::Link(_) | Entry::MissingSubmodule(_) => {}
            }
        }
    }
    objects
}
