//! The format of a summary, and when a step must write it again.

use serde_json::{Value, json};

use super::item;
use crate::base::time::Time;
use crate::steps::kubernetes::state::inventory::{ClusterCopy, Item, Part};
use crate::steps::kubernetes::summary::format::StoredSummary;
use crate::steps::kubernetes::summary::signature::{is_signed, sign};
use crate::system::secrets::LastingKey;

const OWNER: &str = "api/live/default";

/// The data of a summary in format 1, which every later belay must read.
fn format_1() -> Value {
    let hash = "a".repeat(64);
    let release = json!({
        "number": 7, "pipeline": "ship", "ref": "refs/heads/main", "commit": "b".repeat(40), "tree": hash,
        "committed": "2026-01-01T00:00:00.000Z", "fingerprint": format!("v1:{hash}"),
        "inputs": {"version": "7.4"}, "withheld_inputs": ["key"],
        "pins": {"primary": {"inputs": {"version": "7.4"}, "values": {"version": "7.4"}, "written": "", "defaults": {}}},
        "versions": {"primary": {"tag": "7.4", "digest": ""}}, "is_promotion": false,
        "started": "2026-01-01T00:01:00.000Z", "live_since": "2026-01-01T00:02:00.000Z",
    });
    let item = json!({
        "address": {"api_version": "apps/v1", "namespace": "shop", "group": "apps", "kind": "Deployment", "name": "api"},
        "uid": "1234", "part": "main", "helm": {"namespace": "shop", "name": "api"}, "first": 1, "last": 7,
        "was_adopted": false, "is_unmarked": false, "applier": {"pipeline": "ship", "source": "0123456789abcdef"},
    });
    let chart = json!({"release": {"namespace": "shop", "name": "api"}, "attempted": 2, "revisions": {"7": 2}, "unsettled": {}});
    let inventory = json!({
        "generation": 12, "items": [item], "detours": [], "pinned": [], "charts": [chart], "namespaces": ["shop"],
    });
    json!({
        "format": "1", "target": OWNER, "current": "true", "written": "1970-01-01T00:00:00.000Z",
        "release": release.to_string(), "inventory": inventory.to_string(),
    })
}

fn parse(data: Value) -> Option<StoredSummary> {
    StoredSummary::parse(&json!({"data": data}), OWNER)
}

#[test]
fn a_summary_is_written_as_it_was_read() {
    let written = parse(format_1()).unwrap().to_config_map(OWNER, "shop", Time(0));
    assert_eq!(written["data"], format_1());
}

#[test]
fn a_summary_of_another_format_or_target_is_ignored_and_a_damaged_one_is_not_current() {
    let edited = |key: &str, value: &str| {
        let mut data = format_1();
        data[key] = value.into();
        parse(data)
    };
    assert!(edited("format", "2").is_none());
    assert!(edited("target", "web/live/default").is_none());
    assert!(!edited("release", "{").unwrap().is_current);
    assert!(edited("inventory", "[]").unwrap().inventory.is_none());
}

#[test]
fn a_signature_holds_only_for_its_content_place_and_key() {
    const SERVER: &str = "https://cluster.example";
    let folder = tempfile::tempdir().unwrap();
    let new_key = |name: &str| LastingKey::find(Some(&folder.path().join(name)), &folder.path().join("state")).unwrap();
    let key = new_key("ours");
    let mut signed = parse(format_1()).unwrap().to_config_map(OWNER, "shop", Time(0));
    assert!(!is_signed(&signed, SERVER, key.as_ref()));
    sign(&mut signed, SERVER, key.as_ref().unwrap());
    assert!(is_signed(&signed, SERVER, key.as_ref()));

    assert!(!is_signed(&signed, SERVER, None));
    assert!(!is_signed(&signed, SERVER, new_key("theirs").as_ref()));
    assert!(!is_signed(&signed, "https://other.example", key.as_ref()));
    let mut moved = signed.clone();
    moved["metadata"]["namespace"] = "other".into();
    assert!(!is_signed(&moved, SERVER, key.as_ref()));
    for name in signed["data"].as_object().unwrap().keys() {
        let mut edited = signed.clone();
        edited["data"][name] = "edited".into();
        assert!(!is_signed(&edited, SERVER, key.as_ref()), "{name}");
    }
}

#[test]
fn an_inventory_that_would_not_fit_is_left_out() {
    let mut summary = parse(format_1()).unwrap();
    let items = (0..5000).map(|number| item(&format!("ConfigMap/map-{number}"))).collect();
    summary.inventory = Some(ClusterCopy { items, ..ClusterCopy::default() });
    let written = summary.to_config_map(OWNER, "shop", Time(0));
    assert!(written["data"]["inventory"].is_null());
    assert_eq!(written["data"]["release"], format_1()["release"]);
}

#[test]
fn only_a_new_object_or_a_new_part_needs_a_write() {
    let copy = |items: Vec<Item>| ClusterCopy { items, ..ClusterCopy::default() };
    let stored = copy(vec![item("ConfigMap/a"), item("ConfigMap/b")]);
    assert!(stored.covers(&copy(vec![Item { uid: Some("1234".to_owned()), last: 2, ..item("ConfigMap/a") }])));
    assert!(!stored.covers(&copy(vec![item("ConfigMap/c")])));
    assert!(!stored.covers(&copy(vec![Item { part: Part::Support, ..item("ConfigMap/a") }])));
}
