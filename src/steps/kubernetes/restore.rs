//! Takes a target back to what a release applied.

use std::collections::BTreeSet;

use super::blue_green::colour_of;
use super::inventory::{Item, Part};
use super::record::{Entry, Record, awaited};
use super::session::Session;
use crate::cluster::Address;
use crate::engine::ReleaseId;
use crate::progress::Fallible;
use crate::render::HelmRelease;

impl Session<'_> {
    pub fn roll_back(&mut self) -> Fallible<()> {
        let to =
            self.launch.previous.as_ref().or(self.launch.live.as_ref()).ok_or("there is no release to go back to")?;
        if self.step.number("release_number")?.or(self.step.number("rollback_revision")?).is_some() {
            self.say("a rollback goes to the last good release, whatever number the step gives");
        }
        self.release = to.id;
        let record = self.host.record_of(to, &self.inventory)?.unwrap_or_default();
        self.restore(&record, to.id)?;
        if self.host.folder.applied(to.id).exists() {
            self.inventory.settled = Some((to.id, to.origin.commit.tree));
        }
        self.save_inventory()
    }

    /// A rollback step among a stage's own steps makes a new release of an old one's objects.
    pub fn deploy_earlier_release(&mut self) -> Fallible<()> {
        if let Some(revision) = self.step.number("rollback_revision")?.filter(|revision| *revision > 0) {
            return self.deploy_helm_revision(revision);
        }
        let (named, replaced) = (self.step.number("release_number")?, self.record.replaced);
        let id = self
            .journal
            .decide("release", || Ok(named.or(replaced).ok_or("there is no earlier release to go back to")?))?;
        let record = Record::load(self.host, id)?.filter(|record| record.owner == self.inventory.owner);
        let record = record.ok_or_else(|| {
            format!("release {id} applied nothing to this target; `belay history` lists its releases")
        })?;
        self.say(&format!("going back to release {id}"));
        self.restore(&record, id)?;
        self.record = record;
        self.save_record()
    }

    fn deploy_helm_revision(&mut self, revision: u64) -> Fallible<()> {
        let release = HelmRelease { namespace: self.namespace.clone(), name: self.step.release()? };
        self.roll_back_to(&release, revision, self.release)?;
        let entries = self.recorded_release(&release)?;
        self.record.replace(entries.clone(), self.release);
        self.enlist(&self.prepare(entries.clone())?)?;
        self.conclude(&awaited(&entries))?;
        self.test(&release)
    }

    fn restore(&mut self, record: &Record, id: ReleaseId) -> Fallible<()> {
        // Healing leaves alone a canary that the live release has left standing.
        let is_healing = self.launch.is_healing;
        if !is_healing {
            self.end_detours()?;
            self.sweep(|item| item.part == Part::Canary)?;
        }
        let releases =
            BTreeSet::from_iter(record.entries.iter().filter(|entry| !entry.is_idle).flat_map(|entry| &entry.helm));
        for release in &releases {
            let entries =
                record.entries.iter().filter(|entry| entry.helm.as_ref() == Some(release) && entry.is_kept_up());
            self.restore_release(release, entries.cloned().collect())?;
        }
        // A Service goes back to a colour only once that colour is ready.
        let (mut first, mut last) = (Vec::<Entry>::new(), Vec::new());
        for entry in
            record.entries.iter().filter(|entry| entry.is_kept_up() && !self.inventory.is_detoured(&entry.object.key()))
        {
            let live = if entry.object.is("Service") { self.api.get(&Address::of(&entry.object))? } else { None };
            let switches = live.is_some_and(|live| colour_of(&live) != colour_of(&entry.object.body));
            if switches { &mut last } else { &mut first }.push(entry.clone());
        }
        let addresses = awaited(&first);
        self.repair(first)?;
        // A release may be unwell for reasons that healing cannot mend, and its fix must not have to wait.
        if !is_healing || !last.is_empty() {
            self.await_health(&addresses)?;
        }
        self.repair(last)?;
        releases.iter().try_for_each(|release| self.test(release))?;
        if is_healing || self.step.choice("pruning")? == Some(false) {
            return Ok(());
        }

        let keys = |is_kept: fn(&Entry) -> bool| {
            BTreeSet::from_iter(record.entries.iter().filter(|entry| is_kept(entry)).map(|entry| entry.object.key()))
        };
        let (recorded, serving) = (keys(|_| true), keys(|entry| !entry.is_idle));
        // What a later release only took over was there before it, and so stays.
        self.inventory
            .items
            .retain(|item| !(item.was_adopted && item.first > id) || recorded.contains(&item.address.key));
        self.sweep(|Item { address, part, first, last, .. }| {
            let is_overwritten_colour = *part == Part::Colour && *last > id && !serving.contains(&address.key);
            is_overwritten_colour || !recorded.contains(&address.key) && *first > id
        })?;
        // Going forward, to a release that had been rolled back, prunes as that release did.
        let goes_forward = self.inventory.settled.is_some_and(|(settled, _)| settled < id) && record.prunes;
        self.sweep(|item| goes_forward && !recorded.contains(&item.address.key))
    }
}
