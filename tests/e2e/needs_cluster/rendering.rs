//! What a chart may ask of its cluster, and what belay keeps helm from doing there.

use super::{Cluster, pipeline};
use crate::support::{assert_has, wait_for};

const CHART: &str = "#- chart/Chart.yaml\n{apiVersion: v2, name: shop, version: 1.0.0}\n";

/// It is made once, and then kept.
const PASSWORD: &str = r#"#- chart/templates/password.yaml
{{- $old := lookup "v1" "Secret" .Release.Namespace "password" }}
apiVersion: v1
kind: Secret
metadata: {name: password}
data: {value: {{ if $old }}{{ $old.data.value }}{{ else }}{{ randAlphaNum 12 | b64enc }}{{ end }} }
"#;

fn service(keys: &str) -> String {
    format!("#- api.yaml\nservice: {{name: api, manifests: [chart], {keys}}}\n")
}

/// A CRD under `crds/` with these fields, and a template of a resource that sets them all.
fn widget(group: &str, fields: &[&str]) -> String {
    let properties = Vec::from_iter(fields.iter().map(|field| format!("{field}: {{type: string}}"))).join(", ");
    let spec = Vec::from_iter(fields.iter().map(|field| format!("{field}: set"))).join(", ");
    format!(
        "#- chart/crds/widget.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: widgets.{group}}}
spec:
  group: {group}
  scope: Namespaced
  names: {{kind: Widget, plural: widgets}}
  versions:
    - {{name: v1, served: true, storage: true,
       schema: {{openAPIV3Schema: {{type: object, properties: {{spec: {{type: object, properties: {{{properties}}} }} }} }} }} }}
#- chart/templates/widget.yaml
apiVersion: {group}/v1
kind: Widget
metadata: {{name: one}}
spec: {{{spec}}}
"
    )
}

