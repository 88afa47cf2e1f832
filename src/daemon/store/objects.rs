//! belay's own copy of snapshots, which no force-push or gc can take away.

use std::io;

use super::{Result, Store};
use crate::base::snapshot::{Entry, ObjectId, Objects, Tree};

impl Store {
    /// Copies in whatever of `tree` is not stored yet. `stored` is a tree that is known to be,
    /// which spares looking up the entries that the two share.
    pub fn import(&self, tree: &Tree, stored: Option<&Tree>, source: &dyn Objects) -> Result<()> {
        self.imported.borrow_mut().iter_mut().for_each(|imported| imported.push(tree.id()));
        self.copy(tree, stored, source)
    }

    fn copy(&self, tree: &Tree, stored: Option<&Tree>, source: &dyn Objects) -> Result<()> {
        if self.has(tree.id())? {
            return Ok(());
        }
        for (name, entry) in tree.entries() {
            match (entry, stored.and_then(|stored| stored.entries().get(name))) {
                (entry, Some(old)) if entry == old => {}
                (Entry::Folder(inner), Some(Entry::Folder(old))) => self.copy(inner, Some(old), source)?,
                (Entry::Folder(inner), _) => self.copy(inner, None, source)?,
                (Entry::File(file), _) if !self.has(file.id)? => self.put(file.id, &source.read(file.id)?)?,
                _ => {}
            }
        }
        self.put(tree.id(), &tree.encode())
    }

    pub fn has(&self, id: ObjectId) -> Result<bool> {
        Ok(self.value::<bool>("SELECT 1 FROM objects WHERE id = ?", [id.as_bytes()])?.is_some())
    }

    fn put(&self, id: ObjectId, bytes: &[u8]) -> Result<()> {
        self.write("INSERT OR IGNORE INTO objects VALUES (?, ?)", [id.as_bytes(), bytes])
    }
}

impl Objects for Store {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let bytes = self.value("SELECT bytes FROM objects WHERE id = ?", [id.as_bytes()]).map_err(io::Error::other)?;
        bytes.ok_or_else(|| io::Error::other(format!("the object {id} is missing from the state database")))
    }
}
