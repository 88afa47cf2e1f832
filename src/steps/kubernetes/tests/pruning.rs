//! What a good release prunes, and what is kept all the same.

use std::collections::BTreeSet;

use serde_json::json;

use super::{applier, deployed, deployed_with_pruning, entry, helm_release, item, key, object, step_name};
use crate::model::manifest::{Key, OWNER, PRUNE};
use crate::steps::kubernetes::helm::guard::{HELD_FROM_HELM, RESOURCE_POLICY};
use crate::steps::kubernetes::prune::confirmation::Loss;
use crate::steps::kubernetes::prune::keep::{self, Kept};
use crate::steps::kubernetes::prune::plan::{self, OtherStep, OtherSteps};
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::record::{Entry, Record};

fn is_pruned(record: &Record, candidate: Item, others: &OtherSteps) -> bool {
    let key = candidate.key().clone();
    let inventory = Inventory::with_items(vec![candidate], &[]);
    let candidates = plan::unclaimed(&inventory, record.own_work(), |item| plan::is_unrecorded(record, item));
    plan::unwanted(&inventory, record.own_work(), others, &candidates).contains(&key)
}

fn as_part(part: Part, name: &str) -> Item {
    Item { part, ..item(name) }
}

/// An object that a step of another pipeline has applied.
fn extra(name: &str) -> Item {
    Item { applier: applier("tools", "extras"), ..as_part(Part::Extra, name) }
}

fn other_step(source: &str, renders: &[&str]) -> OtherSteps {
    let step = OtherStep { source: source.to_owned(), renders: renders.iter().map(|name| key(name)).collect() };
    OtherSteps { known: vec![step], ..OtherSteps::default() }
}

fn unrenderable(pipeline: &str) -> OtherSteps {
    OtherSteps { unknown_pipelines: [pipeline.to_owned()].into(), ..OtherSteps::default() }
}

#[test]
fn a_release_prunes_what_it_no_longer_has() {
    let record = deployed_with_pruning(2, vec![entry("Deployment/web")]);
    let cases = [
        ("still rendered", item("Deployment/web"), false),
        ("dropped from the manifests", item("ConfigMap/old"), true),
        ("adopted, and then dropped", Item { was_adopted: true, ..item("ConfigMap/old") }, true),
        ("still a predecessor's", Item { is_inherited: true, ..item("ConfigMap/old") }, false),
        ("a canary left standing", as_part(Part::Canary, "Deployment/web-canary"), true),
        ("made early for a canary, and then dropped", as_part(Part::Support, "Secret/old"), true),
        ("a colour, after a change to rolling", as_part(Part::Colour, "Deployment/web-blue"), true),
        ("a route that no step sets any more", as_part(Part::Route, "HTTPRoute/web"), true),
        ("applied by a step that has left Git", extra("ConfigMap/dashboard"), true),
    ];
    for (case, candidate, expected) in cases {
        assert_eq!(is_pruned(&record, candidate, &OtherSteps::default()), expected, "{case}");
    }
}

