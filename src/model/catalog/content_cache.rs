//! Knows which files are placeholders, reading each file once for as long as commits keep using it.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use super::Catalog;
use crate::base::snapshot::{Entry, File, ObjectId, Objects, Placeholder};
use crate::base::sync::lock;

type ByContent = HashMap<ObjectId, Option<Placeholder>>;

#[derive(Debug, Default)]
pub(super) struct Placeholders {
    known: Mutex<ByContent>,
    /// Those that the last snapshot was asked about.
    earlier: ByContent,
    uses_lfs: OnceLock<bool>,
}

impl Placeholders {
    pub fn after(previous: &Self) -> Self {
        Self { earlier: lock(&previous.known).clone(), ..Self::default() }
    }
}

impl Catalog {
    pub fn placeholder(&self, file: File, objects: &dyn Objects) -> Option<Placeholder> {
        let mut known = lock(&self.placeholders.known);
        if let Some(found) = known.get(&file.id) {
            return *found;
        }
        let found = match self.placeholders.earlier.get(&file.id) {
            Some(found) => *found,
            None => Placeholder::of(&objects.read(file.id).ok()?),
        };
        known.insert(file.id, found);
        found
    }

    /// Tells whether any `.gitattributes` sends files through Git LFS. If none does, whole folders need not be read.
    pub fn uses_lfs(&self, objects: &dyn Objects) -> bool {
        *self.placeholders.uses_lfs.get_or_init(|| {
            let mut uses_lfs = false;
            self.tree.walk(&mut |path, entry| {
                if let Entry::File(file) = entry
                    && path.ends_with(".gitattributes")
                {
                    let bytes = objects.read(file.id).unwrap_or_default();
                    uses_lfs |= String::from_utf8_lossy(&bytes).contains("filter=lfs");
                }
            });
            uses_lfs
        })
    }
}
