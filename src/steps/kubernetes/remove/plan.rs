//! Works out what `belay remove` would delete, and which of that another target renders. It changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::base::snapshot::RefName;
use crate::engine::{Origin, Release, StageContext};
use crate::model::catalog::TargetId;
use crate::model::manifest::{Key, Object};
use crate::model::plan::{DeploymentSpec, Revision};
use crate::runner::{RemovalPlan, Resources};
use crate::steps::kubernetes::Host;
use crate::steps::kubernetes::context::connect;
use crate::steps::kubernetes::helm::revisions::release_key;
use crate::steps::kubernetes::kind::{KubernetesSpec, Operation};
use crate::steps::kubernetes::ownership::claims::{is_named_after, is_same};
use crate::steps::kubernetes::ownership::{Custody, Kept};
use crate::steps::kubernetes::render::{HelmRelease, Preview, Renderer};
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::system::cluster::{Address, Api};
use crate::system::progress::Fallible;

/// What removing a target would do.
pub struct Removal {
    /// The objects and Helm releases that would be deleted.
    pub deleted: Vec<Key>,
    /// The objects that would stay, each with the reason.
    pub kept: Vec<(Key, String)>,
    /// Whether the cluster could be asked. Otherwise the lists come from the inventory alone.
    pub is_observed: bool,
    /// The cluster's address, if this machine has one for it.
    server: Option<String>,
    /// Those of the deleted objects that are a colour or a canary of one in the manifests.
    variants: BTreeSet<Key>,
    /// An object and its uid, by which to know the cluster under another address.
    landmark: Option<(Address, String)>,
    setting: StageContext,
}

impl Removal {
    fn add(&mut self, item: &Item, kept: Option<Kept>) {
        let key = item.address.key.clone();
        if let Some(reason) = kept {
            return self.kept.push((key, reason.to_string()));
        }
        if matches!(item.part, Part::Colour | Part::Canary) {
            self.variants.insert(key.clone());
        }
        self.deleted.push(key);
    }

    fn among(&self, rendered: &[Key]) -> Vec<Key> {
        let is_rendered = |key: &Key| {
            let matches = if self.variants.contains(key) { is_named_after } else { is_same };
            rendered.iter().any(|other| matches(key, other))
        };
        self.deleted.iter().filter(|key| is_rendered(key)).cloned().collect()
    }
}

impl RemovalPlan for Removal {
    fn deletes_nothing(&self) -> bool {
        self.deleted.is_empty()
    }

    fn listing(&self) -> Vec<String> {
        let name =
            |key: &Key| if key.namespace.is_empty() { key.to_string() } else { format!("{key} in {}", key.namespace) };
        let mut lines = Vec::new();
        for key in &self.deleted {
            lines.push(format!("  delete {}", name(key)));
        }
        for (key, reason) in &self.kept {
            lines.push(format!("  keep {}, as {reason}", name(key)));
        }
        if lines.is_empty() {
            lines.push("  it has no objects left".to_owned());
        } else if !self.is_observed {
            lines.push("  this list is from belay's inventory; the daemon could not ask the cluster".to_owned());
        }
        lines
    }

    fn still_rendered(
        &self,
        resources: &Resources,
        git_ref: &RefName,
        revision: &Revision,
        spec: &Arc<DeploymentSpec>,
    ) -> Fallible<Vec<String>> {
        let keys = Host::new(resources).still_rendered(self, (git_ref, revision), spec)?;
        Ok(keys.iter().map(Key::to_string).collect())
    }
}

