//! Decides what a restore writes, gives back and deletes.
//!
//! Everything here is pure: it takes the inventory, the records and what has been read from the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::engine::ReleaseId;
use crate::model::manifest::Key;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::steps::kubernetes::strategies::colours::colour_of;

/// Tells the objects that the restored release did not have.
///
/// It is made before anything is written, and asked again afterwards, as writing changes the inventory.
pub struct Additions {
    restored: ReleaseId,
    recorded: BTreeSet<Key>,
    serving: BTreeSet<Key>,
    /// Whether the restored release pruned whatever it did not have.
    has_pruned: bool,
    /// Whether it is later than the last good release, as when a rollback is undone.
    goes_forward: bool,
    keeps_inherited: bool,
}

impl Additions {
    /// `record` is that of the release `restored`. `writer` is the release in whose name the step writes.
    pub fn since(inventory: &Inventory, record: &Record, restored: ReleaseId, writer: ReleaseId) -> Self {
        Self {
            restored,
            recorded: record.entries().iter().map(Entry::key).collect(),
            serving: record.entries().iter().filter(|entry| !entry.is_idle).map(Entry::key).collect(),
            has_pruned: record.is_exhaustive(),
            goes_forward: inventory.settled_release().is_some_and(|settled| settled < restored),
            // Only a rollback to one of the predecessor's own releases deletes what the predecessor added after it.
            keeps_inherited: !inventory.is_inherited(writer),
        }
    }

    pub fn contains(&self, item: &Item) -> bool {
        if item.is_inherited && self.keeps_inherited {
            return false;
        }
        let is_applied_since = item.last > self.restored;
        if item.part == Part::Colour && is_applied_since && !self.serving.contains(item.key()) {
            return true;
        }
        if self.recorded.contains(item.key()) {
            return false;
        }
        // The restored release pruned the object, and a rollback past that release has brought it back.
        let has_returned = self.has_pruned && (self.goes_forward || (item.part == Part::Main && is_applied_since));
        item.first > self.restored || has_returned
    }

    /// As [`Self::contains`], without the objects that were there before belay applied them.
    pub fn is_made_by_belay(&self, item: &Item) -> bool {
        self.contains(item) && !item.was_adopted
    }
}

/// Tells whether a release after `restored` took the object over, so that it is to be put back as it was found.
pub fn is_taken_over_since(item: &Item, record: &Record, restored: ReleaseId) -> bool {
    item.was_adopted && item.first > restored && !record.has(item.key())
}

/// The entries that a restore writes. A Service goes back to a colour only once that colour is ready.
#[derive(Default)]
pub struct Writes {
    pub first: Vec<Entry>,
    /// The Services that now select another colour.
    pub switches: Vec<Entry>,
}

impl Writes {
    /// `live_services` has those of the record's Services that are in the cluster.
    pub fn of(record: &Record, live_services: &BTreeMap<Key, Value>) -> Self {
        let mut writes = Self::default();
        for entry in record.entries().iter().filter(|entry| entry.is_kept_up()) {
            let live = live_services.get(&entry.key());
            if live.is_some_and(|live| colour_of(live) != colour_of(&entry.object.body)) {
                writes.switches.push(entry.clone());
            } else {
                writes.first.push(entry.clone());
            }
        }
        writes
    }
}

/// Lists the Helm releases to roll back. That of an idle colour stays as it is.
pub fn helm_releases(record: &Record) -> BTreeSet<HelmRelease> {
    record.entries().iter().filter(|entry| !entry.is_idle).filter_map(|entry| entry.helm.clone()).collect()
}

/// Makes `record` ignore the fields that a later release has left to someone else. Returns whether there were any.
pub fn keep_ignoring_fields(record: &mut Record, later: &Record) -> bool {
    let mut has_changed = false;
    for newer in later.entries().iter().filter(|entry| !entry.object.ignored_fields.is_empty()) {
        let Some(entry) = record.entry_mut(&newer.key()) else { continue };
        let known = entry.object.ignored_fields.len();
        for path in &newer.object.ignored_fields {
            entry.object.ignore(path);
        }
        has_changed |= entry.object.ignored_fields.len() > known;
    }
    has_changed
}
