//! Recognises the usual commit, which edits some services or their files, and so leaves the rest as it was.

use std::collections::HashSet;
use std::path::Path;

use super::Catalog;
use crate::base::snapshot::{File, ObjectId};
use crate::model::entities::{Kind, SETTINGS_FILE};

/// A change that adds and removes no file and no entity, and touches no entity but services.
#[derive(Debug)]
pub struct Edit {
    /// The ids of the services whose files have changed.
    pub services: HashSet<String>,
    /// What the changed files held before. Unlike a path, this is the same through any link.
    replaced: HashSet<ObjectId>,
}

impl Edit {
    pub(super) fn between(old: &Catalog, new: &Catalog) -> Option<Self> {
        let files = new.tree.replaced_files(&old.tree)?;
        let parsed = files.keys().flat_map(|path| [old, new].map(|catalog| catalog.parsed.get(path))).flatten();
        let documents = parsed.flat_map(|(_, file)| &file.documents);
        let services = documents.map(|document| (document.kind == Kind::Service).then(|| document.id.clone()));
        let [before, after] =
            [old, new].map(|catalog| catalog.slots.iter().map(|(key, slot)| (key, &slot.at.file, slot.entity.is_ok())));
        let is_alike = before.eq(after) && old.ids_by_name == new.ids_by_name && old.entity_files == new.entity_files;
        // The kinds in a manifest can show a health check to be misspelt, and that stops other services too.
        let is_alike = is_alike && [old, new].iter().all(|catalog| catalog.broken(Kind::HealthCheck).next().is_none());
        (is_alike && !files.contains_key(Path::new(SETTINGS_FILE))).then_some(())?;
        Some(Self {
            services: services.collect::<Option<_>>()?,
            replaced: files.values().map(|file| file.id).collect(),
        })
    }

    pub fn touches<'a>(&self, files: impl IntoIterator<Item = &'a File>) -> bool {
        files.into_iter().any(|file| self.replaced.contains(&file.id))
    }
}
