//! Works out what `belay remove` would delete. It changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::still_rendered::{self, KnownCluster};
use crate::base::snapshot::RefName;
use crate::engine::{Origin, Release, StageContext};
use crate::model::catalog::TargetId;
use crate::model::manifest::{Key, Object};
use crate::model::plan::{DeploymentSpec, Revision};
use crate::runner::{Preview, RemovalPlan, Resources};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::Connection;
use crate::steps::kubernetes::helm::history;
use crate::steps::kubernetes::host::RepositoryFiles;
use crate::steps::kubernetes::observe::desired;
use crate::steps::kubernetes::ownership::Ownership;
use crate::steps::kubernetes::ownership::names::{is_named_after, is_same_object};
use crate::steps::kubernetes::prune::keep::Kept;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::summary::read_back;
use crate::system::cluster::Api;
use crate::system::progress::Fallible;

/// What removing a target would do.
pub struct Removal {
    /// The objects and Helm releases that would be deleted.
    deleted: Vec<Key>,
    /// Those of the deleted objects that are a colour or a canary of one in the manifests.
    variants: BTreeSet<Key>,
    /// The objects that would stay.
    kept: Vec<(Key, Kept)>,
    /// Whether the cluster could be asked. Otherwise the lists come from the inventory alone.
    is_observed: bool,
    cluster: KnownCluster,
}

impl Removal {
    /// `release` is the last one that changed the target.
    pub fn plan(host: &Host, target: &TargetId, release: &Release) -> Fallible<Self> {
        let inventory = Inventory::load(host.folder, target)?;
        let mut removal = Self::empty(release);
        if !release.spec.is_delegated()
            && let Ok(Connection { api, .. }) = host.connect(&removal.cluster.stage_context, inventory.context())
        {
            if let Ok(observed) = Self::observe(host, &api, release, inventory.clone()) {
                return Ok(observed);
            }
            removal.cluster.server = Some(api.server());
        }
        if inventory.has_yet_to_list(release) {
            let keys =
                host.with_renderer(&removal.cluster.stage_context, None, RepositoryFiles::Needed, |renderer| {
                    still_rendered::placed_keys(renderer, None)
                })?;
            removal.deleted.extend(keys.into_iter().filter(|key| !key.holds_data()));
        }
        let others = inventory.overlapping(host.folder);
        for item in inventory.items() {
            removal.add(item, likely_reason_to_keep(item, &others));
        }
        Ok(removal)
    }

    fn empty(release: &Release) -> Self {
        Self {
            deleted: Vec::new(),
            variants: BTreeSet::new(),
            kept: Vec::new(),
            is_observed: false,
            cluster: KnownCluster { stage_context: StageContext::of_release(release), server: None, landmark: None },
        }
    }

    fn observe(host: &Host, api: &Api, release: &Release, mut inventory: Inventory) -> Fallible<Self> {
        let mut removal = Self::empty(release);
        removal.is_observed = true;
        removal.cluster.server = Some(api.server());
        read_back::for_release(host, api, release, &mut inventory)?;
        if inventory.has_yet_to_list(release) {
            for entry in desired::record_of(host, release, &inventory)?.unwrap_or_default().entries() {
                inventory.enlist_adopted(entry, release.id, None);
            }
        }
        let ownership = Ownership::new(api, host.folder, &inventory);
        let mut all_found = Vec::new();
        for item in inventory.items() {
            if let Some(live) = api.get(&api.served_address(&item.address)?)? {
                all_found.push(Found { item, kept: ownership.reason_to_keep(item, &live)?, live });
            }
        }
        for Found { item, live, kept } in &all_found {
            // The target's own objects go first, and then no longer keep their namespace or their definition.
            let kept = match kept {
                Some(Kept::NamespaceInUse) => {
                    let mut emptied = inventory.clone();
                    emptied.forget(|other| other.address != item.address);
                    Ownership::new(api, host.folder, &emptied).reason_to_keep(item, live)?
                }
                Some(Kept::HoldsData) if item.key().is("CustomResourceDefinition") => {
                    let is_emptied = ownership.is_definition_of_at_most(live, count_doomed_of_kind(&all_found, live));
                    if is_emptied { None } else { *kept }
                }
                _ => *kept,
            };
            removal.add(item, kept);
            if let Some(uid) = live["metadata"]["uid"].as_str() {
                removal.cluster.landmark = Some((item.address.clone(), uid.to_owned()));
            }
        }
        for helm_release in inventory.helm_releases() {
            if ownership.is_release_free(&helm_release)? {
                removal.deleted.push(history::release_key(&helm_release));
            }
        }
        Ok(removal)
    }

