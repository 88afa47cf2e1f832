//! When a rollout is healthy, has failed, or is only waiting.

use std::ops::Deref;

use super::{Cluster, MANIFESTS, config_map, pipeline, service};
use crate::delegates::{Site, delegate_token};
use crate::support::{Output, assert_has, list, wait_for};

const OFTEN: [&str; 2] = ["--drift-interval", "200ms"];

/// A cluster with the kind `Db`, in a group of the test's own. The test plays its operator.
struct WithKind {
    cluster: Cluster,
    group: String,
}

impl Deref for WithKind {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl WithKind {
    fn new() -> Self {
        let cluster = Cluster::new();
        let group = format!("{}.example.test", cluster.namespace);
        Self { cluster, group }
    }

    /// The definition of the kind, as the file `path`.
    fn definition(&self, path: &str) -> String {
        let group = &self.group;
        format!(
            "#- {path}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: dbs.{group}}}
spec:
  group: {group}
  names: {{kind: Db, plural: dbs}}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {{status: {{}}}}
      schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}
"
        )
    }

    /// The one `Db`, as the file `path`.
    fn db(&self, path: &str, size: u32) -> String {
        format!(
            "#- {path}\n{{apiVersion: {}/v1, kind: Db, metadata: {{name: db}}, spec: {{size: {size}}}}}\n",
            self.group
        )
    }

    fn health_check(&self, rule: &str) -> String {
        format!("#- checks.yaml\nhealth_check: {{group: {}, kind: Db, {rule}}}\n", self.group)
    }

    /// Writes the status of the `Db`, once it has this size.
    fn report(&self, size: u32, status: &str) {
        let db = format!("dbs.{} db", self.group);
        let read = format!("kubectl get {db} -o jsonpath={{.spec.size}} 2>/dev/null || true");
        wait_for("the Db to be applied", || (self.admin(&read) == size.to_string()).then_some(()));
        let patch = format!(r#"[{{"op": "add", "path": "/status", "value": {status}}}]"#);
        self.admin(&format!("kubectl patch {db} --subresource status --type json -p '{patch}'"));
    }

    /// Waits until a service's target has this health, and returns what is said of it.
    fn wait_for_health(&self, service: &str, health: &str) -> String {
        wait_for(&format!("{service} to be {health}"), || {
            let status = self.json(&["status"]);
            let target = list(&status["targets"]).iter().find(|target| {
                target["service"] == service && target["sync"] == "synced" && target["health"] == health
            })?;
            Some(target["health_detail"].as_str().unwrap_or_default().to_owned())
        })
    }
}

impl Drop for WithKind {
    fn drop(&mut self) {
        let delete = format!("kubectl --kubeconfig admin delete crd dbs.{} --wait=false", self.group);
        let mut command = self.command("sh");
        Output::of(command.args(["-c", &delete]).current_dir(self.path("")));
    }
}

/// A Deployment `NAME` of one pod. `pod` and `container` are more keys, in flow style.
fn deployment(path: &str, name: &str, pod: &str, container: &str) -> String {
    format!(
        "#- {path}
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}}}
spec:
  strategy: {{rollingUpdate: {{maxSurge: 0, maxUnavailable: 1}}}}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec: {{containers: [{{name: app, image: 'demo:1', {container}}}], {pod}}}
"
    )
}

const STOPS_QUICKLY: &str = "terminationGracePeriodSeconds: 1";
const READY: &str = r#"{"conditions": [{"type": "Ready", "status": "True"}]}"#;
const UNREADY: &str = r#"{"conditions": [{"type": "Ready", "status": "False", "message": "no disk"}]}"#;

