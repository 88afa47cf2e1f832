//! The daemon is killed, or the API server goes out of reach, at the worst moments.

use rustix::process::Signal;

use super::helm::{chart, charted};
use super::link::Link;
use super::{Cluster, EXTRA, MANIFESTS, pipeline, service};
use crate::support::{Daemon, assert_has, kill, wait_for};

/// The pods of these manifests do not start until the Service `gate` answers.
pub fn gated(manifests: &str) -> String {
    let wait =
        "[{name: gate, image: 'demo:1', args: [sh, -c, 'until timeout 2 wget -qO- http://gate; do sleep 0.3; done']}]";
    manifests.replace("      containers:", &format!("      initContainers: {wait}\n      containers:"))
}

impl Cluster {
    /// Starts the Service `gate`, which pods and Jobs in these tests wait for.
    pub fn open_gate(&self) {
        self.wait_for_namespace_defaults();
        self.admin("kubectl run gate --image demo:1 --port 8080; kubectl expose pod gate --port 80 --target-port 8080");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollout_and_its_rollback_outlive_kill_9() {
    let (cluster, daemon) = Cluster::serving("");
    cluster.commit(&[gated(MANIFESTS), service("2", "two")].concat());
    cluster.wait_for_log("waiting for Deployment/api");
    drop(daemon);
    let daemon = cluster.serve(&[]);
    cluster.open_gate();
    cluster.has_ended("succeeded");
    cluster.serves("2 two");

    // With the gate closed again, it is the rollback that waits.
    cluster.admin("kubectl delete pod/gate service/gate --now");
    let failing = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: exit 1}]");
    cluster.commit(&[MANIFESTS, EXTRA, &service("3", "bad"), &failing].concat());
    cluster.wait_for_log("--- restore");
    drop(daemon);
    cluster.open_gate();
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("rolled-back");
    cluster.serves("2 two");
    assert!(!cluster.objects().contains(&"serviceaccount/extra".to_owned()));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_swap_that_is_killed_between_its_two_services_is_not_made_twice() {
    let steps = "steps: [{uses: k8sBlueGreenDeployStep}, {run: 'test $GREETING = one || { note; hold swap; }'}, {uses: kubernetes-blue-green-swap}]";
    let (cluster, daemon) = Cluster::serving(steps);
    cluster.commit(&service("2", "two"));
    cluster.wait_for_notes(1);

    // A webhook that nothing answers keeps the stage Service from changing, which belay takes for an outage.
    let namespace = &cluster.namespace;
    let webhook = format!(
        "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: {namespace}}},
          webhooks: [{{name: stall.belay.invalid, admissionReviewVersions: [v1], sideEffects: None, matchConditions: [{{name: stage,
          expression: \"request.namespace == '{namespace}' && request.name == 'api-stage'\"}}], clientConfig: {{service: {{namespace: {namespace}, name: absent}}}},
          rules: [{{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [services]}}]}}]}}"
    );
    std::fs::write(cluster.path("webhook.yaml"), format!("# A stall.\n{webhook}")).unwrap();
    cluster.admin("kubectl apply -f ../webhook.yaml");
    cluster.admin("while kubectl annotate service api-stage a=b --dry-run=server; do sleep 0.1; done");

    cluster.open("swap");
    cluster.wait_for_log("failed calling webhook");
    drop(daemon);
    cluster.serves("2 two");

    cluster.admin("kubectl delete -f ../webhook.yaml");
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.service_serves("api-stage", "1 one");
    assert_eq!(cluster.answers("api"), ["2", "two"]);
}

/// A hook that ends once the Service `gate` answers.
const SLOW_HOOK: &str = "#- k8s/templates/hook.yaml
{apiVersion: batch/v1, kind: Job, metadata: {name: hook, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}},
 spec: {template: {spec: {restartPolicy: Never, terminationGracePeriodSeconds: 1,
 containers: [{name: hook, image: 'demo:1', args: [sh, -c, 'until timeout 2 wget -qO- http://gate; do sleep 0.3; done']}]}}}}\n";

/// Returns the process id of the helm that is waiting for the hook.
fn helm_in_hook(cluster: &Cluster, daemon: &Daemon) -> String {
    wait_for("the hook", || cluster.admin("kubectl get pods -l job-name=hook -o name").contains("hook").then_some(()));
    // One of the daemon's other threads may end between the listing and the reading.
    cluster.shell(&format!("cat /proc/{}/task/*/children || true", daemon.child.id()))
}

#[test]
#[ignore = "needs the test cluster"]
fn a_helm_that_outlives_the_daemon_is_waited_for() {
    let (cluster, daemon) = Cluster::serving_chart("");
    cluster.commit(&[&charted("2", "two"), SLOW_HOOK].concat());
    helm_in_hook(&cluster, &daemon);
    drop(daemon);
    let _daemon = cluster.serve(&[]);
    assert_eq!(cluster.revisions(), ["deployed", "pending-upgrade"]);
    cluster.open_gate();
    cluster.has_ended("succeeded");
    assert_eq!(cluster.revisions(), ["superseded", "deployed"]);
    cluster.serves("2 two");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_revision_that_someone_else_left_pending_is_not_touched() {
    let (cluster, _daemon) = Cluster::serving_chart("");
    cluster.admin("helm create ../other; rm -r ../other/templates/*");
    cluster.write(&SLOW_HOOK.replace("k8s/", "../other/"));
    cluster.admin(
        "helm upgrade api ../other >/dev/null 2>&1 & until kubectl get job/hook; do sleep 0.2; done; kill -9 $!",
    );
    cluster.fails(
        &charted("2", "two"),
        "failed",
        &["is pending-upgrade, and belay did not start it", "helm rollback api"],
    );
    assert_eq!(cluster.revisions(), ["deployed", "pending-upgrade"]);
    cluster.serves("1 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_release_that_is_left_pending_recovers_in_an_install_an_upgrade_and_a_rollback() {
    let cluster = Cluster::new();
    cluster.write(&[&chart(), SLOW_HOOK, &pipeline("")].concat());
    for (tag, greeting, pending) in [("1", "one", "pending-install"), ("2", "two", "pending-upgrade")] {
        cluster.commit(&charted(tag, greeting));
        let daemon = cluster.serve(&[]);
        let helm = helm_in_hook(&cluster, &daemon);
        drop(daemon);
        kill(&helm, Signal::KILL);
        assert_eq!(cluster.revisions().last().unwrap(), pending);
        cluster.open_gate();
        let _daemon = cluster.serve(&[]);
        cluster.has_ended("succeeded");
        assert_has(&cluster.last_log(), &format!("which was left {pending}"));
        cluster.serves(&format!("{tag} {greeting}"));
        cluster.admin("kubectl delete pod/gate service/gate --now; kubectl delete job/hook --cascade=foreground");
    }

    // When only helm dies, the step fails and is rolled back.
    cluster.commit(&charted("3", "three"));
    let daemon = cluster.serve(&[]);
    kill(&helm_in_hook(&cluster, &daemon), Signal::KILL);
    cluster.has_ended("rolled-back");
    assert_eq!(cluster.revisions(), ["superseded", "superseded", "deployed"]);
    cluster.serves("2 two");
}

#[test]
#[ignore = "needs the test cluster"]
fn deployments_wait_for_an_api_server_that_is_out_of_reach() {
    let (cluster, daemon) = Cluster::serving("");
    daemon.stop();
    let link = Link::new(&cluster);
    let _daemon = cluster.serve(&["--drift-interval", "200ms"]);
    link.cut();
    let is_cut_off = |status: &serde_json::Value| {
        status["targets"][0]["sync_detail"].to_string().contains("cannot reach the cluster")
    };
    assert_eq!(cluster.wait_for_status("the outage", is_cut_off)["targets"][0]["sync"], "unknown");

    let hasty = pipeline("steps: [{uses: k8sRollingDeployStep, with: {apply_timeout: 1s}}]");
    cluster.fails(&hasty, "failed", &["cannot reach the cluster `test`", "nothing was changed"]);

    // It is cut before a rollout, and again in the middle of it.
    cluster.commit(&[gated(MANIFESTS), service("2", "two"), pipeline("")].concat());
    cluster.wait_for_log("trying again");
    link.mend();
    cluster.wait_for_log("waiting for Deployment/api");
    link.cut();
    cluster.open_gate();
    cluster.serves("2 two");
    assert_eq!(cluster.last_run()["status"], "running");
    link.mend();
    cluster.has_ended("succeeded");

    // It is cut before a rollback.
    let failing = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: 'note; hold test; exit 1'}]");
    cluster.commit(&[service("3", "bad"), failing].concat());
    cluster.wait_for_notes(1);
    link.cut();
    cluster.open("test");
    cluster.wait_for_log("trying again");
    link.mend();
    cluster.has_ended("rolled-back");
    cluster.serves("2 two");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_helm_upgrade_outlasts_an_outage() {
    let (cluster, daemon) = Cluster::serving_chart("");
    daemon.stop();
    let link = Link::new(&cluster);
    let daemon = cluster.serve(&[]);
    cluster.commit(&[&charted("2", "two"), SLOW_HOOK].concat());
    helm_in_hook(&cluster, &daemon);
    link.cut();
    cluster.open_gate();
    cluster.admin("kubectl wait job/hook --for condition=Complete --timeout 120s");
    assert_eq!(cluster.last_run()["status"], "running");
    link.mend();
    cluster.has_ended("succeeded");
    assert_eq!(cluster.revisions().last().unwrap(), "deployed");
    cluster.serves("2 two");
}
