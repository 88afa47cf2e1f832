//! Deletes objects of the inventory.

use std::collections::BTreeSet;

use crate::engine::{ReleaseId, Role};
use crate::model::manifest::hooks::Moment;
use crate::model::manifest::text;
use crate::steps::kubernetes::apply::hooks::HookRunner;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::ownership::Kept;
use crate::steps::kubernetes::prune::plan::Twins;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::{Item, Part};
use crate::system::cluster::{self, Address};
use crate::system::progress::{Fallible, Fault};

impl Session<'_> {
    /// Goes in the reverse of the order of applying. What cannot be deleted stays in the inventory.
    pub fn sweep(&mut self, is_doomed: impl Fn(&Item) -> bool) -> Fallible<()> {
        let mut doomed = Vec::from_iter(self.inventory.items.iter().filter(|item| is_doomed(item)).cloned());
        if doomed.is_empty() {
            return Ok(());
        }
        doomed.sort_by_key(|item| std::cmp::Reverse(item.address.key.order()));
        self.journal.begin_changes()?;
        let mut first_fault = None;
        for item in &doomed {
            match self.delete_item(item) {
                Ok(()) => self.inventory.items.retain(|other| other.address != item.address),
                Err(fault @ (Fault::Stopped | Fault::Unreachable(_))) => return Err(fault),
                Err(fault) => {
                    first_fault = first_fault.or(Some(format!("cannot delete {}: {fault}", item.address.key)))
                }
            }
        }
        for release in BTreeSet::from_iter(doomed.iter().flat_map(|item| &item.helm)) {
            self.forget_if_emptied(release)?;
        }
        self.save_inventory()?;
        first_fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    /// Forgets the Helm releases made since the release `id`, if a rollback has given all their objects back.
    pub fn forget_emptied_releases(&mut self, id: ReleaseId) -> Fallible<()> {
        for chart in self.inventory.charts.clone() {
            if chart.revisions.keys().next().is_some_and(|first| *first > id) {
                self.forget_if_emptied(&chart.release)?;
            }
        }
        Ok(())
    }

    /// `helm uninstall` would also delete objects that another release, or belay, has taken over.
    fn forget_if_emptied(&mut self, release: &HelmRelease) -> Fallible<()> {
        if self.inventory.items_in(release).next().is_some()
            || self.release_owner(release)?.as_ref() != Some(&self.inventory.owner)
        {
            return Ok(());
        }
        for revision in self.history(release)? {
            self.forget_revision(release, &revision)?;
        }
        self.inventory.chart(release).revisions.clear();
        Ok(())
    }

    fn delete_item(&mut self, item: &Item) -> Fallible<()> {
        let Some(live) = self.api.find(&item.address)? else { return Ok(()) };
        let address = Address { api_version: text(&live["apiVersion"]).to_owned(), key: item.address.key.clone() };
        if let Some(reason) = self.custody().reason_to_keep(item, &live)? {
            let note = format!("{} kept, as {reason}", address.key);
            if matches!(self.launch.role, Role::Restore | Role::Rollback) && reason != Kept::NotOurs {
                self.leave_as_is(&note);
            } else {
                self.say(&note);
            }
            return Ok(());
        }
        self.api.delete(&address, &live)?;
        self.say(&format!("{} deleted", address.key));
        // Until then, a Service could still send it traffic.
        cluster::await_pods_terminating(&self.api, &live)
    }

    /// Runs after the release has had its verdict.
    pub fn tidy(&mut self) -> Fallible<()> {
        if self.launch.live.as_ref().is_none_or(|live| live.id != self.release) {
            // It failed, and there is no release to go back to. Still, no canary is left serving.
            self.end_detours()?;
            self.sweep(|item| matches!(item.part, Part::Canary | Part::Support))?;
            self.abandon_first_colour()?;
            return self.undo_takeover();
        }
        if !self.host.folder.applied(self.release).exists() {
            self.save_record()?;
        }
        self.take_over_inherited()?;
        let mut pruned = Ok(());
        if self.record.is_exhaustive() && self.record.deployed_by == self.release {
            let is_unrecorded = |item: &Item| !item.is_inherited && !self.record.has(&item.address.key);
            let unwanted = self.unwanted(&self.record.own, Twins::AreReplaced, is_unrecorded)?;
            let mut doomed = Vec::new();
            for item in self.inventory.items.clone().into_iter().filter(|item| unwanted.contains(&item.address.key)) {
                match if matches!(item.part, Part::Main | Part::Extra) { self.heir(&item.address.key)? } else { None } {
                    Some(heir) if self.api.get(&item.address)?.is_some_and(|live| self.is_free(&live)) => {
                        self.say(&format!("{} kept, as it has moved to {heir}", item.address.key));
                    }
                    _ => doomed.push(item.address),
                }
            }
            pruned = self.end_detours().and_then(|()| self.sweep(|item| doomed.contains(&item.address)));
            doomed.is_empty().then(|| self.say("there is nothing to prune"));
        }
        if self.record.colours.as_ref().is_none_or(|colours| colours.next_primary.is_none()) {
            self.inventory.pinned.clear();
        }
        self.inventory.settled = Some((self.release, self.launch.setting.origin.commit.tree));
        self.save_inventory().and(pruned)
    }

    fn has_passed_on_objects(&self) -> Fallible<bool> {
        if self.record.hooks.is_empty() {
            return Ok(false);
        }
        for entry in &self.record.entries {
            if self.api.get(&Address::of(&entry.object))?.is_some_and(|live| !self.is_free(&live)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Deletes everything that the target has, for `belay remove`.
    pub fn remove(&mut self) -> Fallible<()> {
        let all_hooks = self.record.all_hooks();
        // A hook that drops a database must not run while the service lives on under another name.
        let hooks = if self.has_passed_on_objects()? { Vec::new() } else { all_hooks.clone() };
        HookRunner::new(self).run(&hooks, Moment::BeforeRemoval)?;
        self.end_detours()?;
        for release in BTreeSet::from_iter(self.inventory.items.iter().flat_map(|item| item.helm.clone())) {
            if self.release_owner(&release)?.is_none_or(|owner| owner == self.inventory.owner) {
                self.uninstall(&release, |session, item, live| {
                    Ok(session.custody().reason_to_keep(item, live)?.is_some())
                })?;
            }
        }
        self.sweep(|_| true)?;
        HookRunner::new(self).run(&hooks, Moment::AfterRemoval)?;
        HookRunner::new(self).delete_all(&all_hooks)?;
        self.inventory.settled = None;
        self.save_inventory()
    }
}
