//! Deletes objects of the inventory from the cluster.

use std::collections::BTreeSet;

use serde_json::Value;

use super::keep::Kept;
use super::plan;
use crate::engine::Role;
use crate::model::manifest::text;
use crate::steps::kubernetes::apply::{FirstFault, ends_all_work};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::helm::history;
use crate::steps::kubernetes::ownership::Ownership;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{Inventory, Item};
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::outputs::Outputs;
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::system::cluster::{self, Address};
use crate::system::progress::Fallible;

pub struct Deleter<'a> {
    step: &'a StepContext<'a>,
    journal: &'a mut Journal,
    inventory: &'a mut Inventory,
    /// A rollback reports what it has kept.
    outputs: &'a mut Outputs,
}

impl<'a> Deleter<'a> {
    pub fn new(step: &'a StepContext<'a>, state: &'a mut StepState) -> Self {
        let StateParts { journal, inventory, outputs, .. } = state.parts();
        Self { step, journal, inventory, outputs }
    }

    pub fn delete_listed(&mut self, doomed: &[Address]) -> Fallible<()> {
        self.delete_where(|item| doomed.contains(&item.address))
    }

    /// An object that has a reason to be kept only leaves the inventory. One that cannot be deleted stays in it.
    pub fn delete_where(&mut self, pick: impl Fn(&Item) -> bool) -> Fallible<()> {
        let doomed = plan::deletions(self.inventory, pick);
        if doomed.is_empty() {
            return Ok(());
        }
        self.journal.begin_changes()?;
        let mut faults = FirstFault::default();
        for item in &doomed {
            match self.delete_item(item) {
                Ok(()) => self.inventory.forget(|other| other.address == item.address),
                Err(fault) if ends_all_work(&fault) => return Err(fault),
                Err(fault) => faults.go_on(Err(format!("cannot delete {}: {fault}", item.key()).into()))?,
            }
        }
        let releases: BTreeSet<&HelmRelease> = doomed.iter().filter_map(|item| item.helm.as_ref()).collect();
        for release in releases {
            history::forget_if_emptied(self.step, self.inventory, release)?;
        }
        self.inventory.save(self.step)?;
        faults.into_result()
    }

    fn delete_item(&mut self, item: &Item) -> Fallible<()> {
        let step = self.step;
        let key = item.key();
        let Some(live) = step.api().find(&item.address)? else { return Ok(()) };
        if let Some(reason) = Ownership::of(step, self.inventory).reason_to_keep(item, &live)? {
            let note = format!("{key} kept, as {reason}");
            if matches!(step.launch().role, Role::Restore | Role::Rollback) && reason != Kept::NotOurs {
                self.outputs.report_left_as_is(step, &note);
            } else {
                step.say(&note);
            }
            return Ok(());
        }
        let address = Address { api_version: text(&live["apiVersion"]).to_owned(), key: key.clone() };
        step.api().delete(&address, &live)?;
        step.say(&format!("{key} deleted"));
        // Until then, a Service could still send the pods traffic.
        cluster::await_pods_terminating(step.api(), &live)
    }

    /// Deletes an object that a step names, whatever would keep it from being pruned.
    pub fn delete_by_request(&mut self, address: &Address, live: &Value) -> Fallible<()> {
        self.journal.begin_changes()?;
        self.step.api().delete(address, live)?;
        self.step.say(&format!("{} deleted", address.key));
        self.inventory.forget(|item| *item.key() == address.key);
        self.inventory.save(self.step)
    }
}
