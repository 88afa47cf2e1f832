//! Fields that the server or a controller fills in.

use serde_json::json;

use super::{OFTEN, PROBE, SERVICE, deployment, file, object};
use crate::needs_cluster::{Cluster, pipeline};
use crate::support::assert_has;

#[test]
#[ignore = "needs the test cluster"]
fn a_blank_that_a_controller_fills_in_is_no_drift_and_is_not_erased() {
    let cluster = Cluster::new();
    let name = &cluster.namespace;
    // It has no rules, so nothing ever calls it.
    let webhook = format!(
        "webhooks: [{{name: v.belay.invalid, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Ignore,
          clientConfig: {{service: {{name: hook, namespace: {name}}}, caBundle: ''}}}}]"
    );
    let aggregated = "rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: NAME}}]}";
    let rule = "rules: [{apiGroups: [none.belay.invalid], resources: [things], verbs: [get]}]";
    let manifests = |version: &str| {
        let manifests = [
            object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, &webhook),
            object("rbac.authorization.k8s.io/v1", "ClusterRole", name, aggregated),
            object("rbac.authorization.k8s.io/v1", "ClusterRole", "NAME-part, labels: {part-of: NAME}", rule),
            object("v1", "Secret", "certificate", &format!("stringData: {{crt: '', version: '{version}'}}")),
            PROBE.to_owned(),
        ];
        manifests.concat().replace("NAME", name)
    };
    let _daemon = cluster.deploy_first(&manifests("1"));
    let _cleanup =
        Cleanup(&cluster, format!("validatingwebhookconfiguration/{name} clusterrole/{name} clusterrole/{name}-part"));
    cluster.admin(
        r#"kubectl patch validatingwebhookconfiguration $NAMESPACE --field-manager injector \
            -p '{"webhooks": [{"name": "v.belay.invalid", "clientConfig": {"caBundle": "ZHVtbXk="}}]}'
        kubectl patch secret certificate --field-manager issuer -p '{"data": {"crt": "ZHVtbXk="}}'
        kubectl wait clusterrole/$NAMESPACE --for 'jsonpath={.rules[0].verbs[0]}=get' --timeout 120s"#,
    );
    let assert_filled_in = || {
        let objects = "validatingwebhookconfiguration/$NAMESPACE secret/certificate clusterrole/$NAMESPACE";
        let values =
            cluster.admin(&format!("kubectl get {objects} -o 'jsonpath={{..caBundle}} {{..crt}} {{..verbs}}'"));
        assert_eq!(values, r#"ZHVtbXk= ZHVtbXk= ["get"]"#);
        assert_eq!(cluster.drift_beside_probe(), [""; 0]);
    };
    assert_filled_in();
    cluster.ends(&file(&manifests("2")), "succeeded");
    assert_has(&cluster.last_log(), &format!("ClusterRole/{name} unchanged"));
    assert_filled_in();
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    assert_filled_in();
}

struct Cleanup<'a>(&'a Cluster, String);

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        self.0.delete_later(&self.1);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn the_defaults_of_a_namespace_that_belay_made_earlier_are_no_drift() {
    let cluster = Cluster::new();
    let _daemon = cluster.deploy_first(PROBE);
    let namespace = object("v1", "Namespace", &format!("{}, labels: {{team: a}}", cluster.namespace), "");
    cluster.ends(&file(&[PROBE, &namespace].concat()), "succeeded");
    assert_eq!(cluster.drift_beside_probe(), [""; 0]);
    assert_has(&cluster.belay(&["diff"]).ok(), "no differences");
}

