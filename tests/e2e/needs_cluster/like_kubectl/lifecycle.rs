//! Objects that change their version, are on their way out, or have names that belay must derive.

use super::{FREE_FORM, PROBE, SERVICE, V1, Widgets, deployment, file, object};
use crate::needs_cluster::{Cluster, pipeline};
use crate::support::assert_has;

#[test]
#[ignore = "needs the test cluster"]
fn objects_are_followed_into_another_version_of_their_kind_and_back() {
    let cluster = Cluster::new();
    let widgets = Widgets::new(&cluster);
    let all =
        || cluster.admin(&format!("kubectl get {} -o 'jsonpath={{.items[*].metadata.name}}'", widgets.resource()));
    let uid = |version: &str| cluster.get(&format!("widgets.{version}.{}/w", widgets.group))["metadata"]["uid"].take();
    let first = [
        widgets.definition(&["name: v1alpha1, served: true, storage: true"], FREE_FORM),
        widgets.widget("v1alpha1", "w", "{a: 1}"),
        widgets.widget("v1alpha1", "old", "{a: 1}"),
    ];
    let _daemon = cluster.deploy_first(&first.concat());
    let before = uid("v1alpha1");

    let second = [
        widgets.definition(&["name: v1alpha1, served: false, storage: false", V1], FREE_FORM),
        widgets.widget("v1", "w", "{a: 2}"),
    ];
    cluster.ends(&file(&second.concat()), "succeeded");
    assert_has(&cluster.last_log(), "Widget/w configured");
    cluster.shell_in("", "rm -rf home/.kube/cache");
    assert_eq!((all().as_str(), &uid("v1")), ("w", &before));

    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    assert_has(
        &cluster.last_run()["jobs"][0]["note"].to_string(),
        "keeps the version v1, as objects may be stored in it",
    );
    cluster.shell_in("", "rm -rf home/.kube/cache");
    assert_eq!((all().as_str(), &uid("v1alpha1")), ("old w", &before));
    cluster.wait_until_synced();
}

#[test]
#[ignore = "needs the test cluster"]
fn an_object_that_is_being_deleted_is_awaited_and_made_again() {
    is_awaited_and_made_again("");
    is_awaited_and_made_again("steps: [{uses: k8sRollingDeployStep, with: {skip_dry_run: true}}]");
}

fn is_awaited_and_made_again(stage: &str) {
    let cluster = Cluster::new();
    let both = [PROBE, &object("v1", "ConfigMap", "held", "data: {k: v}")].concat();
    let _daemon = cluster.deploy_first(&both);
    let set_finalizers = |list: &str| {
        let patch = format!(r#"{{"metadata": {{"finalizers": {list}}}}}"#);
        cluster.admin(&format!("kubectl patch configmap held --field-manager backup --type merge -p '{patch}'"));
    };
    set_finalizers(r#"["belay.invalid/backup"]"#);
    cluster.admin("kubectl delete configmap held --wait=false");
    assert_eq!(cluster.drift_beside_probe(), ["ConfigMap/held metadata.deletionTimestamp"]);
    cluster.ends(&file(PROBE), "succeeded");

    cluster.commit(&[file(&both), crate::needs_cluster::pipeline(stage)].concat());
    cluster.wait_for_log("waiting for ConfigMap/held to be deleted, held by the finalizer belay.invalid/backup");
    set_finalizers("null");
    cluster.has_ended("succeeded");
    let held = cluster.get("configmap/held");
    assert!(held["data"]["k"] == "v" && held["metadata"]["deletionTimestamp"].is_null(), "{held}");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_job_with_only_a_name_prefix_runs_whenever_it_changes() {
    let job = |word: &str| {
        let pod = format!("restartPolicy: Never, containers: [{{name: job, image: 'demo:1', args: [echo, {word}]}}]");
        object("batch/v1", "Job", "NAME", &format!("spec: {{template: {{spec: {{{pod}}}}}}}"))
            .replace("name: NAME", "generateName: migrate-")
    };
    let cluster = Cluster::new();
    let _daemon = cluster.deploy_first(&job("one"));
    let name = cluster.admin("kubectl get jobs -o name");
    assert_has(&name, "job.batch/migrate-");
    cluster.ends(&file(&[&job("one"), PROBE].concat()), "succeeded");
    assert_has(&cluster.last_log(), &format!("{} unchanged", name.replace("job.batch", "Job")));
    cluster.ends(&file(&[&job("two"), PROBE].concat()), "succeeded");
    assert_eq!(cluster.admin("kubectl get jobs -o name"), name);
    assert_eq!(cluster.get(&name)["spec"]["template"]["spec"]["containers"][0]["args"][1], "two");
}

#[test]
#[ignore = "needs the test cluster"]
fn the_longest_service_name_leaves_room_for_a_stage_service() {
    let name = "a".repeat(63);
    let service = object("v1", "Service", &name, "spec: {selector: {app: api}, ports: [{port: 80}]}");
    let cluster = Cluster::new();
    let manifests = |spec: &str| file(&(deployment(spec, "").replace("replicas: 0", "replicas: 1") + &service));
    cluster.commit(&[SERVICE, &pipeline("steps: [{uses: k8sBlueGreenDeployStrategy}]"), &manifests("")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    let services = cluster.admin("kubectl get services -o name");
    assert_eq!(services.lines().filter(|name| name.ends_with("-stage")).count(), 1, "{services}");
    cluster.ends(&manifests("revisionHistoryLimit: 1"), "succeeded");
    assert_eq!(cluster.admin("kubectl get services -o name"), services);
}
