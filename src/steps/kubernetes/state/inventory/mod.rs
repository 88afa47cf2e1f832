//! Everything that belay may have put in the cluster for a target. Nothing else is ever pruned.
//!
//! It is written before the cluster is, so a crash leaves too much in it and never too little.

mod cluster_copy;
mod renames;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

pub use self::cluster_copy::{ClusterCopy, Renumbering};
use self::renames::{Inheritance, Predecessor};
use super::record::{Entry, Record};
use crate::base::snapshot::{ObjectId, RefName};
use crate::engine::{Launch, Release, ReleaseId, Role};
use crate::model::catalog::TargetId;
use crate::model::manifest::Key;
use crate::model::manifest::reroute::Edit;
use crate::model::manifest::routes::Provider;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::ownership::annotated_owner;
use crate::steps::kubernetes::render::{Applier, HelmRelease};
use crate::steps::kubernetes::summary::Place;
use crate::system::cluster::Address;
use crate::system::files::{self, write_durably};
use crate::system::progress::Fallible;
use crate::system::state_folder::StateFolder;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    owner: String,
    /// The context that the target was last deployed through. The current one may have changed since.
    context: Option<String>,
    #[serde(serialize_with = "serialize_own_items")]
    items: Vec<Item>,
    /// The last good release that has a record, and its snapshot.
    settled: Option<(ReleaseId, ObjectId)>,
    /// The releases that have applied objects through `context` since the target last settled.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    unsettled: BTreeSet<ReleaseId>,
    detours: Vec<Detour>,
    /// Services that select one ReplicaSet's pods for the time being.
    pinned: Vec<Address>,
    /// The branch or tag that the target was last deployed from.
    git_ref: Option<RefName>,
    charts: Vec<ChartHistory>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    predecessors: Vec<Predecessor>,
    /// How often it has been saved. The copy in the cluster has a higher one only if the state folder is behind.
    #[serde(default)]
    generation: u64,
    /// Where the target may have a summary. There are several only while it moves.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    summary_places: BTreeSet<Place>,
    #[serde(skip)]
    inheritance: Inheritance,
    /// Whether it is a copy that describes a cluster which the target is leaving, and so is never stored.
    #[serde(skip)]
    is_copy: bool,
}

/// Stands for the time before belay's first release.
pub const NO_RELEASE: ReleaseId = 0;

/// An inherited item is stored only in the predecessor's inventory.
fn serialize_own_items<S: Serializer>(items: &[Item], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().filter(|item| !item.is_inherited))
}

/// One object in an inventory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub address: Address,
    pub uid: Option<String>,
    pub part: Part,
    pub helm: Option<HelmRelease>,
    /// The first and the last release that applied it.
    pub first: ReleaseId,
    pub last: ReleaseId,
    /// Whether the object was there before the first.
    pub was_adopted: bool,
    /// Whether a deployment that was cut off had changed it before the first, so that it was not found as it once was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_original_lost: bool,
    /// Whether it came with `--adopt`, and has yet to be annotated.
    pub is_unmarked: bool,
    pub applier: Applier,
    /// For a workload that was taken over, the hash of the configuration that its pods were found with. Their template
    /// does not have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_config_hash: Option<String>,
    /// Whether it is still a predecessor's, and so is never pruned.
    #[serde(skip)]
    pub is_inherited: bool,
}

impl Item {
    pub fn key(&self) -> &Key {
        &self.address.key
    }

    pub fn is_in(&self, release: &HelmRelease) -> bool {
        self.helm.as_ref() == Some(release)
    }

    /// Tells whether it was read back from the cluster with no release to restore, so that `release` takes it over.
    pub fn is_older_than_state(&self, release: ReleaseId) -> bool {
        self.last == NO_RELEASE && release != NO_RELEASE
    }

    /// Tells whether `live` is known to be another object of the same name.
    pub fn is_replaced_by(&self, live: &Value) -> bool {
        self.uid.as_ref().is_some_and(|uid| live["metadata"]["uid"] != *uid)
    }

    /// Tells whether `live` has the annotations that it gets when belay, or Helm on its behalf, applies it.
    pub fn is_marked_on(&self, live: &Value) -> bool {
        match &self.helm {
            Some(release) => HelmRelease::owning(live).as_ref() == Some(release),
            None => self.is_unmarked || annotated_owner(live).is_some(),
        }
    }

    /// Tells whether `live` is the object that was applied. An item has no uid until the write has been seen to land.
    pub fn is_applied_as(&self, live: &Value) -> bool {
        if self.uid.is_some() { !self.is_replaced_by(live) } else { self.is_marked_on(live) }
    }
}

