//! Deploys the same commits with belay and with kubectl, and compares the objects.

mod filled_in;
mod lifecycle;
pub mod reference;
mod rollbacks;
mod takeover;
mod validation;

use serde_json::{Value, json};

use self::reference::{BELAYS_ANNOTATIONS, Reference};
use super::{Cluster, pipeline};
use crate::support::{CHECKOUT, Daemon, Output, assert_has, list};

const SERVICE: &str = "#- api.yaml\nservice: {name: api, manifests: [k8s]}\n";

/// kubectl prunes only the kinds that it is told of.
const APPLY: &str = "kubectl apply -f k8s --prune --all \
    $(printf -- '--prune-allowlist=%s ' core/v1/ConfigMap core/v1/Secret core/v1/Service core/v1/ServiceAccount \
    apps/v1/Deployment apps/v1/StatefulSet batch/v1/CronJob rbac.authorization.k8s.io/v1/Role)";

const OFTEN: [&str; 2] = ["--drift-interval", "200ms"];

fn file(manifests: &str) -> String {
    format!("#- k8s/app.yaml\n{manifests}")
}

/// Returns what a manifest decides of an object.
fn content(object: &Value) -> Value {
    json!({"labels": object["metadata"]["labels"], "spec": object["spec"], "data": object["data"]})
}

/// Returns all that a takeover might change of an object.
fn identity_and_content(object: &Value) -> Value {
    json!([object["metadata"]["uid"], object["metadata"]["annotations"], content(object)])
}

impl Cluster {
    /// Commits the first manifests, and waits until they are deployed.
    #[track_caller]
    fn deploy_first(&self, manifests: &str) -> Daemon {
        self.commit(&[SERVICE, &pipeline(""), &file(manifests)].concat());
        let daemon = self.serve(&OFTEN);
        self.has_ended("succeeded");
        daemon
    }

    fn wait_until_synced(&self) {
        self.wait_for_status("it to be in sync", |status| status["targets"][0]["sync"] == "synced");
    }

    /// Adds a label to the ConfigMap `probe`, and returns all the drift that is found together with that. So the check
    /// is known to have seen what happened before.
    fn drift_beside_probe(&self) -> Vec<String> {
        self.admin("kubectl label configmap probe by=hand");
        let status = self.wait_for_status("the probe's drift", |status| {
            status["targets"][0]["drift"].to_string().contains("ConfigMap/probe")
        });
        self.admin("kubectl label configmap probe by-");
        self.wait_for_status("the probe's drift to end", |status| {
            !status["targets"][0]["drift"].to_string().contains("ConfigMap/probe")
        });
        let others = list(&status["targets"][0]["drift"]).iter().filter(|field| field["object"] != "ConfigMap/probe");
        others.map(|field| format!("{} {}", field["object"], field["field"]).replace('"', "")).collect()
    }
}

const PROBE: &str = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: probe}}\n";

/// A CRD of the kind `Widget`, in a group that is the test's own. It is deleted with this.
struct Widgets<'a> {
    cluster: &'a Cluster,
    group: String,
}

impl<'a> Widgets<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, group: format!("w{:08x}.belay.invalid", fastrand::u32(..)) }
    }

    fn resource(&self) -> String {
        format!("widgets.{}", self.group)
    }

    /// Each version is the start of a map in flow style. `spec` is the schema of a widget's spec.
    fn definition(&self, versions: &[&str], spec: &str) -> String {
        let schema = format!("schema: {{openAPIV3Schema: {{type: object, properties: {{spec: {spec}}}}}}}");
        let versions = Vec::from_iter(versions.iter().map(|version| format!("{{{version}, {schema}}}"))).join(", ");
        let names = format!("group: {}, scope: Namespaced, names: {{kind: Widget, plural: widgets}}", self.group);
        let spec = format!("spec: {{{names}, versions: [{versions}]}}");
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &self.resource(), &spec)
    }

    fn widget(&self, version: &str, name: &str, spec: &str) -> String {
        object(&format!("{}/{version}", self.group), "Widget", name, &format!("spec: {spec}"))
    }
}

impl Drop for Widgets<'_> {
    fn drop(&mut self) {
        self.cluster.delete_later(&format!("crd/{}", self.resource()));
    }
}

impl Cluster {
    /// Cleans up an object that is in no namespace. It must not fail, as the test may be failing already.
    fn delete_later(&self, object: &str) {
        let delete = format!("kubectl --kubeconfig admin delete {object} --wait=false");
        Output::of(self.command("sh").args(["-c", &delete]).current_dir(self.path("")));
    }
}

const V1: &str = "name: v1, served: true, storage: true";
const FREE_FORM: &str = "{type: object, x-kubernetes-preserve-unknown-fields: true}";

