//! Tables of what is applied, pruned and restored. They need no cluster.

mod applying;
mod pruning;
mod restoring;
mod summaries;

use serde_json::json;

use super::render::{Applier, HelmRelease};
use crate::engine::ReleaseId;
use crate::model::manifest::{Key, Object};
use crate::steps::kubernetes::state::inventory::{Item, Part};
use crate::steps::kubernetes::state::own_work::OwnWork;
use crate::steps::kubernetes::state::record::{Entry, Record, StepName};
use crate::system::cluster::Address;

/// Makes an object from a name such as `Deployment/web`.
fn object(name: &str) -> Object {
    let (kind, name) = name.split_once('/').unwrap();
    let api_version = if kind == "Deployment" { "apps/v1" } else { "v1" };
    let mut object = Object::new(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), "");
    if kind != "Namespace" {
        object.set_namespace(Some("shop"));
    }
    object
}

fn key(name: &str) -> Key {
    object(name).key()
}

fn applier(pipeline: &str, source: &str) -> Applier {
    Applier { pipeline: pipeline.to_owned(), source: source.to_owned() }
}

fn helm_release(name: &str) -> HelmRelease {
    HelmRelease { namespace: "shop".to_owned(), name: name.to_owned() }
}

/// One of the service's manifests, which only release 1 has applied.
fn item(name: &str) -> Item {
    Item {
        address: Address::of(&object(name)),
        uid: None,
        part: Part::Main,
        helm: None,
        first: 1,
        last: 1,
        was_adopted: false,
        is_original_lost: false,
        is_unmarked: false,
        applier: applier("ship", "manifests"),
        found_config_hash: None,
        is_inherited: false,
    }
}

fn entry(name: &str) -> Entry {
    Entry::new(object(name), Part::Main, 1, applier("ship", "manifests"))
}

/// The record of a release that has deployed these entries in one step, which has yet to allow pruning.
fn deployed(release: ReleaseId, entries: Vec<Entry>) -> Record {
    let mut record = Record::default();
    record.set_own_work(OwnWork::of_applied("manifests", entries.iter().map(Entry::key).collect()));
    record.add(entries);
    record.begin_deployment(release, step_name("deploy"));
    record
}

fn deployed_with_pruning(release: ReleaseId, entries: Vec<Entry>) -> Record {
    let mut record = deployed(release, entries);
    record.allow_pruning(&step_name("deploy"));
    record
}

fn step_name(step: &str) -> StepName {
    ("production".to_owned(), step.to_owned())
}
