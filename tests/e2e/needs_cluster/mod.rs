//! Deploys to the real cluster that `tests/test-cluster` runs. Each test has a namespace of its own.

mod access;
mod applying;
mod chart;
mod confinement;
mod crashes;
mod delegated;
mod drift;
mod example;
mod gates;
mod harness;
mod health;
mod helm;
mod hooks;
mod leftovers;
mod like_helm;
mod like_kubectl;
mod link;
mod ownership;
mod pinning;
mod pods;
mod pruning;
mod recovering;
mod released;
mod removal;
mod renames;
mod rendering;
mod rolling;
mod rotation;
mod steps;
mod strategies;
mod verifying;

use std::ops::Deref;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{CHECKOUT, Daemon, Output, Sandbox, assert_has, wait_for};

const TEST_CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/test-cluster");

/// The admin's kubeconfig, the folder of the cluster's programs, and its registry.
static CLUSTER: LazyLock<Vec<String>> = LazyLock::new(|| {
    let script = r#"printf '%s\n' "$KUBECONFIG" "$(dirname "$(command -v helm)")" "$TEST_CLUSTER_REGISTRY""#;
    Output::of(Command::new(TEST_CLUSTER).args(["exec", "sh", "-c", script])).ok().lines().map(str::to_owned).collect()
});

/// Puts kubectl, helm and kustomize on a sandbox's `PATH`.
pub fn link_programs(sandbox: &Sandbox) {
    let programs = &CLUSTER[1];
    sandbox.shell_in("", &format!("for name in kubectl helm kustomize; do ln -s '{programs}'/$name bin; done"));
}

/// A Deployment of `demo` that serves its tag at `/` and its ConfigMap below `/config`, and a Service for it.
const MANIFESTS: &str = "#- k8s/app.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: ${{ serviceVariables.REPLICAS }}
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: ${{ artifacts.primary.image }}
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1}
          volumeMounts: [{name: config, mountPath: /www/config}]
      volumes: [{name: config, configMap: {name: api}}]
---
apiVersion: v1
kind: Service
metadata: {name: api}
spec:
  selector: {app: api}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: api}
data:
  greeting: ${{ serviceVariables.GREETING }}
";

/// An object that a bad release adds.
const EXTRA: &str = "#- k8s/extra.yaml\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: extra}}\n";

fn service(tag: &str, greeting: &str) -> String {
    format!(
        "#- api.yaml
service:
  name: api
  artifacts: {{primary: {{type: docker, spec: {{image: demo, tag: {tag}}}}}}}
  manifests: [k8s]
  variables: {{GREETING: {greeting}, REPLICAS: 2}}
"
    )
}

/// `stage` is the rest of the one stage, in flow style.
fn pipeline(stage: &str) -> String {
    format!("#- ship.yaml\npipeline:\n  on: push\n  stages:\n    - {{service: api, environment: live, {stage}}}\n")
}

fn config_map(name: &str) -> String {
    format!("#- k8s/{name}.yaml\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}\n")
}

/// For the tests that need no pods.
fn with_only(manifests: &str) -> (Cluster, Daemon) {
    let cluster = Cluster::new();
    cluster.commit(&[manifests, &service("1", "one"), &pipeline("")].concat());
    let daemon = cluster.serve(&[]);
    (cluster, daemon)
}

struct Cluster {
    sandbox: Sandbox,
    namespace: String,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// The namespace does not exist yet. The repository has the environment `live` in it, uncommitted.
    fn new() -> Self {
        let cluster = Self { sandbox: Sandbox::new(), namespace: format!("test-{:08x}", fastrand::u32(..)) };
        let kubeconfig = &CLUSTER[0];
        link_programs(&cluster);
        cluster.shell_in("", &format!("mkdir -p home/.kube; cp '{kubeconfig}' admin; cp admin home/.kube/config"));
        cluster.write(&cluster.environment("", ""));
        cluster
    }

    /// As [`Self::new`], with Helm 3 in place of Helm 4.
    fn with_helm_3() -> Self {
        let cluster = Self::new();
        cluster.shell_in("", &format!("ln -sf '{}/../../helm3/bin/helm' bin/helm", CLUSTER[1]));
        cluster
    }

    /// Starts with `api` at tag 1, which greets with `one`.
    fn serving(stage: &str) -> (Self, Daemon) {
        let cluster = Self::new();
        cluster.commit(&[MANIFESTS, &service("1", "one"), &pipeline(stage)].concat());
        let daemon = cluster.serve(&[]);
        cluster.settle();
        assert_eq!(cluster.statuses(), ["succeeded"]);
        cluster.serves("1 one");
        (cluster, daemon)
    }

