//! Finds out what is on a target whose state is new, restored or rebuilt: from its summary, or else by comparing.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde_json::Value;

use super::desired;
use super::listings::{Collection, Listings, last_change_by};
use super::workloads::{Workload, Workloads, common_version};
use crate::base::time::Time;
use crate::engine::{Release, StageContext};
use crate::model::entities::ManifestKind;
use crate::model::manifest::{Key, pods, text};
use crate::runner::{Sighting, Summary};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::Connection;
use crate::steps::kubernetes::host::RepositoryFiles;
use crate::steps::kubernetes::kind::KubernetesSpec;
use crate::steps::kubernetes::state::inventory::{Inventory, owner_name};
use crate::steps::kubernetes::state::record::Entry;
use crate::steps::kubernetes::summary::format::{StoredRelease, StoredSummary};
use crate::steps::kubernetes::summary::{self, LABEL, MANAGER, signature};
use crate::system::cluster::{self, Address, Api};
use crate::system::progress::{Fallible, Fault};
use crate::system::secrets::LastingKey;

/// A namespace that has none of these is taken to hold nothing of a chart or a kustomization. Helm's releases are
/// Secrets.
const USUAL_KINDS: [(&str, &str); 7] = [
    ("apps/v1", "Deployment"),
    ("v1", "Service"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "CronJob"),
];

/// Kubernetes puts this ConfigMap in every namespace.
const ROOT_CERTIFICATE: &str = "kube-root-ca.crt";

/// What the targets of one search share.
#[derive(Default)]
pub struct Round {
    listings: Listings,
    /// Each namespace's summaries by their names, or `None` if the account may not list them.
    summaries: HashMap<Collection, Option<HashMap<String, Value>>>,
    workloads: Workloads,
    /// Read when the first summary is found.
    key: Option<LastingKey>,
}

pub fn look(host: &Host, candidate: &Release, round: &mut Round) -> Fallible<Sighting> {
    // Only its delegate can reach its cluster.
    if candidate.spec.is_delegated() {
        return Ok(Sighting::Unobservable);
    }
    let owner = owner_name(&candidate.target);
    let inventory = Inventory::load(host.folder, &candidate.target).unwrap_or_default();
    host.with_renderer(&StageContext::of_release(candidate), None, RepositoryFiles::Unneeded, |renderer| {
        // Its cluster may be named wrongly, or by a value that only a run has. A deployment will say so.
        let Ok(connection) = Connection::open(renderer, inventory.context(), host.tools.observer, Duration::ZERO)
        else {
            return Ok(Sighting::Unobservable);
        };
        let Connection { api, namespace } = &connection;
        let mut search =
            Search { host, api, namespace, candidate, owner: &owner, image: renderer.primary_image(), round };
        match search.run() {
            Err(fault) if fault.code() == Some(403) => Ok(Sighting::Unobservable),
            sighting => sighting,
        }
    })
}

/// A look at one target.
struct Search<'a> {
    host: &'a Host<'a>,
    api: &'a Api<'a>,
    namespace: &'a str,
    candidate: &'a Release,
    owner: &'a str,
    image: Option<String>,
    round: &'a mut Round,
}

/// What the objects that a summary lists say of it.
#[derive(PartialEq, Eq)]
enum Evidence {
    AllGone,
    /// belay or Helm has changed one of them since the summary was written.
    ChangedSince,
    Unchanged,
}