#[test]
fn what_another_step_may_want_is_not_pruned() {
    let record = deployed_with_pruning(2, vec![entry("Deployment/web")]);
    let blue = || as_part(Part::Colour, "Deployment/api-blue");
    let route = || as_part(Part::Route, "HTTPRoute/web");
    let cases = [
        ("it has moved to another step", item("ConfigMap/a"), other_step("extras", &["ConfigMap/a"]), false),
        ("its step has yet to drop it", extra("ConfigMap/a"), other_step("extras", &["ConfigMap/b"]), false),
        ("an unrelated step", extra("ConfigMap/a"), other_step("unrelated", &["ConfigMap/b"]), true),
        ("its pipeline cannot be rendered", extra("ConfigMap/a"), unrenderable("tools"), false),
        ("another pipeline cannot be rendered", extra("ConfigMap/a"), unrenderable("unrelated"), true),
        ("its own step has run without it", item("ConfigMap/a"), unrenderable("ship"), true),
        ("a colour of another step's Deployment", blue(), other_step("extras", &["Deployment/api"]), false),
        (
            "a colour of what this release renders too",
            as_part(Part::Colour, "Deployment/web-blue"),
            other_step("extras", &["Deployment/web"]),
            true,
        ),
        (
            "a canary, whoever renders its original",
            as_part(Part::Canary, "Deployment/api-canary"),
            other_step("extras", &["Deployment/api"]),
            true,
        ),
        ("some step routes traffic", route(), OtherSteps { any_routes: true, ..OtherSteps::default() }, false),
        ("the route's pipeline cannot be rendered", route(), unrenderable("ship"), false),
    ];
    for (case, candidate, others, expected) in cases {
        assert_eq!(is_pruned(&record, candidate, &others), expected, "{case}");
    }
}

#[test]
fn the_colour_that_served_before_stays_while_the_record_has_it() {
    let mut record = deployed_with_pruning(2, vec![entry("Deployment/web-green")]);
    record.add(vec![Entry { is_idle: true, ..entry("Deployment/web-blue") }]);
    assert!(!is_pruned(&record, as_part(Part::Colour, "Deployment/web-blue"), &OtherSteps::default()));
}

#[test]
fn only_a_whole_deployment_with_no_step_against_it_prunes() {
    let mut with_objection = deployed_with_pruning(2, Vec::new());
    with_objection.begin_deployment(2, step_name("second"));
    let mut later = deployed_with_pruning(1, Vec::new());
    later.begin_deployment(2, step_name("deploy"));
    let cases = [
        ("its step allows it", deployed_with_pruning(2, Vec::new()), true),
        ("its step says no, or is not healthy", deployed(2, Vec::new()), false),
        ("one step of two allows it", with_objection, false),
        ("it only scales what release 1 deployed", deployed_with_pruning(1, Vec::new()).inherited(), false),
        ("only the release before it allowed it", later, false),
    ];
    for (case, record, expected) in cases {
        assert_eq!(plan::is_due(&record, 2), expected, "{case}");
    }
}

#[test]
fn data_and_annotated_objects_are_kept() {
    let config = || item("ConfigMap/a");
    let volume = || item("PersistentVolumeClaim/data");
    let canary = as_part(Part::Canary, "Deployment/web-canary");
    let skip = "harness.io/skipPruning";
    let cases = [
        ("an ordinary object", config(), json!({}), None),
        ("it says not to prune", config(), json!({PRUNE: "false"}), Some(Kept::Annotated(PRUNE))),
        ("Harness's annotation", config(), json!({skip: "true"}), Some(Kept::Annotated(skip))),
        ("Helm's annotation", config(), json!({RESOURCE_POLICY: "keep"}), Some(Kept::Annotated(RESOURCE_POLICY))),
        ("belay has held it from Helm", config(), json!({RESOURCE_POLICY: "keep", HELD_FROM_HELM: "true"}), None),
        ("a canary has copied the annotation", canary, json!({PRUNE: "false"}), None),
        ("a volume claim", volume(), json!({}), Some(Kept::HoldsData)),
        ("a volume claim that asks to be pruned", volume(), json!({PRUNE: "true"}), None),
        ("an empty namespace", item("Namespace/unused"), json!({}), Some(Kept::HoldsData)),
        ("an empty namespace that asks to be pruned", item("Namespace/unused"), json!({PRUNE: "true"}), None),
        ("a namespace in use", item("Namespace/shop"), json!({PRUNE: "true"}), Some(Kept::NamespaceInUse)),
    ];
    let inventory = Inventory::with_items(vec![item("Deployment/web")], &[]);
    for (case, candidate, mut annotations, expected) in cases {
        annotations[OWNER] = "web/production/main".into();
        let live = json!({"metadata": {"annotations": annotations}});
        assert_eq!(keep::reason(&inventory, &candidate, &live), expected, "{case}");
    }
}

