//! Deploys to the real cluster that `tests/test-cluster` runs. Each test has a namespace of its own.

mod access;
mod adoption;
mod applying;
mod catching_up;
mod chart;
mod confinement;
mod crashes;
mod cut_off;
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
mod remote_bases;
mod removal;
mod renames;
mod rendering;
mod rolling;
mod rotation;
mod state_loss;
mod steps;
mod strategies;
mod summary;
mod verifying;
mod versions;

use std::ops::Deref;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{Daemon, Output, Sandbox, assert_has, wait_for};

const TEST_CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/test-cluster");

/// The admin's kubeconfig, the folder of the cluster's programs, and its registry.
static CLUSTER: LazyLock<Vec<String>> = LazyLock::new(|| {
    let script = r#"printf '%s\n' "$KUBECONFIG" "$(dirname "$(command -v helm)")" "$TEST_CLUSTER_REGISTRY""#;
    run_on_node(script, &[]).lines().map(str::to_owned).collect()
});

fn admin_kubeconfig() -> &'static str {
    &CLUSTER[0]
}

/// Returns the folder that has kubectl, helm and kustomize.
fn programs_folder() -> &'static str {
    &CLUSTER[1]
}

/// Returns the `host:port` of the cluster's image registry.
fn registry_address() -> &'static str {
    &CLUSTER[2]
}

/// Runs a script in the node's network, where pods and Services can be reached. Its arguments start at `$0`.
fn run_on_node(script: &str, arguments: &[&str]) -> String {
    Output::of(Command::new(TEST_CLUSTER).args(["exec", "sh", "-c", script]).args(arguments)).ok()
}