#[test]
#[ignore = "needs the test cluster"]
fn an_ignored_field_is_set_once_and_then_left_alone() {
    let cluster = Cluster::new();
    let manifests = |argument: &str| {
        let container = format!("args: [{argument}], resources: {{limits: {{cpu: 1}}}}");
        [&deployment("minReadySeconds: 1, revisionHistoryLimit: 1", &container), PROBE].concat()
    };
    let rules = "ignore_fields: [{kind: Deployment, name: api, path: 'spec.template.spec.containers[*].resources'},
        {kind: Deployment, name: another, path: spec.revisionHistoryLimit}]";
    let service = SERVICE.replace("[k8s]", &format!("[k8s], {rules}"));
    cluster.commit(&[service, pipeline(""), file(&manifests("one"))].concat());
    let _daemon = cluster.serve(&OFTEN);
    cluster.has_ended("succeeded");
    let values = || {
        let path = "{..limits.cpu} {..minReadySeconds} {..labels.team} {..revisionHistoryLimit} {..args[0]}";
        cluster.admin(&format!("kubectl get deployment api -o 'jsonpath={path}'"))
    };
    assert_eq!(values(), "1 1  1 one");

    let more = "ignore_fields: [{kind: Deployment, path: /spec/minReadySeconds}, {kind: Deployment, path: metadata.labels.team}]";
    cluster.ends(&cluster.environment(more, ""), "succeeded");
    cluster.admin(
        r#"kubectl set resources deployment api --limits cpu=2 --field-manager resizer
        kubectl patch deployment api -p '{"metadata": {"labels": {"team": "a"}}, "spec": {"minReadySeconds": 2, "revisionHistoryLimit": 2}}'"#,
    );
    assert_eq!(cluster.drift_beside_probe(), ["Deployment/api spec.revisionHistoryLimit"]);
    cluster.ends(&file(&manifests("two")), "succeeded");
    assert_eq!(values(), "2 2 a 1 two");
    assert_has(&cluster.belay(&["diff"]).ok(), "no differences");

    // That release did not have the environment's rules.
    cluster.belay(&["rollback", "api", "live", "--to", "1", "--wait"]).ok();
    assert_eq!(values(), "2 2 a 1 one");
    assert_eq!(cluster.drift_beside_probe(), [""; 0]);
}

#[test]
#[ignore = "needs the test cluster"]
fn what_helm_overwrites_of_those_fields_is_set_back() {
    let chart = |version: &str| {
        let data = format!("data: {{blank: '', ignored: first, version: {version}}}");
        let templates = object("v1", "ConfigMap", "api", &data) + PROBE;
        format!(
            "#- k8s/Chart.yaml\n{{apiVersion: v2, name: api, version: 1.0.0}}\n#- k8s/templates/app.yaml\n{templates}"
        )
    };
    let cluster = Cluster::new();
    let service = SERVICE.replace("[k8s]", "[k8s], ignore_fields: [{kind: ConfigMap, path: data.ignored}]");
    cluster.commit(&[service, pipeline(""), chart("one")].concat());
    let _daemon = cluster.serve(&OFTEN);
    cluster.has_ended("succeeded");
    cluster
        .admin(r#"kubectl patch configmap api --field-manager filler -p '{"data": {"blank": "a", "ignored": "b"}}'"#);
    let assert_kept = |version: &str| {
        assert_eq!(cluster.get("configmap/api")["data"], json!({"blank": "a", "ignored": "b", "version": version}));
        assert_eq!(cluster.drift_beside_probe(), [""; 0]);
    };
    cluster.ends(&chart("two"), "succeeded");
    assert_kept("two");
    cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
    assert_kept("one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_workload_that_its_autoscaler_has_scaled_to_zero_stays_asleep() {
    let cluster = Cluster::new();
    let manifests = |word: &str| {
        let workload = deployment("", &format!("env: [{{name: WORD, value: {word}}}]"));
        [&workload.replace("replicas: 0", "replicas: 1"), PROBE].concat()
    };
    let _daemon = cluster.deploy_first(&manifests("one"));
    cluster.admin("kubectl autoscale deployment/api --min 1 --max 9; kubectl scale deployment/api --replicas 0");
    assert_eq!(cluster.drift_beside_probe(), [""; 0]);
    for word in ["two", "three"] {
        cluster.ends(&file(&manifests(word)), "succeeded");
        assert_eq!(cluster.get("deployment/api")["spec"]["replicas"], 0, "{word}");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn ignoring_all_annotations_leaves_belay_its_own() {
    let cluster = Cluster::new();
    let manifests = |greeting: &str| {
        let configuration = object("v1", "ConfigMap", "api", &format!("data: {{GREETING: {greeting}}}"));
        file(&(deployment("", "envFrom: [{configMapRef: {name: api}}]") + &configuration))
    };
    let rule = "ignore_fields: [{kind: Deployment, path: spec.template.metadata.annotations}]";
    cluster.commit(&[SERVICE.replace("[k8s]", &format!("[k8s], {rule}")), pipeline(""), manifests("one")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.ends(&manifests("two"), "succeeded");
    assert_eq!(cluster.admin("kubectl get replicasets -o name").lines().count(), 2);
}
