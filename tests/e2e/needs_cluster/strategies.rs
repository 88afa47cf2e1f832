//! Canaries, blue-green and weighted routes.

use serde_json::{Value, json};

use super::{Cluster, EXTRA, MANIFESTS, pipeline, service};
use crate::support::{assert_has, list, wait_for};

/// Waits at a gate of the greeting's name, unless that is `one`, and fails if it is `bad`.
const TEST: &str = "{run: 'test $GREETING = one || { note $GREETING; hold $GREETING; }; test $GREETING != bad'}";

fn canary(with: &str) -> String {
    format!(
        "steps: [{{uses: k8sCanaryDeployStep, with: {with}}}, {TEST}, {{uses: k8sCanaryDeleteStep}}, {{uses: k8sRollingDeployStep}}]"
    )
}

#[test]
#[ignore = "needs the test cluster"]
fn a_canary_takes_a_share_and_one_that_fails_leaves_nothing_behind() {
    let (cluster, _daemon) = Cluster::serving(&canary("{instances: 51, unit: percentage}"));
    let (before, generation) = (cluster.objects(), cluster.get("deployment/api")["metadata"]["generation"].clone());
    cluster.commit(&[&service("2", "bad"), EXTRA].concat());
    cluster.wait_for_notes(1);
    cluster.serves("1|2 bad|one");
    assert_eq!(cluster.get("deployment/api-canary")["spec"]["replicas"], 2);
    assert_eq!(cluster.get("configmap/api")["data"]["greeting"], "one");
    cluster.open("bad");
    cluster.has_ended("rolled-back");
    assert_eq!(
        (cluster.objects(), &cluster.get("deployment/api")["metadata"]["generation"]),
        (before.clone(), &generation)
    );
    cluster.serves("1 one");

    cluster.shell("rm k8s/extra.yaml");
    cluster.ends(
        &[service("3", "three"), pipeline("template: {uses: k8sCanaryDeployStrategy, with: {instances: 1}}")].concat(),
        "succeeded",
    );
    assert_eq!(cluster.objects(), before);
    cluster.serves("3 three");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_canary_that_crashes_in_a_first_deployment_is_deleted_too() {
    let cluster = Cluster::new();
    cluster.commit(&[MANIFESTS, &service("crash", "one"), &pipeline(&canary("{}"))].concat());
    let _daemon = cluster.serve(&[]);
    assert_has(&cluster.has_ended("failed"), "Deployment/api-canary: the pod");
    assert_eq!(cluster.objects(), [""; 0]);
}

fn blue_green(after: &str) -> String {
    format!(
        "steps: [{{uses: k8sBlueGreenDeployStep}}, {{run: 'test $GREETING = one || {{ note stage; hold stage; }}'}}, {{uses: k8sBlueGreenSwapServicesSelectorsStep}}, {after}]"
    )
}

#[test]
#[ignore = "needs the test cluster"]
fn blue_green_swaps_and_swaps_back() {
    let (cluster, _daemon) = Cluster::serving(&blue_green(TEST));
    let blue = || cluster.admin("kubectl get pods -l harness.io/color=blue -o name");
    let first_pods = blue();
    cluster.commit(&service("2", "bad"));
    cluster.wait_for_notes(1);
    cluster.service_serves("api-stage", "2 bad");
    assert_eq!(cluster.answers("api"), ["1", "one"]);
    cluster.open("stage");
    cluster.wait_for_notes(2);
    cluster.serves("2 bad");
    cluster.service_serves("api-stage", "1 one");
    cluster.open("bad");
    cluster.has_ended("rolled-back");
    cluster.serves("1 one");
    assert_eq!(blue(), first_pods);
    assert_eq!(cluster.objects(), ["deployment/api-blue", "service/api", "service/api-stage", "configmap/api-blue"]);

    cluster.ends(
        &[service("3", "three"), pipeline(&blue_green("{uses: k8sBlueGreenStageScaleDownStep}"))].concat(),
        "succeeded",
    );
    cluster.serves("3 three");
    assert_eq!(cluster.get("deployment/api-blue")["spec"]["replicas"], 0);
    cluster.wait_for_status("it to be in sync", |status| status["targets"][0]["sync"] == "synced");
    assert_has(&cluster.belay(&["diff"]).ok(), "no differences");
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    cluster.serves("1 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_service_moves_from_rolling_to_blue_green_and_back_without_leaking_traffic() {
    let (cluster, _daemon) = Cluster::serving("");
    cluster.commit(&[service("2", "two"), pipeline(&blue_green(""))].concat());
    cluster.wait_for_notes(1);
    cluster.service_serves("api-stage", "2 two");
    assert_eq!(cluster.answers("api"), ["1", "one"]);
    cluster.open("stage");
    cluster.has_ended("succeeded");
    cluster.serves("2 two");

    let unchanged = "steps: [{uses: k8sBlueGreenDeployStrategy, with: {skip_unchanged_manifest: true}}]";
    cluster.ends(&pipeline(unchanged), "succeeded");
    assert_eq!(cluster.get("service/api")["spec"]["selector"]["harness.io/color"], "blue");
    cluster.commit(
        &[service("3", "three"), pipeline(&format!("steps: [{{uses: k8sRollingDeployStep}}, {TEST}]"))].concat(),
    );
    cluster.wait_for_notes(2);
    cluster.serves("2|3 three|two");
    cluster.open("three");
    cluster.has_ended("succeeded");
    cluster.serves("3 three");
    assert_eq!(cluster.objects(), ["deployment/api", "service/api", "configmap/api"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn traffic_goes_back_although_one_object_cannot() {
    let (cluster, _daemon) = Cluster::serving("steps: [{uses: k8sBlueGreenDeployStrategy}]");
    cluster.ends(&super::config_map("shared"), "succeeded");
    // A quota holds only once its controller has seen it, so the script waits until a ConfigMap is refused.
    let block = "kubectl create quota none --hard count/configmaps=0; \
        while kubectl create configmap probe --dry-run=server; do sleep 0.1; done; \
        kubectl delete configmap shared; exit 1";
    let bad =
        [service("2", "bad"), pipeline(&format!("steps: [{{uses: k8sBlueGreenDeployStrategy}}, {{run: {block}}}]"))];
    cluster.fails(&bad.concat(), "needs-attention", &["ConfigMap/shared"]);
    cluster.serves("1 one");
}

/// No controller acts on these, so the test looks at the objects and at the Services that they name.
fn define(cluster: &Cluster, group: &str, version: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.admin(&format!("echo '{definition}' | kubectl apply -f -"));
    // `kubectl wait` fails on a definition that has no conditions yet.
    wait_for("the definition to be established", || {
        let live = cluster.get(&format!("crd/{plural}.{group}"));
        let conditions = live["status"]["conditions"].as_array()?;
        conditions.iter().any(|found| found["type"] == "Established" && found["status"] == "True").then_some(())
    });
}

#[test]
#[ignore = "needs the test cluster"]
fn a_canary_gets_a_weight_of_an_http_route_until_it_fails() {
    let (cluster, _daemon) = Cluster::serving("");
    define(&cluster, "gateway.networking.k8s.io", "v1", "HTTPRoute");
    let route = "#- k8s/route.yaml
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: shop},
 spec: {rules: [{backendRefs: [{name: static, port: 80}]}, {backendRefs: [{name: api, port: 80}]}]}}\n";
    cluster.ends(route, "succeeded");
    let rules = || cluster.get("httproute/shop")["spec"]["rules"].clone();
    let (usual, before) = (rules(), cluster.objects());
    let weights = "{traffic_shift: true, destinations: [{host: stable, weight: 90}, {host: canary, weight: 10}]}";
    cluster.commit(&[service("2", "bad"), pipeline(&canary(weights))].concat());
    cluster.wait_for_notes(1);
    let backends =
        json!([{"name": "api-stable", "port": 80, "weight": 90}, {"name": "api-canary", "port": 80, "weight": 10}]);
    assert_eq!(rules(), json!([usual[0], {"backendRefs": backends}]));
    cluster.service_serves("api-stable", "1 one");
    cluster.service_serves("api-canary", "2 bad");
    cluster.open("bad");
    cluster.has_ended("rolled-back");
    assert_eq!((rules(), cluster.objects()), (usual, before));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_step_makes_a_virtual_service_and_shifts_it_by_stages() {
    let (cluster, _daemon) = Cluster::serving("steps: [{uses: k8sBlueGreenDeployStrategy}]");
    define(&cluster, "networking.istio.io", "v1beta1", "VirtualService");
    let shift = |kind: &str, weight: u32| {
        let routes = json!([{"type": "http", "destinations": [{"host": "stable", "weight": 100 - weight}, {"host": "stage", "weight": weight}]}]);
        let with = format!(
            "config_type: {kind}, provider: istio, hosts: [shop.example], gateways: [edge], routes: '{routes}'"
        );
        format!("{{uses: k8sTrafficRoutingStep, with: {{{with}}}}}, {{run: 'note {weight}; hold {weight}'}}")
    };
    let steps = format!(
        "steps: [{{uses: k8sBlueGreenDeployStep}}, {}, {}, {{uses: helmBlueGreenSwapStep}}]",
        shift("new", 20),
        shift("update", 60)
    );
    cluster.commit(&[service("2", "two"), pipeline(&steps)].concat());
    let weights = || {
        let describe = |to: &Value| format!("{} {}", to["destination"]["host"].as_str().unwrap(), to["weight"]);
        Vec::from_iter(list(&cluster.get("virtualservice/api")["spec"]["http"][0]["route"]).iter().map(describe))
    };
    for (notes, weight) in [(1, 20), (2, 60)] {
        cluster.wait_for_notes(notes);
        assert_eq!(weights(), [format!("api {}", 100 - weight), format!("api-stage {weight}")]);
        cluster.open(&weight.to_string());
    }
    cluster.has_ended("succeeded");
    assert_eq!(weights(), ["api 100"]);
    assert_eq!(cluster.get("virtualservice/api")["spec"]["gateways"], json!(["edge"]));
    cluster.serves("2 two");
}
