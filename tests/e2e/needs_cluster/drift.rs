//! Noticing and healing what is changed by hand.

use serde_json::{Value, json};

use super::{Cluster, EXTRA, MANIFESTS, pipeline, service};
use crate::notifications::rules;
use crate::receiver::Receiver;
use crate::support::{assert_has, column, list};

const OFTEN: [&str; 2] = ["--drift-interval", "200ms"];

impl Cluster {
    /// Waits until the target has this `sync` and so many drifted fields, and returns it.
    fn wait_for_sync(&self, sync: &str, fields: usize) -> Value {
        let holds = |status: &Value| {
            let target = &status["targets"][0];
            target["sync"] == sync && list(&target["drift"]).len() == fields
        };
        self.wait_for_status(sync, holds)["targets"][0].take()
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn hand_edits_are_noticed_and_healed_unless_it_is_paused_or_frozen() {
    let (cluster, daemon) = Cluster::serving("steps: [{uses: k8sRollingDeployStep}, {run: test $GREETING != bad}]");
    daemon.stop();
    let _daemon = cluster.serve(&OFTEN);

    // Neither a rollback nor a restart of the pods is drift.
    cluster.ends(&service("2", "bad"), "rolled-back");
    cluster.admin("kubectl rollout restart deployment/api");
    cluster.wait_for_sync("synced", 0);

    cluster.admin(
        "kubectl set image deployment/api app=demo:3; kubectl label service api by=hand; kubectl delete configmap api",
    );
    let drift = cluster.wait_for_sync("out-of-sync", 3)["drift"].take();
    let image = list(&drift).iter().find(|field| field["object"] == "Deployment/api").unwrap();
    assert_eq!(image["field"], "spec.template.spec.containers[app].image");
    assert_eq!(image["expected"], "demo:1");
    assert_eq!(image["actual"], "demo:3");
    let shown = cluster.belay(&["status"]).ok();
    for part in ["out-of-sync", "ConfigMap/api is missing", "Service/api metadata.labels.by is \"hand\", not unset"] {
        assert_has(&shown, part);
    }
    assert_has(
        &cluster.belay(&["diff", "api", "live", "--exit-code"]).failed(),
        "-      - image: demo:3\n+      - image: demo:2",
    );

    // Healing waits for the pause, and then for the freeze.
    cluster.belay(&["pause", "api"]).ok();
    cluster.belay(&["freeze"]).ok();
    cluster.deploy(&cluster.environment("drift: heal", ""));
    let wait_for_reason = |why: &str| {
        cluster.wait_for_status(why, |status| status["targets"][0]["sync_detail"].to_string().contains(why))
    };
    wait_for_reason("it is paused");
    cluster.belay(&["resume", "api"]).ok();
    cluster.admin("kubectl scale deployment/api --replicas 1");
    cluster.wait_for_sync("out-of-sync", 4);
    wait_for_reason("the freeze by admin");
    assert_eq!(cluster.statuses().len(), 2);

    cluster.belay(&["unfreeze"]).ok();
    assert_eq!(cluster.wait_for_sync("synced", 0)["state"], "held");
    cluster.serves("1 one");
    assert_eq!(column(&cluster.json(&["runs"]), "trigger"), ["push", "push", "heal"]);
    assert_eq!(cluster.get("service/api")["metadata"]["labels"], json!(null));

    cluster.deploy(&cluster.environment("drift: ignore", ""));
    cluster.wait_for_sync("unknown", 0);
}

#[test]
#[ignore = "needs the test cluster"]
fn an_adopted_release_is_compared_and_restored_from_its_commit() {
    let cluster = Cluster::new();
    let steps = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: test $GREETING != bad}]");
    cluster.commit(&[MANIFESTS, EXTRA, &service("1", "one"), &steps].concat());
    cluster.admin("kubectl create namespace $NAMESPACE; belay render api | sed /config-hash/d | kubectl apply -f -");
    let _daemon = cluster.serve(&[&OFTEN[..], &["--adopt"]].concat());
    cluster.wait_for_sync("synced", 0);

    cluster.shell("rm k8s/extra.yaml");
    cluster.ends(&service("2", "bad"), "rolled-back");
    cluster.serves("1 one");
    cluster.wait_for_sync("synced", 0);

    // The object that left Git is pruned, although belay never applied it.
    cluster.ends(&service("2", "two"), "succeeded");
    assert_eq!(cluster.objects().len(), 3);
}

#[test]
#[ignore = "needs the test cluster"]
fn drift_is_told_once_even_across_a_restart_and_health_follows_the_pods() {
    let (cluster, daemon) = Cluster::serving("");
    let receiver = Receiver::start();
    cluster.deploy(&rules(&receiver, &["name: pager, uses: pagerduty, on: drift, with: {key: k, url: URL}"]));
    daemon.stop();
    let daemon = cluster.serve(&OFTEN);
    assert_eq!(cluster.wait_for_sync("synced", 0)["health"], "healthy");

    cluster.admin("kubectl set image deployment/api app=demo:crash");
    assert_eq!(receiver.wait("/", 1)[0].json["payload"]["summary"], "api in live has drifted from release 1 (1)");
    let status = cluster.wait_for_status("bad health", |status| status["targets"][0]["health"] == "degraded");
    assert_has(status["targets"][0]["health_detail"].as_str().unwrap(), "Deployment/api: ");

    // The next daemon finds the same drift, and its first message is that it has gone.
    cluster.drain();
    daemon.stop();
    let _daemon = cluster.serve(&OFTEN);
    cluster.wait_for_sync("out-of-sync", 1);
    cluster.admin("kubectl set image deployment/api app=demo:1");
    assert_eq!(receiver.wait("/", 2)[1].json["event_action"], "resolve");
    cluster.wait_for_status("good health", |status| status["targets"][0]["health"] == "healthy");
}
