//! Server-side apply, ownership and pruning.

use super::{Cluster, EXTRA, MANIFESTS, config_map, pipeline, service, with_only};
use crate::notifications::rules;
use crate::receiver::Receiver;
use crate::support::{BELAY, assert_has, list};

#[test]
#[ignore = "needs the test cluster"]
fn an_invalid_manifest_changes_nothing_and_is_named_with_its_field() {
    let misspelt = MANIFESTS.replace("periodSeconds", "periodSecs");
    let (cluster, _daemon) = with_only(&misspelt);
    assert_has(&cluster.has_ended("failed"), "k8s/app.yaml:14: Deployment/api: spec.template.spec.containers");
    assert_eq!(cluster.admin("kubectl get namespace $NAMESPACE --ignore-not-found"), "");

    cluster.ends(MANIFESTS, "succeeded");
    let versions =
        || cluster.admin("kubectl get configmap/api service/api -o 'jsonpath={.items[*].metadata.resourceVersion}'");
    let versions_before = versions();
    let objects_before = cluster.objects();
    let cases = [
        (misspelt, "readinessProbe.periodSecs: field not declared in schema"),
        (
            MANIFESTS.replace("port: 80,", "port: 80000,"),
            "k8s/app.yaml:23: Service/api: spec.ports[0].port: Invalid value: 80000",
        ),
        (MANIFESTS.replace("{app: api}", "{app: other}"), "k8s/app.yaml:6: Deployment/api: spec.selector"),
        (MANIFESTS.replace("name: app", "name: [app"), "k8s/app.yaml:13:"),
        (MANIFESTS.replace("apps/v1", "apps/v9"), "k8s/app.yaml:2: Deployment/api: the cluster has no kind"),
    ];
    for (manifests, expected) in cases {
        let release = [&manifests, EXTRA, &service("2", "two")].concat();
        cluster.fails(&release, "failed", &[expected, "nothing was changed"]);
        assert_eq!(versions(), versions_before);
        assert_eq!(cluster.objects(), objects_before);
    }
    cluster.serves("1 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn it_takes_over_from_kubectl_and_leaves_an_autoscalers_replicas() {
    let cluster = Cluster::new();
    let by_hand = MANIFESTS.replace("- name: app", "- name: app\n          env: [{name: OLD, value: x}]");
    cluster.write(&[by_hand, service("1", "one"), pipeline("")].concat());
    cluster.admin("kubectl create namespace $NAMESPACE; belay render api | kubectl apply -f -");
    let autoscaler = "#- k8s/hpa.yaml
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: api},
 spec: {minReplicas: 3, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}}}\n";
    cluster.commit(&[MANIFESTS, autoscaler].concat());
    let _daemon = cluster.serve(&["--drift-interval", "200ms"]);
    cluster.has_ended("succeeded");
    let deployment = cluster.get("deployment/api").to_string();
    assert!(!deployment.contains("OLD") && !deployment.contains("kubectl"), "{deployment}");

    // The autoscaler's count outlasts a release, the field's removal from Git, and a rollback.
    cluster.admin("kubectl wait deployment/api --for 'jsonpath={.spec.replicas}=3' --timeout 120s");
    let replicas = || cluster.get("deployment/api")["spec"]["replicas"].clone();
    cluster.ends(&service("2", "two"), "succeeded");
    assert_eq!(replicas(), 3);
    cluster.wait_for_no_drift();
    cluster.ends(&MANIFESTS.replace("  replicas:", "  # replicas:"), "succeeded");
    assert_eq!(replicas(), 3);
    cluster.belay(&["rollback", "api", "live", "--to", "1", "--wait"]).ok();
    assert_eq!(replicas(), 3);
    cluster.serves("1 one");

    // Without the autoscaler, Git's count holds again.
    cluster.belay(&["resume", "api"]).ok();
    cluster.shell("rm k8s/hpa.yaml");
    let fixed_replicas = MANIFESTS.replace("${{ serviceVariables.REPLICAS }}", "4");
    cluster.ends(&[fixed_replicas, service("3", "two")].concat(), "succeeded");
    assert_eq!(replicas(), 4);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_crd_and_its_object_ship_in_one_commit() {
    let (cluster, _daemon) = with_only(&config_map("kept"));
    cluster.has_ended("succeeded");
    let group = format!("{}.belay.invalid", cluster.namespace);
    let both = |fields: &str, spec: &str| {
        format!(
            "#- k8s/a-widget.yaml
{{apiVersion: {group}/v1, kind: Widget, metadata: {{name: first}}, spec: {spec}}}
#- k8s/z-definition.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: widgets.{group}}}
spec:
  group: {group}
  scope: Namespaced
  names: {{kind: Widget, plural: widgets}}
  versions:
    - {{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object, properties: {{spec: {{type: object, properties: {fields}}}}}}}}}}}
