//! A few pods of the new release beside the stable ones, with their own copy of the configuration.

use crate::model::manifest::variants::{self, TRACK};
use crate::model::manifest::{Key, Object, pods, put, text};
use crate::steps::kubernetes::apply::change::into_entries;
use crate::steps::kubernetes::apply::{dry_run, wait};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::Operation;
use crate::steps::kubernetes::prune::delete::Deleter;
use crate::steps::kubernetes::render::HelmRelease;
use crate::steps::kubernetes::state::StepState;
use crate::steps::kubernetes::state::inventory::Part;
use crate::steps::kubernetes::state::record::awaited;
use crate::steps::kubernetes::traffic;
use crate::steps::kubernetes::traffic::weights::RouteEditor;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

/// What pods may need in order to start. Nothing that would run, or take traffic, comes early.
const SUPPORTING_KINDS: [&str; 11] = [
    "Namespace",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "ClusterRole",
    "ClusterRoleBinding",
    "ConfigMap",
    "Secret",
    "PersistentVolumeClaim",
    "PriorityClass",
    "Service",
];

pub fn deploy(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    let objects = state.render(step)?;
    if objects.is_empty() {
        return Ok(());
    }
    let stable = variants::stable(&objects)?;
    let copies = make_copies(step, stable, &objects)?;
    let named = step.helm_release()?;
    let stable_release = (step.operation() == Operation::HelmCanary).then_some(named);
    let canary_release = stable_release.as_ref().map(|stable| HelmRelease {
        namespace: stable.namespace.clone(),
        name: variants::suffixed_release(&stable.name, "canary"),
    });

    // All the manifests are tried now, as a canary of a release that cannot follow is of no use.
    let whole = step.entries_in(stable_release.as_ref(), objects.clone(), Part::Support);
    let mut support = dry_run::check(step, state, whole)?;
    let copied: Vec<Key> = pods::configuration(stable, &objects).into_iter().map(Object::key).collect();
    support
        .retain(|change| change.live().is_none() && may_be_needed(change.object()) && !copied.contains(&change.key()));

    let canary = step.entries_in(canary_release.as_ref(), copies, Part::Canary);
    let addresses = awaited(&canary);
    // They are tried together, so that the canary may need what is yet to be made.
    let mut entries = into_entries(support);
    entries.extend(canary);
    let changes = dry_run::check(step, state, entries)?;
    if step.is_dry_run() {
        dry_run::report(step, &changes);
        return Ok(());
    }
    let routes = step.inputs().routes()?;
    super::write_variant(step, state, canary_release.as_ref(), changes)?;
    state.outputs_mut().publish_workloads("canaryWorkloads", &addresses);
    state.outputs_mut().publish("isOpenshift", false);
    if let Some(release) = &canary_release {
        state.outputs_mut().publish("canaryRelease", &release.name);
    }
    wait::await_health(step, &addresses)?;
    if routes.is_empty() { Ok(()) } else { traffic::route(step, state) }
}

/// Returns the canary's configuration, and last its Deployment.
fn make_copies(step: &StepContext, stable: &Object, objects: &[Object]) -> Fallible<Vec<Object>> {
    let running = step.api().get(&Address::of(stable))?.as_ref().map_or(0, pods::replicas);
    let whole = if running > 0 { running } else { pods::replicas(&stable.body) };
    let instances = step.inputs().instances(whole)?;
    if instances == 0 {
        return Err("a canary of no pods proves nothing; raise `instances`".into());
    }
    let mut copies = variants::copy(stable, objects, TRACK, "canary");
    if let Some(deployment) = copies.last_mut() {
        put(&mut deployment.body, &["spec", "replicas"], instances.into());
    }
    Ok(copies)
}

fn may_be_needed(object: &Object) -> bool {
    let kind = text(&object.body["kind"]);
    SUPPORTING_KINDS.iter().any(|supporting| object.is(supporting)) || kind.contains("Secret") || kind == "Certificate"
}

pub fn delete(step: &StepContext, state: &mut StepState) -> Fallible<()> {
    // What belay did not make is deleted only if it says that it is a canary.
    for address in step.objects_named_by("resources")? {
        if let Some(live) = step.api().get(&address)?
            && !state.inventory().has(&address.key)
            && live["spec"]["template"]["metadata"]["labels"][TRACK] == "canary"
        {
            Deleter::new(step, state).delete_by_request(&address, &live)?;
        }
    }
    if !state.inventory().has_canary() {
        step.say("there is no canary");
    }
    RouteEditor::new(step, state).end_detours()?;
    Deleter::new(step, state).delete_where(|item| item.part == Part::Canary)
}
