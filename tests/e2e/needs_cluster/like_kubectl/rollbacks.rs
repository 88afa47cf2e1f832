//! Rollbacks that the server resists, and those that cross clusters.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use super::{PROBE, SERVICE, V1, Widgets, deployment, file, identity_and_content, object};
use crate::needs_cluster::{Cluster, TEST_CLUSTER, pipeline};
use crate::support::{Daemon, Output, assert_has};

/// A deployment that fails after it has applied its manifests.
fn failing() -> String {
    pipeline("steps: [{uses: k8sRollingDeployStep}, {run: 'false'}]")
}

#[test]
#[ignore = "needs the test cluster"]
fn a_failed_release_goes_back_to_recreate_and_past_what_cannot_be_undone() {
    let cluster = Cluster::new();
    let widgets = Widgets::new(&cluster);
    let only_upwards = "{type: object, properties: {colour: {type: string},
        version: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf, message: no downgrades}]}}}";
    let definition = widgets.definition(&[V1], only_upwards);
    let first = [
        deployment("strategy: {type: Recreate}", ""),
        object("v1", "ConfigMap", "api", "data: {k: one}"),
        widgets.widget("v1", "w", "{version: 1, colour: red}"),
    ];
    let _daemon = cluster.deploy_first(&[&definition, &first.concat(), PROBE].concat());
    let second = [
        deployment("", "").replace("demo:1", "demo:crash"),
        object("v1", "ConfigMap", "api", "data: {k: two}, immutable: true"),
        widgets.widget("v1", "w", "{version: 2, colour: blue}"),
    ];
    let second = file(&[&definition, &second.concat(), PROBE].concat());
    cluster.fails(&[second, failing()].concat(), "rolled-back", &["Widget/w keeps its spec.version"]);
    assert_has(&cluster.last_log(), "no downgrades");
    let spec = cluster.get("deployment/api")["spec"].take();
    assert_eq!(spec["strategy"], json!({"type": "Recreate"}));
    assert_eq!(spec["template"]["spec"]["containers"][0]["image"], "demo:1");
    assert_eq!(cluster.get("configmap/api")["data"]["k"], "one");
    assert_eq!(cluster.get(&format!("{}/w", widgets.resource()))["spec"], json!({"version": 2, "colour": "red"}));
    assert_eq!(cluster.drift_beside_probe(), [""; 0]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_refused_rollback_has_the_servers_words_and_blames_no_file() {
    let cluster = Cluster::new();
    let widgets = Widgets::new(&cluster);
    let schema = "{type: object, properties: {version: {type: integer}},
        x-kubernetes-validations: [{rule: self.version >= oldSelf.version, message: no downgrades}]}";
    let manifests = |version: u8| {
        let both = ["a", "b"].map(|name| widgets.widget("v1", name, &format!("{{version: {version}}}")));
        widgets.definition(&[V1], schema) + &both.concat()
    };
    let _daemon = cluster.deploy_first(&manifests(1));
    let note = cluster.ends(&[file(&manifests(2)), failing()].concat(), "needs-attention");
    assert_has(&note, "no downgrades");
    let log = cluster.last_log();
    assert_has(&log, "Widget/a cannot be put back: spec: ");
    assert_has(&log, "Widget/b cannot be put back: spec: ");
    assert!(!log.contains("correct the manifest"), "{log}");
}

/// A second control plane, which belay's kubeconfig has as the context `second`.
struct SecondCluster<'a> {
    first: &'a Cluster,
    port: u16,
    folder: tempfile::TempDir,
}

