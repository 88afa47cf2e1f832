//! What kubectl has made is taken over, and the state is lost in the middle of a rollout.

use std::fs;

use super::{Cluster, config_map};
use crate::support::*;

/// The version `unready` never finishes its rollout. The others need no pod.
const PROJECT: &str = r#"#- deploy.yaml
service:
  name: api
  artifacts: {primary: {image: demo, tag: "${{ inputs.version }}"}}
  manifests: [k8s]
---
pipeline:
  name: release
  on: push
  inputs: {version: {default: "1"}}
  stages: [{service: api, environment: live}]
#- k8s/api.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: ${{ artifacts.primary.tag == "unready" ? 1 : 0 }}
  minReadySeconds: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: ${{ artifacts.primary.image }}
          readinessProbe: {httpGet: {path: /healthz, port: 8080}, periodSeconds: 1}
"#;

const UNKNOWN_ORIGINAL: &str = "is left as it is, as what was there before belay changed it is not known";

/// Has kubectl deploy version 2, with another `minReadySeconds` than Git has.
fn made_by_kubectl() -> Cluster {
    let cluster = Cluster::new();
    cluster.commit(PROJECT);
    cluster.admin(
        r#"kubectl create namespace $NAMESPACE
        sed 's/replicas: .*/replicas: 0/; s/minReadySeconds: 1/minReadySeconds: 2/; s/image: .*/image: demo:2/' k8s/api.yaml |
            kubectl apply -f -"#,
    );
    cluster.shell_in("", "git init -q --bare record.git");
    cluster
}

fn image(cluster: &Cluster) -> String {
    let deployment = cluster.get("deployment/api");
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap().to_owned()
}

fn detail(cluster: &Cluster) -> String {
    cluster.settle()["targets"][0]["detail"].as_str().unwrap_or_default().to_owned()
}

fn start_endless_rollout(cluster: &Cluster) {
    cluster.belay(&["run", "release", "--input", "version=unready"]).ok();
    wait_until("the rollout", || image(cluster) == "demo:unready");
}

fn kill_and_lose_state(cluster: &Cluster, daemon: Daemon) {
    drop(daemon);
    fs::remove_dir_all(cluster.path("state")).unwrap();
}

/// Rebuilds the state from the record, and cancels the rollout that then starts again. Returns that run's log.
fn rebuild_and_cancel(cluster: &Cluster, options: &[&str]) -> String {
    let _daemon = cluster.serve(options);
    wait_until("the run", || !cluster.json(&["runs"])[0].is_null());
    wait_until("the rollout to start again", || cluster.last_log().contains("Deployment/api unchanged"));
    cluster.belay(&["cancel", &cluster.last_run_id()]).ok();
    cluster.settle();
    cluster.last_log()
}

#[test]
#[ignore = "needs the test cluster"]
fn with_an_age_key_what_was_taken_over_is_put_back_after_a_rebuild() {
    let cluster = made_by_kubectl();
    let options = ["--adopt", "--record", &cluster.text("record.git"), "--age-key", &cluster.text("age.key")];
    let daemon = cluster.serve_in_doubt(&options);
    start_endless_rollout(&cluster);
    let files = || cluster.shell_in("record.git", "git ls-tree -r --name-only belay/record");
    wait_until("the record to have the original", || files().contains("release-1-folder") && files().contains("kind-"));
    kill_and_lose_state(&cluster, daemon);

    assert_has(&rebuild_and_cancel(&cluster, &options), "Deployment/api is as it was before release 1 took it over");
    assert_eq!(image(&cluster), "demo:2");
}

#[test]
#[ignore = "needs the test cluster"]
fn without_one_a_half_deployed_object_does_not_pass_for_the_original() {
    let cluster = made_by_kubectl();
    let options = ["--adopt", "--record", &cluster.text("record.git")];
    let daemon = cluster.serve_in_doubt(&options);
    start_endless_rollout(&cluster);
    kill_and_lose_state(&cluster, daemon);
    // The record alone must be enough to tell.
    cluster.admin("kubectl delete configmaps -l belay/summary");

    let log = rebuild_and_cancel(&cluster, &options);
    assert_has(&log, &format!("Deployment/api {UNKNOWN_ORIGINAL}"));
    assert!(!log.contains("as it was before"), "{log}");
    assert_eq!(image(&cluster), "demo:unready");
}

#[test]
#[ignore = "needs the test cluster"]
fn without_a_record_a_rollback_restores_the_live_release_and_deletes_nothing_that_was_taken_over() {
    let cluster = Cluster::new();
    cluster.commit(&PROJECT.replace("  on: push\n", ""));
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.belay(&["run", "release", "--wait"]).ok();
    cluster.admin("kubectl create configmap theirs");
    cluster.deploy(&config_map("theirs"));
    start_endless_rollout(&cluster);
    kill_and_lose_state(&cluster, daemon);

    let _daemon = cluster.serve_in_doubt(&[]);
    assert_has(&detail(&cluster), "`belay rollback api live --to 1` restores release 1 (1)");
    let report = cluster.belay(&["rollback", "api", "live", "--to", "1", "--wait"]).ok();
    assert_has(&report, &format!("ConfigMap/theirs {UNKNOWN_ORIGINAL}"));
    assert_eq!(image(&cluster), "demo:1");
    assert_eq!(cluster.objects(), ["deployment/api", "configmap/theirs"]);
    assert_eq!(targets(&cluster.settle()), ["api live paused 1"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_status_names_what_keeps_a_target_from_being_adopted() {
    let cluster = made_by_kubectl();
    let _daemon = cluster.serve_in_doubt(&["--adopt"]);
    assert_has_all(
        &detail(&cluster),
        &[
            "it runs 2, but Deployment/api differs in `spec.minReadySeconds`",
            "deploy it with `belay run release --service api --env live --input version=VALUE`",
            "or make it agree with Git and then run `belay adopt api live --version 2`",
        ],
    );
    let adopt = || cluster.belay(&["adopt", "api", "live", "--version", "2"]);
    assert_has(&adopt().failed(), "make it agree with Git");
    cluster.admin(r#"kubectl patch deployment api -p '{"spec": {"minReadySeconds": 1}}'"#);
    assert_has(&adopt().ok(), "as belay has seen");
}