impl Host<'_> {
    /// `release` is the last one that changed the target.
    pub fn plan_removal(&self, target: &TargetId, release: &Release) -> Fallible<Removal> {
        let inventory = Inventory::load(self.folder, target)?;
        let mut removal = empty_removal(release);
        if !release.spec.is_delegated()
            && let Ok(api) = self.connect_for(&removal.setting, inventory.context.as_deref())
        {
            if let Ok(observed) = self.observe_removal(release, &api, inventory.clone()) {
                return Ok(observed);
            }
            removal.server = Some(api.server());
        }
        if is_adopted(release, &inventory) {
            let objects = self.with_renderer(&removal.setting, None, true, |renderer| placed_keys(renderer, None))?;
            removal.deleted.extend(objects.into_iter().filter(|key| !key.holds_data()));
        }
        let others = inventory.overlapping(self.folder);
        for item in &inventory.items {
            let mut theirs = others.iter().filter_map(|other| other.item(&item.address.key));
            let is_taken = theirs.any(|other| other.last > item.last && other.uid.is_some() && other.uid == item.uid);
            if is_taken {
                removal.add(item, Some(Kept::NotOurs));
            } else {
                removal.add(item, item.address.key.holds_data().then_some(Kept::HoldsData));
            }
        }
        Ok(removal)
    }

    fn observe_removal(&self, release: &Release, api: &Api, mut inventory: Inventory) -> Fallible<Removal> {
        let mut removal = Removal { is_observed: true, server: Some(api.server()), ..empty_removal(release) };
        if is_adopted(release, &inventory) {
            for entry in self.record_of(release, &inventory)?.unwrap_or_default().entries {
                inventory.enlist(&entry, true, release.id);
            }
            for item in &mut inventory.items {
                item.is_unmarked = true;
            }
        }
        let custody = Custody { api, folder: self.folder, inventory: &inventory };
        let mut found = Vec::new();
        for item in &inventory.items {
            if let Some(live) = api.get(&api.current(&item.address)?)? {
                found.push((item, custody.reason_to_keep(item, &live)?, live));
            }
        }
        for (item, kept, live) in &found {
            let key = &item.address.key;
            // The target's own objects go first, and then no longer keep their namespace or their definition.
            let kept = match kept {
                Some(Kept::NamespaceInUse) => {
                    let emptied = Inventory { items: vec![Item::clone(item)], ..inventory.clone() };
                    Custody { inventory: &emptied, ..custody }.reason_to_keep(item, live)?
                }
                Some(Kept::HoldsData) if key.is("CustomResourceDefinition") => {
                    let definition = Object::new(live.clone(), "");
                    let doomed = found
                        .iter()
                        .filter(|(other, kept, _)| kept.is_none() && definition.defines(&other.address.key));
                    if custody.has_at_most(live, doomed.count()) { None } else { *kept }
                }
                _ => *kept,
            };
            removal.add(item, kept);
            if let Some(uid) = live["metadata"]["uid"].as_str() {
                removal.landmark = Some((item.address.clone(), uid.to_owned()));
            }
        }
        for helm in BTreeSet::from_iter(inventory.items.iter().flat_map(|item| &item.helm)) {
            if custody.release_owner(helm)?.is_none_or(|theirs| theirs.owner == inventory.owner) {
                removal.deleted.push(release_key(helm));
            }
        }
        Ok(removal)
    }

    /// Lists what a removal would delete and `spec` renders in the same cluster.
    /// It fails if the spec may be for that cluster, and cannot be rendered.
    pub fn still_rendered(
        &self,
        removal: &Removal,
        (git_ref, revision): (&RefName, &Revision),
        spec: &Arc<DeploymentSpec>,
    ) -> Fallible<Vec<Key>> {
        // Nobody has given the other target its inputs yet. If it is a successor, it takes the same ones.
        let preview = &Preview { revision, objects: self.objects, git_ref, inputs: &removal.setting.origin.inputs };
        let origin = Origin {
            git_ref: preview.git_ref.clone(),
            commit: preview.revision.commit.clone(),
            ..Origin::clone(&removal.setting.origin)
        };
        let setting = StageContext {
            run: 0,
            origin: origin.into(),
            spec: spec.clone(),
            inputs: preview.inputs.clone(),
            outputs: Default::default(),
        };
        let wanted = self.rendered_keys(preview, &setting).map(|rendered| removal.among(&rendered));
        if wanted.as_ref().is_ok_and(Vec::is_empty) || self.is_elsewhere(removal, &setting) {
            return Ok(Vec::new());
        }
        wanted
    }

    fn rendered_keys(&self, preview: &Preview, setting: &StageContext) -> Fallible<Vec<Key>> {
        let mut keys = Vec::new();
        for step in setting.spec.applying_kubernetes_steps() {
            let render = |renderer: &Renderer| placed_keys(renderer, self.default_namespace(setting));
            keys.extend(preview.with_renderer_of(&setting.spec, Some(step), render)?);
        }
        Ok(keys)
    }

    fn default_namespace(&self, setting: &StageContext) -> Option<String> {
        if setting.spec.is_delegated() {
            return None;
        }
        Some(self.connect_for(setting, None).ok()?.access.namespace().to_owned())
    }

    /// Tells whether `setting` is known to be for another cluster than the removal's.
    fn is_elsewhere(&self, removal: &Removal, setting: &StageContext) -> bool {
        let specs = [&*removal.setting.spec, &*setting.spec];
        if specs.iter().any(|spec| spec.is_delegated()) {
            // A delegate's contexts are its own, so only the files can tell. A target may also just be
            // moving from the daemon to a delegate in the same cluster.
            return specs.iter().all(|spec| spec.is_delegated())
                && written_cluster(specs[0]) != written_cluster(specs[1]);
        }
        let Ok(api) = self.connect_for(setting, None) else { return false };
        let Some(server) = &removal.server else { return false };
        if api.server() == *server {
            return false;
        }
        let Some((address, uid)) = &removal.landmark else { return true };
        !matches!(api.get(address), Ok(Some(live)) if live["metadata"]["uid"] == *uid)
    }

    fn connect_for(&self, setting: &StageContext, remembered: Option<&str>) -> Fallible<Api<'_>> {
        self.with_renderer(setting, None, false, |renderer| {
            let (api, _) = connect(renderer, remembered, self.tools.observer, Duration::ZERO)?;
            Ok(api)
        })
    }
}

