//! Uninstalls a Helm release, without deleting objects that must stay.

use super::{cli, history};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::ownership::Ownership;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::system::cluster::GatewayRules;
use crate::system::progress::Fallible;

/// Which of a release's objects must stay.
#[derive(Clone, Copy)]
pub enum Spare {
    WhatOthersOwn,
    WhatPruningKeeps,
}

/// Uninstalls the release that the step names.
pub fn uninstall_named(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let release = step.helm_release()?;
    uninstall(step, state, &release, Spare::WhatOthersOwn)?;
    state.record_mut().retain_entries(|entry| !entry.is_in(&release));
    state.save_record(step)
}

/// Helm deletes all that its release lists. So if an object must stay, belay deletes the rest by itself.
pub fn uninstall(step: &StepContext, state: &mut StepState, release: &HelmRelease, spare: Spare) -> Fallible<()> {
    let may_use_helm = !has_object_to_spare(step, state.inventory(), release, spare)?;
    if history::claim(step, state.inventory(), release)?.is_empty() {
        step.say(&format!("there is no Helm release `{}`", release.name));
    } else if may_use_helm {
        state.journal_mut().begin_changes()?;
        let mut helm = cli::command(step, "uninstall", release)?;
        helm.args(step.inputs().arguments("flags")?);
        let output = cli::run(step, &mut helm, release, &GatewayRules::default())?;
        step.say(output.trim_end());
    }
    Deleter::new(step, state).delete_where(|item| item.is_in(release))
}

fn has_object_to_spare(
    step: &StepContext,
    inventory: &Inventory,
    release: &HelmRelease,
    spare: Spare,
) -> Fallible<bool> {
    let ownership = Ownership::of(step, inventory);
    let mut has_one = false;
    for item in inventory.items_in(release) {
        let Some(live) = step.api().get(&item.address)? else { continue };
        has_one |= match spare {
            Spare::WhatOthersOwn => !ownership.is_free(&live)?,
            Spare::WhatPruningKeeps => ownership.reason_to_keep(item, &live)?.is_some(),
        };
    }
    Ok(has_one)
}