#[test]
#[ignore = "needs the test cluster"]
fn an_operator_then_its_custom_resource_then_an_app_become_ready_in_that_order() {
    let cluster = WithKind::new();
    let entities = "#- ship.yaml
service: {name: operator, manifests: [operator]}
---
service: {name: db, manifests: [db]}
---
service: {name: app, manifests: [k8s]}
---
pipeline: {on: push, stages: [{service: {sequential: true, items: [operator, db, app]}, environment: live}]}
";
    let operator =
        [cluster.definition("operator/crd.yaml"), deployment("operator/pod.yaml", "operator", STOPS_QUICKLY, "")];
    cluster.commit(&[entities, &operator.concat(), &cluster.db("db/db.yaml", 1), &config_map("app")].concat());
    let _daemon = cluster.serve(&OFTEN);

    cluster.wait_for_log("waiting for Db/db: no controller has written its status yet");
    assert_eq!(cluster.get("deployment/operator")["status"]["availableReplicas"], 1);
    cluster.report(1, r#"{"phase": "Provisioning"}"#);
    cluster.wait_for_log("waiting for Db/db: `phase` is Provisioning");
    assert_eq!(cluster.objects(), ["deployment/operator"]);
    cluster.report(1, READY);
    cluster.has_ended("succeeded");
    assert_eq!(cluster.objects(), ["deployment/operator", "configmap/app"]);

    // Once it is live, its health follows its status.
    cluster.wait_for_health("db", "healthy");
    cluster.report(1, UNREADY);
    assert_eq!(cluster.wait_for_health("db", "degraded"), "Db/db: `Ready` is False: no disk");
    cluster.report(1, r#"{"phase": "Marinating"}"#);
    assert_has(&cluster.wait_for_health("db", "unknown"), "nothing in its status says whether it is ready");
    assert_has(&cluster.belay(&["status"]).ok(), "health unknown: db");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_custom_resource_that_has_failed_is_rolled_back_and_its_message_shows_no_secret() {
    let cluster = WithKind::new();
    let first = [cluster.definition("k8s/crd.yaml"), cluster.db("k8s/db.yaml", 1), service("1", "one"), pipeline("")];
    let login =
        "#- k8s/login.yaml\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {key: open-sesame}}\n";
    cluster.commit(&(first.concat() + login));
    let _daemon = cluster.serve(&OFTEN);
    cluster.report(1, r#"{"observedGeneration": 1, "phase": "Running"}"#);
    cluster.has_ended("succeeded");

    cluster.commit(&cluster.db("k8s/db.yaml", 2));
    cluster.report(2, r#"{"observedGeneration": 2, "phase": "Degraded", "message": "too large"}"#);
    cluster.report(1, r#"{"observedGeneration": 3, "phase": "Running"}"#);
    assert_has(&cluster.has_ended("rolled-back"), "Db/db has failed: `phase` is Degraded: too large");

    cluster.report(1, r#"{"phase": "Failed", "message": "open-sesame is the wrong key"}"#);
    let detail = cluster.wait_for_health("api", "degraded");
    assert!(detail.ends_with("is the wrong key") && !detail.contains("sesame"), "{detail}");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_custom_resource_without_a_controller_is_waited_for_once_and_never_called_healthy() {
    let cluster = WithKind::new();
    let first = [cluster.definition("k8s/crd.yaml"), cluster.db("k8s/db.yaml", 1), service("1", "one"), pipeline("")];
    cluster.commit(&first.concat());
    let _daemon = cluster.serve(&OFTEN);
    cluster.has_ended("succeeded");
    assert_has(&cluster.last_log(), "the health of Db/db is unknown: no controller has written its status in 1m");
    assert_eq!(cluster.wait_for_health("api", "unknown"), "Db/db: it has no status");

    cluster.ends(&cluster.db("k8s/db.yaml", 2), "succeeded");
    assert_has(&cluster.last_log(), "the health of Db/db is unknown: it has no status");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_slow_rollout_is_left_to_finish() {
    // The new pod cannot be scheduled until the old one, which ignores SIGTERM, has been killed.
    let slow = |version: &str| {
        let one_to_a_node = "{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: api}}}";
        let pod = format!(
            "terminationGracePeriodSeconds: 22,
            affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{one_to_a_node}]}}}}"
        );
        let container = format!(r#"command: [sh, -c, 'trap "" TERM; sleep 999', '{version}']"#);
        deployment("k8s/app.yaml", "api", &pod, &container)
    };
    let cluster = Cluster::new();
    cluster.commit(&[slow("one"), service("1", "one"), pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.ends(&slow("two"), "succeeded");
    assert_has(&cluster.last_log(), "didn't match pod anti-affinity rules");
    // The old pod has ended, but the kubelet may not have deleted it yet.
    let running = "kubectl get pods --field-selector status.phase=Running";
    assert_eq!(cluster.admin(&format!("{running} -o jsonpath='{{.items[*].spec.containers[0].command[3]}}'")), "two");
}

#[test]
#[ignore = "needs the test cluster"]
fn pods_may_wait_for_a_secret_or_crash_while_a_custom_resource_of_their_step_is_not_ready() {
    let cluster = WithKind::new();
    let volume = format!("{STOPS_QUICKLY}, volumes: [{{name: tls, secret: {{secretName: tls}}}}]");
    let mounting = deployment("k8s/app.yaml", "api", &volume, "volumeMounts: [{name: tls, mountPath: /tls}]");
    let first = [cluster.definition("k8s/crd.yaml"), cluster.db("k8s/db.yaml", 1), mounting, stopping_thrice("worker")];
    cluster.commit(&[first.concat(), service("1", "one"), pipeline("")].concat());
    let _daemon = cluster.serve(&[]);

    cluster.report(1, UNREADY);
    cluster.wait_for_log("Deployment/api is given time, as");
    cluster.wait_for_log("is not ready: is in a crash loop");

    cluster.admin("kubectl create secret generic tls --from-literal=key=value");
    cluster.report(1, READY);
    cluster.has_ended("succeeded");
}

/// Its pod stops three times, as if a database were not up yet, and then runs.
fn stopping_thrice(name: &str) -> String {
    let container = "volumeMounts: [{name: runs, mountPath: /runs}],
        command: [sh, -c, 'echo >> /runs/all; [ $(wc -l < /runs/all) -gt 3 ] && touch /tmp/up && sleep 999'],
        readinessProbe: {exec: {command: [test, -e, /tmp/up]}, periodSeconds: 1}";
    let pod = format!("{STOPS_QUICKLY}, volumes: [{{name: runs, emptyDir: {{}}}}]");
    deployment(&format!("k8s/{name}.yaml"), name, &pod, container)
}

#[test]
#[ignore = "needs the test cluster"]
fn fail_fast_allows_more_restarts_or_sets_no_limit() {
    let cluster = Cluster::new();
    let patient = pipeline("steps: [{uses: k8sRollingDeployStep, with: {fail_fast: {restarts: 3}}}]");
    cluster.commit(&[stopping_thrice("api"), service("1", "one"), patient].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    assert_eq!(
        cluster.admin("kubectl get pods -o jsonpath='{.items[*].status.containerStatuses[*].restartCount}'"),
        "3"
    );

    let lacking = deployment("k8s/worker.yaml", "worker", STOPS_QUICKLY, "envFrom: [{secretRef: {name: late}}]");
    cluster.commit(&[lacking, pipeline("steps: [{uses: k8sRollingDeployStep, fail_fast: false}]")].concat());
    cluster.wait_for_log("Deployment/worker is given time, as the step has `fail_fast: false`");
    cluster.admin("kubectl create secret generic late --from-literal=KEY=value");
    cluster.has_ended("succeeded");
}

#[test]
#[ignore = "needs the test cluster"]
fn two_crash_loops_do_not_excuse_each_other() {
    let cluster = Cluster::new();
    let crashing = |name: &str| deployment(&format!("k8s/{name}.yaml"), name, STOPS_QUICKLY, "command: ['false']");
    let hasty = pipeline("steps: [{uses: k8sRollingDeployStep, with: {fail_fast: {restarts: 1}}}]");
    cluster.commit(&[crashing("one"), crashing("two"), service("1", "one"), hasty].concat());
    let _daemon = cluster.serve(&[]);
    assert_has(&cluster.has_ended("failed"), "is in a crash loop");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollout_waits_for_quota() {
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE; kubectl create quota pods --hard=pods=1");
    // A quota holds only once its controller has seen it.
    cluster.admin("kubectl wait quota/pods --for 'jsonpath={.status.used.pods}=0' --timeout 120s");
    cluster.commit(&[MANIFESTS, &service("1", "one"), &pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.wait_for_log("waiting for Deployment/api: it waits for quota: pods");
    cluster.admin("kubectl delete quota pods");
    cluster.has_ended("succeeded");
    cluster.serves("1 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_health_check_judges_deployments_and_live_releases_and_editing_it_deploys_nothing() {
    let cluster = WithKind::new();
    let check = cluster.health_check("healthy: status.mood == 'glad', failed: status.mood == 'sad'");
    let first = [cluster.definition("k8s/crd.yaml"), cluster.db("k8s/db.yaml", 1), check];
    cluster.commit(&[first.concat(), service("1", "one"), pipeline("")].concat());
    let _daemon = cluster.serve(&OFTEN);
    cluster.report(1, READY);
    cluster.wait_for_log("its health check wants `status.mood == 'glad'`, and `mood` is not set");
    cluster.report(1, r#"{"mood": "glad"}"#);
    cluster.has_ended("succeeded");
    cluster.wait_for_health("api", "healthy");

    cluster.deploy(&cluster.health_check("healthy: status.mood == 'merry', failed: status.mood == 'sad'"));
    assert_has(&cluster.wait_for_health("api", "degraded"), "wants `status.mood == 'merry'`");
    assert_eq!(cluster.statuses(), ["succeeded"]);

    // The rollback goes by the new check too.
    cluster.commit(&cluster.db("k8s/db.yaml", 2));
    cluster.report(2, r#"{"observedGeneration": 2, "mood": "sad"}"#);
    cluster.report(1, r#"{"observedGeneration": 3, "mood": "merry"}"#);
    assert_has(&cluster.has_ended("rolled-back"), "Db/db has failed: its health check says so");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_health_check_of_a_built_in_kind_reaches_a_delegate() {
    let cluster = Cluster::new();
    let site = Site::new();
    let check = "#- checks.yaml\nhealth_check: {group: core, kind: ConfigMap, failed: metadata.name == 'bad'}\n";
    let environment = cluster.environment("", "delegate: eu");
    cluster.commit(&[check, &config_map("bad"), &service("1", "one"), &pipeline(""), &environment].concat());
    let _daemon = site.serve(&cluster, &[]);
    let mut delegate = site.command(&cluster, "first", &delegate_token(&cluster, "first", "eu"));
    let _delegate = cluster.spawn(delegate.env("KUBECONFIG", cluster.text("admin")));
    assert_has(&cluster.has_ended("failed"), "ConfigMap/bad has failed: its health check says so");
}