/// What `--adopt` took to be live has never been through the inventory.
fn is_adopted(release: &Release, inventory: &Inventory) -> bool {
    release.run == 0 && inventory.context.is_none()
}

/// Lists a step's objects and its Helm release. Where the namespace is unknown it is empty, which matches any.
fn placed_keys(renderer: &Renderer, default_namespace: Option<String>) -> Fallible<Vec<Key>> {
    let namespace = renderer.namespace()?.or(default_namespace).unwrap_or_default();
    let mut keys = Vec::from_iter(renderer.offline()?.iter().map(Object::key));
    if renderer.strategy() == Operation::HelmDeploy {
        keys.push(release_key(&HelmRelease { namespace: String::new(), name: renderer.release()? }));
    }
    for key in keys.iter_mut().filter(|key| key.namespace.is_empty()) {
        key.namespace.clone_from(&namespace);
    }
    Ok(keys)
}

fn empty_removal(release: &Release) -> Removal {
    Removal {
        deleted: Vec::new(),
        kept: Vec::new(),
        is_observed: false,
        server: None,
        variants: BTreeSet::new(),
        landmark: None,
        setting: StageContext::of_release(release),
    }
}

/// Lists the delegate's tags, the connector and the context, as the files give them.
fn written_cluster(spec: &DeploymentSpec) -> Vec<&str> {
    let mut written = Vec::new();
    if let Some((stage, step, _)) = spec.main_kubernetes_step() {
        written.extend(spec.delegate(stage, step));
    }
    if let Some(place) = &spec.infrastructure {
        written.extend(place.connector.iter().chain(&place.context));
    }
    written.into_iter().map(|template| template.source()).collect()
}
