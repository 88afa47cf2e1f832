//! Everything that belay may have put in the cluster for a target. Nothing else is ever pruned.
//!
//! It is written before the cluster is, so a crash leaves too much in it and never too little.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use crate::base::snapshot::{ObjectId, RefName};
use crate::engine::{Launch, ReleaseId, Role};
use crate::model::catalog::TargetId;
use crate::model::manifest::Key;
use crate::model::manifest::reroute::Edit;
use crate::model::manifest::routes::Provider;
use crate::steps::kubernetes::render::{Applier, HelmRelease};
use crate::steps::kubernetes::state::record::{Entry, parse, read};
use crate::steps::kubernetes::state::renames::{Inheritance, Predecessor};
use crate::system::cluster::Address;
use crate::system::files::{entries, write_durably};
use crate::system::progress::Fallible;
use crate::system::state_folder::StateFolder;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub owner: String,
    /// The context that it was last deployed through. The current one may have changed since.
    pub context: Option<String>,
    #[serde(serialize_with = "own_items")]
    pub items: Vec<Item>,
    /// The last good release that has a record, and its snapshot.
    pub settled: Option<(ReleaseId, ObjectId)>,
    pub detours: Vec<Detour>,
    /// Services that select one ReplicaSet's pods for the time being.
    pub pinned: Vec<Address>,
    /// The branch or tag that it was last deployed from.
    pub git_ref: Option<RefName>,
    pub charts: Vec<ChartHistory>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub predecessors: Vec<Predecessor>,
    #[serde(skip)]
    pub inheritance: Inheritance,
}

/// An inherited item is stored only in the predecessor's inventory.
fn own_items<S: Serializer>(items: &[Item], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().filter(|item| !item.is_inherited))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub address: Address,
    pub uid: Option<String>,
    pub part: Part,
    pub helm: Option<HelmRelease>,
    /// The first and the last release that applied it.
    pub first: ReleaseId,
    pub last: ReleaseId,
    /// Whether it was there before the first.
    pub was_adopted: bool,
    /// Whether it came with `--adopt`, and has yet to be annotated.
    pub is_unmarked: bool,
    pub applier: Applier,
    /// Whether it is still a predecessor's, and so is never pruned.
    #[serde(skip)]
    pub is_inherited: bool,
}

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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChartHistory {
    pub release: HelmRelease,
    /// The revision that belay last set out to make. One that is pending under another number is someone else's.
    pub attempted: u64,
    /// The newest revision that holds each of belay's releases.
    pub revisions: BTreeMap<ReleaseId, u64>,
    /// The workloads as they were before a revision that belay has yet to see through.
    pub unsettled: Workloads,
}

/// By namespace, kind and name.
pub type Workloads = BTreeMap<String, Workload>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    /// Hashes of its pod template and of its configuration.
    pub template: String,
    pub config: String,
}

/// Names a target in an annotation.
pub fn owner(target: &TargetId) -> String {
    format!("{}/{}/{}", target.service, target.environment, target.infrastructure)
}

/// Names a target in a label or a file name.
pub fn label(owner: &str) -> String {
    ObjectId::sha256(owner.as_bytes()).to_string()[..24].to_owned()
}

/// What a target's next built-in step may read, beside what its launch names.
#[derive(Default)]
pub struct Holdings {
    pub inventory: PathBuf,
    /// Other targets' inventories, which it only reads.
    pub related: Vec<PathBuf>,
    /// The releases whose records it may need.
    pub releases: BTreeSet<ReleaseId>,
    pub snapshot: Option<ObjectId>,
}

pub fn holdings(folder: &StateFolder, target: &TargetId) -> Fallible<Holdings> {
    let mut inventory = Inventory::load(folder, target)?;
    inventory.read_predecessors(folder)?;
    Ok(inventory.holdings(folder))
}

pub fn holdings_for(folder: &StateFolder, launch: &Launch) -> Fallible<Holdings> {
    let inventory = Inventory::for_launch(folder, launch)?;
    let mut holdings = inventory.holdings(folder);
    if launch.role == Role::Remove {
        holdings.related.extend(inventory.overlapping(folder).iter().map(|other| path(folder, &other.owner)));
    }
    Ok(holdings)
}

fn path(folder: &StateFolder, owner: &str) -> PathBuf {
    folder.inventory(&label(owner))
}

