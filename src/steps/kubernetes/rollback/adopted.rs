//! Gives back what a failed release took over from kubectl, or from another target.

use serde_json::Value;

use super::Faults;
use super::irreversible::{is_made_anew, keep_refused};
use crate::engine::ReleaseId;
use crate::model::manifest::{Object, fields, pods};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::inventory::Item;
use crate::steps::kubernetes::state::record::Record;
use crate::system::cluster::{self, Address};
use crate::system::progress::{Fallible, Fault};

/// Puts each object that a release after `id` took over back as it was found. One refusal does not stop the others.
pub fn give_back(session: &mut Session, record: &Record, id: ReleaseId) -> Fallible<()> {
    let items = session.inventory.items.iter();
    let borrowed: Vec<Item> = items.filter(|item| is_borrowed(item, record, id)).cloned().collect();
    let mut faults = Faults::default();
    for item in &borrowed {
        faults.go_on(give_back_one(session, item))?;
    }
    faults.first.map_or(Ok(()), Err)
}

fn give_back_one(session: &mut Session, item: &Item) -> Fallible<()> {
    let key = &item.address.key;
    let taken_over = Record::load(session.host, item.first)?.unwrap_or_default().own.taken_over;
    let Some(before) = taken_over.into_iter().find(|object| object.key() == *key && !object.is("Job")) else {
        return Ok(());
    };
    let Some(live) = session.api.get(&item.address)? else { return Ok(()) };
    // An object of the same name may be in another cluster than the one that the release was deployed to.
    let is_another = item.uid.as_ref().is_some_and(|uid| live["metadata"]["uid"] != *uid);
    if is_another || !session.is_free(&live) {
        return Ok(());
    }
    session.journal.begin_changes()?;
    if let Err(fault) = put_back(session, &before, &live) {
        return Err(session.explain(&before, fault));
    }
    session.say(&format!("{key} is as it was before release {} took it over", item.first));
    Ok(())
}

fn put_back(session: &mut Session, before: &Object, live: &Value) -> Fallible<()> {
    // Applying a controller's fields would make them belay's, and the next deployment would remove them.
    let mut own_part = before.clone();
    fields::remove_others_fields(&mut own_part.body, live);
    let refusal = match cluster::apply_over(&session.api, &own_part, live, fields::BELAY) {
        Err(Fault::Api(refusal)) if refusal.code == 422 => refusal,
        applied => return applied.map(drop),
    };
    let address = Address::of(before);
    if is_made_anew(before, live) {
        session.api.delete(&address, live)?;
        cluster::await_deletion(&session.api, &address, live)?;
        return cluster::apply(&session.api, before, fields::BELAY).map(drop);
    }
    let Some(note) = keep_refused(&mut own_part, live, &refusal) else { return Err(Fault::Api(refusal)) };
    cluster::apply_over(&session.api, &own_part, &session.api.require(&address)?, fields::BELAY)?;
    session.leave_as_is(&note);
    Ok(())
}

/// Takes the objects out of the inventory. They stay there until Helm has rolled back, to keep it from deleting them.
pub fn forget(session: &mut Session, record: &Record, id: ReleaseId) -> Fallible<()> {
    let mut workloads = Vec::new();
    for item in session.inventory.items.iter().filter(|item| is_borrowed(item, record, id)) {
        let Some(live) = session.api.get(&item.address)? else { continue };
        session.release_hold(&item.address, &live)?;
        if pods::rolls(&item.address.key) {
            workloads.push(item.address.clone());
        }
    }
    session.inventory.items.retain(|item| !is_borrowed(item, record, id));
    session.save_inventory()?;
    session.await_health(&workloads)
}

fn is_borrowed(item: &Item, record: &Record, id: ReleaseId) -> bool {
    item.was_adopted && item.first > id && !record.has(&item.address.key)
}
