//! Lets a renamed target carry on with the objects that it had under its old name.
//!
//! The two names keep separate inventories, and the successor only reads its predecessor's. It may restore and
//! heal the predecessor's objects, and it takes over those that it deploys. It prunes none of the others, because
//! belay may have mistaken one service for another's successor. `belay remove` of the old name deletes those.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::engine::{Launch, Release, ReleaseId, Role};
use crate::model::manifest::{Key, OWNER, fields};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part, label, owner};
use crate::system::cluster::Patch;
use crate::system::progress::Fallible;
use crate::system::state_folder::StateFolder;

/// A name that the target once had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Predecessor {
    pub owner: String,
    /// Its newest release at the rename. A later one means that the name is back in Git, as a target of its own.
    pub last: ReleaseId,
}

/// What the predecessors' inventories say. It is read anew for each step, and never stored.
#[derive(Clone, Debug, Default)]
pub struct Inheritance {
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
    /// Loads the inventory of a step's target, with what that has inherited.
    pub fn for_launch(folder: &StateFolder, launch: &Launch) -> Fallible<Self> {
        let target = launch.target().ok_or("it has no service")?;
        let mut inventory = Self::load(folder, &target)?;
        // Removing a target deletes only what is its own.
        if launch.role != Role::Remove {
            let releases = launch.previous.iter().chain(&launch.live);
            inventory.inherit(folder, releases.map(|release| &**release))?;
        }
        Ok(inventory)
    }

    /// Loads the inventory of a release's target, with what that has inherited.
    pub fn for_release(folder: &StateFolder, release: &Release) -> Fallible<Self> {
        let mut inventory = Self::load(folder, &release.target)?;
        inventory.inherit(folder, [release])?;
        Ok(inventory)
    }

    /// Tells whether this target may take any object of `other`.
    pub fn succeeds(&self, other: &str) -> bool {
        self.inheritance.retired.contains(other)
    }

    pub fn was_named(&self, other: &str) -> bool {
        self.predecessors.iter().any(|predecessor| predecessor.owner == other)
    }

    /// Returns the predecessor that has, or had, an object.
    pub fn former_owner(&self, key: &Key) -> Option<&str> {
        self.inheritance.owners.get(key).or(self.inheritance.adopted.as_ref()).map(String::as_str)
    }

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

    fn inherit<'a>(&mut self, folder: &StateFolder, releases: impl IntoIterator<Item = &'a Release>) -> Fallible<()> {
        for release in releases {
            let Some(former) = release.spec.target().map(|target| owner(&target)) else { continue };
            if former == self.owner || !release.spec.is_restorable() {
                continue;
            }
            self.inheritance.releases.insert(release.id);
            let theirs = Self::labelled(folder, &label(&former))?;
            if theirs.is_none() {
                self.inheritance.adopted = Some(former.clone());
            }
            if !self.predecessors.iter().any(|known| known.owner == former && known.last >= release.id) {
                self.carry_on_from(theirs.unwrap_or(Self { owner: former, ..Self::default() }), release.id);
            }
        }
        self.read_predecessors(folder)
    }

    pub fn read_predecessors(&mut self, folder: &StateFolder) -> Fallible<()> {
        // The latest name comes first, as it has the latest word on an object that several list.
        for predecessor in self.predecessors.clone() {
            let theirs = Self::labelled(folder, &label(&predecessor.owner))?.unwrap_or_default();
            if theirs.newest_release() <= predecessor.last {
                self.add_items_of(theirs);
                self.inheritance.retired.insert(predecessor.owner);
            }
        }
        Ok(())
    }

    /// Notes a new predecessor, and copies from it what rollbacks need.
    fn carry_on_from(&mut self, theirs: Self, release: ReleaseId) {
        let last = theirs.newest_release().max(release);
        if last > self.newest_release() {
            self.context = theirs.context;
            self.settled = theirs.settled;
            for chart in theirs.charts {
                let release = chart.release.clone();
                *self.chart(&release) = chart;
            }
        }
        self.predecessors.retain(|known| known.owner != theirs.owner);
        self.predecessors.push(Predecessor { owner: theirs.owner, last });
        for earlier in theirs.predecessors {
            if earlier.owner != self.owner && !self.was_named(&earlier.owner) {
                self.predecessors.push(earlier);
            }
        }
        self.predecessors.sort_by_key(|predecessor| std::cmp::Reverse(predecessor.last));
    }

    fn add_items_of(&mut self, theirs: Self) {
        for item in theirs.items {
            let key = item.address.key.clone();
            if self.inheritance.owners.contains_key(&key) {
                continue;
            }
            match self.item(&key) {
                // This target has made the object anew, so the predecessor's is gone.
                Some(own) if self.context == theirs.context && own.is_newer_object_than(&item) => continue,
                Some(_) => {}
                None => self.items.push(Item { is_inherited: true, ..item }),
            }
            self.inheritance.owners.insert(key, theirs.owner.clone());
        }
    }

    fn newest_release(&self) -> ReleaseId {
        self.items.iter().map(|item| item.last).max().unwrap_or(0)
    }
}

impl Item {
    fn is_newer_object_than(&self, other: &Self) -> bool {
        self.uid.is_some() && other.uid.is_some() && self.uid != other.uid && self.last >= other.last
    }
}

impl Session<'_> {
    /// Takes over the predecessor's objects that a good release relies on without having applied them, such as the
    /// colour that served before it. Removing the old name would otherwise delete them.
    pub fn take_over_inherited(&mut self) -> Fallible<()> {
        let has_skipped = self.record.colours.as_ref().is_some_and(|colours| colours.skipped_by == Some(self.release));
        for item in self.inventory.items.clone() {
            let key = &item.address.key;
            let is_relied_on = has_skipped
                || self.record.own.claimed.contains(key)
                || item.part == Part::Route && self.record.deployed_by == self.release;
            if !item.is_inherited || !is_relied_on || !self.record.has(key) {
                continue;
            }
            let Some(live) = self.api.get(&item.address)? else { continue };
            if !self.is_free(&live) {
                continue;
            }
            self.journal.begin_changes()?;
            match &item.helm {
                Some(release) => self.label_as_own(release)?,
                None => {
                    let patch = json!({"metadata": {"annotations": {OWNER: self.inventory.owner}}});
                    self.api.patch(&item.address, Patch::Merge, &patch, fields::BELAY_PATCH)?;
                }
            }
            if let Some(own) = self.inventory.find(key) {
                own.is_inherited = false;
                own.last = self.release;
            }
            self.save_inventory()?;
            self.say(&format!("{key} is this target's now"));
        }
        Ok(())
    }
}
