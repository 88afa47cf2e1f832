//! Lets a renamed target carry on with the objects that it had under its old name.
//!
//! The two names keep separate inventories, and the successor only reads its predecessor's. It may restore and
//! heal the predecessor's objects, and it takes over those that it deploys. It prunes none of the others, because
//! belay may have mistaken one service for another's successor. `belay remove` of the old name deletes those.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Inventory, Item, owner_name};
use crate::engine::{Launch, Release, ReleaseId, Role};
use crate::model::manifest::Key;
use crate::system::progress::Fallible;
use crate::system::state_folder::StateFolder;

/// A name that the target once had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Predecessor {
    owner: String,
    /// Its newest release at the rename. A later one means that the name is back in Git, as a target of its own.
    last: ReleaseId,
}

/// What the predecessors' inventories say. It is read anew for each step, and never stored.
#[derive(Clone, Debug, Default)]
pub(super) struct Inheritance {
    /// The predecessors that have not come back as targets of their own.
    retired: BTreeSet<String>,
    /// The predecessor that lists each object.
    owners: BTreeMap<Key, String>,
    /// The inherited releases that the step may restore.
    releases: BTreeSet<ReleaseId>,
    /// A predecessor that came with `--adopt`, and so has no inventory to list its objects.
    adopted: Option<String>,
}

impl Inventory {
    /// Loads the inventory of a step's target, with what the target has inherited.
    pub fn for_launch(folder: &StateFolder, launch: &Launch) -> Fallible<Self> {
        let target = launch.target().ok_or("it has no service")?;
        let mut inventory = Self::load(folder, &target)?;
        // Removing a target deletes only what is its own.
        if launch.role != Role::Remove {
            for release in launch.previous.iter().chain(&launch.live) {
                inventory.inherit(folder, release)?;
            }
            inventory.read_predecessors(folder)?;
        }
        Ok(inventory)
    }

    /// Loads the inventory of a release's target, with what the target has inherited.
    pub fn for_release(folder: &StateFolder, release: &Release) -> Fallible<Self> {
        let mut inventory = Self::load(folder, &release.target)?;
        inventory.inherit(folder, release)?;
        inventory.read_predecessors(folder)?;
        Ok(inventory)
    }

    /// Tells whether this target may take any object of `other`.
    pub fn is_successor_of(&self, other: &str) -> bool {
        self.inheritance.retired.contains(other)
    }

    pub fn former_names(&self) -> impl Iterator<Item = &str> {
        self.predecessors.iter().map(|predecessor| predecessor.owner.as_str())
    }

    pub fn was_named(&self, other: &str) -> bool {
        self.former_names().any(|name| name == other)
    }

    /// Returns the predecessor that has, or had, an object.
    fn former_owner(&self, key: &Key) -> Option<&str> {
        self.inheritance.owners.get(key).or(self.inheritance.adopted.as_ref()).map(String::as_str)
    }

    /// Tells whether `owner` is this target, or the predecessor that had the object.
    pub fn counts_as_own(&self, key: &Key, owner: &str) -> bool {
        owner == self.owner || self.former_owner(key) == Some(owner)
    }

    /// Tells whether a release was deployed under a former name.
    pub fn is_inherited(&self, release: ReleaseId) -> bool {
        self.inheritance.releases.contains(&release)
    }

    /// Says whose an object is once `release` has applied it. An inherited release leaves it with the predecessor, or
    /// gives it back, so that a rollback past a rename leaves everything as it was before the rename.
    pub fn owner_after(&self, release: ReleaseId, key: &Key, exists: bool) -> &str {
        match self.former_owner(key) {
            Some(former) if exists && self.is_inherited(release) => former,
            _ => &self.owner,
        }
    }

    /// Makes an inherited object this target's own.
    pub fn take_over(&mut self, key: &Key, by: ReleaseId) {
        if let Some(item) = self.item_mut(key) {
            item.is_inherited = false;
            item.last = by;
        }
    }

    /// If a release was deployed under another name, makes that name a predecessor.
    fn inherit(&mut self, folder: &StateFolder, release: &Release) -> Fallible<()> {
        let Some(target) = release.spec.target() else { return Ok(()) };
        let former = owner_name(&target);
        if former == self.owner || !release.spec.is_restorable() {
            return Ok(());
        }
        self.inheritance.releases.insert(release.id);
        let theirs = Self::of_owner(folder, &former)?;
        if theirs.is_none() {
            self.inheritance.adopted = Some(former.clone());
        }
        let is_known = self.predecessors.iter().any(|known| known.owner == former && known.last >= release.id);
        if !is_known {
            self.add_predecessor(theirs.unwrap_or(Self::empty(former)), release.id);
        }
        Ok(())
    }

    /// Adds the objects that the predecessors still list.
    pub fn read_predecessors(&mut self, folder: &StateFolder) -> Fallible<()> {
        // The latest name comes first, as it has the latest word on an object that several list.
        for predecessor in self.predecessors.clone() {
            let theirs = Self::of_owner(folder, &predecessor.owner)?.unwrap_or_default();
            if theirs.newest_release() <= predecessor.last {
                self.add_items_of(theirs);
                self.inheritance.retired.insert(predecessor.owner);
            }
        }
        Ok(())
    }

    /// Notes a new predecessor, and copies from it what rollbacks need.
    fn add_predecessor(&mut self, theirs: Self, release: ReleaseId) {
        let last = theirs.newest_release().max(release);
        if last > self.newest_release() {
            self.context = theirs.context;
            self.settled = theirs.settled;
            for chart in theirs.charts {
                let release = chart.release.clone();
                *self.chart_mut(&release) = chart;
            }
        }
        self.predecessors.retain(|known| known.owner != theirs.owner);
        self.predecessors.push(Predecessor { owner: theirs.owner, last });
        for earlier in theirs.predecessors {
            if earlier.owner != self.owner && !self.was_named(&earlier.owner) {
                self.predecessors.push(earlier);
            }
        }
        self.predecessors.sort_by_key(|predecessor| Reverse(predecessor.last));
    }

    fn add_items_of(&mut self, theirs: Self) {
        for item in theirs.items {
            let key = item.key().clone();
            if self.inheritance.owners.contains_key(&key) {
                continue;
            }
            match self.item(&key) {
                // This target has made the object anew, so the predecessor's is gone.
                Some(own) if self.context == theirs.context && is_newer_object(own, &item) => continue,
                Some(_) => {}
                None => self.items.push(Item { is_inherited: true, ..item }),
            }
            self.inheritance.owners.insert(key, theirs.owner.clone());
        }
    }

    fn newest_release(&self) -> ReleaseId {
        self.last_applied().unwrap_or(0)
    }

    /// Makes an inventory as it would be loaded, given the releases that were deployed under a former name.
    #[cfg(test)]
    pub fn with_items(items: Vec<Item>, inherited_releases: &[ReleaseId]) -> Self {
        let inheritance = Inheritance { releases: inherited_releases.iter().copied().collect(), ..Default::default() };
        Self { items, inheritance, ..Self::default() }
    }
}

fn is_newer_object(item: &Item, than: &Item) -> bool {
    item.uid.is_some() && than.uid.is_some() && item.uid != than.uid && item.last >= than.last
}
