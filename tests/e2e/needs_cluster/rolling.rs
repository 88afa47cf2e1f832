//! Rolling deployments, and the ways in which pods fail.

use super::{Cluster, EXTRA, MANIFESTS, USUAL_OBJECTS, pipeline, service};
use crate::support::assert_has;

#[test]
#[ignore = "needs the test cluster"]
fn a_stage_without_steps_rolls_out_an_image_and_then_configuration_alone() {
    let (cluster, _daemon) = Cluster::serving("");
    cluster.ends(&[&service("2", "one"), EXTRA].concat(), "succeeded");
    cluster.serves("2 one");

    // A change to the ConfigMap alone replaces the pods, and so makes a third ReplicaSet.
    cluster.shell("rm k8s/extra.yaml");
    cluster.ends(&service("2", "two"), "succeeded");
    cluster.serves("2 two");
    assert_eq!(cluster.admin("kubectl get replicasets -o name").lines().count(), 3);
    assert_eq!(cluster.objects(), USUAL_OBJECTS);

    cluster.deploy("#- notes.txt\nNo script could read this.");
    assert_eq!(cluster.statuses().len(), 3);

    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    cluster.serves("2 one");
    assert!(cluster.objects().contains(&"serviceaccount/extra".to_owned()));
}

/// Deploys `bad` and one more object over a good release, and checks that all of it is undone.
fn assert_rolled_back(bad: &str, parts: &[&str]) {
    let (cluster, _daemon) = Cluster::serving("");
    cluster.fails(&[bad, EXTRA].concat(), "rolled-back", parts);
    assert_eq!(cluster.get("configmap/api")["data"]["greeting"], "one");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);
    let status = &cluster.get("deployment/api")["status"];
    assert_eq!([&status["replicas"], &status["updatedReplicas"], &status["availableReplicas"]], [2, 2, 2]);
    cluster.serves("1 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_crash_loop_is_rolled_back_with_the_pods_last_words() {
    assert_rolled_back(&service("crash", "bad"), &["is in a crash loop", "BackOff", "demo crashed"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_crash_loop_without_a_probe_is_not_taken_for_ready() {
    let unprobed = MANIFESTS.replace("readinessProbe", "# readinessProbe");
    assert_rolled_back(&[unprobed, service("crash", "bad")].concat(), &["is in a crash loop"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_missing_image_is_rolled_back() {
    assert_rolled_back(&service("missing", "bad"), &["cannot pull its image", "demo:missing"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_that_is_never_ready_is_rolled_back_when_its_step_times_out() {
    // The script holds the timed step back until the pod has something to tell, however slow the node is.
    let steps = "steps: [{uses: k8sRollingDeployStep, with: {skip_steady_state_check: true}},
        'until kubectl get events | grep \"statuscode: 404\"; do sleep 0.5; done',
        {uses: k8sSteadyStateCheckStep, with: {workload: Deployment/api}, timeout: 5s}]";
    let bad = [service("unready", "bad"), pipeline(steps)].concat();
    assert_rolled_back(&bad, &["timed out after 5s", "Readiness probe failed", "demo unready starting"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_progress_deadline_fails_its_own_rollout_and_not_the_rollback() {
    let hasty = MANIFESTS.replace("  selector: {matchLabels", "  progressDeadlineSeconds: 5\n  selector: {matchLabels");
    assert_rolled_back(&[hasty, service("unready", "bad")].concat(), &["ProgressDeadlineExceeded"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn bad_configuration_is_rolled_back() {
    let lacking = MANIFESTS.replace("- name: app", "- name: app\n          envFrom: [{secretRef: {name: absent}}]");
    assert_rolled_back(&lacking, &["CreateContainerConfigError", "secret \"absent\" not found"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_that_cannot_be_scheduled_is_rolled_back() {
    let choosy = MANIFESTS.replace("      containers:", "      nodeSelector: {disk: none}\n      containers:");
    assert_rolled_back(&choosy, &["cannot be scheduled", "FailedScheduling"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn nothing_is_pruned_until_the_last_test_has_passed() {
    let test = "steps: [{uses: k8sRollingDeployStep}, {run: 'kubectl get sa extra; test $GREETING != bad'}]";
    let cluster = Cluster::new();
    cluster.commit(&[MANIFESTS, EXTRA, &service("1", "one"), &pipeline(test)].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    let uid = cluster.get("serviceaccount/extra")["metadata"]["uid"].clone();

    cluster.shell("rm k8s/extra.yaml");
    cluster.fails(&service("2", "bad"), "rolled-back", &["exited with status 1"]);
    assert_eq!(cluster.get("serviceaccount/extra")["metadata"]["uid"], uid);
    cluster.serves("1 one");

    cluster.ends(&service("2", "two"), "succeeded");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_stateful_set_is_freed_from_its_broken_pod_from_the_first_deployment_on() {
    // The greeting stays, as the kubelet may take a minute to update a ConfigMap in the pod that is never replaced.
    let cluster = Cluster::new();
    let stateful = MANIFESTS.replace("kind: Deployment", "kind: StatefulSet");
    let hasty = pipeline("steps: [{uses: k8sRollingDeployStep, with: {steady_state_timeout: 4s}}]");
    cluster.commit(&[&stateful, EXTRA, &service("unready", "one"), &hasty].concat());
    let _daemon = cluster.serve(&[]);
    assert_has(&cluster.has_ended("failed"), "nothing to restore");

    cluster.shell("rm k8s/extra.yaml");
    cluster.ends(&[service("1", "one"), pipeline("")].concat(), "succeeded");
    assert_eq!(cluster.objects(), USUAL_OBJECTS[1..]);

    cluster.fails(
        &[service("unready", "one"), hasty].concat(),
        "rolled-back",
        &["StatefulSet/api is not ready after 4s"],
    );
    cluster.serves("1 one");
}
