//! Works out the objects that a target should have, from a release's record or by rendering.

use std::time::Duration;

use crate::engine::{Release, ReleaseId, StageContext};
use crate::model::entities::WITHIN;
use crate::model::manifest::Object;
use crate::model::manifest::variants::{self, BlueGreen, COLOUR};
use crate::model::plan::STATUS;
use crate::model::step_kind::StepKind;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::Connection;
use crate::steps::kubernetes::helm::definitions::OutdatedDefinitions;
use crate::steps::kubernetes::host::{RepositoryFiles, StepScope};
use crate::steps::kubernetes::kind::{FoundStep, KubernetesSpec, Operation};
use crate::steps::kubernetes::render::{HelmRelease, InstallHistory, Installer, Rendered, Renderer};
use crate::steps::kubernetes::state::inventory::{Inventory, Part};
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::steps::kubernetes::strategies::colours::colour_of;
use crate::steps::kubernetes::strategies::rolling::keep_live_colour;
use crate::system::cluster::{Address, Api};
use crate::system::progress::{Fallible, Fault};

/// A release that applied nothing has what the last one before it had. An adopted one is rendered, and so is one whose
/// record was lost with the state folder.
pub fn record_of(host: &Host, release: &Release, inventory: &Inventory) -> Fallible<Option<Record>> {
    let can_render = release.spec.main_kubernetes_step().is_some_and(|(_, _, step)| step.uses.deploys_all());
    match Record::load(host, release.id) {
        Ok(Some(record)) => Ok(Some(record)),
        Ok(None) => missing_record(host, release, inventory),
        Err(fault) if can_render => {
            host.tools.observer.say(&format!("warning: {fault}; rendering it again"));
            let steps = steps_to_render(release, inventory, |_| true);
            render_record(host, release, inventory, &steps).map(Some)
        }
        Err(fault) => Err(fault),
    }
}

fn missing_record(host: &Host, release: &Release, inventory: &Inventory) -> Fallible<Option<Record>> {
    let steps = steps_to_render(release, inventory, |found| release.run == 0 || has_run(release, found));
    if !steps.is_empty() {
        return render_record(host, release, inventory, &steps).map(Some);
    }
    let id = release.id;
    match inventory.settled_release() {
        Some(settled) if settled < id => Record::load(host, settled),
        // A rollback to it would otherwise restore nothing, and call that a success.
        Some(_) if release.spec.kubernetes_steps().any(|found| has_run(release, found)) => {
            let problem = format!("what release {id} applied is not in the state folder, and it has no manifests");
            Err(Fault::mistake(problem, "run the pipeline that deploys the target's manifests"))
        }
        _ => Ok(None),
    }
}

/// Picks the step that deploys all the manifests, and those that may have applied others beside them.
fn steps_to_render<'a>(
    release: &'a Release,
    inventory: &Inventory,
    is_wanted: impl Fn(FoundStep) -> bool,
) -> Vec<FoundStep<'a>> {
    let mut steps = Vec::new();
    steps.extend(release.spec.main_kubernetes_step().filter(|(_, _, step)| step.uses.deploys_all()));
    if inventory.items().iter().any(|item| item.part == Part::Extra) {
        let applying = release.spec.applying_kubernetes_steps();
        steps.extend(applying.filter(|(stage, _, step)| stage.release && step.uses == Operation::Apply));
    }
    steps.retain(|found| is_wanted(*found));
    steps
}

/// Tells whether a step changed the target as part of a release that succeeded.
fn has_run(release: &Release, (stage, step, written): FoundStep) -> bool {
    let has_run_stage = release.stages_run.iter().any(|index| release.spec.stages[*index].id == stage.id);
    if !release.succeeded || !has_run_stage || written.uses.only_reads() || written.dry_run().is_some() {
        return false;
    }
    let mut of_steps = release.outputs.get(&stage.id).into_iter().flatten();
    let has_succeeded = of_steps.any(|(key, outputs)| {
        key.rsplit(WITHIN).next() == Some(&step.id) && outputs.get(STATUS).is_some_and(|status| status == "SUCCEEDED")
    });
    // The step of a stage without steps has no `if`.
    has_succeeded || written.is_default_step()
}