impl<'a> SecondCluster<'a> {
    fn start(first: &'a Cluster) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let second = Self { first, port, folder: tempfile::tempdir().unwrap() };
        second.control(&["up", "--control-plane"]).ok();
        let config = second.control(&["exec", "kubectl", "config", "view", "--flatten", "-o", "json"]).ok();
        let config: Value = serde_json::from_str(&config).unwrap();
        let renamed = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "second", "cluster": config["clusters"][0]["cluster"]}],
            "users": [{"name": "second", "user": config["users"][0]["user"]}],
            "contexts": [{"name": "second", "context": {"cluster": "second", "user": "second"}}],
            "current-context": "second",
        });
        std::fs::write(first.path("second"), renamed.to_string()).unwrap();
        first.shell_in("", "KUBECONFIG=admin:second kubectl config view --flatten > home/.kube/config");
        second
    }

    fn control(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(TEST_CLUSTER);
        command.env("TEST_CLUSTER_DIR", self.folder.path().join("cluster"));
        Output::of(command.env("TEST_CLUSTER_API_PORT", self.port.to_string()).args(arguments))
    }

    /// As [`Cluster::admin`], in this cluster.
    #[track_caller]
    fn admin(&self, script: &str) -> String {
        self.first.admin(&format!("export KUBECONFIG=\"$SANDBOX/second\"\n{script}"))
    }

    fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.admin(&format!("kubectl get {object} -o json"))).unwrap()
    }

    fn version(&self) -> String {
        self.admin("kubectl get configmaps -o 'jsonpath={.items[*].data.version}'")
    }
}

