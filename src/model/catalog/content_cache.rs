//! Caches what is learnt from the content of files, so each is read once for as long as commits keep using it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use crate::base::snapshot::{Entry, File, ObjectId, Objects, Placeholder, Tree, TreeDiff};
use crate::base::sync::lock;
use crate::model::manifest::FileReferences;

type ReferencesByPath = HashMap<PathBuf, (ObjectId, Arc<FileReferences>)>;
type PlaceholdersByContent = HashMap<ObjectId, Option<Placeholder>>;

/// The `earlier_` fields hold what the previous snapshot was asked about. An answer that this snapshot does not need
/// is not passed on, so the cache cannot grow without end.
#[derive(Debug, Default)]
pub(super) struct ContentCache {
    references: Mutex<ReferencesByPath>,
    earlier_references: ReferencesByPath,
    placeholders: Mutex<PlaceholdersByContent>,
    earlier_placeholders: PlaceholdersByContent,
    uses_lfs: OnceLock<bool>,
}

impl ContentCache {
    /// Starts the cache of the snapshot that follows `previous`.
    pub fn after(previous: &Self, diff: &TreeDiff) -> Self {
        let earlier_placeholders = lock(&previous.placeholders).clone();
        let earlier_references = lock(&previous.references).clone();
        let has_same_attributes = !diff.files.iter().any(|path| path.ends_with(".gitattributes"));
        let uses_lfs = if has_same_attributes { previous.uses_lfs.clone() } else { OnceLock::new() };
        Self { earlier_references, earlier_placeholders, uses_lfs, ..Self::default() }
    }

    pub fn file_references(&self, path: &Path, file: File, objects: &dyn Objects) -> Arc<FileReferences> {
        if let Some((_, references)) = lock(&self.references).get(path) {
            return references.clone();
        }
        let references = match self.earlier_references.get(path) {
            Some((content, references)) if *content == file.id => references.clone(),
            _ => Arc::new(FileReferences::read(path, &objects.read(file.id).unwrap_or_default())),
        };
        lock(&self.references).insert(path.into(), (file.id, references.clone()));
        references
    }

    pub fn placeholder(&self, file: File, objects: &dyn Objects) -> Option<Placeholder> {
        if let Some(placeholder) = lock(&self.placeholders).get(&file.id) {
            return *placeholder;
        }
        let placeholder = match self.earlier_placeholders.get(&file.id) {
            Some(placeholder) => *placeholder,
            None => Placeholder::of(&objects.read(file.id).ok()?),
        };
        lock(&self.placeholders).insert(file.id, placeholder);
        placeholder
    }

    pub fn uses_lfs(&self, tree: &Tree, objects: &dyn Objects) -> bool {
        *self.uses_lfs.get_or_init(|| has_lfs_attribute(tree, objects))
    }
}

fn has_lfs_attribute(tree: &Tree, objects: &dyn Objects) -> bool {
    let mut is_found = false;
    tree.walk(&mut |path, entry| {
        if let Entry::File(file) = entry
            && path.ends_with(".gitattributes")
        {
            let bytes = objects.read(file.id).unwrap_or_default();
            is_found |= String::from_utf8_lossy(&bytes).contains("filter=lfs");
        }
    });
    is_found
}
