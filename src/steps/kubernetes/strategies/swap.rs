//! Swaps two Services' selectors, and scales down the colour that is then idle.

use serde_json::{Value, json};

use super::colours::colour_of;
use crate::engine::ReleaseId;
use crate::model::manifest::variants::COLOUR;
use crate::model::manifest::{self, Key, health, put, text};
use crate::steps::kubernetes::apply::patch::Patcher;
use crate::steps::kubernetes::apply::write::Writer;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::{Address, Api, Patch};
use crate::system::progress::Fallible;

const NO_COLOUR: &str = "no colour was deployed, so this does nothing";

pub fn swap(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    if has_deployed_no_colour(state.record(), step.release()) {
        step.say(NO_COLOUR);
        return Ok(());
    }
    let api = step.api();
    let colours = state.record().colours();
    let primary = choose_service(step, "stable_service", colours.map(|colours| &colours.primary))?;
    let stage = choose_service(step, "stage_service", colours.map(|colours| &colours.stage))?;
    let (old, new): (Value, Value) =
        state.journal_mut().decide("selectors", || Ok((read_selector(api, &primary)?, read_selector(api, &stage)?)))?;
    let labels = label_selector(&new);
    if old != new && lacks_ready_pods(api, &stage.key.namespace, &labels)? {
        let key = &stage.key;
        return Err(format!("{key} leads to no pod that is ready, so a swap would serve nothing; deploy first").into());
    }

    let live_colour = text(&new[COLOUR]).to_owned();
    record_swap(step, state.record_mut(), &primary.key, &live_colour);
    // Any weights still hold for the old colours, so they go first.
    RouteEditor::new(step, state).end_detours()?;
    set_selector(step, state, &primary, new)?;
    set_selector(step, state, &stage, old)?;
    let destination = if live_colour.is_empty() { &labels } else { &live_colour };
    step.say(&format!("{} now leads to {destination}", primary.key));
    state.save_record(step)
}

pub fn scale_down_idle_colour(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    if has_deployed_no_colour(state.record(), step.release()) {
        step.say(NO_COLOUR);
        return Ok(());
    }
    let Some(colours) = state.record().colours() else {
        return Err("there is no idle colour; put a blue-green deployment before it".into());
    };
    let primary = step.api().require(&colours.primary)?;
    let is_idle = |entry: &Entry| entry.is_idle && entry.side.as_deref() != Some(colour_of(&primary));
    let idle: Vec<Address> = state
        .record()
        .entries()
        .iter()
        .filter(|entry| is_idle(entry))
        .map(|entry| Address::of(&entry.object))
        .collect();
    if step.inputs().flag("pruning")? {
        state.record_mut().retain_entries(|entry| !is_idle(entry));
        state.save_record(step)?;
        return Deleter::new(step, state).delete_listed(&idle);
    }
    for address in idle.iter().filter(|address| address.key.is("Deployment")) {
        if step.api().get(address)?.is_some() {
            Patcher::new(step, state).patch(address, Patch::Merge, &json!({"spec": {"replicas": 0}}))?;
            step.say(&format!("{} scaled to 0", address.key));
        }
    }
    Ok(())
}

fn has_deployed_no_colour(record: &Record, release: ReleaseId) -> bool {
    let is_emptied = record.is_deployed_by(release) && record.entries().is_empty();
    record.is_colour_skipped_by(release) || is_emptied
}

/// Takes the Service that an input names. The recorded one is preferred if it has that name, as it knows its namespace.
fn choose_service(step: &StepContext, input: &str, recorded: Option<&Address>) -> Fallible<Address> {
    match (step.inputs().text(input)?, recorded) {
        (Some(name), Some(recorded)) if recorded.key.name == name => Ok(recorded.clone()),
        (Some(name), _) => Ok(Address::new("v1", "Service", step.namespace(), &name)),
        (None, Some(recorded)) => Ok(recorded.clone()),
        (None, None) => {
            let hint = "put a blue-green deployment before it, or give `stable_service` and `stage_service`";
            Err(format!("there is nothing to swap; {hint}").into())
        }
    }
}

fn read_selector(api: &Api, service: &Address) -> Fallible<Value> {
    Ok(api.require(service)?["spec"]["selector"].take())
}

fn label_selector(selector: &Value) -> String {
    let labels: Vec<String> =
        manifest::entries(selector).map(|(name, value)| format!("{name}={}", text(value))).collect();
    labels.join(",")
}

/// Returns false if the account may not list pods, as deploying does not need that right.
fn lacks_ready_pods(api: &Api, namespace: &str, labels: &str) -> Fallible<bool> {
    let found = match api.list(&Address::new("v1", "Pod", namespace, ""), &[("labelSelector", labels)]) {
        Err(fault) if fault.code() == Some(403) => return Ok(false),
        listed => listed?,
    };
    let is_ready = |pod: &Value| {
        health::condition(pod, "Ready", "True").is_some() && pod["metadata"]["deletionTimestamp"].is_null()
    };
    Ok(!found.iter().any(is_ready))
}

/// Gives the record the primary Service that has waited for the swap, and marks the other colour as idle.
fn record_swap(step: &StepContext, record: &mut Record, primary: &Key, live_colour: &str) {
    if let Some(next) = record.take_next_primary(primary) {
        let applier = match record.entry(primary) {
            Some(entry) => entry.applier.clone(),
            None => step.inputs().applier(),
        };
        record.add(vec![Entry::new(next, Part::Main, step.release(), applier)]);
    }
    for entry in record.entries_mut() {
        entry.is_idle = entry.side.as_ref().is_some_and(|side| side != live_colour);
    }
}

/// A Service of the record is applied whole. Any other is only patched.
fn set_selector(step: &StepContext, state: &mut StepState, service: &Address, selector: Value) -> Fallible<()> {
    let Some(entry) = state.record_mut().entry_mut(&service.key) else {
        let patch = json!([{"op": "replace", "path": "/spec/selector", "value": selector}]);
        return Patcher::new(step, state).patch(service, Patch::Json, &patch);
    };
    put(&mut entry.object.body, &["spec", "selector"], selector);
    let entries = vec![entry.clone()];
    Writer::new(step, state).repair(entries)
}