/// Puts kubectl, helm and kustomize on a sandbox's `PATH`.
pub fn link_programs(sandbox: &Sandbox) {
    let programs = programs_folder();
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

/// What [`Cluster::objects`] lists once [`MANIFESTS`] are deployed.
const USUAL_OBJECTS: [&str; 3] = ["deployment/api", "service/api", "configmap/api"];

/// An object that a bad release adds.
const EXTRA: &str = "#- k8s/extra.yaml\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: extra}}\n";

/// The service `api`, whose manifests are the folder `k8s`.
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

/// The pipeline `ship`, which deploys `api` to `live` at each push. `stage` is more keys of its stage, in flow style.
fn pipeline(stage: &str) -> String {
    format!("#- ship.yaml\npipeline:\n  on: push\n  stages:\n    - {{service: api, environment: live, {stage}}}\n")
}

/// An empty ConfigMap, in a file of its own in `k8s`.
fn config_map(name: &str) -> String {
    format!("#- k8s/{name}.yaml\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}\n")
}

/// Starts to deploy `api` with these manifests alone, and does not wait. It suits the tests that need no pods.
fn with_only(manifests: &str) -> (Cluster, Daemon) {
    let cluster = Cluster::new();
    cluster.commit(&[manifests, &service("1", "one"), &pipeline("")].concat());
    let daemon = cluster.serve(&[]);
    (cluster, daemon)
}

/// A sandbox that can reach the test cluster, and a namespace there. Dropping it deletes the namespace.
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
        link_programs(&cluster);
        // A test may change belay's copy in `home`, and still act as the admin.
        let kubeconfig = admin_kubeconfig();
        cluster.shell_in("", &format!("mkdir -p home/.kube; cp '{kubeconfig}' admin; cp admin home/.kube/config"));
        cluster.write(&cluster.environment("", ""));
        cluster
    }

    /// As [`Self::new`], with Helm 3 in place of Helm 4.
    fn with_helm_3() -> Self {
        let cluster = Self::new();
        cluster.shell_in("", &format!("ln -sf '{}/../../helm3/bin/helm' bin/helm", programs_folder()));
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

    /// The environment `live`. Takes more keys for it and for its infrastructure, in flow style.
    fn environment(&self, keys: &str, infrastructure_keys: &str) -> String {
        let infrastructure = format!("{{namespace: {}, {infrastructure_keys}}}", self.namespace);
        format!("#- live.yaml\nenvironment: {{name: live, infrastructures: [{infrastructure}], {keys}}}\n")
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

    /// Reads an object such as `deployment/api`, with its managed fields.
    #[track_caller]
    fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.admin(&format!("kubectl get {object} -o json --show-managed-fields"))).unwrap()
    }

    /// Lists objects as `kind/name`, without targets' summaries and what Kubernetes puts in every namespace.
    fn objects(&self) -> Vec<String> {
        let names =
            self.admin("kubectl get deployments,services,configmaps,serviceaccounts -l '!belay/summary' -o name");
        let is_default = |name: &str| name.ends_with("/default") || name.ends_with("/kube-root-ca.crt");
        names.lines().filter(|name| !is_default(name)).map(|name| name.replace(".apps", "")).collect()
    }

    /// Asks a Service many times, and returns two lines: the tags that it has served, and the greetings.
    ///
    /// Different answers are sorted and joined with `|`.
    fn answers(&self, service: &str) -> Vec<String> {
        let service = self.get(&format!("service/{service}"));
        let address = service["spec"]["clusterIP"].as_str().unwrap();
        let script = r#"
            ask() { printf 'GET %s HTTP/1.0\r\n\r\n' "$1" | socat -t 10 - "TCP:$0:80,connect-timeout=1" | tail -n 1; }
            for path in / /config/greeting; do
                for _ in $(seq 24); do echo "$(ask $path)"; done | sort -u | paste -sd '|'
            done"#;
        run_on_node(script, &[address]).lines().map(str::to_owned).collect()
    }

    /// Waits until every answer is `expected`, such as `1 one`, or `1|2 one|two` for a mix.
    #[track_caller]
    fn service_serves(&self, service: &str, expected: &str) {
        wait_for(&format!("{service} to serve {expected}"), || {
            (self.answers(service).join(" ") == expected).then_some(())
        });
    }

    /// As [`Self::service_serves`], for the Service `api`.
    #[track_caller]
    fn serves(&self, expected: &str) {
        self.service_serves("api", expected);
    }

    fn last_run_id(&self) -> String {
        self.json(&["runs"])[0]["id"].to_string()
    }

    fn last_run(&self) -> Value {
        self.json(&["show", &self.last_run_id()])
    }

    fn last_log(&self) -> String {
        self.belay(&["logs", &self.last_run_id()]).stdout
    }

    /// Commits, waits for the run to end as `status`, and returns its first job's note.
    #[track_caller]
    fn ends(&self, fixture: &str, status: &str) -> String {
        self.commit(fixture);
        self.has_ended(status)
    }

    /// Waits for the last commit's run to end as `status`, and returns its first job's note.
    #[track_caller]
    fn has_ended(&self, status: &str) -> String {
        self.settle();
        let run = self.last_run();
        assert_eq!(run["status"], status, "{}", self.last_log());
        assert_eq!(run["commit"], self.shell("git rev-parse HEAD"), "the commit started no run");
        run["jobs"][0]["note"].as_str().unwrap_or_default().to_owned()
    }

    /// As [`Self::ends`], and checks that the note has each of `parts`.
    #[track_caller]
    fn fails(&self, fixture: &str, status: &str, parts: &[&str]) {
        let note = self.ends(fixture, status);
        for part in parts {
            assert_has(&note, part);
        }
    }

    /// Waits until the first target is known to have no drift, and returns the status that says so.
    fn wait_for_no_drift(&self) -> Value {
        self.wait_for_status("it to be in sync", |status| status["targets"][0]["sync"] == "synced")
    }

    /// Waits until the log of the last commit's run has a text.
    fn wait_for_log(&self, text: &str) {
        let commit = self.shell("git rev-parse HEAD");
        let is_there = || self.json(&["runs"])[0]["commit"] == commit && self.last_log().contains(text);
        wait_for(&format!("`{text}` in the log"), || is_there().then_some(()));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = Output::of(self.command("sh").args(["-c", "tail -n 40 ../state/logs/*/*"]));
            eprintln!("{}", logs.stdout);
        }
        let delete = format!("kubectl --kubeconfig admin delete namespace {} --wait=false", self.namespace);
        Output::of(self.command("sh").args(["-c", &delete]).current_dir(self.path("")));
    }
}
