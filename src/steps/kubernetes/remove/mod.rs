//! Deletes everything that a target has, for `belay remove`.

pub mod plan;
mod still_rendered;

use super::context::StepContext;
use super::helm::uninstall;
use super::ownership::Ownership;
use super::state::StepState;
use crate::model::manifest::Object;
use crate::model::manifest::hooks::Moment;
use crate::steps::kubernetes::apply::hooks::HookRunner;
use crate::steps::kubernetes::helm::uninstall::Spare;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::Record;
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

pub fn remove(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let all_hooks = state.record().all_hooks();
    // A hook that drops a database must not run while the service lives on under another name.
    let lives_on = state.record().has_hooks() && has_passed_on_objects(step, state.inventory(), state.record())?;
    let hooks: &[Object] = if lives_on { &[] } else { &all_hooks };

    HookRunner::new(step, state).run(hooks, Moment::BeforeRemoval)?;
    RouteEditor::new(step, state).end_detours()?;
    for release in state.inventory().helm_releases() {
        if Ownership::of(step, state.inventory()).is_release_free(&release)? {
            uninstall::uninstall(step, state, &release, Spare::WhatPruningKeeps)?;
        }
    }
    Deleter::new(step, state).delete_where(|_| true)?;
    HookRunner::new(step, state).run(hooks, Moment::AfterRemoval)?;
    HookRunner::new(step, state).delete_all(&all_hooks)?;
    step.summary().delete(step, state.inventory_mut());
    state.inventory_mut().forget_settled();
    state.save_inventory(step)
}

fn has_passed_on_objects(step: &StepContext, inventory: &Inventory, record: &Record) -> Fallible<bool> {
    let ownership = Ownership::of(step, inventory);
    for entry in record.entries() {
        if let Some(live) = step.api().get(&Address::of(&entry.object))?
            && !ownership.is_free(&live)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
