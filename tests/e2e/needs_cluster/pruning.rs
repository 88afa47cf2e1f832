//! What is deleted, and when, where several steps, pipelines and releases have applied to one target.

use super::helm::charted;
use super::{Cluster, MANIFESTS, USUAL_OBJECTS, config_map, pipeline, service, with_only};
use crate::support::assert_has;

fn in_folder(folder: &str, name: &str) -> String {
    config_map(name).replace("k8s/", &format!("{folder}/"))
}

impl Cluster {
    /// Lists the objects on one line, with ConfigMaps by their names alone.
    fn config_maps(&self) -> String {
        self.objects().join(" ").replace("configmap/", "")
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn what_another_pipeline_applies_stays_until_that_pipeline_replaces_it_or_is_gone() {
    let (cluster, _daemon) = with_only(&config_map("a"));
    cluster.has_ended("succeeded");
    let by_hand = |folder: &str| {
        let steps = format!("steps: [{{uses: k8sRollingDeployStep, with: {{manifests: {folder}}}}}]");
        pipeline(&steps).replace("ship.yaml", "db.yaml").replace("  on: push\n", "")
    };
    cluster.deploy(&[by_hand("db"), in_folder("db", "db"), in_folder("db", "db-1")].concat());
    cluster.belay(&["run", "db", "--wait"]).ok();
    assert_eq!(cluster.config_maps(), "a db db-1");

    // The objects of `db` stay while that pipeline has changed without running, and while it is broken.
    cluster.shell("git mv db store; git rm -qf store/db-1.yaml k8s/a.yaml");
    cluster.ends(&[by_hand("store"), in_folder("store", "db-2"), config_map("b")].concat(), "succeeded");
    assert_eq!(cluster.config_maps(), "b db db-1");
    cluster.ends(&[by_hand("store").replace("stages", "stagse"), config_map("c")].concat(), "succeeded");
    assert_eq!(cluster.config_maps(), "b c db db-1");

    cluster.deploy(&by_hand("store"));
    cluster.belay(&["run", "db", "--wait"]).ok();
    assert_eq!(cluster.config_maps(), "b c db db-2");

    cluster.shell("git rm -q db.yaml");
    cluster.ends(&config_map("d"), "succeeded");
    assert_eq!(cluster.config_maps(), "b c d");
}

#[test]
#[ignore = "needs the test cluster"]
fn two_steps_that_render_one_folder_differently_keep_each_others_objects() {
    let config_map_of_side = |number| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: '${{{{ stage.variables.SIDE }}}}-{number}'}}}}\n---\n"
        )
    };
    let stage = |side| format!("{{env: {{SIDE: {side}}}}}");
    let steps = format!(
        "#- ship.yaml\npipeline: {{on: push, service: api, environment: live, stages: [{}, {}]}}\n",
        stage("a"),
        stage("b")
    );
    let cluster = Cluster::new();
    let up_to = |last: u32| "#- k8s/all.yaml\n".to_owned() + &(1..=last).map(config_map_of_side).collect::<String>();
    cluster.commit(&[up_to(4), service("1", "one"), steps].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.ends(&up_to(3), "succeeded");
    assert_eq!(cluster.config_maps(), "a-1 a-2 a-3 b-1 b-2 b-3");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_deletes_what_its_release_had_pruned_and_a_later_one_brought_back() {
    let (cluster, _daemon) = with_only(&[config_map("a"), config_map("b")].concat());
    cluster.has_ended("succeeded");
    cluster.shell("git rm -q k8s/b.yaml");
    cluster.ends("", "succeeded");

    // Release 2 has pruned `b`. A rollback brings it back, and so does the next commit.
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    cluster.belay(&["resume", "api", "live"]).ok();
    cluster.ends(&[config_map("b"), service("2", "one")].concat(), "succeeded");

    cluster.belay(&["rollback", "api", "live", "--to", "2", "--wait"]).ok();
    assert_eq!(cluster.config_maps(), "a");
}

#[test]
#[ignore = "needs the test cluster"]
fn an_autoscaler_that_is_leaving_goes_before_the_replicas_are_set() {
    let autoscaler = "#- k8s/scaler.yaml
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: api},
 spec: {minReplicas: 3, maxReplicas: 4, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}}}\n";
    let scaled = "until [ $(kubectl get deployment/api -o jsonpath={.spec.replicas}) = 3 ]; do sleep 0.2; done";
    let steps = format!(
        "steps: [{{uses: k8sRollingDeployStep}}, {{run: 'test $GREETING = one || {{ {scaled}; }}; test $GREETING != bad'}}]"
    );
    let (cluster, _daemon) = Cluster::serving(&steps);
    let assert_autoscaler_went_first = || {
        assert_eq!(cluster.get("deployment/api")["spec"]["replicas"], 2);
        let log = cluster.last_log();
        let deleted_at = log.find("HorizontalPodAutoscaler/api deleted").expect(&log);
        let configured_at = log.rfind("Deployment/api configured").expect(&log);
        assert!(deleted_at < configured_at, "{log}");
    };

    // It leaves in a rollback.
    cluster.ends(&[autoscaler, &service("1", "bad")].concat(), "rolled-back");
    assert_autoscaler_went_first();

    // It leaves Git.
    cluster.ends(&service("1", "two"), "succeeded");
    cluster.shell("git rm -q k8s/scaler.yaml");
    cluster.ends(&service("1", "one"), "succeeded");
    assert_autoscaler_went_first();
}