/// Deploys each commit in turn, and then rolls back through them all to the first. A commit is the whole of `k8s/app.yaml`.
#[track_caller]
fn compare(commits: &[String]) {
    let cluster = Cluster::new();
    let reference = Reference::new(&cluster);
    cluster.commit(&[SERVICE, &pipeline(""), &file(&commits[0])].concat());
    let _daemon = cluster.serve(&OFTEN);
    let assert_same = |when: &str| {
        reference.run(APPLY);
        reference.assert_same(when);
        cluster.wait_until_synced();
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
    compare(&commits.map(|objects| objects.concat()));
}

#[test]
#[ignore = "needs the test cluster"]
fn one_choice_replaces_another() {
    let with_volume = |source: &str, manifest: String| {
        manifest.replace("spec: {containers:", &format!("spec: {{volumes: [{{name: data, {source}}}], containers:"))
    };
    let commits = [
        with_volume(
            "emptyDir: {}",
            deployment("", "readinessProbe: {httpGet: {port: 80}}, env: [{name: A, value: a}]"),
        ),
        with_volume(
            "configMap: {name: other}",
            deployment(
                "strategy: {type: Recreate}",
                "readinessProbe: {tcpSocket: {port: 80}}, env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]",
            ),
        ),
        deployment("strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 2}}", ""),
    ];
    compare(&commits);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_list_may_repeat_a_key() {
    let twice = "{name: LEVEL, value: info}, {name: WAS, value: $(LEVEL)}, {name: LEVEL, value: debug}";
    let cluster = Cluster::new();
    let reference = Reference::new(&cluster);
    let first = deployment("", &format!("env: [{twice}], args: [old]"));
    let _daemon = cluster.deploy_first(&first);
    assert_has(&cluster.last_log(), r#"warning: k8s/app.yaml:2: Deployment/api has a list with [name="LEVEL"] twice"#);
    // kubectl's own patches garble such a list, so it is the oracle only for an object that it creates.
    let assert_same = |when: &str| {
        reference.run("kubectl delete deployment api --ignore-not-found; kubectl apply -f k8s");
        reference.assert_same(when);
        cluster.wait_until_synced();
        assert_has(&cluster.belay(&["diff"]).ok(), "no differences");
    };
    assert_same("at first");
    cluster.admin(r#"kubectl patch deployment api -p '{"spec": {"minReadySeconds": 1}}'"#);
    cluster.wait_for_status("the added field to be drift", |status| status["targets"][0]["sync"] == "out-of-sync");
    let ports = "ports: [{containerPort: 80, name: a}, {containerPort: 80, name: b}]";
    for container in [format!("env: [{}], {ports}", twice.replace("debug", "trace")), "env: [{name: LEVEL}]".to_owned()]
    {
        cluster.ends(&file(&deployment("", &container)), "succeeded");
        assert_same(&container);
    }
    cluster.belay(&["rollback", "api", "live", "--to", "1", "--wait"]).ok();
    cluster.write(&file(&first));
    assert_same("after a rollback");
}

#[test]
#[ignore = "needs the test cluster"]
fn nulls_are_kept_where_they_may_mean_something() {
    let cluster = Cluster::new();
    let widgets = Widgets::new(&cluster);
    let mut reference = Reference::new(&cluster);
    reference.add_kind(&widgets.resource());
    let schema = format!("{{type: object, properties: {{values: {FREE_FORM}, size: {{type: integer}}}}}}");
    cluster.write(&format!("#- crd.yaml\n{}", widgets.definition(&[V1], &schema)));
    cluster.admin("kubectl create -f crd.yaml; kubectl wait --for condition=Established -f crd.yaml; rm crd.yaml");
    let manifests = |memory: &str| {
        [
            widgets.widget("v1", "w", &format!("{{size: null, values: {{limits: {{cpu: null, memory: {memory}}}}}}}")),
            object("v1", "Secret", "api", "data: {empty: null}"),
            object("v1", "ConfigMap", "api", "data: {empty: null}"),
        ]
        .concat()
    };
    let assert_same = |when: &str| {
        // A client-side apply takes a null as an order to delete the field.
        reference.run("kubectl delete -f k8s --ignore-not-found; kubectl create -f k8s");
        reference.assert_same(when);
        cluster.wait_until_synced();
    };
    let _daemon = cluster.deploy_first(&manifests("64Mi"));
    assert_same("at first");
    cluster.ends(&file(&manifests("null")), "succeeded");
    assert_same("after a value has become null");
    let limits = &cluster.get(&format!("{}/w", widgets.resource()))["spec"]["values"]["limits"];
    assert_eq!(*limits, serde_json::json!({"cpu": null, "memory": null}));
}
