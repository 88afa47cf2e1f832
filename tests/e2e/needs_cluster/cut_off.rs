//! What kubectl or Helm has made is taken over, and the state is lost in the middle of a rollout.

use std::fs;

use serde_json::Value;

use super::versions::{DEPLOYMENT, project};
use super::{Cluster, config_map};
use crate::support::*;

const UNKNOWN_ORIGINAL: &str = "is left as it is, as what was there before belay changed it is not known";

/// Has kubectl deploy version 2, with another `minReadySeconds` than Git has.
fn made_by_kubectl() -> Cluster {
    let cluster = Cluster::new();
    cluster.commit(&project(""));
    cluster.admin(
        r#"kubectl create namespace $NAMESPACE
        sed 's/replicas: .*/replicas: 0/; s/minReadySeconds: 1/minReadySeconds: 2/; s/image: .*/image: demo:2/' k8s/api.yaml |
            kubectl apply -f -"#,
    );
    cluster.shell_in("", "git init -q --bare record.git");
    cluster
}

/// Has Helm install version 2 of the chart that Git has, and then gives the chart one more object.
fn made_by_helm() -> Cluster {
    let cluster = Cluster::new();
    let template = DEPLOYMENT
        .replace("k8s/api.yaml", "k8s/templates/api.yaml")
        .replace(
            r#"${{ artifacts.primary.tag == "unready" ? 1 : 0 }}"#,
            r#"{{ ternary 1 0 (eq .Values.tag "unready") }}"#,
        )
        .replace("${{ artifacts.primary.image }}", "demo:{{ .Values.tag }}");
    let entities = project("").replace(DEPLOYMENT, "").replace("[k8s]", "[k8s, {type: values, paths: [values.yaml]}]");
    let chart = "#- k8s/Chart.yaml\n{apiVersion: v2, name: shop, version: 1.0.0}\n";
    cluster.commit(&[&entities, &template, chart, "#- values.yaml\ntag: ${{ artifacts.primary.tag }}\n"].concat());
    cluster.admin("helm install api k8s --create-namespace --set-string tag=2");
    cluster.commit(&config_map("added").replace("k8s/", "k8s/templates/"));
    cluster.shell_in("", "git init -q --bare record.git");
    cluster
}

/// Helm keeps the revision to go back to, whether or not the record has the objects as they were found.
fn check_that_helms_release_is_given_back(cluster: &Cluster, options: &[&str]) {
    let log = rebuild_and_cancel(cluster, options, "waiting for Deployment/api");
    assert_has(&log, "the Helm release `api` is as it was at revision 1");
    assert!(!log.contains(UNKNOWN_ORIGINAL), "{log}");
    assert_eq!(cluster.image_of_api(), "demo:2");
    assert_eq!(cluster.objects(), ["deployment/api"]);
    assert_has(&cluster.admin("helm history api --max 1"), "Rollback to 1");
    assert_eq!(cluster.get("deployment/api")["metadata"]["annotations"]["belay/target"], Value::Null);
}

fn wait_until_originals_are_recorded(cluster: &Cluster) {
    let files = || cluster.shell_in("record.git", "git ls-tree -r --name-only belay/record");
    wait_until("the record to have the original", || {
        files().contains("release-1.tar.gz.enc") && files().contains("kind-")
    });
}

fn kill_and_lose_state(cluster: &Cluster, daemon: Daemon) {
    drop(daemon);
    fs::remove_dir_all(cluster.path("state")).unwrap();
}

/// Rebuilds the state from the record, and cancels the rollout that then starts again. Returns that run's log.
///
/// `once_applied` is what the log says before the rollout waits.
fn rebuild_and_cancel(cluster: &Cluster, options: &[&str], once_applied: &str) -> String {
    let _daemon = cluster.serve(options);
    wait_until("the run", || !cluster.json(&["runs"])[0].is_null());
    wait_until("the rollout to start again", || cluster.last_log().contains(once_applied));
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
    cluster.start_endless_rollout();
    wait_until_originals_are_recorded(&cluster);
    kill_and_lose_state(&cluster, daemon);

    assert_has(
        &rebuild_and_cancel(&cluster, &options, "Deployment/api unchanged"),
        "Deployment/api is as it was before release 1 took it over",
    );
    assert_eq!(cluster.image_of_api(), "demo:2");
}

#[test]
#[ignore = "needs the test cluster"]
fn without_one_a_half_deployed_object_does_not_pass_for_the_original() {
    let cluster = made_by_kubectl();
    let options = ["--adopt", "--record", &cluster.text("record.git")];
    let daemon = cluster.serve_in_doubt(&options);
    cluster.start_endless_rollout();
    kill_and_lose_state(&cluster, daemon);
    // The record alone must be enough to tell.
    cluster.admin("kubectl delete configmaps -l belay/summary");

    let log = rebuild_and_cancel(&cluster, &options, "Deployment/api unchanged");
    assert_has(&log, &format!("Deployment/api {UNKNOWN_ORIGINAL}"));
    assert!(!log.contains("as it was before"), "{log}");
    assert_eq!(cluster.image_of_api(), "demo:unready");
}

#[test]
#[ignore = "needs the test cluster"]
fn with_an_age_key_a_helm_release_is_given_back_after_a_rebuild() {
    let cluster = made_by_helm();
    let options = ["--adopt", "--record", &cluster.text("record.git"), "--age-key", &cluster.text("age.key")];
    let daemon = cluster.serve_in_doubt(&options);
    cluster.start_endless_rollout();
    cluster.wait_for_log("waiting for Deployment/api");
    wait_until_originals_are_recorded(&cluster);
    kill_and_lose_state(&cluster, daemon);
    check_that_helms_release_is_given_back(&cluster, &options);
}

#[test]
#[ignore = "needs the test cluster"]
fn without_one_a_helm_release_is_given_back_by_its_own_history() {
    let cluster = made_by_helm();
    let options = ["--adopt", "--record", &cluster.text("record.git")];
    let daemon = cluster.serve_in_doubt(&options);
    cluster.start_endless_rollout();
    cluster.wait_for_log("waiting for Deployment/api");
    kill_and_lose_state(&cluster, daemon);
    check_that_helms_release_is_given_back(&cluster, &options);
}

#[test]
#[ignore = "needs the test cluster"]
fn without_a_record_a_rollback_restores_the_live_release_and_deletes_nothing_that_was_taken_over() {
    let cluster = Cluster::new();
    cluster.commit(&project("").replace("  on: push\n", ""));
    let daemon = cluster.serve(&[]);
    cluster.settle();
    cluster.belay(&["run", "release", "--wait"]).ok();
    cluster.admin("kubectl create configmap theirs");
    cluster.deploy(&config_map("theirs"));
    cluster.start_endless_rollout();
    kill_and_lose_state(&cluster, daemon);

    let _daemon = cluster.serve_in_doubt(&[]);
    assert_has(&cluster.first_detail(), "`belay rollback api live --to 1` restores release 1 (1)");
    let report = cluster.belay(&["rollback", "api", "live", "--to", "1", "--wait"]).ok();
    assert_has(&report, &format!("ConfigMap/theirs {UNKNOWN_ORIGINAL}"));
    assert_eq!(cluster.image_of_api(), "demo:1");
    assert_eq!(cluster.objects(), ["deployment/api", "configmap/theirs"]);
    assert_eq!(targets(&cluster.settle()), ["api live paused 1"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_status_names_what_keeps_a_target_from_being_adopted() {
    let cluster = made_by_kubectl();
    let _daemon = cluster.serve_in_doubt(&["--adopt"]);
    assert_has_all(
        &cluster.first_detail(),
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
