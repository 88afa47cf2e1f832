//! Tells which target an object in the cluster belongs to, and whether belay may delete it.

pub mod claims;

use std::fmt;

use serde_json::Value;

use crate::model::manifest::{Key, OWNER, PRUNE, array, text};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::helm::guard::{HELD, KEEP};
use crate::steps::kubernetes::helm::revisions::history;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;
use crate::system::state_folder::StateFolder;

/// One target's view of its cluster. It only reads.
pub struct Custody<'a, 'b> {
    pub api: &'a Api<'b>,
    pub folder: &'a StateFolder,
    pub inventory: &'a Inventory,
}

/// Why an object of the inventory is not deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kept {
    NotOurs,
    Annotated(&'static str),
    NamespaceInUse,
    HoldsData,
}

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOurs => write!(f, "it is no longer this target's"),
            Self::Annotated(name) => write!(f, "it is annotated `{name}`"),
            Self::NamespaceInUse => write!(f, "the target still has objects in it"),
            Self::HoldsData => write!(f, "it may hold data; delete it by hand if that is wanted"),
        }
    }
}

impl<'b> Session<'b> {
    pub fn custody(&self) -> Custody<'_, 'b> {
        Custody { api: &self.api, folder: self.host.folder, inventory: &self.inventory }
    }
}

impl Custody<'_, '_> {
    /// Returns the inventory of the target that made a Helm release's latest revision.
    pub fn release_owner(&self, release: &HelmRelease) -> Fallible<Option<Inventory>> {
        let Some(latest) = history(self.api, release)?.pop() else { return Ok(None) };
        let Some(theirs) = Inventory::labelled(self.folder, latest.owner_label())? else { return Ok(None) };
        // A Helm rollback brings back the label of the old revision, which may name a predecessor that has been removed.
        if self.inventory.was_named(&theirs.owner) && theirs.items_in(release).next().is_none() {
            return Ok(Some(self.inventory.clone()));
        }
        Ok(Some(theirs))
    }

    /// Names the target that has taken an object over, if one has.
    pub fn taken_by(&self, live: &Value) -> Fallible<Option<String>> {
        let key = Key::of(live);
        let holder = match (live["metadata"]["annotations"][OWNER].as_str(), HelmRelease::owning(live)) {
            (Some(owner), _) => Some(owner.to_owned()),
            (None, Some(release)) => self.holder_in(&release, &key)?,
            (None, None) => None,
        };
        Ok(holder.filter(|holder| *holder != self.inventory.owner && self.inventory.former_owner(&key) != Some(holder)))
    }

    /// A target that takes a Helm release over gets only the objects that its own chart has.
    fn holder_in(&self, release: &HelmRelease, key: &Key) -> Fallible<Option<String>> {
        let Some(theirs) = self.release_owner(release)? else { return Ok(None) };
        let Some(own) = self.inventory.items_in(release).find(|item| item.address.key == *key) else {
            return Ok(Some(theirs.owner));
        };
        let is_theirs = theirs.item(key).is_some_and(|item| item.last >= own.last);
        Ok(is_theirs.then_some(theirs.owner))
    }

    pub fn reason_to_keep(&self, item: &Item, live: &Value) -> Fallible<Option<Kept>> {
        if !self.is_ours(item, live)? {
            return Ok(Some(Kept::NotOurs));
        }
        let key = &item.address.key;
        let annotations = &live["metadata"]["annotations"];
        for (name, value) in [(PRUNE, "false"), ("harness.io/skipPruning", "true"), (KEEP, "keep")] {
            let is_belays_own = name == KEEP && !annotations[HELD].is_null();
            if annotations[name] == value && item.part != Part::Canary && !is_belays_own {
                return Ok(Some(Kept::Annotated(name)));
            }
        }
        if key.is("Namespace") && self.inventory.items.iter().any(|other| other.address.key.namespace == key.name) {
            return Ok(Some(Kept::NamespaceInUse));
        }
        if key.holds_data() && annotations[PRUNE] != "true" && !self.has_at_most(live, 0) {
            return Ok(Some(Kept::HoldsData));
        }
        Ok(None)
    }

    fn is_ours(&self, item: &Item, live: &Value) -> Fallible<bool> {
        if item.uid.as_ref().is_some_and(|uid| live["metadata"]["uid"] != *uid) {
            return Ok(false);
        }
        let is_marked = match &item.helm {
            Some(release) => HelmRelease::owning(live).as_ref() == Some(release),
            None => item.is_unmarked || live["metadata"]["annotations"][OWNER].is_string(),
        };
        Ok(is_marked && self.taken_by(live)?.is_none())
    }

    /// Tells whether `live` is a CRD of which there are no more than `most` objects.
    pub fn has_at_most(&self, live: &Value, most: usize) -> bool {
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
        self.api.list_metadata(&kind, &[("limit", &limit)]).is_ok_and(|objects| objects.len() <= most)
    }
}
