//! How two catalogs differ, and whether that changes the answers that a [`super::CatalogReader`] gave.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::reader::{Read, Reads};
use super::{Catalog, Key, Slot};
use crate::base::snapshot::{Lookup, TreeDiff};
use crate::model::entities::{Entity, Kind, Pipeline, SETTINGS_FILE, unscoped};

/// The kinds of entity that linking copies into a pipeline.
const LINKED_KINDS: [Kind; 4] = [Kind::Pipeline, Kind::Template, Kind::InputSet, Kind::Trigger];

/// The difference between a catalog and one that was loaded with its help, and so shares its unchanged entities.
pub struct CatalogDiff<'a> {
    old: &'a Catalog,
    new: &'a Catalog,
    tree: TreeDiff,
    /// The kinds of which any entity differs.
    kinds: BTreeSet<Kind>,
    /// Whether overrides differ that name no service, or that are broken.
    has_changed_common_overrides: bool,
    /// The names that the other changed overrides give their services, with and without a scope.
    overridden_services: HashSet<&'a str>,
    has_changed_loose_files: bool,
    has_changed_repositories: OnceCell<bool>,
    /// The answers so far, as thousands of jobs may have read the same.
    lookups: RefCell<HashMap<Lookup, bool>>,
    shared_reads: RefCell<HashMap<*const Read, bool>>,
}

impl<'a> CatalogDiff<'a> {
    /// Returns `None` for a change whose effects reads do not record. Then everything has to be planned again.
    pub fn between(old: &'a Catalog, new: &'a Catalog) -> Option<Self> {
        let tree = TreeDiff::between(&old.tree, &new.tree);
        if has_unrecorded_effects(old, new, &tree) {
            return None;
        }
        let broken_overrides = |catalog: &'a Catalog| catalog.broken(Kind::Overrides);
        let mut diff = Self {
            old,
            new,
            kinds: BTreeSet::new(),
            has_changed_common_overrides: broken_overrides(old).ne(broken_overrides(new)),
            overridden_services: HashSet::new(),
            has_changed_loose_files: !Arc::ptr_eq(&old.loose, &new.loose),
            has_changed_repositories: OnceCell::new(),
            lookups: RefCell::default(),
            shared_reads: RefCell::default(),
            tree,
        };
        diff.compare_slots();
        // A slot has a pipeline as it is once linked, which may hide an edit that matters to one that chains it.
        for path in &diff.tree.files {
            for file in old.files.get(path).into_iter().chain(new.files.get(path)) {
                diff.kinds.extend(file.documents.iter().map(|document| document.kind));
            }
        }
        Some(diff)
    }

    /// Walks the slots of both catalogs side by side, in the order of their keys.
    fn compare_slots(&mut self) {
        let mut old_slots = self.old.slots().iter().peekable();
        for (key, slot) in self.new.slots() {
            while let Some((removed, old_slot)) = old_slots.next_if(|(old_key, _)| *old_key < key) {
                self.note_change(removed, old_slot);
            }
            match old_slots.next_if(|(old_key, _)| *old_key == key) {
                Some((_, old_slot)) if is_same(old_slot, slot) => {}
                Some((_, old_slot)) => {
                    self.note_change(key, old_slot);
                    self.note_change(key, slot);
                }
                None => self.note_change(key, slot),
            }
        }
        for (removed, old_slot) in old_slots {
            self.note_change(removed, old_slot);
        }
    }

    fn note_change(&mut self, key: &Key, slot: &'a Slot) {
        self.kinds.insert(key.kind);
        if key.kind != Kind::Overrides {
            return;
        }
        if let Ok(Entity::Overrides(overrides)) = &slot.entity
            && let Some(service) = &overrides.service
        {
            self.overridden_services.extend([service.text.as_str(), unscoped(&service.text)]);
        } else {
            self.has_changed_common_overrides = true;
        }
    }

    /// Tells whether `old` and `new`, each from its own catalog and linked with the same inputs, are the same pipeline.
    pub fn is_same_pipeline(&self, old: &Arc<Pipeline>, new: &Arc<Pipeline>) -> bool {
        if Arc::ptr_eq(old, new) {
            return true;
        }
        old.written.is_same_source(&new.written)
            && old.written.found_ids == new.written.found_ids
            && LINKED_KINDS.iter().all(|kind| !self.kinds.contains(kind))
    }

    /// Tells whether the new catalog would answer any of these reads of the old one differently.
    pub fn affects(&self, reads: &Reads) -> bool {
        reads.0.iter().any(|read| self.affects_read(read))
    }

    fn affects_read(&self, read: &Read) -> bool {
        #[cfg(test)]
        if super::overlooked::includes(read) {
            return false;
        }
        match read {
            Read::Path(lookup) => self.affects_lookup(lookup),
            Read::Entity(kind, name) => self.kinds.contains(kind) && !self.finds_same_entity(*kind, name),
            Read::AllOf(kind) => self.kinds.contains(kind),
            Read::CommonOverrides => self.has_changed_common_overrides,
            Read::OverridesFor(service) => self.overridden_services.contains(&**service),
            Read::Repositories => {
                *self.has_changed_repositories.get_or_init(|| self.old.repositories() != self.new.repositories())
            }
            Read::LooseFiles => self.has_changed_loose_files,
            Read::EveryFile => self.old.tree != self.new.tree,
            Read::Shared(reads) => self.affects_shared(reads),
        }
    }

    fn affects_lookup(&self, lookup: &Lookup) -> bool {
        if !self.tree.may_change(lookup) {
            return false;
        }
        *self.lookups.borrow_mut().entry(lookup.clone()).or_insert_with(|| self.tree.changes(lookup))
    }

    fn affects_shared(&self, reads: &Reads) -> bool {
        let address = reads.0.as_ptr();
        if let Some(is_affected) = self.shared_reads.borrow().get(&address) {
            return *is_affected;
        }
        let is_affected = self.affects(reads);
        self.shared_reads.borrow_mut().insert(address, is_affected);
        is_affected
    }

    fn finds_same_entity(&self, kind: Kind, name: &str) -> bool {
        match (self.old.find(kind, name), self.new.find(kind, name)) {
            (Some((old_key, old)), Some((new_key, new))) => old_key == new_key && is_same(old, new),
            (None, None) => true,
            _ => false,
        }
    }
}

/// Tells whether a commit changes anything that a reader gives out without a record.
fn has_unrecorded_effects(old: &Catalog, new: &Catalog, tree: &TreeDiff) -> bool {
    let decides_how_files_are_read = |path: &Path| path == Path::new(SETTINGS_FILE) || path.ends_with(".gitattributes");
    // For example, a file stops being an entity when a service names it as a manifest.
    let has_changed_its_role = |path: &Path| !tree.contains(path);
    tree.has_changed_links
        || tree.files.iter().any(|path| decides_how_files_are_read(path))
        || old.entity_files.difference(&new.entity_files).into_iter().any(has_changed_its_role)
        || !old.broken_health_checks().is_empty()
        || !new.broken_health_checks().is_empty()
}

fn is_same(old: &Slot, new: &Slot) -> bool {
    match (&old.entity, &new.entity) {
        (Ok(old), Ok(new)) => old.is_same_definition(new),
        (Err(old), Err(new)) => old == new,
        _ => false,
    }
}
