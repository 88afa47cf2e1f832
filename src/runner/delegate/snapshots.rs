//! Brings snapshots to a delegate. Only the objects that the delegate's last snapshot lacks are sent.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use super::link::{Link, LinkError};
use super::protocol::{Bytes, Fetch, FetchObjects};
use crate::base::snapshot::{Entry, ObjectId, Objects, Tree};
use crate::base::sync::lock;
use crate::runner::remove_all;

const BATCH_BYTES: usize = 8 << 20;
/// With more snapshots than this, a delegate that is idle empties its cache.
const MAX_SNAPSHOTS: usize = 200;

/// On the daemon, returns the next objects of a snapshot. The snapshot's root comes last.
pub fn batch(objects: &dyn Objects, request: &FetchObjects) -> io::Result<Vec<(ObjectId, Bytes)>> {
    let base = request.base.and_then(|base| Tree::load(base, objects, None).ok());
    let snapshot = Tree::load(request.snapshot, objects, base.as_ref())?;
    let mut missing = Vec::new();
    list_missing(&snapshot, base.as_deref(), &mut missing);

    let mut batch = Vec::new();
    let mut size = 0;
    for id in missing.into_iter().skip(request.skip) {
        let bytes = objects.read(id)?;
        size += bytes.len();
        batch.push((id, Bytes(bytes)));
        if size > BATCH_BYTES {
            break;
        }
    }
    Ok(batch)
}

/// Lists what `base` lacks, each folder after what is in it.
fn list_missing(tree: &Tree, base: Option<&Tree>, missing: &mut Vec<ObjectId>) {
    for (name, entry) in tree.entries() {
        let old_entry = base.and_then(|base| base.entries().get(name));
        if old_entry == Some(entry) {
            continue;
        }
        match (entry, old_entry) {
            (Entry::Folder(inner), Some(Entry::Folder(old))) => list_missing(inner, Some(old), missing),
            (Entry::Folder(inner), _) => list_missing(inner, None, missing),
            (Entry::File(file), _) => missing.push(file.id),
            _ => {}
        }
    }
    missing.push(tree.id());
}

/// A delegate's objects, with a file for each. Nothing here is kept across a start, so nothing has to be synced.
#[derive(Clone)]
pub(super) struct SnapshotCache {
    folder: PathBuf,
    /// The snapshots whose objects are all here, oldest first.
    complete: Arc<Mutex<Vec<ObjectId>>>,
}

impl Objects for SnapshotCache {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        fs::read(self.folder.join(id.to_string()))
    }
}

impl SnapshotCache {
    pub fn new(folder: PathBuf) -> io::Result<Self> {
        remove_all(&folder)?;
        Ok(Self { folder, complete: Arc::default() })
    }

    /// Fetches a snapshot unless it is here. `work` names the attempt that entitles the delegate to it.
    pub fn fetch(&self, link: &Link, work: &Fetch, snapshot: ObjectId) -> Result<(), LinkError> {
        let mut complete = lock(&self.complete);
        fs::create_dir_all(&self.folder)?;
        let mut received = 0;
        while !complete.contains(&snapshot) {
            let request = FetchObjects { of: work.clone(), snapshot, base: complete.last().copied(), skip: received };
            let batch: Vec<(ObjectId, Bytes)> = link.fetch("objects", &request)?;
            if batch.is_empty() {
                return Err(LinkError::Transient("a snapshot came incomplete".to_owned()));
            }
            received += batch.len();
            for (id, bytes) in batch {
                self.write(id, &bytes.0)?;
                if id == snapshot {
                    complete.push(id);
                }
            }
        }
        Ok(())
    }

    fn write(&self, id: ObjectId, bytes: &[u8]) -> io::Result<()> {
        let unfinished = self.folder.join("new");
        fs::write(&unfinished, bytes)?;
        fs::rename(&unfinished, self.folder.join(id.to_string()))
    }

    /// Empties a cache that has grown large. Call this only while the delegate has no attempt.
    pub fn trim(&self) {
        if let Ok(mut complete) = self.complete.try_lock()
            && complete.len() > MAX_SNAPSHOTS
        {
            complete.clear();
            let _ = remove_all(&self.folder);
        }
    }
}
