//! Steps that do what one `kubectl` command does.

pub mod delete;
pub mod patch;
pub mod preview;
pub mod rollout;

use serde_json::Value;

use super::apply::wait;
use super::context::StepContext;
use super::ownership::Ownership;
use crate::steps::kubernetes::state::inventory::{Inventory, Part};
use crate::steps::kubernetes::state::record::{Entry, Record, awaited};
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

pub fn await_steady_state(step: &StepContext, inventory: &Inventory, record: &Record) -> Fallible<()> {
    wait::await_health(step, &named_or_own(step, inventory, record)?)
}

/// Lists the objects that the step names, or else the release's own.
fn named_or_own(step: &StepContext, inventory: &Inventory, record: &Record) -> Fallible<Vec<Address>> {
    let named = step.objects_named_by("resources")?;
    for address in &named {
        step.api().require(address)?;
    }
    if !named.is_empty() {
        return Ok(named);
    }
    let is_current = |entry: &&Entry| entry.is_kept_up() || (entry.is_idle && entry.by == step.release());
    let mut own = awaited(record.entries().iter().filter(is_current));
    let canaries = inventory.items().iter().filter(|item| item.part == Part::Canary);
    own.extend(canaries.map(|item| item.address.clone()));
    if own.is_empty() {
        return Err("nothing has been deployed here yet; name the objects under `resources`".into());
    }
    Ok(own)
}

/// Reads an object that the step is to change, which must not be another target's.
fn read_editable(step: &StepContext, inventory: &Inventory, address: &Address) -> Fallible<Value> {
    let live = step.api().require(address)?;
    if let Some(other) = Ownership::of(step, inventory).other_owner(&live)? {
        let key = &address.key;
        return Err(format!("{key} belongs to the target {other}; change it in a stage of that target").into());
    }
    Ok(live)
}
