//! Deploys the colour that takes no traffic, and swaps the Services' selectors.

use serde_json::{Value, json};

use super::inventory::Part;
use super::record::{Colours, Entry, awaited};
use super::session::Session;
use crate::cluster::{Address, Autoscalers, Patch};
use crate::manifest::variants::{BlueGreen, COLOUR, selecting};
use crate::manifest::{Object, entries, fields, pods, put, text};
use crate::progress::Fallible;
use crate::render::HelmRelease;
use crate::snapshot::ObjectId;

pub(super) const POD_HASH: &str = "pod-template-hash";

pub(super) fn colour_of(service: &Value) -> &str {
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
        let release =
            release.map(|name| HelmRelease { namespace: self.namespace.clone(), name: format!("{name}-{colour}") });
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

        let (addresses, routes) = (awaited(&entries), self.wanted_routes()?);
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
        self.record.replace(entries, self.release);
        let next_primary = Some(next_primary).filter(|_| !is_first);
        self.record.colours = Some(Colours { primary: primary.clone(), stage, next_primary, digest, skipped_by: None });
        self.save_record()?;
        let serving = if live_colour.is_empty() {
            parts.deployment.name().to_owned()
        } else {
            format!("{}-{live_colour}", parts.deployment.name())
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
        let Some((_, newest)) = self.api.revisions(serving)?.pop() else { return Ok(()) };
        let hash = &newest["metadata"]["labels"][POD_HASH];
        self.amend(primary, Patch::Merge, &json!({"spec": {"selector": {POD_HASH: hash}}}))
    }

    /// An autoscaled colour must be as large as the one whose traffic it is about to take.
    fn match_size(&mut self, deployment: &Address, serving: Option<&Value>) -> Fallible<()> {
        let (live, wanted) = (self.api.require(deployment)?, serving.map_or(0, pods::replicas));
        if pods::replicas(&live) < wanted && Autoscalers::new([].iter()).govern(&self.api, &live)? {
            self.api.patch(
                deployment,
                Patch::Merge,
                &json!({"spec": {"replicas": wanted}}),
                fields::BELAY_PATCH,
                false,
            )?;
        }
        Ok(())
    }

    fn is_skipped(&self) -> bool {
        let is_skipped = self.record.colours.as_ref().is_some_and(|colours| colours.skipped_by == Some(self.release));
        let is_emptied = self.record.deployed_by == self.release && self.record.entries.is_empty();
        (is_skipped || is_emptied).then(|| self.say("no colour was deployed, so this does nothing")).is_some()
    }

    pub fn swap(&mut self) -> Fallible<()> {
        if self.is_skipped() {
            return Ok(());
        }
        let service = |input: &str, recorded: Option<&Address>| -> Fallible<Address> {
            let named = self.step.text(input)?.filter(|name| recorded.is_none_or(|address| address.key.name != *name));
            let named = named.map(|name| Address::new("v1", "Service", &self.namespace, &name));
            Ok(named.or(recorded.cloned()).ok_or("there is nothing to swap; put a blue-green deployment before it, or give `stable_service` and `stage_service`")?)
        };
        let primary = service("stable_service", self.record.colours.as_ref().map(|colours| &colours.primary))?;
        let stage = service("stage_service", self.record.colours.as_ref().map(|colours| &colours.stage))?;
        let selector = |address| Ok::<_, crate::progress::Fault>(self.api.require(address)?["spec"]["selector"].take());
        let (old, new): (Value, Value) =
            self.journal.decide("selectors", || Ok((selector(&primary)?, selector(&stage)?)))?;
        let labels = Vec::from_iter(entries(&new).map(|(key, value)| format!("{key}={}", text(value)))).join(",");
        let pods = self.api.list(&Address::new("v1", "Pod", &stage.key.namespace, ""), &[("labelSelector", &labels)]);
        let is_ready = |pod: &Value| {
            crate::manifest::health::condition(pod, "Ready", "True").is_some()
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        if pods.is_ok_and(|pods| !pods.iter().any(is_ready)) && old != new {
            return Err(format!(
                "{} leads to no pod that is ready, so a swap would serve nothing; deploy first",
                stage.key
            )
            .into());
        }

        let next = self
            .record
            .colours
            .as_mut()
            .and_then(|colours| colours.next_primary.take_if(|next| next.key() == primary.key));
        self.record.add(self.entries(next.into_iter().collect(), Part::Main));
        let live_colour = text(&new[COLOUR]).to_owned();
        self.record
            .entries
            .iter_mut()
            .for_each(|entry| entry.is_idle = entry.side.as_ref().is_some_and(|side| *side != live_colour));
        // Any weights still hold for the old colours, so they go first.
        self.end_detours()?;
        for (address, selector) in [(&primary, new), (&stage, old)] {
            let recorded = self.record.find(&address.key).map(|entry| {
                put(&mut entry.object.body, &["spec", "selector"], selector.clone());
                entry.clone()
            });
            match recorded {
                Some(entry) => self.repair(vec![entry])?,
                None => self.amend(
                    address,
                    Patch::Json,
                    &json!([{"op": "replace", "path": "/spec/selector", "value": selector}]),
                )?,
            }
        }
        self.say(&format!(
            "{} now leads to {}",
            primary.key,
            if live_colour.is_empty() { &labels } else { &live_colour }
        ));
        self.save_record()
    }

    pub fn scale_down_idle_colour(&mut self) -> Fallible<()> {
        if self.is_skipped() {
            return Ok(());
        }
        let primary = &self
            .record
            .colours
            .as_ref()
            .ok_or("there is no idle colour; put a blue-green deployment before it")?
            .primary;
        let live_colour = colour_of(&self.api.require(primary)?).to_owned();
        let is_idle = |entry: &Entry| entry.is_idle && entry.side.as_ref() != Some(&live_colour);
        let idle = Vec::from_iter(
            self.record.entries.iter().filter(|entry| is_idle(entry)).map(|entry| Address::of(&entry.object)),
        );
        if self.step.flag("pruning")? {
            self.record.entries.retain(|entry| !is_idle(entry));
            self.save_record()?;
            return self.sweep(|item| idle.contains(&item.address));
        }
        for address in idle.iter().filter(|address| address.key.is("Deployment")) {
            if self.api.get(address)?.is_some() {
                self.amend(address, Patch::Merge, &json!({"spec": {"replicas": 0}}))?;
                self.say(&format!("{} scaled to 0", address.key));
            }
        }
        Ok(())
    }
}