    fn add(&mut self, item: &Item, kept: Option<Kept>) {
        let key = item.key().clone();
        if let Some(reason) = kept {
            self.kept.push((key, reason));
            return;
        }
        if matches!(item.part, Part::Colour | Part::Canary) {
            self.variants.insert(key.clone());
        }
        self.deleted.push(key);
    }

    fn deleted_among(&self, rendered: &[Key]) -> Vec<String> {
        let is_rendered = |key: &&Key| {
            let matches = if self.variants.contains(key) { is_named_after } else { is_same_object };
            rendered.iter().any(|other| matches(key, other))
        };
        self.deleted.iter().filter(is_rendered).map(Key::to_string).collect()
    }
}

impl RemovalPlan for Removal {
    fn deletes_nothing(&self) -> bool {
        self.deleted.is_empty()
    }

    fn listing(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for key in &self.deleted {
            lines.push(format!("delete {}", with_namespace(key)));
        }
        for (key, reason) in &self.kept {
            lines.push(format!("keep {}, as {reason}", with_namespace(key)));
        }
        if lines.is_empty() {
            lines.push("it has no objects left".to_owned());
        } else if !self.is_observed {
            lines.push("this list is from belay's inventory; the daemon could not ask the cluster".to_owned());
        }
        lines
    }

    /// Fails if `spec` may be for the same cluster, and cannot be rendered.
    fn still_rendered(
        &self,
        resources: &Resources,
        git_ref: &RefName,
        revision: &Revision,
        spec: &Arc<DeploymentSpec>,
    ) -> Fallible<Vec<String>> {
        let host = Host::new(resources);
        let own_origin = &self.cluster.stage_context.origin;
        // Nobody has given the other target its inputs yet. If it is a successor, it takes the same ones.
        let preview = Preview { revision, objects: host.objects, git_ref, inputs: &own_origin.inputs };
        let origin = Origin { git_ref: git_ref.clone(), commit: revision.commit.clone(), ..Origin::clone(own_origin) };
        let theirs = StageContext {
            run: 0,
            origin: origin.into(),
            spec: spec.clone(),
            inputs: preview.inputs.clone(),
            outputs: Default::default(),
        };
        let wanted = still_rendered::keys(&host, &preview, &theirs).map(|rendered| self.deleted_among(&rendered));
        if wanted.as_ref().is_ok_and(Vec::is_empty) || self.cluster.differs_from(&host, &theirs) {
            return Ok(Vec::new());
        }
        wanted
    }
}

/// An object of the inventory that is in the cluster.
struct Found<'a> {
    item: &'a Item,
    live: Value,
    kept: Option<Kept>,
}

fn count_doomed_of_kind(all_found: &[Found], definition: &Value) -> usize {
    let definition = Object::new(definition.clone(), "");
    all_found.iter().filter(|found| found.kept.is_none() && definition.defines(found.item.key())).count()
}

/// Judges without the cluster, from the inventories of other targets.
fn likely_reason_to_keep(item: &Item, others: &[Inventory]) -> Option<Kept> {
    let mut theirs = others.iter().filter_map(|other| other.item(item.key()));
    if theirs.any(|other| other.last > item.last && other.uid.is_some() && other.uid == item.uid) {
        return Some(Kept::NotOurs);
    }
    item.key().holds_data().then_some(Kept::HoldsData)
}

fn with_namespace(key: &Key) -> String {
    if key.namespace.is_empty() { key.to_string() } else { format!("{key} in {}", key.namespace) }
}