pub fn forget_missing_snapshots(folder: &StateFolder, is_stored: impl Fn(ObjectId) -> bool) -> Fallible<()> {
    for entry in entries(folder.inventories()) {
        let Some(mut inventory) = crate::system::files::read_json::<Inventory>(&entry.path()) else { continue };
        inventory.settled.take_if(|(_, snapshot)| !is_stored(*snapshot)).map(|_| inventory.save(folder)).transpose()?;
    }
    Ok(())
}

impl Inventory {
    pub fn labelled(folder: &StateFolder, label: &str) -> Fallible<Option<Self>> {
        let path = folder.inventory(&label.replace(|c: char| !c.is_ascii_hexdigit(), ""));
        read(&path)?.map(|text| parse(&text, &path)).transpose()
    }

    pub fn load(folder: &StateFolder, target: &TargetId) -> Fallible<Self> {
        let owner = owner(target);
        Ok(Self::labelled(folder, &label(&owner))?.unwrap_or(Self { owner, ..Self::default() }))
    }

    pub fn save(&self, folder: &StateFolder) -> Fallible<()> {
        Ok(write_durably(&path(folder, &self.owner), &json!(self).to_string())?)
    }

    fn holdings(&self, folder: &StateFolder) -> Holdings {
        let settled = self.settled.map(|(release, _)| release);
        Holdings {
            inventory: path(folder, &self.owner),
            related: self.predecessors.iter().map(|predecessor| path(folder, &predecessor.owner)).collect(),
            releases: self.items.iter().map(|item| item.first).chain(settled).collect(),
            snapshot: self.settled.map(|(_, tree)| tree),
        }
    }

    /// Only the first step of a new release follows the current context, which someone may have switched.
    pub fn context_for(&self, launch: &Launch) -> Option<&str> {
        let (release, is_own) = launch.release.unwrap_or_default();
        let has_begun = launch.role != Role::Deploy || !is_own || self.items.iter().any(|item| item.last == release);
        self.context.as_deref().filter(|_| has_begun)
    }

    /// Loads the other targets' inventories that list an object or a Helm release of the same name as this one does.
    pub fn overlapping(&self, folder: &StateFolder) -> Vec<Self> {
        let is_shared = |item: &Item| {
            self.item(&item.address.key).is_some()
                || item.helm.as_ref().is_some_and(|release| self.items_in(release).next().is_some())
        };
        let all =
            entries(folder.inventories()).filter_map(|entry| crate::system::files::read_json::<Self>(&entry.path()));
        all.filter(|other| other.owner != self.owner && other.items.iter().any(is_shared)).collect()
    }

    /// Returns the last release to have applied anything.
    pub fn last_applied(&self) -> Option<ReleaseId> {
        self.items.iter().map(|item| item.last).max()
    }

    pub fn item(&self, key: &Key) -> Option<&Item> {
        self.items.iter().find(|item| item.address.key == *key)
    }

    pub fn items_in<'a>(&'a self, release: &'a HelmRelease) -> impl Iterator<Item = &'a Item> {
        self.items.iter().filter(move |item| item.helm.as_ref() == Some(release))
    }

    pub fn find(&mut self, key: &Key) -> Option<&mut Item> {
        self.items.iter_mut().find(|item| item.address.key == *key)
    }

    pub fn enlist(&mut self, entry: &Entry, exists: bool, by: ReleaseId) {
        let (address, part, helm) = (Address::of(&entry.object), entry.part, entry.helm.clone());
        let earlier = self.items.extract_if(.., |item| item.address.key == address.key).last().filter(|_| exists);
        let (first, was_adopted) = earlier.map_or((by, exists), |item| (item.first, item.was_adopted));
        let is_inherited = self.owner_after(by, &address.key, exists) != self.owner;
        self.items.push(Item {
            address,
            uid: None,
            part,
            helm,
            first,
            last: by,
            was_adopted,
            is_unmarked: false,
            applier: entry.applier.clone(),
            is_inherited,
        });
    }

    pub fn chart(&mut self, release: &HelmRelease) -> &mut ChartHistory {
        let position = self.charts.iter().position(|chart| chart.release == *release).unwrap_or_else(|| {
            let (revisions, unsettled) = Default::default();
            self.charts.push(ChartHistory { release: release.clone(), attempted: 0, revisions, unsettled });
            self.charts.len() - 1
        });
        &mut self.charts[position]
    }
}