/// The part that an object plays in its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    /// One of the service's manifests.
    Main,
    /// Applied by a step of its own.
    Extra,
    /// Made by a step that routes traffic.
    Route,
    Colour,
    Canary,
    /// One of the service's manifests, made early for a canary's sake.
    Support,
}

/// A route whose weights are changed for the time being.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detour {
    pub address: Address,
    pub provider: Provider,
    pub edits: Vec<Edit>,
}

/// What belay knows of one Helm release's revisions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChartHistory {
    pub release: HelmRelease,
    /// The revision that belay last set out to make. One that is pending under another number is someone else's.
    pub attempted: u64,
    /// The newest revision that holds each of belay's releases.
    pub revisions: BTreeMap<ReleaseId, u64>,
    /// The workloads as they were before a revision that belay has yet to see through.
    pub unsettled: WorkloadHashes,
}

/// By namespace, kind and name.
pub type WorkloadHashes = BTreeMap<String, WorkloadHash>;

/// Hashes of a workload's pod template and of its configuration.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkloadHash {
    pub template: String,
    pub config: String,
}

/// Names a target in an annotation.
pub fn owner_name(target: &TargetId) -> String {
    format!("{}/{}/{}", target.service, target.environment, target.infrastructure)
}

/// Names a target in a label or a file name.
pub fn owner_label(owner: &str) -> String {
    ObjectId::sha256(owner.as_bytes()).to_string()[..24].to_owned()
}

/// Tells an inventory's file from the temporary one that another step is writing.
fn is_inventory(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "json")
}

/// Makes every inventory stop naming a snapshot that is not stored, as in a backup.
pub fn forget_missing_snapshots(folder: &StateFolder, is_stored: impl Fn(ObjectId) -> bool) -> Fallible<()> {
    for mut inventory in Inventory::readable(folder) {
        if inventory.settled_snapshot().is_some_and(|snapshot| !is_stored(snapshot)) {
            inventory.forget_settled();
            inventory.write(folder)?;
        }
    }
    Ok(())
}

impl Inventory {
    pub fn empty(owner: String) -> Self {
        Self { owner, ..Self::default() }
    }

    pub fn path(folder: &StateFolder, owner: &str) -> PathBuf {
        folder.inventory(&owner_label(owner))
    }

    /// Loads the inventory that a label names. The label may come from the cluster, so it is not trusted as a path.
    pub fn labelled(folder: &StateFolder, label: &str) -> Fallible<Option<Self>> {
        super::load_if_present(&folder.inventory(&label.replace(|c: char| !c.is_ascii_hexdigit(), "")))
    }

    pub fn of_owner(folder: &StateFolder, owner: &str) -> Fallible<Option<Self>> {
        Self::labelled(folder, &owner_label(owner))
    }

    pub fn load(folder: &StateFolder, target: &TargetId) -> Fallible<Self> {
        let owner = owner_name(target);
        Ok(Self::of_owner(folder, &owner)?.unwrap_or(Self::empty(owner)))
    }

    /// Loads every target's inventory, and fails if one cannot be read.
    pub fn load_all(folder: &StateFolder) -> Fallible<Vec<Self>> {
        let mut all = Vec::new();
        if !folder.inventories().try_exists()? {
            return Ok(all);
        }
        for entry in std::fs::read_dir(folder.inventories())? {
            let path = entry?.path();
            if is_inventory(&path) {
                all.extend(super::load_if_present::<Self>(&path)?);
            }
        }
        Ok(all)
    }

    /// Lists the files of the inventories that cannot be read.
    pub fn damaged(folder: &StateFolder) -> Vec<PathBuf> {
        let paths = files::entries(folder.inventories()).map(|entry| entry.path());
        paths.filter(|path| is_inventory(path) && files::read_json::<Self>(path).is_none()).collect()
    }

    fn readable(folder: &StateFolder) -> impl Iterator<Item = Self> {
        files::entries(folder.inventories()).filter_map(|entry| files::read_json(&entry.path()))
    }

    /// Loads the other targets' inventories that list an object or a Helm release of the same name as this one does.
    pub fn overlapping(&self, folder: &StateFolder) -> Vec<Self> {
        let is_shared =
            |item: &Item| self.has(item.key()) || item.helm.as_ref().is_some_and(|release| self.has_items_in(release));
        Self::readable(folder).filter(|other| other.owner != self.owner && other.items.iter().any(is_shared)).collect()
    }