fn render_record(host: &Host, release: &Release, inventory: &Inventory, steps: &[FoundStep]) -> Fallible<Record> {
    let stage_context = StageContext::of_release(release);
    let mut record = Record::of_rendered(inventory.owner(), release.id, Vec::new());
    for &(stage, step, written) in steps {
        let scope = StepScope { stage, step, previous: None };
        let entries = host.with_renderer(&stage_context, Some(scope), RepositoryFiles::Needed, |renderer| {
            let Connection { api, namespace } =
                Connection::open(renderer, inventory.context(), host.tools.observer, Duration::from_secs(30))?;
            if written.uses == Operation::Apply {
                return applied_beside(renderer, &api, &namespace, inventory, release.id);
            }
            let objects = render(renderer, &api, &namespace)?.objects;
            as_deployed(renderer, &api, &namespace, objects, release.id)
        })?;
        record.add(entries);
    }
    Ok(record)
}

/// Renders a step that applies manifests of its own, if the inventory shows that it has ever run.
fn applied_beside(
    renderer: &Renderer,
    api: &Api,
    namespace: &str,
    inventory: &Inventory,
    by: ReleaseId,
) -> Fallible<Vec<Entry>> {
    let applier = renderer.applier();
    if !inventory.items().iter().any(|item| item.part == Part::Extra && item.applier.source == applier.source) {
        return Ok(Vec::new());
    }
    let mut entries = Vec::new();
    for mut object in renderer.render_against(api, namespace, Installer::Belay, &InstallHistory::default())?.objects {
        if object.is("Service") {
            keep_live_colour(api, &mut object)?;
        }
        entries.push(Entry::new(object, Part::Extra, by, applier.clone()));
    }
    Ok(entries)
}

/// Returns the objects that a release's manifests would leave in the cluster.
pub fn render_entries(host: &Host, api: &Api, release: &Release) -> Fallible<Vec<Entry>> {
    host.with_renderer(&StageContext::of_release(release), None, RepositoryFiles::Needed, |renderer| {
        let namespace = renderer.namespace()?.unwrap_or_else(|| api.access.namespace().to_owned());
        let objects = render(renderer, api, &namespace)?.objects;
        as_deployed(renderer, api, &namespace, objects, release.id)
    })
}

/// Returns what a deployment would write, with the CRDs that it would upgrade from a chart's `crds/`.
pub fn pending(renderer: &Renderer, api: &Api, namespace: &str, by: ReleaseId) -> Fallible<Vec<Entry>> {
    let Rendered { objects, definitions, .. } = render(renderer, api, namespace)?;
    let mut entries = as_deployed(renderer, api, namespace, objects, by)?;
    for object in OutdatedDefinitions::find(api, renderer, definitions)?.into_objects() {
        entries.push(Entry::new(object, Part::Main, by, renderer.applier()));
    }
    Ok(entries)
}

fn render(renderer: &Renderer, api: &Api, namespace: &str) -> Fallible<Rendered> {
    let installer = if renderer.strategy() == Operation::HelmDeploy { Installer::Helm } else { Installer::Belay };
    renderer.render_against(api, namespace, installer, &InstallHistory::default())
}

/// Returns the objects as the spec's strategy would leave them, in the colour that is live.
fn as_deployed(
    renderer: &Renderer,
    api: &Api,
    namespace: &str,
    objects: Vec<Object>,
    by: ReleaseId,
) -> Fallible<Vec<Entry>> {
    let strategy = renderer.strategy();
    let release_named = |name| HelmRelease { namespace: namespace.to_owned(), name };
    let main_entry = |object| Entry::new(object, Part::Main, by, renderer.applier());

    if matches!(strategy, Operation::BlueGreen | Operation::HelmBlueGreen) && !objects.is_empty() {
        let parts = BlueGreen::new(&objects)?;
        let live = api.get(&Address::of(parts.primary))?;
        let colour = live.as_ref().map_or("blue", colour_of);
        if !colour.is_empty() {
            let mut release = None;
            if strategy == Operation::HelmBlueGreen {
                release = Some(release_named(variants::suffixed_release(&renderer.release()?, colour)));
            }
            let mut entries: Vec<Entry> = parts.shared().into_iter().map(main_entry).collect();
            entries.push(main_entry(variants::selecting(parts.primary, COLOUR, colour)));
            for object in parts.side(colour) {
                let entry = Entry { part: Part::Colour, side: Some(colour.to_owned()), ..main_entry(object) };
                entries.push(entry.in_release(release.as_ref()));
            }
            return Ok(entries);
        }
    }
    let release = if strategy == Operation::HelmDeploy { Some(release_named(renderer.release()?)) } else { None };
    Ok(objects.into_iter().map(|object| main_entry(object).in_release(release.as_ref())).collect())
}
