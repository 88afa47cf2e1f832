//! Deletes objects of the inventory.

use serde_json::Value;

use super::helm_guard::{HELD, KEEP};
use super::inventory::{Item, Part};
use super::retention::Twins;
use super::session::Session;
use crate::cluster::Address;
use crate::manifest::{OWNER, PRUNE, array, text};
use crate::progress::{Fallible, Fault};
use crate::render::HelmRelease;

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
        // `helm uninstall` would also delete objects that another release, or belay, has taken over.
        for release in std::collections::BTreeSet::from_iter(doomed.iter().flat_map(|item| &item.helm)) {
            let is_emptied = self.inventory.items.iter().all(|item| item.helm.as_ref() != Some(release));
            if is_emptied && self.release_owner(release)?.as_ref() == Some(&self.inventory.owner) {
                self.history(release)?.iter().try_for_each(|revision| self.forget_revision(release, revision))?;
                self.inventory.chart(release).revisions.clear();
            }
        }
        self.save_inventory()?;
        first_fault.map_or(Ok(()), |fault| Err(fault.into()))
    }

    fn delete_item(&self, item: &Item) -> Fallible<()> {
        let address = self.api.current(&item.address)?;
        let Some(live) = self.api.get(&address)? else { return Ok(()) };
        if let Some(reason) = self.reason_to_keep(item, &live)? {
            self.say(&format!("{} kept, as {reason}", address.key));
            return Ok(());
        }
        self.api.delete(&address, &live)?;
        self.say(&format!("{} deleted", address.key));
        // Until then, a Service could still send it traffic.
        self.api.await_pods_told(&live)
    }

    fn reason_to_keep(&self, item: &Item, live: &Value) -> Fallible<Option<String>> {
        let (key, annotations) = (&item.address.key, &live["metadata"]["annotations"]);
        let is_ours = match &item.helm {
            Some(release) => HelmRelease::owning(live).as_ref() == Some(release) && self.other_owner(live)?.is_none(),
            None => annotations[OWNER] == self.inventory.owner || item.is_unmarked && annotations[OWNER].is_null(),
        };
        let opt_outs = [(PRUNE, "false"), ("harness.io/skipPruning", "true"), (KEEP, "keep")];
        let opt_out = opt_outs.iter().find(|(name, value)| {
            annotations[name] == *value && item.part != Part::Canary && (*name != KEEP || annotations[HELD].is_null())
        });
        let is_in_use =
            || key.is("Namespace") && self.inventory.items.iter().any(|other| other.address.key.namespace == key.name);
        Ok(Some(match opt_out {
            _ if !is_ours || item.uid.as_ref().is_some_and(|uid| live["metadata"]["uid"] != *uid) => {
                "it is no longer this target's".to_owned()
            }
            Some((name, _)) => format!("it is annotated `{name}`"),
            None if is_in_use() => "the target still has objects in it".to_owned(),
            None if key.holds_data() && annotations[PRUNE] != "true" && !self.is_unused_definition(live)? => {
                "it may hold data; delete it by hand if that is wanted".to_owned()
            }
            None => return Ok(None),
        }))
    }

    fn is_unused_definition(&self, live: &Value) -> Fallible<bool> {
        let spec = &live["spec"];
        let served = array(&spec["versions"]).iter().find(|version| version["served"] == true);
        let Some(version) = served.filter(|_| live["kind"] == "CustomResourceDefinition") else { return Ok(false) };
        let kind = Address::new(
            &format!("{}/{}", text(&spec["group"]), text(&version["name"])),
            text(&spec["names"]["kind"]),
            "",
            "",
        );
        Ok(self.api.list_metadata(&kind, &[("limit", "1")]).is_ok_and(|objects| objects.is_empty()))
    }

    /// Runs after the release has had its verdict.
    pub fn tidy(&mut self) -> Fallible<()> {
        if self.launch.live.as_ref().is_none_or(|live| live.id != self.release) {
            // It failed, and there is no release to go back to. Still, no canary is left serving.
            self.end_detours()?;
            self.sweep(|item| matches!(item.part, Part::Canary | Part::Support))?;
            return self.abandon_first_colour();
        }
        if !self.host.folder.applied(self.release).exists() {
            self.save_record()?;
        }
        let mut pruned = Ok(());
        if self.record.is_exhaustive() && self.record.deployed_by == self.release {
            let is_unrecorded = |item: &Item| !self.record.has(&item.address.key);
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

    /// Deletes everything that the target has, for `belay remove`.
    pub fn remove(&mut self) -> Fallible<()> {
        self.end_detours()?;
        for release in
            std::collections::BTreeSet::from_iter(self.inventory.items.iter().flat_map(|item| item.helm.clone()))
        {
            if self.release_owner(&release)?.is_none_or(|owner| owner == self.inventory.owner) {
                self.uninstall(&release, |session, item, live| Ok(session.reason_to_keep(item, live)?.is_some()))?;
            }
        }
        self.sweep(|_| true)?;
        self.inventory.settled = None;
        self.save_inventory()
    }
}
