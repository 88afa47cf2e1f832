//! Steps that apply manifests as they are, and those that only look.

use crate::base::yaml;
use crate::model::manifest::variants::COLOUR;
use crate::model::manifest::{Object, diff, put};
use crate::steps::kubernetes::apply::dry_run::Change;
use crate::steps::kubernetes::apply::waves::Waves;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::observe::drift;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::{Entry, awaited};
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

const LONGEST_OUTPUT: usize = 256 << 10;

impl Session<'_> {
    pub fn entries(&self, objects: Vec<Object>, part: Part) -> Vec<Entry> {
        let applier = self.step.applier();
        objects.into_iter().map(|object| Entry::new(object, part, self.release, applier.clone())).collect()
    }

    /// Deletes what cannot wait until the release is good, and then tries the changes again.
    pub fn make_way(&mut self, changes: Vec<Change>) -> Fallible<Vec<Change>> {
        let entries = Vec::from_iter(changes.iter().map(|change| change.entry.clone()));
        if self.retire_idle_colour(&entries)? | self.retire_autoscalers(&entries)? {
            self.check(entries)
        } else {
            Ok(changes)
        }
    }

    pub fn roll_out(&mut self) -> Fallible<()> {
        let objects = self.rendered()?;
        let entries = self.entries(objects, Part::Main);
        let changes = self.check(entries.clone())?;
        if self.ends_as_dry_run(&changes) {
            return Ok(());
        }
        let addresses = awaited(&entries);
        Waves::of(self).record_hooks();
        self.record_applied(entries, true)?;
        self.note_secret_sources();
        self.save_record()?;
        self.end_detours()?;
        let changes = self.make_way(changes)?;
        Waves::of(self).write(changes)?;
        self.conclude(&addresses)
    }

    /// Waits for a deployment of all the manifests, after which what they no longer have may go.
    pub fn conclude(&mut self, addresses: &[Address]) -> Fallible<()> {
        Waves::of(self).finish(addresses)?;
        if self.prunes()? {
            self.record.prunes = true;
            self.record.objecting.remove(&self.step_name());
        }
        self.publish_release(addresses);
        self.save_record()
    }

    fn publish_release(&mut self, addresses: &[Address]) {
        self.publish("releaseName", self.step.release().unwrap_or_default());
        self.publish("releaseNumber", self.release);
        self.publish_workloads("managedWorkloads", addresses);
    }

    pub fn apply_manifests(&mut self) -> Fallible<()> {
        let mut objects = self.rendered()?;
        for service in objects.iter_mut().filter(|object| object.is("Service")) {
            let live = self.api.get(&Address::of(service))?.unwrap_or_default();
            if let Some(colour) =
                live["spec"]["selector"].get(COLOUR).filter(|_| service.body["spec"]["selector"][COLOUR].is_null())
            {
                put(&mut service.body, &["spec", "selector", COLOUR], colour.clone());
            }
        }
        let shown = Vec::from_iter(objects.iter().map(|object| yaml::emit(&diff::shown(object)))).join("---\n");
        self.publish_long("manifest", shown);
        let entries = self.entries(objects, Part::Extra);
        let changes = self.check(entries.clone())?;
        if self.ends_as_dry_run(&changes) {
            return Ok(());
        }
        let (addresses, prunes) = (awaited(&entries), self.prunes()?);
        Waves::of(self).record_hooks();
        self.record_applied(entries, prunes)?;
        self.note_secret_sources();
        self.save_record()?;
        Waves::of(self).write(changes)?;
        if prunes {
            return self.conclude(&addresses);
        }
        self.publish_release(&addresses);
        Waves::of(self).finish(&addresses)
    }

    pub fn dry_run(&mut self) -> Fallible<()> {
        self.is_dry = true;
        let changes = self.check(drift::pending(self.step, &self.api, &self.namespace, self.release)?)?;
        self.ends_as_dry_run(&changes);
        Ok(())
    }

    pub fn diff(&mut self) -> Fallible<()> {
        let entries = drift::pending(self.step, &self.api, &self.namespace, self.release)?;
        let differences = drift::compare(&self.api, &entries, &self.inventory, true)?;
        let text: String = differences.iter().map(|difference| difference.unified(["live", "rendered"])).collect();
        self.say(if text.is_empty() { "the cluster has these manifests already" } else { text.trim_end() });
        self.publish("exitValue", u8::from(!text.is_empty()));
        self.publish_long("manifestDiff", text);
        Ok(())
    }

    /// Outputs are stored with every run, so a long one is cut at the end of a line.
    fn publish_long(&mut self, name: &str, mut text: String) {
        if text.len() > LONGEST_OUTPUT {
            text.truncate(text[..text.floor_char_boundary(LONGEST_OUTPUT)].rfind('\n').map_or(0, |at| at + 1));
            text.push_str("# The rest is left out.\n");
        }
        self.publish(name, text);
    }

    /// Lists the objects that the step names, or else the release's own.
    pub fn named_or_own(&self) -> Fallible<Vec<Address>> {
        let named = self.named("resources")?;
        named.iter().try_for_each(|address| self.api.require(address).map(drop))?;
        let canaries =
            self.inventory.items.iter().filter(|item| item.part == Part::Canary).map(|item| item.address.clone());
        let own = awaited(
            self.record.entries.iter().filter(|entry| entry.is_kept_up() || entry.is_idle && entry.by == self.release),
        );
        match if named.is_empty() { own.into_iter().chain(canaries).collect() } else { named } {
            none if none.is_empty() => {
                Err("nothing has been deployed here yet; name the objects under `resources`".into())
            }
            addresses => Ok(addresses),
        }
    }

    pub fn await_named(&mut self) -> Fallible<()> {
        self.await_health(&self.named_or_own()?)
    }
}
