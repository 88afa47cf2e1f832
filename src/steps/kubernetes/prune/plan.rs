//! Decides what a deployment no longer wants, when other steps and pipelines apply to the target too.
//!
//! Everything here is pure: it reads neither the cluster nor the repository.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::engine::ReleaseId;
use crate::model::manifest::Key;
use crate::steps::kubernetes::ownership::names::{is_named_after, is_same_object};
use crate::steps::kubernetes::render::Applier;
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::own_work::OwnWork;
use crate::steps::kubernetes::state::record::Record;

/// What the target's steps that have not run in this release would keep.
#[derive(Default)]
pub struct OtherSteps {
    pub known: Vec<OtherStep>,
    /// The pipelines whose steps cannot be rendered, and so may want anything that they have applied.
    pub unknown_pipelines: BTreeSet<String>,
    /// Whether any step of the target routes traffic.
    pub any_routes: bool,
}

pub struct OtherStep {
    pub source: String,
    pub renders: Vec<Key>,
}

/// Tells whether a release that has become live prunes. It must have deployed all the manifests, with no step against.
pub fn is_due(record: &Record, release: ReleaseId) -> bool {
    record.is_exhaustive() && record.is_deployed_by(release)
}

/// Tells whether pruning considers an item at all. A predecessor's objects are never pruned.
pub fn is_unrecorded(record: &Record, item: &Item) -> bool {
    !item.is_inherited && !record.has(item.key())
}

/// Lists the items that `pick` chooses, and that no step of the release has applied.
pub fn unclaimed<'a>(inventory: &'a Inventory, work: &OwnWork, pick: impl Fn(&Item) -> bool) -> Vec<&'a Item> {
    inventory.items().iter().filter(|item| !work.claims(item.key()) && pick(item)).collect()
}

/// Returns those of the `candidates` that no other step would keep.
pub fn unwanted(inventory: &Inventory, work: &OwnWork, others: &OtherSteps, candidates: &[&Item]) -> BTreeSet<Key> {
    // What this release renders too is its own to replace, as a Deployment is by its colours.
    let is_rendered_here = |key: &Key| work.rendered().any(|own| is_same_object(key, own));
    let rendered_elsewhere: Vec<&Key> =
        others.known.iter().flat_map(|step| &step.renders).filter(|key| !is_rendered_here(key)).collect();
    let is_wanted = |item: &Item| rendered_elsewhere.iter().any(|key| is_named_after(item.key(), key));

    // Until such a step runs, its live workloads need what it applied last, whatever it renders now.
    let mut waiting_sources: BTreeSet<&String> = others.known.iter().map(|step| &step.source).collect();
    waiting_sources.extend(inventory.items().iter().filter(|item| is_wanted(item)).map(|item| &item.applier.source));

    let mut unwanted = BTreeSet::new();
    for item in candidates {
        let Applier { pipeline, source } = &item.applier;
        let is_pipeline_unknown = others.unknown_pipelines.contains(pipeline);
        let is_kept = match item.part {
            Part::Canary | Part::Support => false,
            Part::Route => others.any_routes || is_pipeline_unknown,
            Part::Main | Part::Extra | Part::Colour => {
                let may_yet_run = waiting_sources.contains(source) || is_pipeline_unknown;
                is_wanted(item) || (may_yet_run && !work.has_applied_source(source))
            }
        };
        if !is_kept {
            unwanted.insert(item.key().clone());
        }
    }
    unwanted
}

/// Lists the chosen items in the order of deleting, which is the reverse of the order of applying.
pub fn deletions(inventory: &Inventory, pick: impl Fn(&Item) -> bool) -> Vec<Item> {
    let mut doomed = inventory.select(pick);
    doomed.sort_by_key(|item| Reverse(item.key().order()));
    doomed
}

/// Lists a predecessor's objects that a release relies on without having applied them, such as the colour that served
/// before it.
pub fn inherited_in_use(inventory: &Inventory, record: &Record, release: ReleaseId) -> Vec<Item> {
    inventory.select(|item| {
        let is_relied_on = record.is_colour_skipped_by(release)
            || record.own_work().claims(item.key())
            || (item.part == Part::Route && record.is_deployed_by(release));
        item.is_inherited && is_relied_on && record.has(item.key())
    })
}
