//! Works out the objects that a target should have, from a release's record or by rendering.

use std::time::Duration;

use crate::engine::{Release, ReleaseId, StageContext};
use crate::model::manifest::Object;
use crate::model::manifest::variants::{self, BlueGreen, COLOUR};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::Connection;
use crate::steps::kubernetes::helm::definitions::OutdatedDefinitions;
use crate::steps::kubernetes::host::RepositoryFiles;
use crate::steps::kubernetes::kind::{KubernetesSpec, Operation};
use crate::steps::kubernetes::render::{HelmRelease, InstallHistory, Installer, Rendered, Renderer};
use crate::steps::kubernetes::state::inventory::{Inventory, Part};
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::steps::kubernetes::strategies::colours::colour_of;
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// A release that applied nothing has what the last one before it had. An adopted one is rendered.
pub fn record_of(host: &Host, release: &Release, inventory: &Inventory) -> Fallible<Option<Record>> {
    let can_render = release.spec.main_kubernetes_step().is_some_and(|(_, _, step)| step.uses.deploys_all());
    match Record::load(host, release.id) {
        Ok(Some(record)) => Ok(Some(record)),
        Ok(None) if release.run == 0 && can_render => render_record(host, release, inventory).map(Some),
        Ok(None) => match inventory.settled_release() {
            Some(settled) if settled < release.id => Record::load(host, settled),
            _ => Ok(None),
        },
        Err(fault) if can_render => {
            host.tools.observer.say(&format!("warning: {fault}; rendering it again"));
            render_record(host, release, inventory).map(Some)
        }
        Err(fault) => Err(fault),
    }
}

fn render_record(host: &Host, release: &Release, inventory: &Inventory) -> Fallible<Record> {
    host.with_renderer(&StageContext::of_release(release), None, RepositoryFiles::Needed, |renderer| {
        let Connection { api, namespace } =
            Connection::open(renderer, inventory.context(), host.tools.observer, Duration::from_secs(30))?;
        let objects = render(renderer, &api, &namespace)?.objects;
        let entries = as_deployed(renderer, &api, &namespace, objects, release.id)?;
        Ok(Record::of_rendered(inventory.owner(), release.id, entries))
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
