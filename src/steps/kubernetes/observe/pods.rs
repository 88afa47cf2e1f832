//! Finds the pods of the release that is being verified, and those of the stable one beside it.

use crate::engine::Launch;
use crate::model::manifest::pods;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::Connection;
use crate::steps::kubernetes::ownership::names::is_named_after;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::system::cluster::{self, Api, Pod};
use crate::system::progress::Fallible;

/// A target's running pods, by track.
pub struct Tracks<'a> {
    pub api: Api<'a>,
    pub new: Vec<Pod>,
    /// Empty unless the new ones are a canary.
    pub stable: Vec<Pod>,
}

impl<'a> Host<'a> {
    pub fn has_canary(&self, launch: &Launch) -> bool {
        self.inventory_of(launch).is_ok_and(|inventory| inventory.has_canary())
    }

    /// Without a label selector, it takes the workloads that belay has applied.
    pub fn tracks(&self, launch: &Launch, selector: Option<&str>) -> Fallible<Tracks<'a>> {
        let inventory = self.inventory_of(launch)?;
        let Connection { api, namespace } = self.connect(&launch.context, inventory.context_for(launch))?;
        let mut all = Vec::new();
        if let Some(selector) = selector {
            all = cluster::selected_pods(&api, &namespace, selector)?;
        } else {
            for item in verified_workloads(&inventory) {
                all.extend(cluster::running_pods(&api, &item.address)?);
            }
        }
        // A canary whose pods are gone must not be taken for a release that has none.
        let has_canary = self.has_canary(launch) || all.iter().any(|pod| pod.is_canary);
        let (new, stable) = all.into_iter().partition(|pod| pod.is_canary || !has_canary);
        Ok(Tracks { api, new, stable })
    }

    fn inventory_of(&self, launch: &Launch) -> Fallible<Inventory> {
        if launch.target().is_some() { Inventory::for_launch(self.folder, launch) } else { Ok(Inventory::default()) }
    }
}

/// Picks a canary and the workload that it copies; else the workloads, with only the newest colour.
fn verified_workloads(inventory: &Inventory) -> Vec<&Item> {
    let mut workloads: Vec<&Item> = inventory.items().iter().filter(|item| pods::rolls(item.key())).collect();
    if let Some(canary) = workloads.iter().copied().find(|item| item.part == Part::Canary) {
        workloads.retain(|item| item.part != Part::Canary && is_named_after(canary.key(), item.key()));
        workloads.push(canary);
        return workloads;
    }
    if workloads.iter().any(|item| !item.is_inherited) {
        workloads.retain(|item| !item.is_inherited);
    }
    let colours = workloads.iter().filter(|item| item.part == Part::Colour);
    if let Some(newest) = colours.map(|item| item.last).max() {
        workloads.retain(|item| item.last >= newest);
    }
    workloads
}
