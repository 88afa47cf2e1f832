//! Sets what a target should have against what its cluster has, and changes nothing.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::*;
use serde_json::Value;

use crate::engine::{Release, ReleaseId, StageContext};
use crate::model::catalog::TargetId;
use crate::model::manifest::diff::Difference;
use crate::model::manifest::health::{Health, HealthChecks, Trouble};
use crate::model::manifest::pods;
use crate::model::manifest::variants::{BlueGreen, COLOUR, selecting, suffixed_release};
use crate::model::manifest::{OWNER, Object, entries, text};
use crate::runner::Condition;
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::connect;
use crate::steps::kubernetes::helm::OutdatedDefinitions;
use crate::steps::kubernetes::kind::{KubernetesSpec, Operation};
use crate::steps::kubernetes::render::{HelmRelease, Installer, Past, Rendered, Renderer};
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::record::awaited;
use crate::steps::kubernetes::state::record::{Entry, Record};
use crate::steps::kubernetes::strategies::blue_green::colour_of;
use crate::steps::kubernetes::traffic::weights::is_detoured;
use crate::system::cluster::{self, Address, Api, is_claim_without_a_pod};
use crate::system::progress::{Fallible, Fault, Unobserved};
use crate::system::secrets::Masker;
use crate::system::state_folder::StateFolder;

/// A shorter value of a Secret, such as `true` or `admin`, would be masked in ordinary words.
const SHORTEST_MASKED_DATA: usize = 8;

/// Returns what a deployment would write: [`desired`], after the CRDs that it would upgrade from a release's `crds/`.
pub fn pending(renderer: &Renderer, api: &Api, namespace: &str, by: ReleaseId) -> Fallible<Vec<Entry>> {
    let Rendered { objects, definitions, .. } = render(renderer, api, namespace)?;
    let mut entries = desired(renderer, api, namespace, objects, by)?;
    let outdated = OutdatedDefinitions::find(api, renderer, definitions)?.into_objects();
    entries.extend(outdated.into_iter().map(|object| Entry::new(object, Part::Main, by, renderer.applier())));
    Ok(entries)
}

fn render(renderer: &Renderer, api: &Api, namespace: &str) -> Fallible<Rendered> {
    let installer = if renderer.strategy() == Operation::HelmDeploy { Installer::Helm } else { Installer::Belay };
    renderer.against(api, namespace, installer, &Past::default())
}

/// Returns the objects as the spec's strategy would leave them, in the colour that is live.
fn desired(
    renderer: &Renderer,
    api: &Api,
    namespace: &str,
    objects: Vec<Object>,
    by: ReleaseId,
) -> Fallible<Vec<Entry>> {
    let strategy = renderer.strategy();
    let is_native = strategy == Operation::HelmDeploy;
    let release = |name| HelmRelease { namespace: namespace.to_owned(), name };
    let entry = |object| Entry::new(object, Part::Main, by, renderer.applier());
    if matches!(strategy, Operation::BlueGreen | Operation::HelmBlueGreen) && !objects.is_empty() {
        let parts = BlueGreen::new(&objects)?;
        let live = api.get(&Address::of(parts.primary))?;
        let colour = live.as_ref().map_or("blue", colour_of);
        if !colour.is_empty() {
            let release = match strategy {
                Operation::HelmBlueGreen => Some(release(suffixed_release(&renderer.release()?, colour))),
                _ => None,
            };
            let side = parts.side(colour).into_iter().map(|object| {
                Entry { part: Part::Colour, side: Some(colour.to_owned()), ..entry(object) }
                    .in_release(release.as_ref())
            });
            return Ok(parts
                .shared()
                .into_iter()
                .chain([selecting(parts.primary, COLOUR, colour)])
                .map(entry)
                .chain(side)
                .collect());
        }
    }
    let release = if is_native { Some(release(renderer.release()?)) } else { None };
    Ok(objects.into_iter().map(|object| entry(object).in_release(release.as_ref())).collect())
}