    /// Takes more keys for the environment and for its infrastructure, in flow style.
    fn environment(&self, own: &str, infrastructure: &str) -> String {
        let namespace = &self.namespace;
        format!(
            "#- live.yaml\nenvironment: {{name: live, infrastructures: [{{namespace: {namespace}, {infrastructure}}}], {own}}}\n"
        )
    }

    /// Runs a script in which kubectl and helm are the admin's, in the test's namespace.
    #[track_caller]
    fn admin(&self, script: &str) -> String {
        let namespace = &self.namespace;
        let tools =
            format!(r#"kubectl() {{ command kubectl -n {namespace} "$@"; }}; export HELM_NAMESPACE={namespace}"#);
        self.shell(&format!("export KUBECONFIG=\"$SANDBOX/admin\" NAMESPACE={namespace}; {tools}\n{script}"))
    }

    /// Waits for the objects that Kubernetes adds to a new namespace. Until then, it refuses pods.
    fn wait_for_namespace_defaults(&self) {
        let list = "kubectl get serviceaccount/default configmap/kube-root-ca.crt --ignore-not-found -o name";
        wait_for("the namespace's own objects", || (self.admin(list).lines().count() == 2).then_some(()));
    }

    #[track_caller]
    fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.admin(&format!("kubectl get {object} -o json --show-managed-fields"))).unwrap()
    }

    /// Lists objects as `kind/name`, without those that Kubernetes puts in every namespace.
    fn objects(&self) -> Vec<String> {
        let names = self.admin("kubectl get deployments,services,configmaps,serviceaccounts -o name");
        let own = names.lines().filter(|name| !name.ends_with("/default") && !name.ends_with("/kube-root-ca.crt"));
        own.map(|name| name.replace(".apps", "")).collect()
    }

    /// Asks a Service several times, and lists the different answers, each a tag and a greeting.
    fn answers(&self, service: &str) -> Vec<String> {
        let address = self.get(&format!("service/{service}"))["spec"]["clusterIP"].as_str().unwrap().to_owned();
        let ask = r#"ask() { printf 'GET %s HTTP/1.0\r\n\r\n' "$1" | socat -t 10 - "TCP:$0:80,connect-timeout=1" | tail -n 1; }
            for path in / /config/greeting; do for _ in $(seq 24); do echo "$(ask $path)"; done | sort -u | paste -sd '|'; done"#;
        let said = Output::of(Command::new(TEST_CLUSTER).args(["exec", "sh", "-c", ask, &address])).ok();
        said.lines().map(str::to_owned).collect()
    }

    /// Waits until every answer is `expected`, such as `1 one`, or `1|2 one|two` for a mix.
    #[track_caller]
    fn service_serves(&self, service: &str, expected: &str) {
        wait_for(&format!("{service} to serve {expected}"), || {
            (self.answers(service).join(" ") == expected).then_some(())
        });
    }

    #[track_caller]
    fn serves(&self, expected: &str) {
        self.service_serves("api", expected);
    }

    fn last_run(&self) -> Value {
        self.json(&["show", &self.json(&["runs"])[0]["id"].to_string()])
    }

    fn last_log(&self) -> String {
        self.belay(&["logs", &self.last_run()["id"].to_string()]).stdout
    }

    /// Commits, waits for the run to end as `status`, and returns its first job's note.
    #[track_caller]
    fn ends(&self, fixture: &str, status: &str) -> String {
        self.commit(fixture);
        self.has_ended(status)
    }

    #[track_caller]
    fn has_ended(&self, status: &str) -> String {
        self.settle();
        let run = self.last_run();
        assert_eq!(run["status"], status, "{}", self.last_log());
        assert_eq!(run["commit"], self.shell("git rev-parse HEAD"), "the commit started no run");
        run["jobs"][0]["note"].as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    fn fails(&self, fixture: &str, status: &str, parts: &[&str]) {
        let note = self.ends(fixture, status);
        parts.iter().for_each(|part| assert_has(&note, part));
    }

    fn wait_for_log(&self, text: &str) {
        let commit = self.shell("git rev-parse HEAD");
        let is_there = || self.json(&["runs"])[0]["commit"] == commit && self.last_log().contains(text);
        wait_for(&format!("`{text}` in the log"), || is_there().then_some(()));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let delete = format!("kubectl --kubeconfig admin delete namespace {} --wait=false", self.namespace);
        if std::thread::panicking() {
            eprintln!("{}", Output::of(self.command("sh").args(["-c", "tail -n 40 ../state/logs/*/*"])).stdout);
        }
        Output::of(self.command("sh").args(["-c", &delete]).current_dir(self.path("")));
    }
}
