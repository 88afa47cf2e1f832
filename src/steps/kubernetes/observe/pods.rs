//! Finds the pods of the release that is being verified, and those of the stable one beside it.

use std::time::Duration;

use crate::engine::Launch;
use crate::model::manifest::pods;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::connect;
use crate::steps::kubernetes::ownership::claims::is_named_after;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::system::cluster::{self, Api, Pod};
use crate::system::progress::Fallible;

pub struct Tracks<'a> {
    pub api: Api<'a>,
    pub new: Vec<Pod>,
    /// Empty unless the new ones are a canary.
    pub stable: Vec<Pod>,
}

impl<'a> Host<'a> {
    fn inventory_of(&self, launch: &Launch) -> Fallible<Inventory> {
        if launch.target().is_some() { Inventory::for_launch(self.folder, launch) } else { Ok(Inventory::default()) }
    }

    pub fn has_canary(&self, launch: &Launch) -> bool {
        self.inventory_of(launch).is_ok_and(|inventory| inventory.items.iter().any(|item| item.part == Part::Canary))
    }

    /// Without a label selector, it takes the workloads that belay has applied.
    pub fn tracks(&self, launch: &Launch, selector: Option<&str>) -> Fallible<Tracks<'a>> {
        let inventory = self.inventory_of(launch)?;
        let (api, namespace) = self.with_renderer(&launch.setting, None, false, |renderer| {
            connect(renderer, inventory.context_for(launch), self.tools.observer, Duration::ZERO)
        })?;
        let all = match selector {
            Some(selector) => cluster::selected_pods(&api, &namespace, selector)?,
            None => {
                let workloads =
                    concerned(&inventory).into_iter().map(|item| cluster::running_pods(&api, &item.address));
                workloads.collect::<Fallible<Vec<_>>>()?.into_iter().flatten().collect()
            }
        };
        // A canary whose pods are gone must not be taken for a release that has none.
        let has_canary = self.has_canary(launch) || all.iter().any(|pod| pod.is_canary);
        let (new, stable) = all.into_iter().partition(|pod| pod.is_canary || !has_canary);
        Ok(Tracks { api, new, stable })
    }
}

/// Picks a canary and the workload that it copies; else the workloads, with only the newest colour.
fn concerned(inventory: &Inventory) -> Vec<&Item> {
    let workloads = || inventory.items.iter().filter(|item| pods::rolls(&item.address.key));
    if let Some(canary) = workloads().find(|item| item.part == Part::Canary) {
        let is_copied =
            |item: &&Item| item.part != Part::Canary && is_named_after(&canary.address.key, &item.address.key);
        return workloads().filter(is_copied).chain([canary]).collect();
    }
    let has_own = workloads().any(|item| !item.is_inherited);
    let workloads = || workloads().filter(|item| !has_own || !item.is_inherited);
    let newest = workloads().filter(|item| item.part == Part::Colour).map(|item| item.last).max();
    workloads().filter(|item| newest.is_none_or(|newest| item.last >= newest)).collect()
}