#[test]
#[ignore = "needs the test cluster"]
fn crds_are_upgraded_first_and_never_taken_back_to_an_older_chart() {
    let cluster = Cluster::new();
    let group = format!("{}.belay.invalid", cluster.namespace);
    cluster.commit(&[CHART, &widget(&group, &["size"]), &service(""), &pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.write(&[CHART.replace("1.0.0", "1.1.0"), widget(&group, &["size", "colour"])].concat());
    assert_has(&cluster.belay(&["diff"]).ok(), "colour");
    cluster.ends("", "succeeded");
    assert_eq!(cluster.get(&format!("widgets.{group}/one"))["spec"]["colour"], "set");

    cluster.ends(&[CHART, &widget(&group, &["size"])].concat(), "succeeded");
    assert_has(&cluster.last_log(), "is left as shop 1.1.0 has it");
    assert_has(&cluster.get(&format!("crd/widgets.{group}")).to_string(), "colour");

    let other = CHART.replace("shop, version: 1.0.0", "bundle, version: 9.0.0");
    cluster.ends(&other, "succeeded");
    assert_has(&cluster.last_log(), "the one in `crds/` lacks v1.spec.colour");
    cluster.fails("#- chart/templates/open.yaml\n{{ if true }}", "failed", &["open.yaml", "unexpected EOF"]);
    cluster.admin(&format!("kubectl delete crd widgets.{group} --wait=false"));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rendered_chart_keeps_its_password_even_when_it_brings_a_new_kind() {
    for cluster in [Cluster::new(), Cluster::with_helm_3()] {
        let group = format!("{}.belay.invalid", cluster.namespace);
        cluster.commit(&[CHART, PASSWORD, &service("deployment_type: kubernetes"), &pipeline("")].concat());
        let _daemon = cluster.serve(&[]);
        cluster.has_ended("succeeded");
        let first = cluster.get("secret/password")["data"].clone();
        cluster.ends(&widget(&group, &["size"]), "succeeded");
        assert_eq!(cluster.get("secret/password")["data"], first);
        assert_eq!(cluster.get(&format!("widgets.{group}/one"))["spec"]["size"], "set");
        cluster.admin(&format!("kubectl delete crd widgets.{group} --wait=false"));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_chart_that_cannot_do_without_its_lookup_is_valid_installs_and_shows_no_difference() {
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE; kubectl create configmap facts --from-literal region=north");
    let reader = r#"#- chart/templates/reader.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: reader}
data: {region: {{ (lookup "v1" "ConfigMap" .Release.Namespace "facts").data.region }} }
"#;
    cluster.commit(&[CHART, PASSWORD, reader, &service(""), &pipeline("")].concat());
    let validated = cluster.belay(&["validate"]);
    assert_has(&[validated.stdout.as_str(), &validated.stderr].concat(), "uses `lookup`");
    validated.ok();
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    assert_eq!(cluster.get("configmap/reader")["data"]["region"], "north");
    assert_has(&cluster.belay(&["diff", "--exit-code"]).ok(), "no differences");
}

#[test]
#[ignore = "needs the test cluster"]
fn helm_never_scales_an_autoscaled_workload_down_in_an_upgrade_or_a_rollback() {
    let app = "#- chart/templates/app.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: api}
spec:
  replicas: 1
  selector: {matchLabels: {app: api}}
  template:
    metadata: {labels: {app: api}}
    spec: {terminationGracePeriodSeconds: 0, containers: [{name: app, image: 'demo:1'}]}
";
    let note = |word: &str| {
        format!(
            "#- chart/templates/note.yaml\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: note}}, data: {{a: {word}}} }}\n"
        )
    };
    for cluster in [Cluster::new(), Cluster::with_helm_3()] {
        cluster.commit(
            &[CHART, &app.replace("replicas: 1", "replicas: 0"), &note("one"), &service(""), &pipeline("")].concat(),
        );
        let _daemon = cluster.serve(&[]);
        cluster.has_ended("succeeded");
        cluster.admin("kubectl autoscale deployment/api --min 1 --max 9");
        cluster.ends(app, "succeeded");
        assert_eq!(cluster.get("deployment/api")["spec"]["replicas"], 1, "no autoscaler wakes a workload");
        cluster.admin("kubectl scale deployment/api --replicas 2");
        // Each change of the replicas, however brief, makes a generation.
        let size = || {
            let live = cluster.get("deployment/api");
            [live["spec"]["replicas"].clone(), live["metadata"]["generation"].clone()]
        };
        let before = size();
        cluster.ends(&note("two"), "succeeded");
        assert_eq!(size(), before);
        cluster.ends(&app.replace("  replicas: 1\n", ""), "succeeded");
        assert_eq!(size(), before);
        cluster.belay(&["rollback", "api", "live", "--wait"]).ok();
        assert_eq!(size(), before);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_confined_chart_looks_only_in_its_own_namespace_however_its_lookup_is_hidden() {
    let cluster = Cluster::new();
    let away = format!("{}-away", cluster.namespace);
    cluster.admin(&format!(
        "kubectl create namespace {away}; command kubectl -n {away} create configmap theirs --from-literal a=private"
    ));
    let push = |condition: &str| {
        let call = format!(r#"(printf "{{{{ (look%s \"v1\" \"ConfigMap\" \"{away}\" \"theirs\") | toJson }}}}" "up")"#);
        let peek = format!(
            "#- inner/templates/peek.yaml\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: peek}}\n\
             data: {{a: {{{{ if {condition} }}}}{{{{ tpl {call} . | quote }}}}{{{{ else }}}}none{{{{ end }}}} }}\n"
        );
        cluster.write(
            &[CHART, PASSWORD, "#- inner/Chart.yaml\n{apiVersion: v2, name: inner, version: 1.0.0}\n", &peek].concat(),
        );
        cluster.shell(
            "helm package inner -d chart/charts; git init -q -b main ../team; cp -r chart ../team; rm -r inner chart
             cd ../team; git add -A; git commit -qm change",
        );
    };
    let run_ends = |number: usize| {
        wait_for("the run", || (cluster.statuses().len() == number).then_some(()));
        cluster.settle();
        cluster.last_run()
    };
    let connector = |keys: &str| {
        format!("#- team.yaml\nconnector: {{name: team, type: git, url: 'file://{}', {keys}}}\n", cluster.text("team"))
    };
    push("false");
    let service = "#- api.yaml\nservice: {name: api, manifests: [{store: {type: git, spec: {connector: team, paths: [chart]}}}]}\n";
    cluster.commit(&[service, &connector(""), &pipeline("")].concat());
    let _daemon = cluster.serve(&["--poll", "100ms"]);
    assert_eq!(run_ends(1)["status"], "succeeded", "{}", cluster.last_log());

    // The second looks only in the real upgrade, and not in belay's own render before it.
    for (number, condition) in [(2, "true"), (3, "gt .Release.Revision 1")] {
        push(condition);
        assert_has(&run_ends(number).to_string(), "the files of the connector `team` may look only in the namespace");
        assert_eq!(cluster.get("configmap/peek")["data"]["a"], "none");
    }
    cluster.ends(&connector("trusted: true"), "succeeded");
    assert_has(&cluster.get("configmap/peek").to_string(), "private");
    cluster.admin(&format!("kubectl delete namespace {away} --wait=false"));
}
