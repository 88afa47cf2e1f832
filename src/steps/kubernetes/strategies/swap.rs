//! Swaps two Services' selectors, and scales down the colour that is then idle.

use crate::model::manifest::variants::COLOUR;
use crate::model::manifest::{entries, put, text};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::Entry;
use crate::system::cluster::{Address, Patch};
use crate::system::progress::Fallible;
use serde_json::{Value, json};

use crate::steps::kubernetes::strategies::blue_green::colour_of;

impl Session<'_> {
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
            let hint = "put a blue-green deployment before it, or give `stable_service` and `stage_service`";
            Ok(named.or(recorded.cloned()).ok_or_else(|| format!("there is nothing to swap; {hint}"))?)
        };
        let primary = service("stable_service", self.record.colours.as_ref().map(|colours| &colours.primary))?;
        let stage = service("stage_service", self.record.colours.as_ref().map(|colours| &colours.stage))?;
        let selector =
            |address| Ok::<_, crate::system::progress::Fault>(self.api.require(address)?["spec"]["selector"].take());
        let (old, new): (Value, Value) =
            self.journal.decide("selectors", || Ok((selector(&primary)?, selector(&stage)?)))?;
        let labels = Vec::from_iter(entries(&new).map(|(key, value)| format!("{key}={}", text(value)))).join(",");
        let pods = self.api.list(&Address::new("v1", "Pod", &stage.key.namespace, ""), &[("labelSelector", &labels)]);
        let is_ready = |pod: &Value| {
            crate::model::manifest::health::condition(pod, "Ready", "True").is_some()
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
        let applier = self.record.find(&primary.key).map_or_else(|| self.step.applier(), |entry| entry.applier.clone());
        self.record.add(Vec::from_iter(next.map(|next| Entry::new(next, Part::Main, self.release, applier))));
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
