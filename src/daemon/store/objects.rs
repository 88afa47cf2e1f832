//! belay's own copy of snapshots, which no force-push or `git gc` can take away.

use std::io;

use super::sql::Sql;
use super::unused_objects::RecentImports;
use super::{Result, Store};
use crate::base::snapshot::{Entry, ObjectId, Objects, Tree};

pub struct ObjectTable<'a> {
    pub(super) sql: &'a Sql,
    pub(super) recent_imports: &'a RecentImports,
}

impl ObjectTable<'_> {
    pub fn contains(&self, id: ObjectId) -> Result<bool> {
        let found = self.sql.value::<bool>("SELECT 1 FROM objects WHERE id = ?", [id.as_bytes()])?;
        Ok(found.is_some())
    }

    /// Copies in whatever of `tree` is not stored yet.
    ///
    /// `stored` is a tree that is known to be stored. The entries that the two trees share need not be looked up.
    ///
    /// The contents of files are read from `source`. If that fails, the error is
    /// [`StoreError::Files`](super::StoreError::Files).
    pub fn import(&self, tree: &Tree, stored: Option<&Tree>, source: &dyn Objects) -> Result<()> {
        self.recent_imports.record(tree.id());
        self.copy_folder(tree, stored, source)
    }

    /// Stores a folder after everything in it, so a folder that is stored is always complete.
    fn copy_folder(&self, folder: &Tree, stored: Option<&Tree>, source: &dyn Objects) -> Result<()> {
        if self.contains(folder.id())? {
            return Ok(());
        }
        for (name, entry) in folder.entries() {
            let stored_entry = stored.and_then(|stored| stored.entries().get(name));
            if stored_entry == Some(entry) {
                continue;
            }
            match (entry, stored_entry) {
                (Entry::Folder(inner), Some(Entry::Folder(old))) => self.copy_folder(inner, Some(old), source)?,
                (Entry::Folder(inner), _) => self.copy_folder(inner, None, source)?,
                (Entry::File(file), _) => self.copy_file(file.id, source)?,
                // These are whole in their folder's own bytes.
                (Entry::Link(_) | Entry::MissingSubmodule(_), _) => {}
            }
        }
        self.insert(folder.id(), &folder.encode())
    }

    fn copy_file(&self, id: ObjectId, source: &dyn Objects) -> Result<()> {
        if self.contains(id)? {
            return Ok(());
        }
        self.insert(id, &source.read(id)?)
    }

    fn insert(&self, id: ObjectId, bytes: &[u8]) -> Result<()> {
        self.sql.execute("INSERT OR IGNORE INTO objects VALUES (?, ?)", [id.as_bytes(), bytes])
    }
}

impl Objects for ObjectTable<'_> {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        match self.sql.value("SELECT bytes FROM objects WHERE id = ?", [id.as_bytes()]) {
            Ok(Some(bytes)) => Ok(bytes),
            Ok(None) => Err(io::Error::other(format!("the object {id} is missing from the state database"))),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

/// Lets a whole connection be handed to code that only reads snapshots, such as the runner.
impl Objects for Store {
    fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        self.objects().read(id)
    }
}
