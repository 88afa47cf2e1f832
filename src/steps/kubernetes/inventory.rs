//! Everything that belay may have put in the cluster for a target. Nothing else is ever pruned.
//!
//! It is written before the cluster is, so a crash leaves too much in it and never too little.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::record::{Entry, parse, read};
use crate::catalog::TargetId;
use crate::cluster::Address;
use crate::engine::ReleaseId;
use crate::manifest::Key;
use crate::manifest::routes::Provider;
use crate::progress::Fallible;
use crate::render::HelmRelease;
use crate::snapshot::ObjectId;
use crate::store::{StateFolder, write_durably};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Inventory {
    pub owner: String,
    /// The context that it was last deployed through. The current one may have changed since.
    pub context: Option<String>,
    pub items: Vec<Item>,
    /// The last good release that has a record, and its snapshot.
    pub settled: Option<(ReleaseId, ObjectId)>,
    pub detours: Vec<Detour>,
    pub charts: Vec<ChartHistory>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Item {
    pub address: Address,
    pub uid: Option<String>,
    pub part: Part,
    pub helm: Option<HelmRelease>,
    /// The first and the last release that applied it.
    pub first: ReleaseId,
    pub last: ReleaseId,
    /// Whether it was there before the first.
    pub was_adopted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Part {
    /// One of the service's manifests.
    Main,
    /// Applied by a step of its own.
    Extra,
    Colour,
    Canary,
    /// One of the service's manifests, made early for a canary's sake.
    Support,
}

/// A route whose weights are changed for the time being.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Detour {
    pub address: Address,
    pub provider: Provider,
    pub usual_rules: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ChartHistory {
    pub release: HelmRelease,
    /// The revision that belay last set out to make. One that is pending under another number is someone else's.
    pub attempted: u64,
    /// The newest revision that holds each of belay's releases.
    pub revisions: BTreeMap<ReleaseId, u64>,
}

/// Names a target in an annotation.
pub(super) fn owner(target: &TargetId) -> String {
    format!("{}/{}/{}", target.service, target.environment, target.infrastructure)
}

/// Names a target in a label or a file name.
pub(super) fn label(owner: &str) -> String {
    ObjectId::sha256(owner.as_bytes()).to_string()[..24].to_owned()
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
        Ok(write_durably(&folder.inventory(&label(&self.owner)), &json!(self).to_string())?)
    }

    pub fn find(&mut self, key: &Key) -> Option<&mut Item> {
        self.items.iter_mut().find(|item| item.address.key == *key)
    }

    pub fn enlist(&mut self, entry: &Entry, exists: bool, by: ReleaseId) {
        let (address, part, helm) = (Address::of(&entry.object), entry.part, entry.helm.clone());
        let earlier = self.items.extract_if(.., |item| item.address.key == address.key).last().filter(|_| exists);
        let (first, was_adopted) = earlier.map_or((by, exists), |item| (item.first, item.was_adopted));
        self.items.push(Item { address, uid: None, part, helm, first, last: by, was_adopted });
    }

    pub fn chart(&mut self, release: &HelmRelease) -> &mut ChartHistory {
        let position = self.charts.iter().position(|chart| chart.release == *release).unwrap_or_else(|| {
            self.charts.push(ChartHistory { release: release.clone(), attempted: 0, revisions: BTreeMap::new() });
            self.charts.len() - 1
        });
        &mut self.charts[position]
    }

    pub fn is_detoured(&self, key: &Key) -> bool {
        self.detours.iter().any(|detour| detour.address.key == *key)
    }
}
