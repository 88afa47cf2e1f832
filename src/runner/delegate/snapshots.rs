//! Brings snapshots to a delegate. A commit costs what it changed.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, io};

use super::Link;
use super::link::Cut;
use super::protocol::{Bytes, Fetch, FetchObjects};
use crate::base::snapshot::{Entry, ObjectId, Objects, Tree};
use crate::base::sync::lock;
use crate::runner::remove_all;

const LARGEST_BATCH: usize = 8 << 20;
/// After this many, a delegate that is idle starts afresh.
const MOST_SNAPSHOTS: usize = 200;

/// Lists what `base` lacks, each folder after what is in it.
fn missing(tree: &Arc<Tree>, base: Option<&Arc<Tree>>, ids: &mut Vec<ObjectId>) {
    for (name, entry) in tree.entries() {
        match (entry, base.and_then(|base| base.entries().get(name))) {
            (entry, Some(old)) if entry == old => {}
            (Entry::Folder(inner), Some(Entry::Folder(old))) => missing(inner, Some(old), ids),
            (Entry::Folder(inner), _) => missing(inner, None, ids),
            (Entry::File(file), _) => ids.push(file.id),
            _ => {}
        }
    }
    ids.push(tree.id());
}

/// Returns the next objects of a snapshot. Its root comes last.
pub fn batch(objects: &dyn Objects, request: &FetchObjects) -> io::Result<Vec<(ObjectId, Bytes)>> {
    let base = request.base.and_then(|base| Tree::load(base, objects, None).ok());
    let (mut ids, mut size) = (Vec::new(), 0);
    missing(&Tree::load(request.snapshot, objects, base.as_ref())?, base.as_ref(), &mut ids);
    let mut batch = Vec::new();
    for id in ids.into_iter().skip(request.skip) {
        let bytes = objects.read(id)?;
        size += bytes.len();
        batch.push((id, Bytes(bytes)));
        if size > LARGEST_BATCH {
            break;
        }
    }
    Ok(batch)
}

/// A file for each object. Nothing in it is kept across a start, so nothing has to be flushed.
#[derive(Clone)]
pub(super) struct Cache {
    folder: PathBuf,
    /// The snapshots that are whole, oldest first.
    whole: Arc<Mutex<Vec<ObjectId>>>,
}

impl Objects for Cache {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        fs::read(self.folder.join(id.to_string()))
    }
}

impl Cache {
    pub fn new(folder: PathBuf) -> io::Result<Self> {
        remove_all(&folder).map(|()| Self { folder, whole: Arc::default() })
    }

    pub fn fetch(&self, link: &Link, of: impl Fn() -> Fetch, snapshot: ObjectId) -> Result<(), Cut> {
        let (mut whole, mut skip) = (lock(&self.whole), 0);
        fs::create_dir_all(&self.folder)?;
        while !whole.contains(&snapshot) {
            let request = FetchObjects { of: of(), snapshot, base: whole.last().copied(), skip };
            let batch: Vec<(ObjectId, Bytes)> = link.fetch("objects", &request)?;
            if batch.is_empty() {
                return Err(Cut::Passing("a snapshot came incomplete".to_owned()));
            }
            skip += batch.len();
            for (id, bytes) in batch {
                let (path, unfinished) = (self.folder.join(id.to_string()), self.folder.join("new"));
                fs::write(&unfinished, bytes.0).and_then(|()| fs::rename(&unfinished, path))?;
                whole.extend((id == snapshot).then_some(id));
            }
        }
        Ok(())
    }

    /// Only for when no attempt is held.
    pub fn trim(&self) {
        if let Some(mut whole) = self.whole.try_lock().ok().filter(|whole| whole.len() > MOST_SNAPSHOTS) {
            whole.clear();
            let _ = remove_all(&self.folder);
        }
    }
}
