//! Cases for who gets which field. tests/e2e/needs_cluster/like_kubectl holds them to a real server.

use serde_json::{Value, json};

use super::{BELAY, Takeover, TakeoverScope, config_hash, leave_to_others};
use crate::model::entities::FieldPath;
use crate::model::manifest::{CONFIG_HASH, OWNER, Object, pods};

/// Takes each manager's name and the set of fields that it has in `spec`.
fn live(spec: Value, owners: &[(&str, Value)]) -> Value {
    let entry = |(manager, fields): &(&str, Value)| {
        let operation = if *manager == BELAY { "Apply" } else { "Update" };
        json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": fields}})
    };
    let entries: Vec<Value> = owners.iter().map(entry).collect();
    json!({"metadata": {"managedFields": entries}, "spec": spec})
}

fn predicted(live: &Value, spec: Value, reach: TakeoverScope) -> Value {
    let manifest = json!({"spec": spec});
    Takeover::plan(live, &manifest, BELAY, reach).predict(live, &manifest)["spec"].take()
}

fn left_alone(live: &Value, spec: Value, paths: &[&str]) -> Value {
    let mut object = Object::new(json!({"spec": spec}), "");
    object.ignored_fields = paths.iter().map(|path| FieldPath::parse(path).unwrap()).collect();
    leave_to_others(&mut object, live, BELAY);
    object.body["spec"].take()
}

#[test]
fn what_an_earlier_tool_has_left_goes_in_a_deployment_and_is_no_drift() {
    let owners = [
        (BELAY, json!({"f:own": {}})),
        ("argocd-controller", json!({"f:own": {}, "f:left": {}})),
        ("kubectl-edit", json!({"f:edited": {}})),
        ("injector", json!({"f:injected": {}})),
    ];
    let live = live(json!({"own": 1, "left": 1, "edited": 1, "injected": 1}), &owners);
    assert_eq!(predicted(&live, json!({"own": 1}), TakeoverScope::Everything), json!({"own": 1, "injected": 1}));
    assert_eq!(
        predicted(&live, json!({"own": 1}), TakeoverScope::HandEdits),
        json!({"own": 1, "left": 1, "injected": 1})
    );
}

#[test]
fn a_field_that_leaves_git_goes_although_an_unknown_manager_shares_it() {
    let live = live(json!({"a": 1, "b": 1}), &[(BELAY, json!({"f:a": {}})), ("tool", json!({"f:a": {}, "f:b": {}}))]);
    assert_eq!(predicted(&live, json!({}), TakeoverScope::Everything), json!({"b": 1}));
}

#[test]
fn an_object_that_only_belay_and_controllers_have_written_needs_no_takeover() {
    let owners = [(BELAY, json!({"f:map": {"f:a": {}}})), ("controller", json!({"f:map": {".": {}, "f:b": {}}}))];
    let live = live(json!({"map": {"a": 1, "b": 1}}), &owners);
    assert!(Takeover::plan(&live, &json!({}), BELAY, TakeoverScope::Everything).managed_fields().is_none());
}

#[test]
fn a_restart_by_an_earlier_tool_is_not_undone() {
    let owners = [("argocd-controller", json!({"f:kubectl.kubernetes.io/restartedAt": {}, "f:old": {}}))];
    let live = live(json!({"kubectl.kubernetes.io/restartedAt": "then", "old": 1}), &owners);
    assert_eq!(
        predicted(&live, json!({}), TakeoverScope::Everything),
        json!({"kubectl.kubernetes.io/restartedAt": "then"})
    );
}

