//! Tries objects on the server before any is written.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::change::{self, Change, DryRunOutcome};
use crate::model::manifest::diff::{self, is_terminating};
use crate::model::manifest::fields::{self, TakeoverScope};
use crate::model::manifest::{CONFIG_HASH, OWNER, Object, SECRET_FIELDS, health, hooks, put};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::ownership::claims;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::manifests::Manifests;
use crate::steps::kubernetes::state::record::Entry;
use crate::system::cluster::{self, Address, Api, RefusalKind};
use crate::system::progress::{ApiRefusal, Fallible, Fault};

/// Another service of the same commit may be about to add a CRD.
const TIME_FOR_A_KIND: Duration = Duration::from_secs(10);

/// Finds every reason that the server or another target has to refuse, and changes nothing.
pub fn check(step: &StepContext, state: &StepState, entries: Vec<Entry>) -> Fallible<Vec<Change>> {
    for entry in &entries {
        claims::reserve(step, &state.inventory, &entry.key(), &entry.object.locate(""))?;
    }
    let mut changes = change::prepare(step, &state.inventory, entries)?;
    for change in &changes {
        if let Some(live) = &change.live {
            claims::claim(step, &state.inventory, &change.entry.object, live)?;
        }
    }
    // A Job that an earlier try has started is not started again, even if it has been cleaned up since.
    changes.retain(|change| !state.journal.is_done(&change.started_note()));
    if !step.skips_server_dry_run()? {
        for index in 0..changes.len() {
            changes[index].outcome = try_early(step, &state.manifests, &changes[index], &changes[..index])?;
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

/// Tries a change although the `earlier` ones have not been written, and excuses a refusal that they would mend.
fn try_early(
    step: &StepContext,
    manifests: &Manifests,
    change: &Change,
    earlier: &[Change],
) -> Fallible<DryRunOutcome> {
    let api = step.api();
    let object = &change.object;
    let address = Address::of(object);
    let is_helms = change.entry.helm.is_some();
    // A hook or an earlier wave may yet make what the object needs, as an operator makes its CRDs.
    let may_be_prepared_for = is_helms || follows_a_wave(object, earlier) || !manifests.hooks().is_empty();

    let awaits_definition =
        earlier.iter().any(|other| other.outcome != DryRunOutcome::Same && other.object.defines(&address.key));
    if awaits_definition || (may_be_prepared_for && !api.knows(&address)?) {
        return Ok(DryRunOutcome::Untried);
    }
    let namespace = earlier.iter().find(|other| other.is_namespace(&address.key.namespace));
    if namespace.is_some_and(|namespace| namespace.outcome == DryRunOutcome::Recreate) {
        return try_elsewhere(api, object);
    }
    let refusal = match try_now(api, change) {
        Err(Fault::Api(refusal)) => refusal,
        outcome => return outcome,
    };
    match RefusalKind::of(&refusal) {
        RefusalKind::Circumstance if lacks_what_is_coming(&refusal, step.namespace(), earlier) => {
            try_elsewhere(api, object)
        }
        // Helm will say, with its own idea of what is rendered, and after its hooks.
        RefusalKind::Circumstance | RefusalKind::Immutable if is_helms => Ok(DryRunOutcome::Untried),
        RefusalKind::Circumstance if may_be_prepared_for && refusal.code != 403 => Ok(DryRunOutcome::Untried),
        _ => Err(RefusalKind::explain(object, Fault::Api(refusal))),
    }
}

fn follows_a_wave(object: &Object, earlier: &[Change]) -> bool {
    let earlier_waves = hooks::FOUNDATION + 1..hooks::wave(object);
    earlier.iter().any(|other| earlier_waves.contains(&hooks::wave(&other.object)))
}

/// Tells whether the server misses the step's namespace, or an object that is about to be made.
fn lacks_what_is_coming(refusal: &ApiRefusal, namespace: &str, earlier: &[Change]) -> bool {
    let said = &refusal.message;
    if !said.contains("not found") && !said.contains("was found") {
        return false;
    }
    let lacks_namespace = said.starts_with("namespaces ") && said.contains(namespace);
    lacks_namespace || earlier.iter().any(|other| other.live.is_none() && said.contains(other.object.name()))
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
    let Change { entry, object, anew, live, .. } = change;
    let manager = entry.manager();
    await_kind(api, &Address::of(object))?;
    let Some(live) = live else {
        cluster::dry_run(api, object, manager)?;
        return Ok(DryRunOutcome::Differs);
    };
    if is_terminating(live) {
        return Ok(DryRunOutcome::Recreate);
    }
    let may_recreate = entry.helm.is_none() && object.may_replace(live);
    let is_failed_job = object.is("Job") && health::condition(live, "Failed", "True").is_some();
    match cluster::dry_run_over(api, object, live, manager, TakeoverScope::Everything) {
        Ok(_) if may_recreate && is_failed_job => Ok(DryRunOutcome::Recreate),
        Ok(result) if is_unchanged(&result, live) => Ok(DryRunOutcome::Same),
        Ok(_) => Ok(DryRunOutcome::Differs),
        Err(Fault::Api(refusal)) if may_recreate && RefusalKind::of(&refusal) == RefusalKind::Immutable => {
            try_as_new(api, anew, manager)?;
            Ok(DryRunOutcome::Recreate)
        }
        Err(fault) => Err(fault),
    }
}

/// Tries an object under another name, so that nothing is deleted for the sake of one that could not be made.
pub fn try_as_new(api: &Api, object: &Object, manager: &str) -> Fallible<()> {
    let start_of_name: String = object.name().chars().take(40).collect();
    let name = format!("{}-belay-trial", start_of_name.trim_end_matches(['.', '-']));
    let mut twin = object.clone();
    put(&mut twin.body, &["metadata", "name"], name.into());
    match cluster::dry_run(api, &twin, manager) {
        Err(Fault::Api(refusal)) if is_for_being_a_twin(&refusal) => Ok(()),
        result => result.map(drop),
    }
}

/// The original still holds its quota and its ports, and an account's rights may be for the original's name alone.
fn is_for_being_a_twin(refusal: &ApiRefusal) -> bool {
    let signs = ["exceeded quota", "already allocated", "cannot patch resource"];
    signs.iter().any(|sign| refusal.message.contains(sign))
}

/// Reads an object again after an earlier wave, which may have deleted it or changed the versions of its kind.
pub fn read_again(api: &Api, change: &mut Change) -> Fallible<()> {
    if change.live.is_some() {
        let address = Address::of(&change.object);
        await_kind(api, &address)?;
        change.live = api.get(&address)?;
    }
    if change.live.is_none() {
        change.object = change.anew.clone();
    }
    Ok(())
}

fn await_kind(api: &Api, address: &Address) -> Fallible<()> {
    let start = Instant::now();
    while !api.knows(address)? && start.elapsed() < TIME_FOR_A_KIND {
        api.observer.pause(Duration::from_millis(500))?;
    }
    Ok(())
}

/// belay's own annotations are no difference to a reader, but they must be written.
fn is_unchanged(result: &Value, live: &Value) -> bool {
    let after = &result["metadata"];
    let before = &live["metadata"];
    let has_same_annotation = |name| after["annotations"][name] == before["annotations"][name];
    diff::meaning(result) == diff::meaning(live)
        && [OWNER, SECRET_FIELDS, CONFIG_HASH].into_iter().all(has_same_annotation)
        && after["finalizers"] == before["finalizers"]
        && after["ownerReferences"] == before["ownerReferences"]
}