"
        )
    };

    // The object is found to be invalid only once its definition is applied, so that is undone.
    cluster.fails(
        &both("{size: {type: integer}}", "{size: large}"),
        "rolled-back",
        &["k8s/a-widget.yaml:1: Widget/first: spec.size"],
    );
    let wait_until_gone = format!("kubectl wait --for delete crd/widgets.{group} --timeout 120s");
    cluster.admin(&wait_until_gone);

    cluster.ends(&both("{size: {type: integer}}", "{size: 1}"), "succeeded");
    cluster.ends(&both("{size: {type: integer}, colour: {type: string}}", "{size: 1, colour: red}"), "succeeded");
    assert_eq!(cluster.get(&format!("widgets.{group}/first"))["spec"]["colour"], "red");

    cluster.shell("rm k8s/*-*.yaml");
    cluster.ends("", "succeeded");
    cluster.admin(&wait_until_gone);
}

#[test]
#[ignore = "needs the test cluster"]
fn an_empty_render_or_a_mass_deletion_waits_for_a_person() {
    let (cluster, _daemon) = with_only(&["a", "b", "c", "d", "e"].map(config_map).concat());
    cluster.has_ended("succeeded");
    cluster.admin("kubectl create configmap foreign; kubectl annotate configmap foreign belay/target=api/live/default");

    cluster.shell("git rm -rq k8s");
    cluster.push("");
    let question = cluster.last_run()["approvals"][0]["message"].to_string();
    assert_has(&question, "render nothing, so it would delete 5 of 5 objects: ConfigMap/a");
    cluster.shell("git revert --no-edit HEAD");
    cluster.settle();
    assert_eq!(cluster.statuses(), ["succeeded", "superseded"]);

    cluster.shell("git rm -q k8s/[bcde].yaml");
    cluster.push("");
    cluster.belay(&["reject", "3"]).ok();
    assert_has(&cluster.has_ended("failed"), "nothing was changed");
    assert_eq!(cluster.objects().len(), 6);

    // One object now asks to be kept, and another is no longer the one that belay made.
    cluster.admin("kubectl annotate configmap d belay/prune=false");
    cluster.admin("kubectl get configmap e -o yaml | kubectl replace --force -f -");
    cluster.belay(&["retry", "3"]).ok();
    cluster.rest();
    cluster.belay(&["approve", "4"]).ok();
    cluster.has_ended("succeeded");
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/d", "configmap/e", "configmap/foreign"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn two_targets_cannot_have_one_object_but_one_that_moves_is_handed_over() {
    let (cluster, _daemon) = with_only(&["a", "moving"].map(config_map).concat());
    cluster.has_ended("succeeded");
    let uid = cluster.get("configmap/moving")["metadata"]["uid"].clone();

    let web =
        "#- web.yaml\nservice: {name: web, manifests: [web]}\n".to_owned() + &config_map("b").replace("k8s/", "web/");
    let in_order = |services: &str| {
        pipeline("").replace("service: api", &format!("service: {{sequential: true, items: [{services}]}}"))
    };
    let copy = config_map("moving").replace("k8s/", "web/");
    cluster.fails(
        &[web, copy, in_order("api, web")].concat(),
        "failed",
        &["web/moving.yaml:1: ConfigMap/moving belongs to the target api/live/default"],
    );

    // The old owner goes first, and then the new one does.
    let to_web = "git rm -q k8s/moving.yaml; echo '#' >> web/b.yaml";
    let to_api = "git mv web/moving.yaml k8s";
    for (script, owner) in [(to_web, "web"), (to_api, "api")] {
        cluster.shell(script);
        cluster.ends("", "succeeded");
        let metadata = &cluster.get("configmap/moving")["metadata"];
        assert_eq!(metadata["uid"], uid);
        assert_eq!(metadata["annotations"]["belay/target"], format!("{owner}/live/default"));
    }

    cluster.shell("git rm -rq web web.yaml");
    cluster.deploy(&pipeline(""));
    assert_eq!(cluster.objects().len(), 3);
    cluster.belay(&["remove", "web", "--wait"]).ok();
    assert_eq!(cluster.objects(), ["configmap/a", "configmap/moving"]);
    assert_eq!(list(&cluster.json(&["status"])["targets"]).len(), 1);
}

