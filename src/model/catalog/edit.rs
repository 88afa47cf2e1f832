//! Recognises the usual commit, which edits some services or their files and leaves the rest as it was.

use std::collections::HashSet;
use std::path::Path;

use super::Catalog;
use crate::base::snapshot::{File, ObjectId};
use crate::model::entities::{Kind, SETTINGS_FILE};

/// A change that adds and removes no file and no entity, and touches no entities other than services.
#[derive(Debug)]
pub struct Edit {
    /// The ids of the services whose definitions have changed.
    pub services: HashSet<String>,
    /// What the changed files held before. Unlike a path, this is the same through any link.
    replaced: HashSet<ObjectId>,
}

impl Edit {
    /// Returns `None` if the change is more than an edit.
    pub(super) fn between(old: &Catalog, new: &Catalog) -> Option<Self> {
        let replaced_files = new.tree.replaced_files(&old.tree)?;
        if !old.index.has_same_layout(&new.index) || old.entity_files != new.entity_files {
            return None;
        }
        // The kinds in a manifest can show a health check to be misspelt, and that stops other services too.
        if has_broken_health_check(old) || has_broken_health_check(new) {
            return None;
        }
        if replaced_files.contains_key(Path::new(SETTINGS_FILE)) {
            return None;
        }

        let mut services = HashSet::new();
        for path in replaced_files.keys() {
            let versions = old.files.get(path).into_iter().chain(new.files.get(path));
            for document in versions.flat_map(|file| &file.documents) {
                if document.kind != Kind::Service {
                    return None;
                }
                services.insert(document.id.clone());
            }
        }
        let replaced = replaced_files.values().map(|file| file.id).collect();
        Some(Self { services, replaced })
    }

    /// Tells whether the edit has replaced any of these files, which are from the snapshot before it.
    pub fn touches<'a>(&self, files: impl IntoIterator<Item = &'a File>) -> bool {
        files.into_iter().any(|file| self.replaced.contains(&file.id))
    }
}

fn has_broken_health_check(catalog: &Catalog) -> bool {
    catalog.broken(Kind::HealthCheck).next().is_some()
}
