//! Steps that apply manifests as they are, and those that only look.

use std::collections::BTreeSet;

use super::inspect;
use super::inventory::{Item, Part};
use super::record::{Entry, awaited};
use super::session::Session;
use crate::cluster::Address;
use crate::manifest::variants::COLOUR;
use crate::manifest::{Key, Object, diff, put};
use crate::progress::Fallible;
use crate::spec::Operation;
use crate::text::count;
use crate::yaml;

/// Fewer than this are no mass deletion, however small the service.
const FEWEST_IN_A_MASS: usize = 3;
const LONGEST_OUTPUT: usize = 256 << 10;

impl Session<'_> {
    pub fn entries(&self, objects: Vec<Object>, part: Part) -> Vec<Entry> {
        let source = self.step.source();
        objects.into_iter().map(|object| Entry::new(object, part, self.release, &source)).collect()
    }

    pub fn prunes(&self) -> Fallible<bool> {
        Ok(self.step.choice("pruning")?.unwrap_or(self.step.operation() != Operation::Apply))
    }

    /// Returns what a person must agree to before the step changes anything.
    pub fn question(&mut self) -> Fallible<Option<String>> {
        let operation = self.step.operation();
        if !operation.renders() || operation.only_reads() || self.launch.is_confirmed {
            return Ok(None);
        }
        let rendered = BTreeSet::from_iter(self.rendered()?.iter().map(Object::key));
        let (source, sources) = (self.step.source(), self.sources());
        let is_counted = |item: &Item| {
            let is_of_a_manifest = item.part == Part::Main || item.part == Part::Extra && operation == Operation::Apply;
            is_of_a_manifest && (item.source == source || !sources.contains(&item.source))
        };
        let items = self.inventory.items.iter().filter(|item| is_counted(item) && item.last != self.release);
        let present = BTreeSet::from_iter(items.map(|item| item.address.key.clone()));
        let doomed = Vec::from_iter(present.difference(&rendered));
        // Kustomize renames configuration whenever it changes.
        let is_configuration = |key: &&Key| key.is("ConfigMap") || key.is("Secret");
        let renamed = rendered.difference(&present).filter(is_configuration).count();
        let lost = doomed.len() - renamed.min(doomed.iter().copied().filter(is_configuration).count());
        let names = Vec::from_iter(doomed.iter().take(20).map(ToString::to_string)).join(", ");
        let more = if doomed.len() > 20 { ", and more" } else { "" };
        let what = match rendered.is_empty() {
            true if present.is_empty() || operation == Operation::Apply || !self.prunes()? => {
                return Err(
                    "its manifests render no objects; check `manifests`, and that the files are committed".into()
                );
            }
            _ if self.is_dry || !self.prunes()? => return Ok(None),
            true => "its manifests render nothing, so it would delete",
            false if lost >= FEWEST_IN_A_MASS && lost * 2 > present.len() => "it would delete",
            false => return Ok(None),
        };
        Ok(Some(format!("{what} {} of {}: {names}{more}", doomed.len(), count(present.len(), "object"))))
    }

    pub fn roll_out(&mut self) -> Fallible<()> {
        let objects = self.rendered()?;
        let entries = self.entries(objects, Part::Main);
        let mut changes = self.check(entries.clone())?;
        if self.ends_as_dry_run(&changes) {
            return Ok(());
        } else if self.retire_idle_colour()? {
            changes = self.check(entries.clone())?;
        }
        let addresses = awaited(&entries);
        self.record_all(entries);
        self.save_record()?;
        self.end_detours()?;
        self.write(changes)?;
        self.conclude(&addresses)
    }

    /// Waits for a deployment of all the manifests, after which what they no longer have may go.
    pub fn conclude(&mut self, addresses: &[Address]) -> Fallible<()> {
        self.await_health(addresses)?;
        if self.prunes()? {
            self.record.prunes = true;
            self.record.spared.remove(&self.step.source());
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
        if prunes {
            self.record_all(entries)
        } else {
            let source = self.step.source();
            self.record.entries.retain(|entry| entry.part != Part::Extra || entry.source != source);
            self.record.add(entries);
        }
        self.save_record()?;
        self.write(changes)?;
        if prunes {
            return self.conclude(&addresses);
        }
        self.publish_release(&addresses);
        self.await_health(&addresses)
    }

    pub fn dry_run(&mut self) -> Fallible<()> {
        self.is_dry = true;
        let changes = self.check(inspect::desired(self.step, &self.api, &self.namespace, self.release)?)?;
        self.ends_as_dry_run(&changes);
        Ok(())
    }

    pub fn diff(&mut self) -> Fallible<()> {
        let entries = inspect::desired(self.step, &self.api, &self.namespace, self.release)?;
        let differences = inspect::compare(&self.api, &entries, &self.inventory, true)?;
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