#[test]
#[ignore = "needs the test cluster"]
fn an_immutable_field_is_named_and_recreating_is_opt_in() {
    let job = |annotations: &str| {
        format!(
            "#- k8s/job.yaml
apiVersion: batch/v1
kind: Job
metadata: {{name: migrate, annotations: {{{annotations}}}}}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{{name: job, image: '${{{{ artifacts.primary.image }}}}', args: [sh, -c, 'echo $0 said; test $0 != bad', '${{{{ serviceVariables.GREETING }}}}']}}]
"
        )
    };
    let claim = "#- k8s/claim.yaml
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, annotations: {harness.io/direct-apply: 'true'}},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}\n";
    let (cluster, _daemon) = with_only(&[&job(""), claim].concat());
    cluster.has_ended("succeeded");

    cluster.write(&service("2", "two"));
    assert_has(&cluster.admin("belay diff 2>&1 || true"), "spec.template: field is immutable");
    cluster.fails(
        &service("2", "two"),
        "failed",
        &["k8s/job.yaml:6: Job/migrate: spec.template: field is immutable", "belay/recreate"],
    );

    cluster.shell("rm k8s/claim.yaml");
    cluster.ends(&job("belay/recreate: 'true'"), "succeeded");
    assert_has(&cluster.last_log(), "PersistentVolumeClaim/data kept, as it may hold data");
    assert_eq!(cluster.admin("kubectl logs job/migrate"), "two said");

    cluster.write(&service("2", "bad"));
    assert_has(&cluster.admin("belay diff 2>&1 || true"), "- bad");
    cluster.fails(&service("2", "bad"), "rolled-back", &["Job/migrate has failed", "bad said"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn secrets_reach_the_cluster_and_nothing_else() {
    let manifests = |extra: &str| {
        format!(
            "#- k8s/secret.yaml
apiVersion: v1
kind: Secret
metadata: {{name: api}}
stringData: {{token: '${{{{ secrets.token }}}}', literal: written-in-git{extra}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{name: api}}
data: {{url: 'db://app:${{{{ secrets.token }}}}@db'}}
"
        )
    };
    let cluster = Cluster::new();
    let steps = pipeline(
        "steps: [{uses: k8sDiffStep}, {uses: k8sApplyStep, with: {print_manifests: true}}, {run: test $GREETING != bad}]",
    );
    let receiver = Receiver::start();
    let rule = rules(&receiver, &["name: all, uses: webhook, on: all, with: {url: 'URL/all'}"]);
    cluster.commit(&[manifests(""), service("1", "one"), steps, rule].concat());
    // This leaves a copy of the value in the last-applied annotation.
    cluster.admin("kubectl create namespace $NAMESPACE");
    cluster.admin("kubectl create secret generic api --from-literal token=earlier-dummy-value --dry-run=client -o json | kubectl apply -f -");

    let serve = |token| {
        let mut command = cluster.command(BELAY);
        command.env("BELAY_SECRET_TOKEN", token).args(["serve", "--repo", ".", "--drift-interval", "200ms"]);
        cluster.start(&mut command)
    };
    let daemon = serve("first-dummy-value");
    cluster.has_ended("succeeded");
    daemon.stop();

    let _daemon = serve("second-dummy-value");
    cluster.ends(&[manifests("-too"), service("1", "bad")].concat(), "rolled-back");
    assert_has(&cluster.last_log(), "+  url: \"*** (after)\"");
    assert_eq!(cluster.get("configmap/api")["data"]["url"], "db://app:second-dummy-value@db");
    cluster.fails(
        &manifests(", pin: 31415926"),
        "failed",
        &["k8s/secret.yaml:1:1: Secret/api: `stringData.pin` must be text"],
    );

    cluster.admin(r#"kubectl patch secret api -p '{"stringData": {"token": "third-dummy-value"}}'"#);
    let status = cluster.wait_for_status("drift", |status| status["targets"][0]["sync"] == "out-of-sync");
    assert_eq!(status["targets"][0]["drift"][0]["field"], "data.token");

    // The file `shown` gathers what commands print and what notifications say.
    cluster.write(&manifests("-still"));
    cluster.admin(
        "for command in 'status --json' status diff 'render api' plan; do belay $command || true; done > ../shown 2>&1",
    );
    assert_has(&cluster.read("shown"), "+  literal: \"*** (after)\"");
    cluster.drain();
    let notified: String = receiver.under("/all").into_iter().map(|request| request.text).collect();
    assert_has(&notified, "must be text");
    std::fs::write(cluster.path("shown"), cluster.read("shown") + &notified).unwrap();

    // Lists the files that have one of the texts, as it is or in base64.
    let search = |texts: &str, places: &str| {
        let forms = format!("for text in {texts}; do echo $text; printf $text | base64 | cut -c-16; done");
        cluster.shell_in("", &format!("{{ {forms}; }} | grep -rlFf - {places} || true"))
    };
    assert_eq!(search("first-dummy-value second-dummy-value third-dummy-value", "state shown daemon.log"), "");
    assert_eq!(search("written-in-git 31415926 earlier-dummy-value", "state/logs state/releases shown daemon.log"), "");
}
