//! The steps that do one thing each.

use axum::Router;
use axum::routing::get;

use super::{Cluster, EXTRA, USUAL_OBJECTS, pipeline, service};
use crate::support::{assert_has, list};

#[test]
#[ignore = "needs the test cluster"]
fn scaling_patching_and_deleting_are_part_of_a_release_and_roll_back() {
    let (cluster, _daemon) = Cluster::serving("");
    let steps = "steps: [
      {uses: k8sScaleStep, with: {workload: deploy/api, instances: 150, unit: percentage}},
      {uses: k8sPatchStep, with: {workload: Deployment/api, content: {spec: {template: {spec: {containers: [{name: app, image: 'demo:2', env: [{name: A, value: b}]}]}}}}}},
      {uses: k8sPatchStep, with: {resource: cm/api, strategy: json, patch: '[{op: add, path: /data/more, value: \"${{ service.name }}\"}]'}},
      {uses: k8sApplyStep, with: {manifests: [more/extra.yaml]}},
      {run: test $GREETING != bad}]";
    cluster.ends(&[pipeline(steps), EXTRA.replace("k8s/", "more/")].concat(), "succeeded");
    cluster.serves("2 one");
    let spec = || cluster.get("deployment/api")["spec"].take();
    let data = || cluster.get("configmap/api")["data"].take();
    let patched_spec = spec();
    let patched_data = data();
    let objects = cluster.objects();
    assert_eq!(patched_spec["replicas"], 3);
    assert_eq!(patched_data["more"], "api");
    assert_eq!(objects.len(), 4);
    cluster.wait_for_no_drift();

    let steps = "steps: [
      {uses: kubernetes-scale, with: {workload: Deployment/api, replicas: 1}},
      {uses: k8sPatchStep, with: {workload: Deployment/api, strategy: merge, content: 'spec: {minReadySeconds: 1}'}},
      {uses: k8sDeleteStep, with: {resources: [ServiceAccount/extra, '${{ infra.namespace }}/Service/api']}},
      {run: exit 1}]";
    cluster.ends(&pipeline(steps), "rolled-back");
    assert_eq!(spec(), patched_spec);
    assert_eq!(data(), patched_data);
    assert_eq!(cluster.objects(), objects);
    cluster.serves("2 one");

    let delete_all = pipeline("steps: [{uses: k8sDeleteStep, with: {select_delete_resources: release name}}]");
    cluster.ends(&delete_all, "succeeded");
    assert_eq!(cluster.objects(), [""; 0]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_restart_keeps_the_live_version_and_what_it_has_pinned() {
    let settings = "{apiVersion: v1, kind: ConfigMap, metadata: {name: vendor}}";
    let vendor = crate::receiver::serve(Router::new().route("/install.yaml", get(async move || settings)));
    let kustomization = format!("#- k8s/kustomization.yaml\nresources: [app.yaml, '{vendor}/install.yaml']\n");
    let restart = "#- restart.yaml
pipeline: {service: api, environment: live, stages: [{steps: [{uses: k8sRolloutStep, with: {command: restart}}]}]}";
    let (cluster, _daemon) = Cluster::serving("");
    cluster.ends(&[&kustomization, restart].concat(), "succeeded");
    let releases = || list(&cluster.json(&["history", "api", "live"])).to_vec();
    let pinned = releases()[0]["pinned"].clone();
    assert!(pinned.is_object());

    cluster.belay(&["run", "restart", "--wait"]).ok();
    assert_eq!(releases().len(), 3);
    assert_eq!(releases()[0]["pinned"], pinned);

    cluster.shell("rm ship.yaml");
    cluster.deploy(&service("2", "one"));
    assert_has(&cluster.belay(&["run", "restart", "--wait"]).ok(), "it makes no release");
    assert_eq!(cluster.json(&["status"])["targets"][0]["version"], "1");
    cluster.serves("1 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn steps_that_only_look_make_no_release_and_rollouts_are_steered() {
    let (cluster, _daemon) = Cluster::serving("");
    let look = "#- look.yaml
pipeline:
  service: api
  environment: live
  stages:
    - release: false
      steps:
        - action: {uses: manifest-download}
        - template: {uses: k8sDryRunStep}
        - template: {uses: k8sSteadyStateCheckStep@1.0, with: {workload: Deployment/api}}
        - {id: diff, uses: k8sDiffStep}
        - action: {uses: kubernetes-rolling-deploy, with: {dry-run: true}}
        - run: note ${{ steps.diff.outputs.exitValue }} $(echo ${{ steps.diff.outputs.manifestDiff }} | grep '^+ .*image')\n";
    cluster.deploy(look);
    cluster.belay(&["run", "look", "--wait"]).ok();

    // Git moves ahead of the cluster, and looking still changes nothing.
    cluster.shell("sed -i '/on: push/d' ship.yaml");
    cluster.deploy(&service("2", "one"));
    assert_has(&cluster.belay(&["run", "look", "--wait"]).ok(), "Deployment/api configured (dry run)");
    assert_eq!(cluster.journal(), ["0", "1 + - image: demo:2"]);
    assert_eq!(cluster.answers("api"), ["1", "one"]);

    let mut steps = vec!["{uses: k8sRollingDeployStep}".to_owned()];
    for command in ["undo", "pause", "resume", "restart", "history", "status"] {
        steps.push(format!("{{uses: k8sRolloutStep, with: {{command: {command}}}}}"));
    }
    cluster.ends(&pipeline(&format!("steps: [{}]", steps.join(", "))), "succeeded");
    assert_has(
        &cluster.last_log(),
        "revision 2: demo:2\nDeployment/api revision 3: demo:1\nDeployment/api revision 4: demo:1",
    );
    cluster.serves("1 one");
    cluster.wait_for_no_drift();
}

#[test]
#[ignore = "needs the test cluster"]
fn harnesss_own_rollback_steps_restore_the_last_release() {
    let swap = "{uses: k8sBlueGreenSwapServicesSelectorsStep, with: {stable_service: '${{ rollback.data.PLUGIN_STABLE_SERVICE }}'}}";
    let stage = |first: &str, rollback: &str| {
        format!("steps: [{{uses: {first}}}, {{run: test $GREETING != bad}}], rollback: [{rollback}]")
    };
    let (cluster, _daemon) =
        Cluster::serving(&stage("k8sRollingDeployStep", "{uses: k8sCanaryDeleteStep}, {uses: k8sRollingRollbackStep}"));
    cluster.ends(&service("2", "bad"), "rolled-back");
    cluster.serves("1 one");
    cluster.ends(&pipeline(&stage("k8sBlueGreenDeployStrategy", swap)), "rolled-back");
    cluster.serves("1 one");
    assert_eq!(cluster.objects(), USUAL_OBJECTS);

    cluster.ends(&[service("3", "three"), pipeline("")].concat(), "succeeded");
    cluster.ends(&pipeline("steps: [{uses: kubernetes-rollback}]"), "succeeded");
    cluster.serves("1 one");
}
