//! Deploys the colour that takes no traffic.

use serde_json::{Value, json};

use crate::base::snapshot::ObjectId;
use crate::model::manifest::variants::{BlueGreen, COLOUR, selecting, suffixed, suffixed_release};
use crate::model::manifest::{Object, fields, pods, text};
use crate::steps::kubernetes::apply::waves::Waves;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::ownership::claims::is_named_after;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::{Colours, Entry, awaited};
use crate::system::cluster::{self, Address, Autoscalers, Patch};
use crate::system::progress::Fallible;

pub const POD_HASH: &str = "pod-template-hash";

pub fn colour_of(service: &Value) -> &str {
    text(&service["spec"]["selector"][COLOUR])
}

impl Session<'_> {
    pub fn deploy_idle_colour(&mut self, as_release: bool) -> Fallible<()> {
        let objects = self.rendered()?;
        if objects.is_empty() {
            return self.roll_out();
        }
        let parts = BlueGreen::new(&objects)?;
        let (primary, stage) = (Address::of(parts.primary), Address::of(&parts.stage));
        self.publish("stableService", &primary.key.name);
        self.publish("stageService", &stage.key.name);
        self.publish("isOpenshift", false);
        let digest =
            ObjectId::sha256(json!(Vec::from_iter(objects.iter().map(|object| &object.body))).to_string().as_bytes())
                .to_string();
        let skips = self.step.flag("skip_unchanged_manifest")?;
        if let Some(colours) =
            self.record.colours.as_mut().filter(|old| skips && old.digest == digest && old.next_primary.is_none())
        {
            colours.skipped_by = Some(self.release);
            self.say("the manifests are as the live colour has them, so there is nothing to deploy or swap");
            return self.save_record();
        }

        let live = self.api.get(&primary)?;
        let (live_colour, is_first): (String, bool) =
            self.journal.decide("live", || Ok((live.as_ref().map_or("", colour_of).to_owned(), live.is_none())))?;
        let colour = if live_colour == "blue" { "green" } else { "blue" };
        let release = as_release.then(|| self.step.release()).transpose()?;
        let release = release
            .map(|name| HelmRelease { namespace: self.namespace.clone(), name: suffixed_release(&name, colour) });
        let coloured = |entry: Entry| Entry {
            side: Some(colour.to_owned()),
            is_idle: !is_first,
            ..entry.in_release(release.as_ref())
        };
        let mut entries = Vec::from_iter(self.entries(parts.side(colour), Part::Colour).into_iter().map(coloured));
        let deployment = Vec::from_iter(entries.last().map(|entry| Address::of(&entry.object)));
        let next_primary = selecting(parts.primary, COLOUR, colour);
        let services = [selecting(&parts.stage, COLOUR, colour), next_primary.clone()];
        entries.extend(self.entries(parts.shared().into_iter().chain(services).collect(), Part::Main));
        let mut changes = self.check(entries.clone())?;
        if self.ends_as_dry_run(&changes) {
            return Ok(());
        }

        let (addresses, routes) = (awaited(&entries), self.step.routes()?);
        if !is_first {
            // Until the swap, the primary Service and what it leads to stay as they are.
            changes.retain(|change| change.object.key() != primary.key);
            entries.retain(|entry| entry.object.key() != primary.key);
            let taken = Vec::from_iter(entries.iter().map(|entry| entry.object.key()));
            let rendered = Vec::from_iter(objects.iter().map(Object::key));
            for entry in self.record.entries.iter().filter(|entry| !taken.contains(&entry.object.key())) {
                let key = entry.object.key();
                let was_uncoloured = live_colour.is_empty() && key != primary.key && rendered.contains(&key);
                if key == primary.key || was_uncoloured || entry.side.as_ref() == Some(&live_colour) {
                    entries.push(Entry { side: (key != primary.key).then(|| live_colour.clone()), ..entry.clone() });
                }
            }
        }
        Waves::of(self).record_hooks();
        self.record_applied(entries, true)?;
        self.note_secret_sources();
        let next_primary = Some(next_primary).filter(|_| !is_first);
        self.record.colours = Some(Colours { primary: primary.clone(), stage, next_primary, digest, skipped_by: None });
        self.save_record()?;
        let serving = if live_colour.is_empty() {
            parts.deployment.name().to_owned()
        } else {
            suffixed("Deployment", parts.deployment.name(), &live_colour)
        };
        let serving = self.api.get(&Address::new("apps/v1", "Deployment", &primary.key.namespace, &serving))?;
        if let Some(serving) = serving.as_ref().filter(|_| live_colour.is_empty() && !is_first) {
            self.pin(&primary, serving)?;
        }
        self.say(&format!("deploying {colour}"));
        self.publish("colour", colour);
        self.write_partly_as(release.as_ref(), changes)?;
        self.match_size(&deployment[0], serving.as_ref())?;
        self.conclude(&addresses)?;
        if routes.is_empty() { Ok(()) } else { self.route() }
    }

    /// A Service without a colour would take the first colour's pods as soon as they were ready.
    fn pin(&mut self, primary: &Address, serving: &Value) -> Fallible<()> {
        let Some((_, newest)) = cluster::revisions(&self.api, serving)?.pop() else { return Ok(()) };
        let hash = &newest["metadata"]["labels"][POD_HASH];
        self.inventory.pinned.extend((!self.inventory.pinned.contains(primary)).then(|| primary.clone()));
        self.save_inventory()?;
        self.amend(primary, Patch::Merge, &json!({"spec": {"selector": {POD_HASH: hash}}}))
    }

    /// Call it once no colour is left that the Services would then take.
    pub fn unpin(&mut self) -> Fallible<()> {
        for address in std::mem::take(&mut self.inventory.pinned) {
            if self.api.get(&address)?.is_some_and(|live| live["spec"]["selector"][POD_HASH].is_string()) {
                self.api.patch(
                    &address,
                    Patch::Merge,
                    &json!({"spec": {"selector": {POD_HASH: null}}}),
                    fields::BELAY_PATCH,
                )?;
                self.say(&format!("{} has its own selector again", address.key));
            }
        }
        self.save_inventory()
    }

    /// A first deployment that fails before its swap leaves what was serving as it found it.
    pub fn abandon_first_colour(&mut self) -> Fallible<()> {
        let Some(Colours { primary, stage, .. }) = self.record.colours.clone() else { return Ok(()) };
        if self.api.get(&primary)?.is_some_and(|live| colour_of(&live).is_empty()) {
            self.sweep(|item| item.part == Part::Colour || item.address == stage && !item.was_adopted)?;
            self.unpin()?;
        }
        Ok(())
    }

    /// A Service that is about to lose its colour would take the idle pods too. Returns whether there were any.
    pub fn retire_idle_colour(&mut self, entries: &[Entry]) -> Fallible<bool> {
        let deployments = || self.inventory.items.iter().filter(|item| item.address.key.is("Deployment"));
        let colours =
            Vec::from_iter(deployments().filter(|item| item.part == Part::Colour).map(|item| &item.address.key));
        let objects = Vec::from_iter(entries.iter().filter(|_| !colours.is_empty()).map(|entry| entry.object.clone()));
        let Ok(BlueGreen { primary, .. }) = BlueGreen::new(&objects) else { return Ok(false) };
        // The record may be out of date, as after a swap whose release failed and was left standing.
        let live = self.api.get(&Address::of(primary))?.unwrap_or_default();
        if colour_of(&live).is_empty() && live["spec"]["selector"][POD_HASH].is_null() {
            return Ok(false);
        }
        let mut idle = Vec::new();
        for item in deployments().filter(|item| colours.iter().any(|colour| is_named_after(colour, &item.address.key)))
        {
            let found = self.api.get(&item.address)?.unwrap_or_default();
            let colour = text(&found["spec"]["template"]["metadata"]["labels"][COLOUR]);
            idle.extend(
                (pods::selects(&primary.body, &found) && colour != colour_of(&live)).then(|| item.address.clone()),
            );
        }
        self.sweep(|item| idle.contains(&item.address)).map(|()| !idle.is_empty())
    }

    /// An autoscaled colour must be as large as the one whose traffic it is about to take.
    pub fn match_size(&mut self, deployment: &Address, serving: Option<&Value>) -> Fallible<()> {
        let (live, wanted) = (self.api.require(deployment)?, serving.map_or(0, pods::replicas));
        if pods::replicas(&live) < wanted && Autoscalers::new([].iter()).is_autoscaled(&self.api, &live)? {
            self.api.patch(deployment, Patch::Merge, &json!({"spec": {"replicas": wanted}}), fields::BELAY_PATCH)?;
        }
        Ok(())
    }
}