impl Search<'_> {
    fn run(&mut self) -> Fallible<Sighting> {
        let Some(config_map) = self.find_summary()? else { return self.compare() };
        let Some(stored) = StoredSummary::parse(&config_map, self.owner) else { return self.compare() };
        // Without an inventory, nothing can show that the summary is not stale.
        let Some(inventory) = stored.inventory else { return self.compare() };
        let addresses: Vec<Address> = inventory.items.into_iter().map(|item| item.address).collect();
        let evidence = self.weigh(&addresses, last_change_by(&config_map, &[MANAGER]))?;
        if evidence == Evidence::AllGone {
            return self.compare();
        }
        let keys: Vec<Key> = addresses.into_iter().map(|address| address.key).collect();
        let Some(release) = stored.release else {
            return self.differs(Some(&keys), "its first deployment has not finished".to_owned());
        };
        if stored.is_current && (evidence == Evidence::ChangedSince || self.contradicts_version(&keys, &release)?) {
            return self.compare();
        }
        let is_signed = self.is_signed(&config_map)?;
        let summary = Summary { is_signed, ..release.into_summary(self.candidate, stored.is_current) };
        Ok(Sighting::Summarised(Box::new(summary)))
    }

    fn is_signed(&mut self, config_map: &Value) -> Fallible<bool> {
        if self.round.key.is_none() {
            self.round.key = signature::find_key(self.host)?;
        }
        Ok(signature::is_signed(config_map, &self.api.server(), self.round.key.as_ref()))
    }

    /// A version that a summary names may be promoted, so a workload must show it if any runs the image.
    fn contradicts_version(&mut self, keys: &[Key], release: &StoredRelease) -> Fallible<bool> {
        // The state has this release already, so another version is only drift.
        if release.is(self.candidate) {
            return Ok(false);
        }
        let Some(version) = release.primary_version() else { return Ok(false) };
        let Some(image) = self.image.clone() else { return Ok(false) };
        let own = self.own_workloads(Some(keys), &image)?;
        Ok(!own.is_empty() && !own.iter().any(|workload| workload.runs_version(&image, version)))
    }

    fn find_summary(&mut self) -> Fallible<Option<Value>> {
        let api = self.api;
        let address = summary::address(self.owner, self.namespace);
        let Round { listings, summaries, .. } = &mut *self.round;
        let collection = Collection::of(api, &address);
        if !summaries.contains_key(&collection) {
            let listed = listings.request(api, || api.list(&address, &[("labelSelector", LABEL)]))?;
            let by_name = |object: Value| (text(&object["metadata"]["name"]).to_owned(), object);
            let found = listed.map(|listed| listed.into_iter().map(by_name).collect());
            summaries.insert(Collection::of(api, &address), found);
        }
        match &summaries[&collection] {
            Some(all) => Ok(all.get(&address.key.name).cloned()),
            None => Ok(listings.request(api, || api.get(&address))?.flatten()),
        }
    }

    /// `written` is when the summary was, by the server's clock. A change by anyone else is only drift.
    fn weigh(&mut self, addresses: &[Address], written: Option<Time>) -> Fallible<Evidence> {
        let mut has_found_any = addresses.is_empty();
        for address in addresses {
            let listed = match self.round.listings.find(self.api, address) {
                Err(Fault::Api(_)) => return Ok(Evidence::ChangedSince),
                found => found?,
            };
            let Some(listed) = listed.filter(|listed| !listed.is_of_another_than(self.owner)) else { continue };
            if listed.deployed > written {
                return Ok(Evidence::ChangedSince);
            }
            has_found_any = true;
        }
        Ok(if has_found_any { Evidence::Unchanged } else { Evidence::AllGone })
    }

    fn compare(&mut self) -> Fallible<Sighting> {
        let spec = &self.candidate.spec;
        if spec.main_kubernetes_step().is_none() {
            return Ok(Sighting::Unobservable);
        }
        let mut kinds = spec.layer.manifests.iter().map(|manifest| manifest.kind);
        let is_slow_to_render = kinds.any(|kind| matches!(kind, ManifestKind::HelmChart | ManifestKind::Kustomize));
        if is_slow_to_render && self.is_namespace_empty()? {
            return Ok(Sighting::Nothing);
        }
        let mut entries = match desired::render_entries(self.host, self.api, self.candidate) {
            Ok(entries) => entries,
            Err(fault) => return self.without_manifests(&fault),
        };
        entries.retain(Entry::is_kept_up);
        if !self.has_any_of(&entries)? {
            return Ok(Sighting::Nothing);
        }
        let keys: Vec<Key> = entries.iter().map(Entry::key).collect();
        let differences = match cluster::drift(self.api, &super::with_managers(&entries)) {
            Ok(differences) => differences,
            Err(fault @ Fault::Unreachable(_)) => return Err(fault),
            // The server's words may quote a secret, and only an error is masked.
            Err(_) => return self.differs(Some(&keys), "the cluster refuses a dry run of its manifests".to_owned()),
        };
        let Some(first) = differences.iter().flat_map(|difference| difference.drifted()).next() else {
            return Ok(Sighting::Matches);
        };
        let detail = match first.field {
            Some(field) => format!("{} differs in `{field}`", first.object),
            None => format!("{} is missing", first.object),
        };
        self.differs(Some(&keys), detail)
    }

    fn is_namespace_empty(&mut self) -> Fallible<bool> {
        for (api_version, kind) in USUAL_KINDS {
            let listed = self.round.listings.list(self.api, &Address::new(api_version, kind, self.namespace, ""))?;
            if listed.is_none_or(|objects| objects.keys().any(|name| name != ROOT_CERTIFICATE)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A namespace, a claim or a CRD outlives what was deployed, so it counts only if the target has nothing else.
    fn has_any_of(&mut self, entries: &[Entry]) -> Fallible<bool> {
        let only_holds_data = entries.iter().all(|entry| entry.key().holds_data());
        for entry in entries.iter().filter(|entry| only_holds_data || !entry.key().holds_data()) {
            let listed = self.round.listings.find(self.api, &Address::of(&entry.object))?;
            if listed.is_some_and(|listed| !listed.is_of_another_than(self.owner)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Judges a candidate that cannot be rendered, as when its version is an input that nobody has given.
    fn without_manifests(&mut self, fault: &Fault) -> Fallible<Sighting> {
        // It may be a chart's repository that is out of reach, and not the cluster.
        if matches!(fault, Fault::Unreachable(_)) {
            self.api.await_answer()?;
        }
        let Round { listings, workloads, .. } = &mut *self.round;
        let Some(found) = workloads.in_namespace(listings, self.api, self.namespace)? else {
            return Ok(Sighting::Unobservable);
        };
        let mut unclaimed = found.iter().filter(|workload| workload.may_belong_to(self.owner));
        if !unclaimed.any(|workload| self.image.as_ref().is_none_or(|image| workload.runs(image))) {
            return Ok(Sighting::Nothing);
        }
        self.differs(None, "its manifests cannot be rendered before a run".to_owned())
    }

    /// `keys` are the target's objects, if those are known.
    fn differs(&mut self, keys: Option<&[Key]>, detail: String) -> Fallible<Sighting> {
        let Some(image) = self.image.clone() else { return Ok(Sighting::Differs { version: None, detail }) };
        let mut own = self.own_workloads(keys, &image)?;
        // Services may share an image. Without the manifests, only a name can tell their workloads apart.
        let service = &self.candidate.target.service;
        if keys.is_none() && own.iter().any(|workload| workload.key.name == *service) {
            own.retain(|workload| workload.key.name == *service);
        }
        Ok(Sighting::Differs { version: common_version(&own, &image), detail })
    }

    /// Lists the workloads that run an image and are among `keys`, or without those, in the target's namespace.
    fn own_workloads(&mut self, keys: Option<&[Key]>, image: &str) -> Fallible<Vec<Workload>> {
        let namespaces: BTreeSet<&str> = match keys {
            Some(keys) => keys.iter().filter(|key| pods::is_workload(key)).map(|key| key.namespace.as_str()).collect(),
            None => BTreeSet::from([self.namespace]),
        };
        let Round { listings, workloads, .. } = &mut *self.round;
        let mut own = Vec::new();
        for namespace in namespaces {
            for workload in workloads.in_namespace(listings, self.api, namespace)?.unwrap_or_default() {
                let is_named = keys.is_none_or(|keys| keys.contains(&workload.key));
                if is_named && workload.may_belong_to(self.owner) && workload.runs(image) {
                    own.push(workload.clone());
                }
            }
        }
        Ok(own)
    }
}
