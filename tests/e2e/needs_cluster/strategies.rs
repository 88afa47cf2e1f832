//! Canaries, blue-green and weighted routes.

use serde_json::{Value, json};

use super::{Cluster, EXTRA, MANIFESTS, USUAL_OBJECTS, config_map, pipeline, service};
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
    let generation = || cluster.get("deployment/api")["metadata"]["generation"].clone();
    let objects_before = cluster.objects();
    let generation_before = generation();

    cluster.commit(&[&service("2", "bad"), EXTRA].concat());
    cluster.wait_for_notes(1);
    cluster.serves("1|2 bad|one");
    assert_eq!(cluster.get("deployment/api-canary")["spec"]["replicas"], 2);
    assert_eq!(cluster.get("configmap/api")["data"]["greeting"], "one");

    cluster.open("bad");
    cluster.has_ended("rolled-back");
    assert_eq!(cluster.objects(), objects_before);
    assert_eq!(generation(), generation_before);
    cluster.serves("1 one");

    cluster.shell("rm k8s/extra.yaml");
    let strategy = pipeline("template: {uses: k8sCanaryDeployStrategy, with: {instances: 1}}");
    cluster.ends(&[service("3", "three"), strategy].concat(), "succeeded");
    assert_eq!(cluster.objects(), objects_before);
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

/// Steps that wait at the gate `stage` before they swap, unless the greeting is `one`. `after` is the last step.
fn blue_green(after: &str) -> String {
    format!(
        "steps: [{{uses: k8sBlueGreenDeployStep}}, {{run: 'test $GREETING = one || {{ note stage; hold stage; }}'}}, {{uses: k8sBlueGreenSwapServicesSelectorsStep}}, {after}]"
    )
}

#[test]
#[ignore = "needs the test cluster"]
fn blue_green_swaps_and_swaps_back() {
    let (cluster, _daemon) = Cluster::serving(&blue_green(TEST));
    let blue_pods = || cluster.admin("kubectl get pods -l harness.io/color=blue -o name");
    let first_pods = blue_pods();

    // Only the stage Service leads to the new colour, until the swap.
    cluster.commit(&service("2", "bad"));
    cluster.wait_for_notes(1);
    cluster.service_serves("api-stage", "2 bad");
    assert_eq!(cluster.answers("api"), ["1", "one"]);

    cluster.open("stage");
    cluster.wait_for_notes(2);
    cluster.serves("2 bad");
    cluster.service_serves("api-stage", "1 one");

    // The test fails, and the old pods get their traffic back.
    cluster.open("bad");
    cluster.has_ended("rolled-back");
    cluster.serves("1 one");
    assert_eq!(blue_pods(), first_pods);
    assert_eq!(cluster.objects(), ["deployment/api-blue", "service/api", "service/api-stage", "configmap/api-blue"]);

    // A colour that is scaled down is no drift, and a rollback scales it up again.
    let scaling_down = pipeline(&blue_green("{uses: k8sBlueGreenStageScaleDownStep}"));
    cluster.ends(&[service("3", "three"), scaling_down].concat(), "succeeded");
    cluster.serves("3 three");
    assert_eq!(cluster.get("deployment/api-blue")["spec"]["replicas"], 0);
    cluster.wait_for_no_drift();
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

    let rolling = pipeline(&format!("steps: [{{uses: k8sRollingDeployStep}}, {TEST}]"));
    cluster.commit(&[service("3", "three"), rolling].concat());
    cluster.wait_for_notes(2);
    cluster.serves("2|3 three|two");
    cluster.open("three");
    cluster.has_ended("succeeded");
    cluster.serves("3 three");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);
}

#[test]
#[ignore = "needs the test cluster"]
fn traffic_goes_back_although_one_object_cannot() {
    let (cluster, _daemon) = Cluster::serving("steps: [{uses: k8sBlueGreenDeployStrategy}]");
    cluster.ends(&config_map("shared"), "succeeded");
    // A quota holds only once its controller has seen it, so the script waits until a ConfigMap is refused.
    let block = "kubectl create quota none --hard count/configmaps=0; \
        while kubectl create configmap probe --dry-run=server; do sleep 0.1; done; \
        kubectl delete configmap shared; exit 1";
    let bad =
        [service("2", "bad"), pipeline(&format!("steps: [{{uses: k8sBlueGreenDeployStrategy}}, {{run: {block}}}]"))];
    cluster.fails(&bad.concat(), "needs-attention", &["ConfigMap/shared"]);
    cluster.serves("1 one");
}

/// Defines a kind of route. No controller acts on it, so tests look at the objects and the Services that they name.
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
    let rules_before = rules();
    let objects_before = cluster.objects();

    let weights = "{traffic_shift: true, destinations: [{host: stable, weight: 90}, {host: canary, weight: 10}]}";
    cluster.commit(&[service("2", "bad"), pipeline(&canary(weights))].concat());
    cluster.wait_for_notes(1);
    let backends =
        json!([{"name": "api-stable", "port": 80, "weight": 90}, {"name": "api-canary", "port": 80, "weight": 10}]);
    assert_eq!(rules(), json!([rules_before[0], {"backendRefs": backends}]));
    cluster.service_serves("api-stable", "1 one");
    cluster.service_serves("api-canary", "2 bad");

    cluster.open("bad");
    cluster.has_ended("rolled-back");
    assert_eq!(rules(), rules_before);
    assert_eq!(cluster.objects(), objects_before);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_step_makes_a_virtual_service_and_shifts_it_by_stages() {
    let (cluster, _daemon) = Cluster::serving("steps: [{uses: k8sBlueGreenDeployStrategy}]");
    define(&cluster, "networking.istio.io", "v1beta1", "VirtualService");
    let shift = |kind: &str, weight: u32| {
        let destinations = json!([{"host": "stable", "weight": 100 - weight}, {"host": "stage", "weight": weight}]);
        let routes = json!([{"type": "http", "destinations": destinations}]);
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
        let virtual_service = cluster.get("virtualservice/api");
        list(&virtual_service["spec"]["http"][0]["route"]).iter().map(describe).collect::<Vec<_>>()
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