#[test]
fn an_object_that_belay_did_not_apply_is_kept() {
    let config = || item("ConfigMap/a");
    let with_uid = |uid: &str| Item { uid: Some(uid.to_owned()), ..config() };
    let in_helm = || Item { helm: Some(helm_release("web")), ..config() };
    let marked = || json!({"metadata": {"uid": "1", "annotations": {OWNER: "web/production/main"}}});
    let unmarked = || json!({"metadata": {"uid": "1"}});
    let installed_as = |release| {
        let mut live = object("ConfigMap/a");
        helm_release(release).mark(&mut live);
        live.body
    };
    let cases = [
        ("the very object", with_uid("1"), marked(), None),
        ("made anew by someone else", with_uid("0"), marked(), Some(Kept::NotOurs)),
        ("its annotation has been removed", config(), unmarked(), Some(Kept::NotOurs)),
        ("it came with --adopt", Item { is_unmarked: true, ..config() }, unmarked(), None),
        ("in its Helm release", in_helm(), installed_as("web"), None),
        ("in another Helm release now", in_helm(), installed_as("other"), Some(Kept::NotOurs)),
    ];
    for (case, candidate, live, expected) in cases {
        assert_eq!(keep::reason(&Inventory::default(), &candidate, &live), expected, "{case}");
    }
}

#[test]
fn objects_are_deleted_before_what_they_depend_on() {
    let items = ["Namespace/shop", "Deployment/web", "ConfigMap/a"].map(item);
    let doomed = plan::deletions(&Inventory::with_items(items.into(), &[]), |_| true);
    let kinds: Vec<&str> = doomed.iter().map(|item| item.key().kind.as_str()).collect();
    assert_eq!(kinds, ["Deployment", "ConfigMap", "Namespace"]);
}

#[test]
fn a_renamed_target_takes_over_only_the_inherited_objects_that_it_relies_on() {
    let mut record = deployed_with_pruning(2, vec![entry("Deployment/web-blue")]);
    record.add(vec![entry("HTTPRoute/web"), entry("ConfigMap/recorded")]);
    let inherited = |part, name| Item { is_inherited: true, ..as_part(part, name) };
    let cases = [
        ("the colour that still serves", inherited(Part::Colour, "Deployment/web-blue"), true),
        ("its route", inherited(Part::Route, "HTTPRoute/web"), true),
        ("recorded, but not claimed by this release", inherited(Part::Extra, "ConfigMap/recorded"), false),
        ("not in the record", inherited(Part::Main, "ConfigMap/old"), false),
        ("its own already", item("Deployment/web-blue"), false),
    ];
    for (case, candidate, expected) in cases {
        let taken = plan::inherited_in_use(&Inventory::with_items(vec![candidate], &[]), &record, 2);
        assert_eq!(!taken.is_empty(), expected, "{case}");
    }
}

#[test]
fn losing_most_of_a_target_is_a_mass_deletion() {
    let keys = |kind: &str, names: &str| -> BTreeSet<Key> {
        names.split_whitespace().map(|name| key(&format!("{kind}/{name}"))).collect()
    };
    let cases = [
        ("three of four", "Service", "a b c d", "a", true),
        ("three of six", "Service", "a b c d e f", "a b c", false),
        ("two of three", "Service", "a b c", "a", false),
        ("all renamed", "Service", "a b c", "x y z", true),
        ("configuration that Kustomize has renamed", "ConfigMap", "a b c", "x y z", false),
    ];
    for (case, kind, present, rendered, expected) in cases {
        let present = keys(kind, present);
        let rendered = keys(kind, rendered);
        let loss = Loss { doomed: &present - &rendered, present, rendered };
        assert_eq!(loss.is_mass_deletion(), expected, "{case}");
    }
}