/// What a deployment would prune is among the differences.
pub fn compare(api: &Api, entries: &[Entry], inventory: &Inventory, knows_secrets: bool) -> Fallible<Vec<Difference>> {
    let mut differences = cluster::compare(
        api,
        &Vec::from_iter(entries.iter().map(|entry| (entry.object.clone(), entry.manager()))),
        knows_secrets,
    )?;
    let is_coloured = entries.iter().any(|entry| entry.side.is_some());
    let is_of_this_step = |item: &&Item| {
        item.part == Part::Main
            && !item.is_inherited
            && entries.first().is_none_or(|entry| entry.applier.source == item.applier.source)
    };
    for item in inventory.items.iter().filter(is_of_this_step).filter(|item| !item.address.key.holds_data()) {
        let key = &item.address.key;
        if entries.iter().all(|entry| entry.object.key() != *key)
            && let Some(live) = api.find(&item.address)?.filter(|live| !is_coloured || colour_of(live).is_empty())
        {
            // Helm's objects do not say which of their fields are secret.
            let shown = if item.helm.is_some() {
                serde_json::json!({"kind": key.kind, "metadata": {"name": key.name}})
            } else {
                live
            };
            differences.push(Difference::new(key.clone(), &shown, &Value::Null, &[]));
        }
    }
    Ok(differences)
}

/// Compares a preview with its cluster. With the daemon's state, it also finds what would be pruned.
pub fn differences(renderer: &Renderer, target: &TargetId, state: Option<&StateFolder>) -> Fallible<Vec<Difference>> {
    let (api, namespace) = connect(renderer, None, &Unobserved, Duration::ZERO)?;
    let inventory = state.and_then(|folder| Inventory::load(folder, target).ok()).unwrap_or_default();
    compare(&api, &pending(renderer, &api, &namespace, 0)?, &inventory, false)
}

/// How a target stood against its live release.
pub struct Inspection {
    pub found: Condition,
    /// While these are the objects' versions, and these the checks, that still holds.
    versions: Vec<(Address, Option<String>)>,
    checks: HealthChecks,
}

/// One round's lists, by server, kind and namespace, so that targets which share those cost one request.
#[derive(Default)]
pub struct Listings {
    versions: HashMap<(String, String, String, String), HashMap<String, String>>,
    unreachable: HashMap<String, String>,
}

impl Listings {
    fn version(&mut self, api: &Api, address: &Address) -> Fallible<Option<String>> {
        let (server, key) = (api.server(), &address.key);
        self.unreachable.get(&server).map_or(Ok(()), |problem| Err(Fault::Unreachable(problem.clone())))?;
        let listing = (server.clone(), address.api_version.clone(), key.kind.clone(), key.namespace.clone());
        let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).to_owned();
        if !self.versions.contains_key(&listing) {
            let listed = match api.list_metadata(address, &[]) {
                Err(fault) if fault.code() == Some(403) => return Ok(api.get(address)?.as_ref().map(version)),
                Err(Fault::Unreachable(problem)) => {
                    return Err(Fault::Unreachable(self.unreachable.entry(server).or_insert(problem).clone()));
                }
                listed => listed?,
            };
            let versions = listed.iter().map(|object| (text(&object["metadata"]["name"]).to_owned(), version(object)));
            self.versions.insert(listing.clone(), versions.collect());
        }
        Ok(self.versions[&listing].get(&key.name).cloned())
    }
}

