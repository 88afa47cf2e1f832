//! Keeps a Service's traffic on the right pods while a target takes up blue-green, swaps, or gives it up.

use serde_json::{Value, json};

use crate::model::manifest::variants::{BlueGreen, COLOUR};
use crate::model::manifest::{Key, fields, pods, text};
use crate::steps::kubernetes::apply::patch::Patcher;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::ownership::names::is_named_after;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::record::{Colours, Entry, objects_of};
use crate::system::cluster::{self, Address, Api, Autoscalers, Patch};
use crate::system::progress::Fallible;

pub const POD_HASH: &str = "pod-template-hash";

/// Returns the colour that a Service selects, or nothing.
pub fn colour_of(service: &Value) -> &str {
    text(&service["spec"]["selector"][COLOUR])
}

/// Ties a Service to the pods that serve now. Without a colour, it would take the first colour's pods as soon as they
/// were ready.
pub fn pin(step: &StepContext, state: &mut StepState, primary: &Address, serving: &Value) -> Fallible<()> {
    let Some((_, newest)) = cluster::revisions(step.api(), serving)?.pop() else { return Ok(()) };
    state.inventory_mut().note_pinned(primary);
    state.save_inventory(step)?;
    let patch = json!({"spec": {"selector": {POD_HASH: newest["metadata"]["labels"][POD_HASH]}}});
    Patcher::new(step, state).patch(primary, Patch::Merge, &patch)
}

/// Undoes [`pin`]. Call it once no colour is left that the Services would then take.
pub fn unpin(step: &StepContext, inventory: &mut Inventory) -> Fallible<()> {
    for address in inventory.take_pinned() {
        if step.api().get(&address)?.is_some_and(|live| live["spec"]["selector"][POD_HASH].is_string()) {
            let patch = json!({"spec": {"selector": {POD_HASH: null}}});
            step.api().patch(&address, Patch::Merge, &patch, fields::BELAY_PATCH)?;
            step.say(&format!("{} has its own selector again", address.key));
        }
    }
    inventory.save(step)
}

/// A first deployment that fails before its swap leaves what was serving as it found it.
pub fn abandon_first(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let Some(Colours { primary, stage, .. }) = state.record().colours().cloned() else { return Ok(()) };
    if step.api().get(&primary)?.is_some_and(|live| colour_of(&live).is_empty()) {
        let is_doomed = |item: &Item| item.part == Part::Colour || (item.address == stage && !item.was_adopted);
        Deleter::new(step, state).delete_where(is_doomed)?;
        unpin(step, state.inventory_mut())?;
    }
    Ok(())
}

/// Lists the idle Deployments whose pods the primary Service would take too, once `entries` have taken its colour away.
pub fn about_to_be_selected(api: &Api, inventory: &Inventory, entries: &[Entry]) -> Fallible<Vec<Address>> {
    let colours: Vec<&Key> = coloured_deployments(inventory).map(Item::key).collect();
    if colours.is_empty() {
        return Ok(Vec::new());
    }
    let objects = objects_of(entries);
    let Ok(BlueGreen { primary, .. }) = BlueGreen::new(&objects) else { return Ok(Vec::new()) };
    // The record may be out of date, as after a swap whose release failed and was left standing.
    let service = api.get(&Address::of(primary))?.unwrap_or_default();
    if colour_of(&service).is_empty() && service["spec"]["selector"][POD_HASH].is_null() {
        return Ok(Vec::new());
    }
    let mut idle = Vec::new();
    for item in inventory.items().iter().filter(|item| item.key().is("Deployment")) {
        let is_colour_or_original = colours.iter().any(|colour| is_named_after(colour, item.key()));
        if !is_colour_or_original {
            continue;
        }
        let deployment = api.get(&item.address)?.unwrap_or_default();
        let colour = text(&deployment["spec"]["template"]["metadata"]["labels"][COLOUR]);
        if pods::selects(&primary.body, &deployment) && colour != colour_of(&service) {
            idle.push(item.address.clone());
        }
    }
    Ok(idle)
}

/// An autoscaled colour must be as large as the one whose traffic it is about to take.
pub fn match_size(api: &Api, deployment: &Address, serving: Option<&Value>) -> Fallible<()> {
    let live = api.require(deployment)?;
    let wanted = serving.map_or(0, pods::replicas);
    if pods::replicas(&live) < wanted && Autoscalers::new([].iter()).is_autoscaled(api, &live)? {
        api.patch(deployment, Patch::Merge, &json!({"spec": {"replicas": wanted}}), fields::BELAY_PATCH)?;
    }
    Ok(())
}

/// Sizes the colour that is to serve again by the largest of the target's colours.
pub fn match_largest(api: &Api, inventory: &Inventory, restored: &[Address]) -> Fallible<()> {
    let mut colours = Vec::new();
    for item in coloured_deployments(inventory) {
        colours.extend(api.get(&item.address)?);
    }
    let largest = colours.into_iter().max_by_key(pods::replicas);
    for address in restored.iter().filter(|address| address.key.is("Deployment")) {
        match_size(api, address, largest.as_ref())?;
    }
    Ok(())
}

fn coloured_deployments(inventory: &Inventory) -> impl Iterator<Item = &Item> {
    inventory.items().iter().filter(|item| item.part == Part::Colour && item.key().is("Deployment"))
}
