//! Gives back what a failed release took over from kubectl, or from another target.

use serde_json::Value;

use super::irreversible::{is_made_anew, keep_refused};
use super::plan::is_taken_over_since;
use crate::engine::ReleaseId;
use crate::model::manifest::{Object, fields, pods, text};
use crate::steps::kubernetes::apply::{FirstFault, dry_run, explain_refusal, wait};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::helm::guard;
use crate::steps::kubernetes::ownership::Ownership;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::{Inventory, Item};
use crate::steps::kubernetes::state::record::Record;
use crate::system::cluster::{self, Address, Api};
use crate::system::progress::{Fallible, Fault};

/// Puts each object that a release after `id` took over back as it was found. One refusal does not stop the others.
pub fn give_back(step: &StepContext, state: &mut StepState, record: &Record, id: ReleaseId) -> Fallible<()> {
    let mut faults = FirstFault::default();
    for item in state.inventory().select(|item| is_taken_over_since(item, record, id)) {
        faults.go_on(give_back_one(step, state, &item))?;
    }
    faults.into_result()
}

/// Returns an object as it was before its first release took it over.
pub fn as_found(step: &StepContext, item: &Item) -> Fallible<Option<Object>> {
    let Some(record) = Record::load(step.host(), item.first)? else { return Ok(None) };
    Ok(record.into_taken_over().into_iter().find(|object| object.key() == *item.key()))
}

pub fn explain_unknown_original(item: &Item) -> String {
    format!("{} is left as it is, as what was there before belay changed it is not known", item.key())
}

fn give_back_one(step: &StepContext, state: &mut StepState, item: &Item) -> Fallible<()> {
    let key = item.key();
    let Some(before) = as_found(step, item)? else {
        state.outputs_mut().report_left_as_is(step, &explain_unknown_original(item));
        return Ok(());
    };
    if before.is("Job") {
        return Ok(());
    }
    let Some(live) = step.api().get(&item.address)? else { return Ok(()) };
    // An object of the same name may be in another cluster than the one that the release was deployed to.
    if !item.is_applied_as(&live) || !Ownership::of(step, state.inventory()).is_free(&live)? {
        return Ok(());
    }
    state.journal_mut().begin_changes()?;
    // Once it is put back, no annotation tells that it is this object.
    state.inventory_mut().note_uid(key, text(&live["metadata"]["uid"]));
    let left_as_is = put_back(step.api(), &before, &live).map_err(|fault| explain_refusal(step, &before, fault))?;
    if let Some(note) = left_as_is {
        state.outputs_mut().report_left_as_is(step, &note);
    }
    step.say(&format!("{key} is as it was before release {} took it over", item.first));
    Ok(())
}

/// Returns a note if a part of the object had to stay as it is.
fn put_back(api: &Api, before: &Object, live: &Value) -> Fallible<Option<String>> {
    // Applying a controller's fields would make them belay's, and the next deployment would remove them.
    let mut own_part = before.clone();
    fields::remove_others_fields(&mut own_part.body, live, fields::BELAY);
    let refusal = match cluster::apply_over(api, &own_part, live, fields::BELAY) {
        Ok(_) => return Ok(None),
        Err(Fault::Api(refusal)) if refusal.code == 422 => refusal,
        Err(fault) => return Err(fault),
    };
    let address = Address::of(before);
    if is_made_anew(before, live) {
        dry_run::try_as_new(api, before, fields::BELAY)?;
        api.delete(&address, live)?;
        cluster::await_deletion(api, &address, live)?;
        cluster::apply(api, before, fields::BELAY)?;
        return Ok(None);
    }
    let Some(note) = keep_refused(&mut own_part, live, &refusal) else { return Err(Fault::Api(refusal)) };
    cluster::apply_over(api, &own_part, &api.require(&address)?, fields::BELAY)?;
    Ok(Some(note))
}

/// Takes the objects out of the inventory. They stay there until Helm has rolled back, to keep it from deleting them.
pub fn forget(step: &StepContext, inventory: &mut Inventory, record: &Record, id: ReleaseId) -> Fallible<()> {
    let mut workloads = Vec::new();
    for item in inventory.items().iter().filter(|item| is_taken_over_since(item, record, id)) {
        let Some(live) = step.api().get(&item.address)? else { continue };
        guard::release_hold(step.api(), &item.address, &live)?;
        if pods::rolls(item.key()) && item.is_applied_as(&live) {
            workloads.push(item.address.clone());
        }
    }
    inventory.forget(|item| is_taken_over_since(item, record, id));
    inventory.save(step)?;
    wait::await_health(step, &workloads)
}