impl Drop for SecondCluster<'_> {
    fn drop(&mut self) {
        self.control(&["down"]);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_to_the_old_cluster_leaves_what_was_live_in_the_new_one() {
    let cluster = Cluster::new();
    let second = SecondCluster::start(&cluster);
    let manifests = |version: &str| file(&object("v1", "ConfigMap", "api", &format!("data: {{version: {version}}}")));
    let first = cluster.environment("", &format!("context: {}", cluster.admin("kubectl config current-context")));
    let moved = cluster.environment("", "context: second");
    cluster.commit(&[SERVICE, &first, &pipeline(""), &manifests("one")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    cluster.ends(&[moved, manifests("two"), failing()].concat(), "rolled-back");
    assert_eq!(second.version(), "");

    cluster.ends(&[manifests("three"), pipeline("")].concat(), "succeeded");
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    assert_eq!(second.version(), "three");
    assert_eq!(cluster.get("configmap/api")["data"]["version"], "one");
    let note = cluster.last_run()["jobs"][0]["note"].to_string();
    assert_has(&note, "but the objects in the cluster of the context `second` are left running");

    cluster.belay(&["resume", "api"]).ok();
    cluster.ends(&[manifests("four"), failing()].concat(), "rolled-back");
    assert_eq!(second.version(), "four");
}

fn versioned(name: &str, version: &str) -> String {
    object("v1", "ConfigMap", name, &format!("data: {{version: {version}}}"))
}

/// Deploys version `one` of the ConfigMap `api`, with the first cluster named by its context.
fn deploy_to_first_cluster(cluster: &Cluster) -> Daemon {
    let first = cluster.environment("", &format!("context: {}", cluster.admin("kubectl config current-context")));
    cluster.commit(&[SERVICE, &first, &pipeline(""), &file(&versioned("api", "one"))].concat());
    let daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    daemon
}

#[test]
#[ignore = "needs the test cluster"]
fn a_failed_move_puts_back_what_it_took_over_in_the_new_cluster_and_only_there() {
    let cluster = Cluster::new();
    let second = SecondCluster::start(&cluster);
    let _daemon = deploy_to_first_cluster(&cluster);

    // The target has a namesake of `api` in the old cluster, and someone else has one of `theirs`.
    cluster.admin("kubectl create configmap theirs --from-literal version=unrelated");
    second.admin(
        "kubectl create namespace $NAMESPACE
         for name in api theirs; do kubectl create configmap $name --from-literal version=found --from-literal a=b; done",
    );
    let in_new = || ["configmap/api", "configmap/theirs"].map(|name| identity_and_content(&second.get(name)));
    let found = in_new();
    let unrelated = cluster.get("configmap/theirs");

    let manifests = ["api", "theirs", "added"].map(|name| versioned(name, "two")).concat();
    let note = cluster
        .ends(&[cluster.environment("", "context: second"), file(&manifests), failing()].concat(), "rolled-back");
    assert!(!note.contains("left running"), "{note}");
    assert_eq!(in_new(), found);
    assert_eq!(second.admin("kubectl get configmap added --ignore-not-found"), "");
    assert_eq!(cluster.get("configmap/theirs"), unrelated);
    assert_eq!(cluster.get("configmap/api")["data"], json!({"version": "one"}));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_failed_move_rolls_back_the_helm_release_that_it_took_over_in_the_new_cluster() {
    let cluster = Cluster::new();
    let second = SecondCluster::start(&cluster);
    let chart = |templates: &str| {
        format!(
            "#- k8s/Chart.yaml\n{{apiVersion: v2, name: api, version: 1.0.0}}\n#- k8s/templates/app.yaml\n{templates}"
        )
    };
    cluster.write(&chart(&versioned("api", "found")));
    second
        .admin("helm install api k8s --create-namespace; kubectl create configmap theirs --from-literal version=found");
    let in_new = || ["configmap/api", "configmap/theirs"].map(|name| identity_and_content(&second.get(name)));
    let found = in_new();

    let first = cluster.environment("", &format!("context: {}", cluster.admin("kubectl config current-context")));
    cluster.commit(&[SERVICE, &first, &pipeline(""), &chart(&versioned("api", "one"))].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    let templates = ["api", "theirs", "added"].map(|name| versioned(name, "two")).concat();
    let steps = pipeline("steps: [{uses: helmBasicDeployStep}, {run: 'false'}]");
    cluster.ends(&[cluster.environment("", "context: second"), chart(&templates), steps].concat(), "rolled-back");
    assert_eq!(in_new(), found);
    assert_eq!(second.admin("kubectl get configmap added --ignore-not-found"), "");
    assert_has(&second.admin("helm get manifest api"), "version: found");
    assert_has(&cluster.admin("helm get manifest api"), "version: one");
    assert_eq!(cluster.get("configmap/api")["data"], json!({"version": "one"}));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_failed_fix_of_a_move_undoes_the_release_that_gave_way_to_it_too() {
    let cluster = Cluster::new();
    let second = SecondCluster::start(&cluster);
    let _daemon = deploy_to_first_cluster(&cluster);

    // The second cluster has no node, so this Deployment is never healthy, not even once it has been put back.
    let unready = deployment("", "").replace("replicas: 0", "replicas: 1");
    std::fs::write(cluster.path("found.yaml"), unready.replace("demo:1", "demo:2")).unwrap();
    second.admin(
        "kubectl create namespace $NAMESPACE; kubectl create -f ../found.yaml
         for name in api theirs; do kubectl create configmap $name --from-literal version=found; done",
    );
    let in_new = || ["configmap/api", "configmap/theirs"].map(|name| identity_and_content(&second.get(name)));
    let found = in_new();

    let manifests = ["api", "added", "dropped"].map(|name| versioned(name, "two")).concat();
    let patient = pipeline("steps: [{uses: k8sRollingDeployStep, with: {fail_fast: false}}]");
    cluster.commit(&[cluster.environment("", "context: second"), file(&(manifests + &unready)), patient].concat());
    cluster.wait_for_log("waiting for Deployment/api");

    let fix = ["api", "added", "theirs"].map(|name| versioned(name, "three")).concat();
    let note = cluster.ends(&[file(&fix), failing()].concat(), "rolled-back");
    assert_eq!(cluster.json(&["show", "2"])["status"], "superseded");
    assert!(!note.contains("left running"), "{note}");
    assert_eq!(in_new(), found);
    assert_eq!(second.get("deployment/api")["spec"]["template"]["spec"]["containers"][0]["image"], "demo:2");
    assert_eq!(second.admin("kubectl get configmap added dropped --ignore-not-found"), "");
    assert_eq!(cluster.get("configmap/api")["data"], json!({"version": "one"}));
}
