//! Hooks and waves among the objects that belay applies itself.

use super::{Cluster, MANIFESTS, config_map, pipeline, service, with_only};
use crate::support::{assert_has, wait_for};

/// Takes the rest of its metadata, in flow style, and a script.
fn job(file: &str, metadata: &str, script: &str) -> String {
    format!(
        "#- k8s/{file}.yaml
apiVersion: batch/v1
kind: Job
metadata: {{{metadata}}}
spec:
  backoffLimit: 0
  template: {{spec: {{restartPolicy: Never, containers: [{{name: job, image: 'demo:1', args: [sh, -c, '{script}']}}]}}}}
"
    )
}

/// A ConfigMap that has the greeting of the release which last ran it.
fn marker(name: &str, annotations: &str) -> String {
    format!(
        "#- k8s/{name}.yaml
apiVersion: v1
kind: ConfigMap
metadata: {{name: {name}, annotations: {{{annotations}}}}}
data: {{greeting: '${{{{ serviceVariables.GREETING }}}}'}}
"
    )
}

impl Cluster {
    fn job_uids(&self) -> String {
        self.admin("kubectl get jobs -o 'jsonpath={.items[*].metadata.uid}'")
    }

    fn marked(&self, name: &str) -> String {
        self.admin(&format!("kubectl get configmap {name} --ignore-not-found -o 'jsonpath={{.data.greeting}}'"))
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pre_sync_job_ends_before_the_new_pods_start_and_runs_again_at_each_release() {
    let (cluster, daemon) = Cluster::serving("");
    let migration =
        |script| job("migrate", "generateName: migrate-, annotations: {argocd.argoproj.io/hook: PreSync}", script);
    let markers =
        [marker("after", "argocd.argoproj.io/hook: PostSync"), marker("failed", "argocd.argoproj.io/hook: SyncFail")];
    let gated = migration("until timeout 2 wget -qO- http://gate; do sleep 0.3; done");
    cluster.commit(&[gated, markers.concat(), service("2", "two")].concat());
    let first = wait_for("the Job", || Some(cluster.job_uids()).filter(|uids| !uids.is_empty()));
    cluster.wait_for_log("waiting for Job/migrate-");
    assert_eq!(cluster.get("deployment/api")["metadata"]["generation"], 1);
    assert_eq!(cluster.marked("api"), "one");

    drop(daemon);
    let _daemon = cluster.serve(&[]);
    cluster.open_gate();
    cluster.has_ended("succeeded");
    assert_eq!(cluster.job_uids(), first, "the restart ran it again");
    assert_eq!([cluster.marked("api"), cluster.marked("after"), cluster.marked("failed")], ["two", "two", ""]);

    cluster.ends(&service("2", "three"), "succeeded");
    assert_ne!(cluster.job_uids(), first);

    let failing = [migration("echo no such column; exit 1"), service("3", "four")].concat();
    cluster.fails(&failing, "rolled-back", &["the PreSync hook Job/migrate-", "no such column"]);
    assert_eq!(cluster.get("deployment/api")["spec"]["template"]["spec"]["containers"][0]["image"], "demo:2");
    assert_eq!([cluster.marked("after"), cluster.marked("failed")], ["three", "four"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn waves_bring_an_operator_then_its_resource_then_the_app() {
    let cluster = Cluster::new();
    let group = format!("{}.belay.invalid", cluster.namespace);
    let in_wave = |name: &str, wave: i32| {
        format!("metadata: {{name: {name}, annotations: {{argocd.argoproj.io/sync-wave: '{wave}'}}}}")
    };
    let deployment = MANIFESTS.split("---").next().unwrap().replace("configMap: {name: api}", "emptyDir: {}");
    let operator =
        deployment.replace("metadata: {name: api}", &in_wave("operator", -2)).replace("app: api", "app: operator");
    let database =
        format!("#- k8s/database.yaml\n{{apiVersion: {group}/v1, kind: Database, {}}}\n", in_wave("main", -1));
    cluster.commit(
        &[&operator.replace("k8s/app", "k8s/operator"), &database, MANIFESTS, &service("1", "one"), &pipeline("")]
            .concat(),
    );
    let _daemon = cluster.serve(&[]);

    // The test plays the operator, which brings its own CRD once it runs.
    cluster.wait_for_log("wave -2 is ready");
    cluster.admin(&format!(
        "echo '{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: databases.{group}}},
           spec: {{group: {group}, scope: Namespaced, names: {{kind: Database, plural: databases}}, versions: [{{name: v1, served: true,
           storage: true, subresources: {{status: {{}}}}, schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}' |
         sed '1i # The operator.' | kubectl apply -f -"
    ));
    cluster.wait_for_log("waiting for Database/main");
    assert_eq!(cluster.get("deployment/operator")["status"]["availableReplicas"], 2);
    assert_eq!(cluster.objects(), ["deployment/operator"]);
    let ready = r#"{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}"#;
    cluster.admin(&format!("kubectl patch databases.{group} main --subresource status --type merge -p '{ready}'"));
    cluster.has_ended("succeeded");
    assert_eq!(cluster.get("deployment/api")["status"]["availableReplicas"], 2);
    cluster.admin(&format!("kubectl delete crd databases.{group} --wait=false"));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_hook_runs_once_before_a_canary_and_is_never_pruned_until_its_target_is_removed() {
    let cluster = Cluster::new();
    let hooks = [
        marker("before", "argocd.argoproj.io/hook: PreSync"),
        marker("seed", "helm.sh/hook: post-install"),
        marker("skipped", "argocd.argoproj.io/hook: Skip"),
        marker("farewell", "helm.sh/hook: pre-delete"),
    ];
    let steps = pipeline("steps: [{uses: k8sCanaryDeployStrategy}]");
    cluster.commit(&[&hooks.concat(), MANIFESTS, &service("1", "one"), &steps].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    let log = cluster.last_log();
    assert_eq!(log.matches("running the PreSync hook").count(), 1, "{log}");
    assert!(log.find("running the PreSync hook") < log.find("Deployment/api-canary created"), "{log}");

    cluster.shell("git rm -q k8s/before.yaml");
    cluster.ends(&[service("1", "two"), pipeline("")].concat(), "succeeded");
    let marked = ["before", "seed", "skipped", "farewell"].map(|name| cluster.marked(name));
    assert_eq!(marked, ["one", "one", "", ""]);

    cluster.shell("git rm -q api.yaml ship.yaml");
    cluster.deploy("");
    cluster.belay(&["remove", "api", "--wait"]).ok();
    assert_has(&cluster.last_log(), "running the pre-delete hook ConfigMap/farewell");
    assert_eq!(cluster.objects(), ["configmap/before"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_hook_that_the_server_refuses_changes_nothing_and_one_alone_is_a_deployment() {
    let cluster = Cluster::new();
    let invalid = job("check", "name: check, annotations: {argocd.argoproj.io/hook: PostSync}", "true")
        .replace("backoffLimit", "backoff");
    cluster.admin("kubectl create namespace $NAMESPACE");
    cluster.commit(&[config_map("app"), invalid, service("1", "one"), pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    let note = cluster.has_ended("failed");
    ["k8s/check.yaml", "backoff", "nothing was changed"].iter().for_each(|part| assert_has(&note, part));

    cluster.shell("git rm -qr k8s");
    let pod = "#- k8s/task.yaml
{apiVersion: v1, kind: Pod, metadata: {name: task, annotations: {argocd.argoproj.io/hook: Sync}},
 spec: {restartPolicy: Never, containers: [{name: task, image: 'demo:1', args: [sleep, '5']}]}}";
    cluster.ends(pod, "succeeded");
    assert_eq!(cluster.get("pod/task")["status"]["phase"], "Succeeded");
}

/// A Deployment without pods that reads the ConfigMap `settings`.
const READER: &str = "#- k8s/reader.yaml
{apiVersion: apps/v1, kind: Deployment, metadata: {name: reader}, spec: {replicas: 0, selector: {matchLabels: {app: reader}},
 template: {metadata: {labels: {app: reader}}, spec: {containers: [{name: app, image: 'demo:1', envFrom: [{configMapRef: {name: settings}}]}]}}}}
";

#[test]
#[ignore = "needs the test cluster"]
fn configuration_that_a_hook_writes_restarts_its_pods_and_is_rolled_back() {
    let cluster = Cluster::new();
    let settings = marker("settings", "helm.sh/hook: 'pre-install,pre-upgrade'");
    let passing =
        marker("passing", "argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/hook-delete-policy: HookSucceeded");
    let later = marker("later", "argocd.argoproj.io/hook: PostSync");
    cluster.commit(&[READER, &settings, &passing, &later, &service("1", "one"), &pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    let log = cluster.last_log();
    assert!(log.find("running the PostSync hook") < log.find("ConfigMap/passing deleted"), "{log}");
    let pods = || cluster.get("deployment/reader")["spec"]["template"].clone();
    let first = pods();
    cluster.ends(&service("1", "two"), "succeeded");
    assert_ne!(pods(), first);
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    assert_eq!((pods(), cluster.marked("settings")), (first, "one".to_owned()));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_takeover_is_an_upgrade_and_a_chart_that_is_added_later_is_an_installation() {
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE; kubectl create configmap running");
    let hooks = [marker("install", "helm.sh/hook: pre-install"), marker("upgrade", "helm.sh/hook: pre-upgrade")];
    let first = "{uses: k8sApplyStep, with: {manifests: [k8s/new.yaml]}}";
    let steps = pipeline(&format!("steps: [{first}, {{uses: k8sRollingDeployStep}}]"));
    cluster.commit(&[config_map("running"), config_map("new"), hooks.concat(), service("1", "one"), steps].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    assert_eq!([cluster.marked("install"), cluster.marked("upgrade")], ["", "one"]);

    let chart = "#- chart/Chart.yaml\n{apiVersion: v2, name: shop, version: 1.0.0}\n#- chart/templates/all.yaml
{apiVersion: v1, kind: ConfigMap, metadata: {name: seed, annotations: {helm.sh/hook: post-install}}, data: {greeting: seeded}}
---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: shop}}\n";
    cluster.ends(&[chart, &service("1", "two").replace("[k8s]", "[k8s, chart]"), &pipeline("")].concat(), "succeeded");
    assert_eq!(["install", "upgrade", "seed"].map(|name| cluster.marked(name)), ["", "two", "seeded"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_failed_hooks_note_starts_with_its_cause() {
    let hook = |annotation: &str| {
        job("migrate", &format!("name: migrate, annotations: {{{annotation}}}"), "echo no such column; exit 3")
    };
    let presync = hook("argocd.argoproj.io/hook: PreSync");
    let (cluster, _daemon) = with_only(&[config_map("a"), presync.clone()].concat());
    let note = cluster.has_ended("failed");
    assert_has(&note, "failed: the PreSync hook Job/migrate exited with status 3: no such column; this was its first");
    assert_has(&cluster.last_log(), "events of migrate-");

    let late = presync.replace("backoffLimit: 0", "activeDeadlineSeconds: 1").replace("exit 3", "sleep 60");
    cluster.fails(&late, "failed", &["failed: the PreSync hook Job/migrate has failed: ", "deadline"]);

    cluster.shell("git rm -qr k8s");
    let templates = [config_map("a"), hook("helm.sh/hook: 'pre-install,pre-upgrade'")].concat();
    let chart = "#- k8s/Chart.yaml\n{apiVersion: v2, name: api, version: 1.0.0}\n";
    let cause = "failed: the hook Job/migrate exited with status 3: no such column; ";
    cluster.fails(&[chart, &templates.replace("k8s/", "k8s/templates/")].concat(), "failed", &[cause]);
}