#[test]
#[ignore = "needs the test cluster"]
fn the_idle_colour_is_the_one_that_the_service_does_not_lead_to() {
    let (cluster, _daemon) = Cluster::serving("steps: [{uses: k8sBlueGreenDeployStrategy}]");

    // The Service now leads to green, although blue has the last good release.
    let left_standing =
        "steps: [{uses: k8sBlueGreenDeployStrategy}, {run: exit 1}], on-failure: {errors: all, action: fail}";
    cluster.ends(&[service("2", "two"), pipeline(left_standing)].concat(), "failed");

    let rolling = "steps: [{uses: k8sRollingDeployStep, with: {manifests: k8s}}, {run: 'note rolled; hold rolled'}]";
    cluster.commit(&[service("3", "three"), pipeline(rolling)].concat());
    cluster.wait_for_notes(1);
    assert_has(&cluster.last_log(), "Deployment/api-blue deleted");
    cluster.serves("2|3 three|two");
    cluster.open("rolled");
    cluster.has_ended("succeeded");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);
}

#[test]
#[ignore = "needs the test cluster"]
fn what_was_taken_over_is_given_back_before_the_restored_pods_need_it() {
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE; kubectl create configmap theirs --from-literal key=value");
    let variable = "env: [{name: KEY, valueFrom: {configMapKeyRef: {name: theirs, key: key}}}]\n          volumeMounts";
    let manifests = MANIFESTS
        .replace("volumeMounts", variable)
        .replace("  selector: {match", "  strategy: {type: Recreate}\n  selector: {match");
    cluster.commit(&[manifests, service("1", "one"), pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    // This release takes the ConfigMap over and drops the key, so no pod can start until it is back.
    let emptied = config_map("theirs").replace("}}\n", "}, data: {other: value}}\n");
    cluster.ends(&[emptied, service("2", "two")].concat(), "rolled-back");
    cluster.serves("1 one");
    let shown = cluster.belay(&["show", "2"]).stdout;
    assert!(shown.contains("CreateContainerConfigError") && !shown.contains("failed: failed"), "{shown}");
}

#[test]
#[ignore = "needs the test cluster"]
fn pods_restart_for_configuration_that_a_failed_helm_upgrade_left_in_place() {
    let (cluster, _daemon) =
        Cluster::serving_chart("steps: [{uses: helm-deploy}], on-failure: {errors: all, action: fail}");
    let hook = "#- k8s/templates/hook.yaml
{apiVersion: batch/v1, kind: Job, metadata: {name: hook, annotations: {helm.sh/hook: post-upgrade}},
 spec: {backoffLimit: 0, template: {spec: {restartPolicy: Never, containers: [{name: job, image: 'demo:crash'}]}}}}\n";
    cluster.ends(&[hook, &charted("1", "two")].concat(), "failed");

    // The ConfigMap is as this release wants it already, but the pods have not read it.
    cluster.shell("git rm -q k8s/templates/hook.yaml");
    cluster.ends("", "succeeded");
    assert_has(&cluster.last_log(), "Deployment/api restarted");
}