impl Host<'_> {
    /// A release that applied nothing has what the last one before it had. An adopted one is rendered.
    pub fn record_of(&self, release: &Release, inventory: &Inventory) -> Fallible<Option<Record>> {
        let can_render = release.spec.main_kubernetes_step().is_some_and(|(_, _, step)| step.uses.deploys_all());
        match Record::load(self, release.id) {
            Ok(None) if release.run == 0 && can_render => {}
            Ok(None) => {
                return inventory
                    .settled
                    .filter(|(id, _)| *id < release.id)
                    .map_or(Ok(None), |(id, _)| Record::load(self, id));
            }
            Err(fault) if can_render => self.tools.observer.say(&format!("warning: {fault}; rendering it again")),
            loaded => return loaded,
        }
        self.with_renderer(&StageContext::of_release(release), None, true, |renderer| {
            let (api, namespace) =
                connect(renderer, inventory.context.as_deref(), self.tools.observer, Duration::from_secs(30))?;
            let objects = render(renderer, &api, &namespace)?.objects;
            let entries = desired(renderer, &api, &namespace, objects, release.id)?;
            Ok(Some(Record { owner: inventory.owner.clone(), entries, deployed_by: release.id, ..Record::default() }))
        })
    }

    /// Returns `None` if the release has applied nothing. `last` is the result for the same release.
    pub fn inspect(
        &self,
        release: &Release,
        checks: &HealthChecks,
        last: Option<Inspection>,
        listings: &mut Listings,
    ) -> Fallible<Option<Inspection>> {
        let inventory = Inventory::for_release(self.folder, release)?;
        let (api, _) = self.with_renderer(&StageContext::of_release(release), None, false, |renderer| {
            connect(renderer, inventory.context.as_deref(), self.tools.observer, Duration::ZERO)
        })?;
        let mut versions_of = |addresses: Vec<Address>| {
            addresses
                .into_iter()
                .map(|address| listings.version(&api, &address).map(|version| (address, version)))
                .collect::<Fallible<Vec<_>>>()
        };
        if let Some(last) = last
            && last.checks == *checks
            && versions_of(last.versions.iter().map(|(address, _)| address.clone()).collect())? == last.versions
        {
            return Ok(Some(last));
        }
        let Some(mut record) = self.record_of(release, &inventory)? else { return Ok(None) };
        record.entries.retain(Entry::is_kept_up);
        let versions = versions_of(record.entries.iter().map(|entry| Address::of(&entry.object)).collect())?;
        let mut drifted = Vec::new();
        let objects = Vec::from_iter(record.entries.iter().map(|entry| (entry.object.clone(), entry.manager())));
        for difference in cluster::drift(&api, &objects)? {
            let address = versions.iter().map(|(address, _)| address).find(|address| address.key == difference.key);
            let live = address.map(|address| api.get(address)).transpose()?.flatten().unwrap_or_default();
            let is_own =
                |owner: &str| owner == inventory.owner || inventory.former_owner(&difference.key) == Some(owner);
            let is_handed_over = live["metadata"]["annotations"][OWNER].as_str().is_some_and(|owner| !is_own(owner));
            drifted.extend(if is_handed_over || is_detoured(&live) { Vec::new() } else { difference.drifted() });
        }
        let mut found = Condition { drifted, ..Condition::default() };
        for address in awaited(&record.entries) {
            let key = &address.key;
            // A release that has succeeded may have a claim that waits, long after its events have gone, for a CronJob.
            let is_judged = pods::is_workload(key) && !key.is("CronJob")
                || key.is("PersistentVolumeClaim") && !release.succeeded
                || checks.applies_to(key);
            if !is_judged {
                continue;
            }
            let live = api.get(&address)?;
            if let Some(live) = &live
                && is_claim_without_a_pod(&api, live)?
            {
                continue;
            }
            match live.map(|live| checks.judge(&live, None)) {
                Some(Health::Ready) => {}
                Some(Health::Unknown(why)) => found.unjudged.push(format!("{key}: {why}")),
                Some(Health::Progressing(why) | Health::Failing(Trouble { message: why, .. })) => {
                    found.unready.push(format!("{key}: {why}"));
                }
                // A Job or a Pod may be cleaned up once it has ended.
                None if key.is("Job") || key.is("Pod") => {}
                None => found.unready.push(format!("{key}: it is gone")),
            }
        }
        if !found.unready.is_empty() || !found.unjudged.is_empty() {
            // A controller's message may quote what it was given.
            let secrets = self.secrets_of(release, &record);
            for message in found.unready.iter_mut().chain(&mut found.unjudged) {
                *message = Masker::hide_in(&secrets, message);
            }
        }
        Ok(Some(Inspection { found, versions, checks: checks.clone() }))
    }

    /// Lists the secrets that a release may read, and the values of the Secrets that it has applied.
    fn secrets_of(&self, release: &Release, record: &Record) -> Vec<String> {
        let mut secrets = self.secret_store.given();
        for (id, ciphertext) in &release.spec.secrets {
            secrets.extend(self.secret_store.get(id, Some(ciphertext)));
        }
        for entry in record.entries.iter().filter(|entry| entry.object.is("Secret")) {
            let values = entries(&entry.object.body["data"]).flat_map(|(_, value)| BASE64_STANDARD.decode(text(value)));
            let long = values.filter(|value| value.len() >= SHORTEST_MASKED_DATA);
            secrets.extend(long.map(|value| String::from_utf8_lossy(&value).into_owned()));
        }
        secrets
    }
}
