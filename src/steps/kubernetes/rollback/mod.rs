//! Takes a target back to what a release applied.
//!
//! This file finds the release's record and brings it up to date. `plan` decides what to write and delete, and is
//! pure. `restore` carries that out.

mod adopted;
pub mod first_deployment;
mod irreversible;
mod other_cluster;
pub mod plan;
mod restore;
pub mod secrets;
mod volumes;

use self::restore::restore;
use self::secrets::Rotated;
use super::context::StepContext;
use super::helm::named_revision;
use super::observe::desired;
use super::state::{StateParts, StepState};
use crate::engine::{Release, ReleaseId, StageContext};
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::Record;
use crate::system::progress::Fallible;

/// Goes back to the last good release, or heals the live one.
pub fn roll_back(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let launch = step.launch();
    let to = launch.previous.as_ref().or(launch.live.as_ref()).ok_or("there is no release to go back to")?;
    let release_number = step.inputs().number("release_number")?;
    let revision = step.inputs().number("rollback_revision")?;
    if release_number.is_some() || revision.is_some() {
        step.say("a rollback goes to the last good release, whatever number the step gives");
    }
    let step = &step.for_release(to.id);
    other_cluster::leave(step, state);
    let mut record = desired::record_of(step.host(), to, state.inventory())?.unwrap_or_default();
    // If the current secrets cannot be had, the traffic must still leave the bad release.
    let secrets_settled = settle_secrets(step, state.inventory_mut(), &mut record, to);
    let StateParts { inventory, outputs, .. } = state.parts();
    let claims_settled = volumes::keep_enlarged(step, inventory, outputs, &mut record, to.id);
    restore(step, state, &mut record, to.id)?;
    if step.host().folder.applied(to.id).exists() {
        state.inventory_mut().settle(to.id, to.origin.commit.tree);
    }
    step.summary().write_live(step, state.inventory_mut(), to)?;
    secrets_settled.and(claims_settled)
}

/// Gives a release's record the current value of each secret, unless its old values are what is to be restored.
fn settle_secrets(step: &StepContext, inventory: &mut Inventory, record: &mut Record, to: &Release) -> Fallible<()> {
    let launch = step.launch();
    if record.entries().is_empty() || (launch.is_healing && record.has_restored_secrets()) {
        return Ok(());
    }
    if launch.restores_secrets {
        let has_secret_fields = record.entries().iter().any(|entry| !entry.object.secret_fields.is_empty());
        if record.secret_sources().is_none() && !has_secret_fields {
            return Ok(());
        }
    } else {
        let own_context = StageContext::of_release(to);
        let Some(rotated) = Rotated::find(step, record, Some(&own_context), &to.spec)? else { return Ok(()) };
        *record = rotated.adopt(step, inventory)?;
    }
    record.set_restored_secrets(launch.restores_secrets);
    // Drift is measured against the record.
    record.save_as(step.host(), to.id)
}

/// A rollback step among a stage's own steps makes a new release of an old one's objects.
pub fn deploy_earlier_release(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    if let Some(revision) = step.inputs().number("rollback_revision")?
        && revision > 0
    {
        return named_revision::deploy(step, state, revision);
    }
    let wanted = step.inputs().number("release_number")?.or(state.record().replaced());
    let id =
        state.journal_mut().decide("release", || Ok(wanted.ok_or("there is no earlier release to go back to")?))?;
    let mut record = load_own_record(step, state.inventory(), id)?;
    step.say(&format!("going back to release {id}"));

    let mut restores_secrets = false;
    if let Some(rotated) = Rotated::find(step, &record, None, &step.launch().context.spec)? {
        // If a secret is the only difference, the step is there to undo its rotation.
        restores_secrets = rotated.record.has_objects_of(state.record());
        if !restores_secrets {
            record = rotated.adopt(step, state.inventory_mut())?;
            // A later rollback to that release must not take its Helm revision for one with the old values.
            record.save_as(step.host(), id)?;
        }
    }
    let StateParts { inventory, outputs, .. } = state.parts();
    volumes::keep_enlarged(step, inventory, outputs, &mut record, id)?;
    record.set_restored_secrets(restores_secrets);
    restore(step, state, &mut record, id)?;
    state.inherit_record(record);
    state.save_record(step)
}

fn load_own_record(step: &StepContext, inventory: &Inventory, id: ReleaseId) -> Fallible<Record> {
    if let Some(record) = Record::load(step.host(), id)?
        && (record.owner() == inventory.owner() || inventory.was_named(record.owner()))
    {
        return Ok(record);
    }
    let service = &step.target().service;
    Err(format!("release {id} applied nothing to this target; `belay history {service}` lists its releases").into())
}
