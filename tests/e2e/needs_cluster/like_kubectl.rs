//! Deploys the same commits with belay and with kubectl, and compares the objects.

pub mod reference;

use self::reference::{BELAYS_ANNOTATIONS, Reference};
use super::{Cluster, pipeline};
use crate::support::{CHECKOUT, assert_has};

const SERVICE: &str = "#- api.yaml\nservice: {name: api, manifests: [k8s]}\n";

/// kubectl prunes only the kinds that it is told of.
const APPLY: &str = "kubectl apply -f k8s --prune --all \
    $(printf -- '--prune-allowlist=%s ' core/v1/ConfigMap core/v1/Secret core/v1/Service core/v1/ServiceAccount \
    apps/v1/Deployment apps/v1/StatefulSet batch/v1/CronJob rbac.authorization.k8s.io/v1/Role)";

/// Deploys each commit in turn, and then rolls back through them all to the first. A commit is the whole of `k8s/app.yaml`.
#[track_caller]
fn compare(commits: &[String], prepare: impl FnOnce(&mut Reference)) {
    let cluster = Cluster::new();
    let mut reference = Reference::new(&cluster);
    prepare(&mut reference);
    let file = |manifests: &str| format!("#- k8s/app.yaml\n{manifests}");
    cluster.commit(&[SERVICE, &pipeline(""), &file(&commits[0])].concat());
    let _daemon = cluster.serve(&["--drift-interval", "200ms"]);
    let assert_same = |when: &str| {
        reference.run(APPLY);
        reference.assert_same(when);
        cluster.wait_for_status("it to be in sync", |status| status["targets"][0]["sync"] == "synced");
    };
    for (index, manifests) in commits.iter().enumerate() {
        if index > 0 {
            cluster.commit(&file(manifests));
        }
        cluster.has_ended("succeeded");
        assert_same(&format!("after commit {}", index + 1));
        assert_has(&cluster.belay(&["diff"]).ok(), "no differences");
    }
    for (index, manifests) in commits.iter().enumerate().rev().skip(1) {
        let release = (index + 1).to_string();
        let rollback = cluster.belay(&["rollback", "api", "live", "--to", &release, "--wait"]);
        assert_eq!(rollback.code, Some(0), "{}", cluster.last_log());
        cluster.write(&file(manifests));
        assert_same(&format!("after a rollback to commit {release}"));
    }
}

/// A Deployment that runs no pods. Takes more keys for its spec and for its container, in flow style.
fn deployment(spec: &str, container: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: api}}
spec: {{
  replicas: 0, selector: {{matchLabels: {{app: api}}}},
  template: {{metadata: {{labels: {{app: api}}}}, spec: {{containers: [{{name: app, image: 'demo:1', {container}}}]}}}},
  {spec}}}
"
    )
}

/// Takes the keys beside `metadata`, in flow style.
fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, {rest}}}\n")
}

#[test]
fn the_manual_lists_each_difference_that_is_allowed() {
    let manual = std::fs::read_to_string(format!("{CHECKOUT}/docs/kubernetes.md")).unwrap();
    let (_, section) = manual.split_once("## Differences from kubectl").unwrap();
    let section = section.split("\n## ").next().unwrap();
    for annotation in BELAYS_ANNOTATIONS {
        assert_has(section, &format!("`{annotation}`"));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn fields_and_objects_come_and_go() {
    let role = |verbs: &str| {
        let rules = format!("rules: [{{apiGroups: [''], resources: [pods], verbs: [{verbs}]}}]");
        object("rbac.authorization.k8s.io/v1", "Role", "api", &rules)
    };
    let commits = [
        [
            deployment("", "env: [{name: A, value: a}, {name: B, value: b}], envFrom: [{configMapRef: {name: api}}]"),
            object("v1", "ConfigMap", "api", "data: {a: '1', b: '2'}"),
            object("v1", "Secret", "api", "data: {a: YQ==, b: Yg==}"),
            object("v1", "Service", "api", "spec: {selector: {app: api}, ports: [{port: 80}]}"),
            role("get"),
        ],
        [
            deployment("minReadySeconds: 3", "env: [{name: C, value: c}, {name: A, value: x}], args: [a, b]"),
            object("v1", "ConfigMap", "api", "data: {b: '3'}"),
            object("v1", "Secret", "api", "data: {b: Yg==}"),
            object("v1", "Service", "api", "spec: {type: NodePort, ports: [{name: a, port: 81}, {name: b, port: 80}]}"),
            object("v1", "ServiceAccount", "api", "automountServiceAccountToken: false"),
        ],
        [
            deployment("", "resources: {limits: {cpu: 0.5, memory: 1024Mi}}"),
            object("v1", "ConfigMap", "other", ""),
            object("v1", "Secret", "api", ""),
            object("v1", "Service", "api", "spec: {selector: {app: api}, ports: [{port: 80, targetPort: http}]}"),
            role("get, list"),
        ],
    ];
    compare(&commits.map(|objects| objects.concat()), |_| {});
}