    /// Stores the inventory, with the context and the ref that the step deploys through. The target's summary in the
    /// cluster follows.
    pub fn save(&mut self, step: &StepContext) -> Fallible<()> {
        if self.is_copy {
            return Ok(());
        }
        let context = &step.api().access.context;
        if self.context.as_ref() != Some(context) {
            self.unsettled.retain(|release| *release == step.release());
        }
        self.context = Some(context.clone());
        self.git_ref = Some(step.launch().context.origin.git_ref.clone());
        self.generation = self.generation.saturating_add(1);
        self.summary_places.insert(step.summary().place().clone());
        self.write(step.host().folder)?;
        step.summary().write_ahead(step, self);
        Ok(())
    }

    fn write(&self, folder: &StateFolder) -> Fallible<()> {
        Ok(write_durably(&Self::path(folder, &self.owner), &json!(self).to_string())?)
    }

    /// The target, as [`owner_name`] writes it.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    pub fn git_ref(&self) -> Option<&RefName> {
        self.git_ref.as_ref()
    }

    pub fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    /// Only the first step of a new release follows the current context, which someone may have switched.
    pub fn context_for(&self, launch: &Launch) -> Option<&str> {
        let release = launch.release.unwrap_or_default();
        let has_begun =
            launch.role != Role::Deploy || !release.is_own || self.items.iter().any(|item| item.last == release.id);
        if has_begun { self.context() } else { None }
    }

    /// Tells whether `--adopt` took a release to be live, and its objects have never been through the inventory.
    pub fn has_yet_to_list(&self, release: &Release) -> bool {
        release.run == 0 && self.context.is_none()
    }

    pub fn items(&self) -> &[Item] {
        &self.items
    }

    pub fn item(&self, key: &Key) -> Option<&Item> {
        self.items.iter().find(|item| item.key() == key)
    }

    fn item_mut(&mut self, key: &Key) -> Option<&mut Item> {
        self.items.iter_mut().find(|item| item.key() == key)
    }

    pub fn has(&self, key: &Key) -> bool {
        self.item(key).is_some()
    }

    pub fn has_canary(&self) -> bool {
        self.items.iter().any(|item| item.part == Part::Canary)
    }

    /// Returns copies of the items that `pick` chooses.
    pub fn select(&self, pick: impl Fn(&Item) -> bool) -> Vec<Item> {
        self.items.iter().filter(|item| pick(item)).cloned().collect()
    }

    pub fn items_in<'a>(&'a self, release: &'a HelmRelease) -> impl Iterator<Item = &'a Item> {
        self.items.iter().filter(move |item| item.is_in(release))
    }

    pub fn has_items_in(&self, release: &HelmRelease) -> bool {
        self.items_in(release).next().is_some()
    }

    pub fn helm_releases(&self) -> BTreeSet<HelmRelease> {
        self.items.iter().filter_map(|item| item.helm.clone()).collect()
    }

    /// Returns the last release to have applied anything.
    pub fn last_applied(&self) -> Option<ReleaseId> {
        self.items.iter().map(|item| item.last).max()
    }

    /// Returns a copy that has only what `releases` applied, as if they had been the target's first deployment. An
    /// object that they have neither made nor taken over counts as older than any release, so nothing undoes it.
    pub fn as_first_deployment(
        &self,
        releases: &BTreeSet<ReleaseId>,
        taken_over_by: &BTreeMap<Key, ReleaseId>,
    ) -> Self {
        let mut copy = Self { is_copy: true, settled: None, ..self.clone() };
        copy.items.retain(|item| releases.contains(&item.last));
        for item in &mut copy.items {
            let is_made = releases.contains(&item.first) && !item.was_adopted;
            let taker = taken_over_by.get(item.key()).copied();
            item.was_adopted = taker.is_some();
            item.first = taker.unwrap_or(if is_made { item.first } else { NO_RELEASE });
            item.last = item.first;
        }
        for chart in &mut copy.charts {
            chart.revisions.retain(|holds, _| releases.contains(holds));
        }
        copy
    }

    /// Lists an object that the release `by` is about to apply. `live` is the object that is there, if one is.
    pub fn enlist(&mut self, entry: &Entry, live: Option<&Value>, by: ReleaseId) {
        let item = self.replace_item(entry, live.is_some(), by);
        self.items.push(item);
    }

    /// Lists an object that came with `--adopt`, and so has none of belay's annotations.
    pub fn enlist_adopted(&mut self, entry: &Entry, by: ReleaseId, uid: Option<String>) {
        // The cluster's copy knows more of it.
        if self.item(&entry.key()).is_some_and(|item| !item.is_inherited) {
            return;
        }
        let item = self.replace_item(entry, true, by);
        self.items.push(Item { uid, is_unmarked: true, ..item });
    }

    /// Takes out the object's item, and returns the one that is to follow it.
    fn replace_item(&mut self, entry: &Entry, exists: bool, by: ReleaseId) -> Item {
        let address = Address::of(&entry.object);
        let earlier = self.items.extract_if(.., |item| *item.key() == address.key).last();
        let is_original_lost = exists && earlier.as_ref().is_some_and(|earlier| earlier.is_original_lost);
        let (first, was_adopted, found_config_hash) = match earlier {
            Some(earlier) if exists && !earlier.is_older_than_state(by) => {
                (earlier.first, earlier.was_adopted, earlier.found_config_hash)
            }
            _ => (by, exists, None),
        };
        Item {
            is_inherited: self.owner_after(by, &address.key, exists) != self.owner,
            address,
            uid: None,
            part: entry.part,
            helm: entry.helm.clone(),
            first,
            last: by,
            was_adopted,
            is_original_lost,
            is_unmarked: false,
            applier: entry.applier.clone(),
            found_config_hash,
        }
    }

    pub fn note_uid(&mut self, key: &Key, uid: &str) {
        if let Some(item) = self.item_mut(key) {
            item.uid = Some(uid.to_owned());
        }
    }

    pub fn note_original_lost(&mut self, key: &Key) {
        if let Some(item) = self.item_mut(key) {
            item.is_original_lost = true;
        }
    }

    pub fn note_found_config_hash(&mut self, key: &Key, hash: &str) {
        if let Some(item) = self.item_mut(key) {
            item.found_config_hash = Some(hash.to_owned());
        }
    }

    /// Stops listing some objects, and leaves the cluster as it is.
    pub fn forget(&mut self, pick: impl Fn(&Item) -> bool) {
        self.items.retain(|item| !pick(item));
    }

    /// The last good release that has a record.
    pub fn settled_release(&self) -> Option<ReleaseId> {
        self.settled.map(|(release, _)| release)
    }

    pub fn settled_snapshot(&self) -> Option<ObjectId> {
        self.settled.map(|(_, snapshot)| snapshot)
    }

    pub fn settle(&mut self, release: ReleaseId, snapshot: ObjectId) {
        self.settled = Some((release, snapshot));
        self.unsettled.clear();
    }

    pub fn unsettled_releases(&self) -> &BTreeSet<ReleaseId> {
        &self.unsettled
    }

    pub fn note_unsettled(&mut self, release: ReleaseId) {
        self.unsettled.insert(release);
    }

    pub fn forget_settled(&mut self) {
        self.settled = None;
    }

    pub fn detours(&self) -> &[Detour] {
        &self.detours
    }

    pub fn set_detour(&mut self, detour: Detour) {
        self.forget_detour(&detour.address);
        self.detours.push(detour);
    }

    pub fn forget_detour(&mut self, route: &Address) {
        self.detours.retain(|detour| detour.address != *route);
    }

    pub fn note_pinned(&mut self, service: &Address) {
        if !self.pinned.contains(service) {
            self.pinned.push(service.clone());
        }
    }

    pub fn take_pinned(&mut self) -> Vec<Address> {
        std::mem::take(&mut self.pinned)
    }

    pub fn charts(&self) -> &[ChartHistory] {
        &self.charts
    }

    pub fn chart(&self, release: &HelmRelease) -> Option<&ChartHistory> {
        self.charts.iter().find(|chart| chart.release == *release)
    }

    /// Starts a history for the release if it has none.
    pub fn chart_mut(&mut self, release: &HelmRelease) -> &mut ChartHistory {
        let position = self.charts.iter().position(|chart| chart.release == *release).unwrap_or(self.charts.len());
        if position == self.charts.len() {
            self.charts.push(ChartHistory {
                release: release.clone(),
                attempted: 0,
                revisions: BTreeMap::new(),
                unsettled: WorkloadHashes::new(),
            });
        }
        &mut self.charts[position]
    }

    pub fn forget_chart(&mut self, release: &HelmRelease) {
        self.charts.retain(|chart| chart.release != *release);
    }

    /// Notes that Helm's revision no longer has what `record` has. A restore then makes the release anew from that.
    pub fn forget_revision_of(&mut self, record: &Record, release: &HelmRelease) {
        self.chart_mut(release).revisions.remove(&record.revision_holder(release));
    }
}
