//! Deploys the same commits with belay and with `helm upgrade --install`, and compares the objects.

use super::like_kubectl::reference::Reference;
use super::{Cluster, pipeline, programs_folder};
use crate::support::{CHECKOUT, assert_has};

/// What Helm puts on the objects of a release. "Differences from Helm" in docs/helm.md lists each.
const HELMS_MARKS: [&str; 3] = [
    "labels/app.kubernetes.io/managed-by",
    "annotations/meta.helm.sh/release-name",
    "annotations/meta.helm.sh/release-namespace",
];

/// It runs no pods. Its hooks are ConfigMaps, which show when each has last run.
const CHART: &str = r#"#- chart/Chart.yaml
apiVersion: v2
name: shop
version: 1.0.0
dependencies: [{name: cache, version: 1.0.0, repository: 'file://../cache', condition: cache.enabled}]
#- chart/values.yaml
{word: default, probe: http, cache: {enabled: false}, limits: {memory: 64Mi, cpu: 100m}}
#- chart/templates/settings.yaml
{{- $old := lookup "v1" "ConfigMap" .Release.Namespace "settings" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  word: {{ .Values.word | quote }}
  first-word: {{ if $old }}{{ index $old.data "first-word" }}{{ else }}{{ .Values.word }}{{ end }}
  is-upgrade: {{ .Release.IsUpgrade | quote }}
  server: {{ .Capabilities.KubeVersion.Version | quote }}
  has-ingress: {{ .Capabilities.APIVersions.Has "networking.k8s.io/v1/Ingress" | quote }}
  has-old-policy: {{ .Capabilities.APIVersions.Has "policy/v1beta1" | quote }}
  typed: {{ .Values.typed | toJson | quote }}
#- chart/templates/app.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 0
  {{- with .Values.strategy }}
  strategy: {type: {{ . }} }
  {{- end }}
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec:
      containers:
        - name: app
          image: demo:1
          env: {{ .Values.env | toJson }}
          resources: {limits: {{ .Values.limits | toJson }} }
          readinessProbe: {{ if eq .Values.probe "http" }}{httpGet: {port: 8080}}{{ else }}{tcpSocket: {port: 8080}}{{ end }}
#- chart/templates/hooks.yaml
{{- range list "pre-install" "post-install" "pre-upgrade" "post-upgrade" "pre-rollback" "post-rollback" "test" }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ . }}, annotations: {helm.sh/hook: {{ . }} } }
data: {word: {{ $.Values.word }} }
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: passing, annotations: {helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-delete-policy: hook-succeeded}}
#- cache/Chart.yaml
{apiVersion: v2, name: cache, version: 1.0.0, dependencies: [{name: common, version: 1.0.0, repository: 'file://../common'}]}
#- cache/templates/account.yaml
{apiVersion: v1, kind: ServiceAccount, metadata: {name: cache}}
#- common/Chart.yaml
{apiVersion: v2, name: common, version: 1.0.0}
#- common/templates/account.yaml
{apiVersion: v1, kind: ServiceAccount, metadata: {name: common}}
"#;

/// Each is the whole values file at one commit.
const VALUES: [&str; 3] = [
    "{word: one, env: [{name: A, value: a}, {name: B, value: b}], typed: {apiVersion: 1, postgresVersion: 16, mode: 0644, debug: yes}}",
    "{word: two, env: [{name: B, value: c}], probe: tcp, cache: {enabled: true}, limits: {cpu: null}, typed: {tag: !!int 5}}",
    "# Nothing is overridden any more.",
];

/// Has belay and Helm deploy each of [`VALUES`] and then roll back, and compares their objects at each point.
fn compare(cluster: Cluster, deployment_type: &str) {
    let mut reference = Reference::new(&cluster);
    if deployment_type == "kubernetes" {
        for mark in HELMS_MARKS {
            reference.allow(&format!("/{mark}"));
        }
    }
    let manifests = "[chart, {type: values, paths: [values.yaml]}]";
    let service =
        format!("#- api.yaml\nservice: {{name: api, deployment_type: {deployment_type}, manifests: {manifests}}}\n");
    cluster.write(&[CHART, &service, &pipeline("")].concat());
    cluster.shell("mkdir ../like; cp -r chart cache common ../like");
    cluster.shell_in("like", "helm dependency build cache; helm dependency build chart");

    let values = |text: &str| format!("#- values.yaml\n{text}");
    cluster.commit(&values(VALUES[0]));
    let _daemon = cluster.serve(&["--drift-interval", "500ms"]);
    for (index, text) in VALUES.into_iter().enumerate() {
        if index > 0 {
            cluster.commit(&values(text));
        }
        reference.run("helm upgrade --install api ../like/chart --values values.yaml --reset-values");
        cluster.has_ended("succeeded");
        reference.assert_same(&format!("after commit {}", index + 1));
    }
    assert_has(&cluster.belay(&["diff", "--exit-code"]).ok(), "no differences");

    reference.run("helm rollback api 2");
    let rollback = cluster.belay(&["rollback", "api", "live", "--wait"]);
    assert_eq!(rollback.code, Some(0), "{}", cluster.last_log());
    reference.assert_same("after a rollback");
    cluster.wait_for_no_drift();
}

#[test]
#[ignore = "needs the test cluster"]
fn a_release_under_helm_4() {
    compare(Cluster::new(), "native-helm");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_release_under_helm_3() {
    compare(Cluster::with_helm_3(), "native-helm");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rendered_chart_under_helm_4() {
    compare(Cluster::new(), "kubernetes");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rendered_chart_under_helm_3() {
    compare(Cluster::with_helm_3(), "kubernetes");
}

/// Helm 4 itself refuses this, so there is nothing to compare with.
#[test]
#[ignore = "needs the test cluster"]
fn a_release_that_helm_3_wrote_changes_its_probe_and_strategy_under_helm_4_and_goes_back() {
    let cluster = Cluster::with_helm_3();
    let service = "#- api.yaml\nservice: {name: api, manifests: [chart, {type: values, paths: [values.yaml]}]}\n";
    cluster.commit(&[CHART, service, "#- values.yaml\nword: one\n", &pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    let first = cluster.get("deployment/api")["spec"].clone();

    cluster.shell_in("", &format!("ln -sf '{}/helm' bin/helm", programs_folder()));
    cluster.ends("#- values.yaml\n{probe: tcp, strategy: Recreate}", "succeeded");
    let spec = &cluster.get("deployment/api")["spec"];
    assert_eq!(spec["strategy"], serde_json::json!({"type": "Recreate"}));
    assert!(spec["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"].is_null());

    let rollback = cluster.belay(&["rollback", "api", "live", "--wait"]);
    assert_eq!(rollback.code, Some(0), "{}", cluster.last_log());
    assert_eq!(cluster.get("deployment/api")["spec"], first);
}

#[test]
fn the_manual_lists_each_difference_that_is_allowed() {
    let manual = std::fs::read_to_string(format!("{CHECKOUT}/docs/helm.md")).unwrap();
    let (_, differences) = manual.split_once("## Differences from Helm").unwrap();
    for mark in HELMS_MARKS {
        let (_, key) = mark.split_once('/').unwrap();
        assert_has(differences, key);
    }
}
