//! Tries objects on the server before any is written.

use std::time::{Duration, Instant};

use super::change::{Change, DryRunOutcome};
use super::survey;
use super::trial::{self, EarlyTrial, Excuse};
use crate::model::manifest::diff::is_terminating;
use crate::model::manifest::fields::{self, TakeoverScope};
use crate::model::manifest::{Object, put};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::ownership::claims;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::record::Entry;
use crate::system::cluster::{self, Address, Api, RefusalKind};
use crate::system::progress::{Fallible, Fault};

/// Another service of the same commit may be about to add a CRD.
const TIME_FOR_A_KIND: Duration = Duration::from_secs(10);

/// Finds every reason that the server or another target has to refuse, and changes nothing.
pub fn check(step: &StepContext, state: &StepState, entries: Vec<Entry>) -> Fallible<Vec<Change>> {
    for entry in &entries {
        claims::reserve(step, state.inventory(), &entry.key(), &entry.object.locate(""))?;
    }
    let mut changes = survey::changes(step, state.inventory(), entries)?;
    for change in &changes {
        if let Some(live) = change.live() {
            claims::claim(step, state.inventory(), &change.entry().object, live)?;
        }
    }
    // A Job that an earlier try has started is not started again, even if it has been cleaned up since.
    changes.retain(|change| !state.journal().is_done(&change.started_note()));
    if !step.skips_server_dry_run()? {
        for index in 0..changes.len() {
            let change = &changes[index];
            let trial = EarlyTrial::new(change, &changes[..index], state.manifests().hooks(), step.namespace());
            let outcome = try_early(step.api(), change, &trial)?;
            changes[index].set_outcome(outcome);
        }
    }
    Ok(changes)
}

/// Says what would be done, in a step that is only a dry run.
pub fn report(step: &StepContext, changes: &[Change]) {
    for change in changes {
        step.say(&format!("{} (dry run)", change.describe()));
    }
}

/// Tries a change before any has been written, and excuses a refusal that the earlier ones would mend.
fn try_early(api: &Api, change: &Change, trial: &EarlyTrial) -> Fallible<DryRunOutcome> {
    let object = change.object();
    if trial.awaits_definition() || (trial.may_be_prepared_for() && !api.knows(&Address::of(object))?) {
        return Ok(DryRunOutcome::Untried);
    }
    if trial.awaits_namespace() {
        return try_elsewhere(api, object);
    }
    let refusal = match try_now(api, change) {
        Err(Fault::Api(refusal)) => refusal,
        outcome => return outcome,
    };
    match trial.excuse(&refusal) {
        Some(Excuse::TryElsewhere) => try_elsewhere(api, object),
        Some(Excuse::TryLater) => Ok(DryRunOutcome::Untried),
        None => Err(RefusalKind::explain(object, Fault::Api(refusal))),
    }
}

/// An object that cannot be tried in its own namespace can still be found invalid in another.
fn try_elsewhere(api: &Api, object: &Object) -> Fallible<DryRunOutcome> {
    let mut moved = object.clone();
    let is_namespaced = !object.key().namespace.is_empty();
    moved.set_namespace(is_namespaced.then_some("default"));
    if let Err(Fault::Api(refusal)) = cluster::dry_run(api, &moved, fields::BELAY)
        && RefusalKind::of(&refusal) == RefusalKind::Invalid
        && api.get(&Address::of(&moved))?.is_none()
    {
        return Err(RefusalKind::explain(object, Fault::Api(refusal)));
    }
    Ok(DryRunOutcome::Untried)
}

/// Tries a change on the cluster as it is.
pub fn try_now(api: &Api, change: &Change) -> Fallible<DryRunOutcome> {
    let object = change.object();
    let manager = change.entry().manager();
    await_kind(api, &Address::of(object))?;
    let Some(live) = change.live() else {
        cluster::dry_run(api, object, manager)?;
        return Ok(DryRunOutcome::Differs);
    };
    if is_terminating(live) {
        return Ok(DryRunOutcome::Recreate);
    }
    let answer = cluster::dry_run_over(api, object, live, manager, TakeoverScope::Everything);
    let was_refused = answer.is_err();
    let outcome = trial::outcome(change, live, answer)?;
    if was_refused && outcome == DryRunOutcome::Recreate {
        try_as_new(api, change.anew(), manager)?;
    }
    Ok(outcome)
}

/// Tries an object under another name, so that nothing is deleted for the sake of one that could not be made.
pub fn try_as_new(api: &Api, object: &Object, manager: &str) -> Fallible<()> {
    let start_of_name: String = object.name().chars().take(40).collect();
    let name = format!("{}-belay-trial", start_of_name.trim_end_matches(['.', '-']));
    let mut twin = object.clone();
    put(&mut twin.body, &["metadata", "name"], name.into());
    match cluster::dry_run(api, &twin, manager) {
        Err(Fault::Api(refusal)) if refusal.is_for_being_a_twin() => Ok(()),
        result => result.map(drop),
    }
}

/// Reads an object again after an earlier wave, which may have deleted it or changed the versions of its kind.
pub fn read_again(api: &Api, change: &mut Change) -> Fallible<()> {
    let mut live = None;
    if change.live().is_some() {
        let address = Address::of(change.object());
        await_kind(api, &address)?;
        live = api.get(&address)?;
    }
    change.set_live(live);
    Ok(())
}

fn await_kind(api: &Api, address: &Address) -> Fallible<()> {
    let start = Instant::now();
    while !api.knows(address)? && start.elapsed() < TIME_FOR_A_KIND {
        api.observer.pause(Duration::from_millis(500))?;
    }
    Ok(())
}
