//! Takes a target back to what a release applied.

mod adopted;
mod first_deployment;
mod irreversible;
mod other_cluster;
pub mod secrets;
pub mod volumes;

use std::collections::BTreeSet;

use crate::engine::{Release, ReleaseId, StageContext};
use crate::model::manifest::hooks::Moment;
use crate::model::manifest::pods;
use crate::steps::kubernetes::apply::hooks::HookRunner;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::helm::named_revision::deploy_revision;
use crate::steps::kubernetes::state::inventory::{Item, Part};
use crate::steps::kubernetes::state::record::{Entry, Record, awaited};
use crate::steps::kubernetes::strategies::blue_green::colour_of;
use crate::system::cluster::Address;
use crate::system::progress::{Fallible, Fault};

impl Session<'_> {
    pub fn roll_back(&mut self) -> Fallible<()> {
        let to =
            self.launch.previous.as_ref().or(self.launch.live.as_ref()).ok_or("there is no release to go back to")?;
        if self.step.number("release_number")?.or(self.step.number("rollback_revision")?).is_some() {
            self.say("a rollback goes to the last good release, whatever number the step gives");
        }
        self.release = to.id;
        self.leave_other_cluster();
        let mut record = self.host.record_of(to, &self.inventory)?.unwrap_or_default();
        // If the current secrets cannot be had, the traffic must still leave the bad release.
        let secrets_settled = self.settle_secrets(&mut record, to);
        let claims_settled = self.keep_enlarged_claims(&mut record, to.id);
        self.restore(&mut record, to.id)?;
        if self.host.folder.applied(to.id).exists() {
            self.inventory.settled = Some((to.id, to.origin.commit.tree));
        }
        self.save_inventory()?;
        secrets_settled.and(claims_settled)
    }

    /// Gives a release's record the current value of each secret, unless its old values are what is to be restored.
    fn settle_secrets(&mut self, record: &mut Record, to: &Release) -> Fallible<()> {
        if record.entries.is_empty() || self.launch.is_healing && record.has_restored_secrets {
            return Ok(());
        }
        if self.launch.restores_secrets {
            if record.secret_sources.is_none()
                && record.entries.iter().all(|entry| entry.object.secret_fields.is_empty())
            {
                return Ok(());
            }
        } else {
            let Some(rotated) = self.rotated(record, Some(&StageContext::of_release(to)), &to.spec)? else {
                return Ok(());
            };
            *record = self.adopt_rotation(rotated)?;
        }
        record.has_restored_secrets = self.launch.restores_secrets;
        // Drift is measured against the record.
        record.save(self.host, to.id)
    }

    /// A rollback step among a stage's own steps makes a new release of an old one's objects.
    pub fn deploy_earlier_release(&mut self) -> Fallible<()> {
        if let Some(revision) = self.step.number("rollback_revision")?.filter(|revision| *revision > 0) {
            return deploy_revision(self, revision);
        }
        let (named, replaced) = (self.step.number("release_number")?, self.record.replaced);
        let id = self
            .journal
            .decide("release", || Ok(named.or(replaced).ok_or("there is no earlier release to go back to")?))?;
        let is_own = |record: &Record| record.owner == self.inventory.owner || self.inventory.was_named(&record.owner);
        let record = Record::load(self.host, id)?.filter(is_own);
        let mut record = record.ok_or_else(|| {
            let service = &self.target.service;
            format!("release {id} applied nothing to this target; `belay history {service}` lists its releases")
        })?;
        self.say(&format!("going back to release {id}"));
        let mut restores_secrets = false;
        if let Some(rotated) = self.rotated(&record, None, &self.launch.setting.spec)? {
            restores_secrets = rotated.record.has_objects_of(&self.record);
            if !restores_secrets {
                record = self.adopt_rotation(rotated)?;
                // A later rollback to that release must not take its Helm revision for one with the old values.
                record.save(self.host, id)?;
            }
        }
        self.keep_enlarged_claims(&mut record, id)?;
        record.has_restored_secrets = restores_secrets;
        self.restore(&mut record, id)?;
        self.record = Record { owner: self.inventory.owner.clone(), ..record.inherited() };
        self.save_record()
    }

    fn restore(&mut self, record: &mut Record, id: ReleaseId) -> Fallible<()> {
        let mut faults = Faults::default();
        let ended = self.restore_past(record, id, &mut faults);
        match (ended, faults.first) {
            // A refusal is why the wrong pods are still there, so it says more than their ill health does.
            (Ok(()), Some(fault)) => Err(fault),
            (Err(then), Some(fault)) if !matches!(then, Fault::Stopped | Fault::Unreachable(_)) => {
                Err(format!("{fault}; then {then}").into())
            }
            (ended, _) => ended,
        }
    }

    fn restore_past(&mut self, record: &mut Record, id: ReleaseId, faults: &mut Faults) -> Fallible<()> {
        // Healing leaves alone a canary that the live release has left standing.
        let is_healing = self.launch.is_healing;
        if !is_healing {
            self.end_detours()?;
            self.sweep(|item| item.part == Part::Canary)?;
            faults.go_on(self.keep_ignoring_fields(record, id))?;
        }
        let hooks = if is_healing { Vec::new() } else { record.all_hooks() };
        faults.go_on(HookRunner::new(self).restore_configuration(&hooks, &record.entries))?;
        faults.go_on(HookRunner::new(self).run(&hooks, Moment::BeforeRollback))?;
        let serving = record.entries.iter().filter(|entry| !entry.is_idle);
        let releases = BTreeSet::from_iter(serving.filter_map(|entry| entry.helm.clone()));
        let deletes = !is_healing && self.step.choice("pruning")? != Some(false);
        let is_addition = self.additions(record, id);
        let mut has_given_back = false;
        if deletes {
            // The restored pods may need these as they were.
            let given_back = adopted::give_back(self, record, id);
            has_given_back = given_back.is_ok();
            faults.go_on(given_back)?;
            let swept = self.sweep_autoscalers(&record.entries, |item| is_addition(item) && !item.was_adopted);
            faults.go_on(swept.map(drop))?;
        }
        for release in &releases {
            faults.go_on(self.restore_release(release, record))?;
        }
        // A Service goes back to a colour only once that colour is ready.
        let mut first = Vec::new();
        let mut last = Vec::new();
        for entry in record.entries.iter().filter(|entry| entry.is_kept_up()) {
            let live = if entry.object.is("Service") { self.api.get(&Address::of(&entry.object))? } else { None };
            let switches = live.is_some_and(|live| colour_of(&live) != colour_of(&entry.object.body));
            if switches { &mut last } else { &mut first }.push(entry.clone());
        }
        let addresses = awaited(&first);
        let coloured = awaited(first.iter().filter(|entry| entry.side.is_some()));
        faults.go_on(self.put_back(first, record, id))?;
        faults.go_on(HookRunner::new(self).run(&hooks, Moment::AfterRollback))?;
        if !last.is_empty() {
            faults.go_on(self.match_sizes(&coloured))?;
        }
        // A release may be unwell for reasons that healing cannot mend, and its fix must not have to wait.
        if !is_healing || !last.is_empty() {
            self.await_health(&addresses)?;
        }
        faults.go_on(self.put_back(last, record, id))?;
        faults.go_on(releases.iter().try_for_each(|release| self.test(release)))?;
        if !is_healing {
            for note in record.entries.iter().filter_map(|entry| entry.left_as_is.as_ref()) {
                self.leave_as_is(note);
            }
        }
        if deletes {
            // Otherwise the inventory keeps them, so that the next rollback still knows how they were found.
            if has_given_back {
                adopted::forget(self, record, id)?;
            }
            faults.go_on(self.sweep(|item| is_addition(item) && (has_given_back || !item.was_adopted)))?;
            if self.inventory.is_inherited(id) {
                faults.go_on(self.forget_emptied_releases(id))?;
            }
            if record.colours.is_none() {
                faults.go_on(self.unpin())?;
            }
        }
        Ok(())
    }

    /// Applies some of a record's entries. What cannot be undone goes into the record, against which drift is measured.
    fn put_back(&mut self, entries: Vec<Entry>, record: &mut Record, id: ReleaseId) -> Fallible<()> {
        let mut amended = Vec::new();
        let repaired = self.repair_with(entries, |session, change| {
            let before = change.entry.left_as_is.clone();
            let verdict = session.try_restoring(change)?;
            if change.entry.left_as_is != before {
                amended.push(change.entry.clone());
            }
            Ok(verdict)
        });
        if !amended.is_empty() {
            record.add(amended);
            record.save(self.host, id)?;
        }
        repaired
    }

    /// A field that has been left to someone else since the release `id` stays theirs.
    fn keep_ignoring_fields(&self, record: &mut Record, id: ReleaseId) -> Fallible<()> {
        let Some(newest) = self.inventory.last_applied().filter(|newest| *newest != id) else { return Ok(()) };
        // A rollback must not fail for want of the record of what it undoes.
        let Ok(Some(undone)) = Record::load(self.host, newest) else { return Ok(()) };
        let mut has_changed = false;
        for newer in undone.entries.iter().filter(|entry| !entry.object.ignored_fields.is_empty()) {
            let Some(entry) = record.find(&newer.object.key()) else { continue };
            let known = entry.object.ignored_fields.len();
            for path in &newer.object.ignored_fields {
                entry.object.ignore(path);
            }
            has_changed |= entry.object.ignored_fields.len() > known;
        }
        if has_changed { record.save(self.host, id) } else { Ok(()) }
    }

    /// Sizes the colour that is to serve again by the largest of the others.
    fn match_sizes(&mut self, restored: &[Address]) -> Fallible<()> {
        let others =
            self.inventory.items.iter().filter(|item| item.part == Part::Colour && item.address.key.is("Deployment"));
        let serving = others.map(|item| self.api.get(&item.address)).collect::<Fallible<Vec<_>>>()?;
        let serving = serving.into_iter().flatten().max_by_key(pods::replicas);
        let mut deployments = restored.iter().filter(|address| address.key.is("Deployment"));
        deployments.try_for_each(|address| self.match_size(address, serving.as_ref()))
    }

    /// Picks the items that the release `id` did not have.
    fn additions(&self, record: &Record, id: ReleaseId) -> impl Fn(&Item) -> bool + use<> {
        let keys = |is_kept: fn(&Entry) -> bool| {
            BTreeSet::from_iter(record.entries.iter().filter(|entry| is_kept(entry)).map(|entry| entry.object.key()))
        };
        let (recorded, serving, prunes) = (keys(|_| true), keys(|entry| !entry.is_idle), record.is_exhaustive());
        let goes_forward = self.inventory.settled.is_some_and(|(settled, _)| settled < id);
        // Only a rollback to one of the predecessor's own releases deletes what the predecessor added after it.
        let keeps_inherited = !self.inventory.is_inherited(self.release);
        move |Item { address, part, first, last, is_inherited, .. }| {
            if *is_inherited && keeps_inherited {
                return false;
            }
            let is_overwritten_colour = *part == Part::Colour && *last > id && !serving.contains(&address.key);
            // It pruned the object, which a rollback past it has brought back.
            let has_returned = prunes && (goes_forward || *part == Part::Main && *last > id);
            is_overwritten_colour || !recorded.contains(&address.key) && (*first > id || has_returned)
        }
    }
}

/// One object that cannot be put back must not keep the traffic on the bad release.
#[derive(Default)]
struct Faults {
    first: Option<Fault>,
}

impl Faults {
    /// Fails only if nothing more can be done.
    fn go_on(&mut self, result: Fallible<()>) -> Fallible<()> {
        match result {
            Ok(()) => {}
            Err(fault @ (Fault::Stopped | Fault::Unreachable(_))) => return Err(fault),
            Err(fault) => {
                self.first.get_or_insert(fault);
            }
        }
        Ok(())
    }
}
