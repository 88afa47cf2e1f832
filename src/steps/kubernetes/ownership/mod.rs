//! Tells which target an object in the cluster belongs to.

pub mod claims;
pub mod commits;
pub mod moves;
pub mod names;

use serde_json::Value;

use super::context::StepContext;
use super::helm::history;
use super::prune::keep;
use super::render::HelmRelease;
use crate::model::manifest::{Key, OWNER, array, health, text};
use crate::steps::kubernetes::prune::keep::Kept;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, owner_label};
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;
use crate::system::state_folder::StateFolder;

/// One target's view of who owns what in its cluster. It only reads.
#[derive(Clone, Copy)]
pub struct Ownership<'a> {
    api: &'a Api<'a>,
    folder: &'a StateFolder,
    inventory: &'a Inventory,
}

impl<'a> Ownership<'a> {
    pub fn new(api: &'a Api<'a>, folder: &'a StateFolder, inventory: &'a Inventory) -> Self {
        Self { api, folder, inventory }
    }

    pub fn of(step: &StepContext<'a>, inventory: &'a Inventory) -> Self {
        Self::new(step.api(), step.host().folder, inventory)
    }

    /// Names the target that made a Helm release's latest revision.
    pub fn release_owner(&self, release: &HelmRelease) -> Fallible<Option<String>> {
        Ok(self.inventory_with(release)?.map(|inventory| inventory.owner().to_owned()))
    }

    /// Tells whether a Helm release is this target's, or no target's.
    pub fn is_release_free(&self, release: &HelmRelease) -> Fallible<bool> {
        Ok(self.release_owner(release)?.is_none_or(|owner| owner == self.inventory.owner()))
    }

    fn inventory_with(&self, release: &HelmRelease) -> Fallible<Option<Inventory>> {
        let Some(latest) = history::list(self.api, release)?.pop() else { return Ok(None) };
        let label = latest.owner_label();
        let Some(theirs) = Inventory::labelled(self.folder, label)? else {
            let mut own_names = self.inventory.former_names().chain([self.inventory.owner()]);
            if label.is_empty() || own_names.any(|name| owner_label(name) == label) {
                return Ok(None);
            }
            // It may be another daemon's, or have been deployed through another delegate.
            return Err(history::owned_by_stranger(release, &latest));
        };
        // A Helm rollback brings back the old revision's label, which may name a predecessor that has been removed.
        if self.inventory.was_named(theirs.owner()) && !theirs.has_items_in(release) {
            return Ok(Some(self.inventory.clone()));
        }
        Ok(Some(theirs))
    }

    /// Names the other target that an object belongs to, before this one writes it.
    pub fn other_owner(&self, live: &Value) -> Fallible<Option<String>> {
        let owner = match (annotated_owner(live), HelmRelease::owning(live)) {
            (Some(owner), _) => Some(owner.to_owned()),
            (None, Some(release)) if self.inventory.chart(&release).is_none() => self.owner_in(&release, live)?,
            (None, _) => None,
        };
        Ok(owner.filter(|owner| !self.inventory.counts_as_own(&Key::of(live), owner)))
    }

    /// Names the target that has an object of a Helm release.
    fn owner_in(&self, release: &HelmRelease, live: &Value) -> Fallible<Option<String>> {
        match self.release_owner(release) {
            // Helm keeps its history in Secrets, which an account that only applies manifests need not be able to read.
            Err(fault) if fault.code() == Some(403) => self.owner_by_inventories(release, live),
            owner => owner,
        }
    }

    /// Names the target that has last applied an object as part of a Helm release.
    fn owner_by_inventories(&self, release: &HelmRelease, live: &Value) -> Fallible<Option<String>> {
        let key = Key::of(live);
        let mut holders = Vec::new();
        for theirs in Inventory::load_all(self.folder)? {
            let Some(item) = theirs.item(&key) else { continue };
            // Another environment may have the same names in a cluster of its own.
            let is_elsewhere = item.is_replaced_by(live) && theirs.context() != Some(&self.api.access.context);
            if item.is_in(release) && !is_elsewhere {
                holders.push((item.last, theirs.owner().to_owned()));
            }
        }
        Ok(holders.into_iter().max().map(|(_, owner)| owner))
    }

    /// Tells whether an object is no other target's.
    pub fn is_free(&self, live: &Value) -> Fallible<bool> {
        Ok(self.other_owner(live)?.is_none())
    }

    /// Tells whether another target has taken over an object that this one lists.
    fn is_taken_over(&self, live: &Value) -> Fallible<bool> {
        let key = Key::of(live);
        let holder = match (annotated_owner(live), HelmRelease::owning(live)) {
            (Some(owner), _) => Some(owner.to_owned()),
            (None, Some(release)) => self.holder_in(&release, &key)?,
            (None, None) => None,
        };
        Ok(holder.is_some_and(|holder| !self.inventory.counts_as_own(&key, &holder)))
    }

    /// A target that takes a Helm release over gets only the objects that its own chart has.
    fn holder_in(&self, release: &HelmRelease, key: &Key) -> Fallible<Option<String>> {
        let Some(theirs) = self.inventory_with(release)? else { return Ok(None) };
        let is_theirs = match self.inventory.items_in(release).find(|item| item.key() == key) {
            Some(own) => theirs.item(key).is_some_and(|item| item.last >= own.last),
            None => true,
        };
        Ok(is_theirs.then(|| theirs.owner().to_owned()))
    }

    /// As [`keep::reason`], with what only the cluster can add: who has a Helm release, and whether a CRD is in use.
    pub fn reason_to_keep(&self, item: &Item, live: &Value) -> Fallible<Option<Kept>> {
        let reason = keep::reason(self.inventory, item, live);
        if reason == Some(Kept::NotOurs) || self.is_taken_over(live)? {
            return Ok(Some(Kept::NotOurs));
        }
        if reason == Some(Kept::HoldsData) && self.is_definition_of_at_most(live, 0) {
            return Ok(None);
        }
        Ok(reason)
    }

    /// Tells whether `live` is a CRD of which there are known to be no more than `most` objects.
    pub fn is_definition_of_at_most(&self, live: &Value, most: usize) -> bool {
        if live["kind"] != "CustomResourceDefinition" {
            return false;
        }
        let spec = &live["spec"];
        let Some(version) = array(&spec["versions"]).iter().find(|version| version["served"] == true) else {
            return false;
        };
        let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        let kind = Address::new(&api_version, text(&spec["names"]["kind"]), "", "");
        let limit = (most + 1).to_string();
        // A kind that the server does not serve for the moment lists as empty, whatever is stored.
        let may_have_objects = health::condition(live, "Established", "True").is_some();
        if may_have_objects && !matches!(self.api.knows(&kind), Ok(true)) {
            return false;
        }
        self.api.list_metadata(&kind, &[("limit", &limit)]).is_ok_and(|objects| objects.len() <= most)
    }
}

/// Returns the target that an object's annotation names.
pub fn annotated_owner(live: &Value) -> Option<&str> {
    live["metadata"]["annotations"][OWNER].as_str()
}