#[test]
fn list_items_are_merged_by_their_keys() {
    let port = |number: u16, protocol: &str| format!(r#"k:{{"port":{number},"protocol":"{protocol}"}}"#);
    let item = json!({".": {}, "f:port": {}});
    let owners = [
        ("kubectl", json!({"f:ports": {port(53, "UDP"): item, port(53, "TCP"): item}})),
        ("injector", json!({"f:ports": {port(9, "TCP"): item}})),
    ];
    let [injected, udp, tcp] =
        [(9, "TCP"), (53, "UDP"), (53, "TCP")].map(|(port, protocol)| json!({"port": port, "protocol": protocol}));
    let live = live(json!({"ports": [injected, udp, tcp]}), &owners);
    assert_eq!(
        predicted(&live, json!({"ports": [{"port": 53}]}), TakeoverScope::Everything),
        json!({"ports": [injected, tcp]})
    );
}

#[test]
fn a_probe_that_leaves_git_takes_another_managers_defaults_with_it() {
    let owners = [
        (BELAY, json!({"f:livenessProbe": {"f:tcpSocket": {}}})),
        ("tool", json!({"f:livenessProbe": {"f:periodSeconds": {}}, "f:startupProbe": {}})),
    ];
    let live = live(json!({"livenessProbe": {"tcpSocket": 1, "periodSeconds": 10}, "startupProbe": 1}), &owners);
    assert_eq!(predicted(&live, json!({}), TakeoverScope::Everything), json!({"startupProbe": 1}));
}

#[test]
fn a_blank_is_left_only_to_a_controller() {
    let check = |owners: &[(&str, Value)]| left_alone(&live(json!({"a": "x"}), owners), json!({"a": ""}), &[]);
    let ours = (BELAY, json!({"f:other": {}}));
    assert_eq!(check(&[ours.clone(), ("issuer", json!({"f:a": {}}))]), json!({}));
    assert_eq!(check(&[ours, ("kubectl-edit", json!({"f:a": {}}))]), json!({"a": ""}));
    assert_eq!(check(&[(BELAY, json!({"f:a": {}}))]), json!({"a": ""}));
    // This may be the tool that deployed it.
    assert_eq!(check(&[("tool", json!({"f:a": {}}))]), json!({"a": ""}));
}

#[test]
fn an_ignored_part_of_a_list_that_is_owned_whole_keeps_its_live_value() {
    let live = live(json!({"routes": [{"weight": 20, "host": "a"}]}), &[("rollouts", json!({"f:routes": {}}))]);
    let wanted = json!({"routes": [{"weight": 100, "host": "b"}, {"weight": 0, "host": "new"}]});
    let expected = json!({"routes": [{"weight": 20, "host": "b"}, {"weight": 0, "host": "new"}]});
    assert_eq!(left_alone(&live, wanted, &["spec.routes[*].weight"]), expected);
}

#[test]
fn an_ignored_path_may_name_a_key_with_dots_or_a_whole_item() {
    let live = live(json!({"map": {"a.b/c": 2}, "env": [{"name": "X", "value": 2}]}), &[]);
    let wanted = json!({"map": {"a.b/c": 1, "a": 1}});
    let expected = json!({"map": {"a.b/c": 2, "a": 1}, "env": [{"name": "X", "value": 2}]});
    assert_eq!(left_alone(&live, wanted, &["spec.map.a.b/c", "spec.env[name=X]", "spec.absent[0].x"]), expected);
}

#[test]
fn pods_are_spared_only_while_their_configuration_is_known_to_be_current() {
    let restarts = |live_config: Value, noted: Option<&str>| {
        let spec = json!({"template": {"spec": {"volumes": [{"configMap": {"name": "a"}}]}}});
        let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec});
        let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "v"}});
        let mut live = [workload.clone(), config.clone()];
        live[0]["metadata"]["annotations"][CONFIG_HASH] = noted.into();
        live[0]["metadata"]["annotations"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        crate::model::manifest::merge(&mut live[1], live_config);
        let mut objects = [workload, config].map(|body| Object::new(body, ""));
        pods::hash_configuration(&mut objects);
        config_hash::spare_pods(&mut objects, &live.map(Some));
        objects[0].body["spec"] != spec
    };
    assert!(!restarts(json!({}), None));
    assert!(restarts(json!({"data": {"k": "old"}}), None));
    assert!(restarts(json!({"metadata": {"annotations": {OWNER: "api/live/default"}}}), None));
    assert!(restarts(json!({}), Some("an older hash")));
}
