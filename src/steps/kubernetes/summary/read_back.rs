//! Brings an inventory up to date from the cluster's copy, as far as the objects themselves bear that copy out.

use serde_json::Value;

use super::format::StoredSummary;
use crate::engine::{Release, StageContext};
use crate::model::manifest::{Key, text};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::helm::history;
use crate::steps::kubernetes::ownership::annotated_owner;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{ClusterCopy, Inventory, Item, Part, Renumbering, owner_label};
use crate::steps::kubernetes::traffic::weights::is_detoured_by;
use crate::system::cluster::{Address, Api, is_label};
use crate::system::progress::{Fallible, Fault};

const LONGEST_NAME: usize = 63;

/// Reads the summary of a release's target and catches up with it, outside any step. Nothing is stored.
pub fn for_release(host: &Host, api: &Api, release: &Release, inventory: &mut Inventory) -> Fallible<()> {
    let namespace = super::namespace(host, &StageContext::of_release(release), api)?;
    if let Some(summary) = super::read(api, inventory.owner(), &namespace, None)? {
        catch_up(api, inventory, summary, Some(release))?;
    }
    Ok(())
}

/// Does nothing unless the cluster's copy is the newer. Returns whether it was. `live` is what this state takes to be
/// live.
pub fn catch_up(
    api: &Api,
    inventory: &mut Inventory,
    summary: StoredSummary,
    live: Option<&Release>,
) -> Fallible<bool> {
    let Some(mut copy) = summary.inventory else { return Ok(false) };
    if !inventory.is_older_than(&copy) {
        return Ok(false);
    }
    let checker = Checker { api, owner: inventory.owner() };
    checker.drop_unproven(&mut copy)?;

    let mut gone = Vec::new();
    for item in inventory.items() {
        let is_listed = copy.items.iter().any(|other| other.key() == item.key());
        if !is_listed && matches!(api.find(&item.address), Ok(None)) {
            gone.push(item.key().clone());
        }
    }
    inventory.forget(|item| gone.contains(item.key()));
    inventory.catch_up(copy, &api.access.context, &Renumbering::new(summary.release.as_ref(), live));
    if let Some(live) = live
        && summary.is_current
        && summary.release.is_some_and(|stored| stored.is(live))
    {
        inventory.settle(live.id, live.origin.commit.tree);
    }
    Ok(true)
}

/// Asks the cluster whether what a copy names is marked as the target's own.
struct Checker<'a> {
    api: &'a Api<'a>,
    owner: &'a str,
}

impl Checker<'_> {
    fn drop_unproven(&self, copy: &mut ClusterCopy) -> Fallible<()> {
        for chart in std::mem::take(&mut copy.charts) {
            if self.owns_release(&chart.release)? {
                copy.charts.push(chart);
            }
        }
        for item in std::mem::take(&mut copy.items) {
            let Some(live) = self.find(&item.address)? else { continue };
            let is_own = match &item.helm {
                Some(release) => {
                    HelmRelease::owning(&live).as_ref() == Some(release)
                        && copy.charts.iter().any(|chart| chart.release == *release)
                }
                None => annotated_owner(&live) == Some(self.owner),
            };
            if is_own {
                copy.items.push(as_found(item, &live));
            }
        }
        for detour in std::mem::take(&mut copy.detours) {
            if self.find(&detour.address)?.is_some_and(|live| is_detoured_by(&live, self.owner)) {
                copy.detours.push(detour);
            }
        }
        copy.pinned.retain(|service| copy.items.iter().any(|item| item.address == *service));
        copy.namespaces.retain(|namespace| is_label(namespace, LONGEST_NAME));
        Ok(())
    }

    /// The name would become an argument of `helm`, so it must be no more than a name.
    fn owns_release(&self, release: &HelmRelease) -> Fallible<bool> {
        if !is_label(&release.name.replace('.', "-"), LONGEST_NAME) || !is_label(&release.namespace, LONGEST_NAME) {
            return Ok(false);
        }
        let revisions = match history::list(self.api, release) {
            Err(Fault::Api(_)) => return Ok(false),
            listed => listed?,
        };
        Ok(revisions.last().is_some_and(|latest| latest.owner_label() == owner_label(self.owner)))
    }

    /// Returns `None` too for an object that the account may not read, and for an address that leads to another object.
    fn find(&self, address: &Address) -> Fallible<Option<Value>> {
        let is_version = address.api_version.split('/').all(|part| is_label(&part.replace('.', "-"), 253));
        if !is_version {
            return Ok(None);
        }
        match self.api.find(address) {
            Ok(found) => Ok(found.filter(|live| Key::of(live) == address.key)),
            Err(Fault::Api(_)) => Ok(None),
            Err(fault) => Err(fault),
        }
    }
}

fn as_found(item: Item, live: &Value) -> Item {
    // A canary is deleted whatever its annotations say, so nothing else may pass for one.
    let is_false_canary = item.part == Part::Canary && !item.key().name.ends_with("-canary");
    Item {
        uid: Some(text(&live["metadata"]["uid"]).to_owned()),
        part: if is_false_canary { Part::Main } else { item.part },
        is_unmarked: false,
        ..item
    }
}
