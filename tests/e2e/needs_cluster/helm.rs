//! Helm releases, charts from elsewhere, and Kustomize.

use serde_json::Value;

use super::{Cluster, EXTRA, MANIFESTS, USUAL_OBJECTS, pipeline, programs_folder, registry_address, service};
use crate::support::{BELAY, Daemon, assert_has, list};

/// The usual manifests as a chart, which a stage without steps installs.
pub fn chart() -> String {
    let templates = MANIFESTS
        .replace("k8s/app.yaml", "k8s/templates/app.yaml")
        .replace("${{ serviceVariables.REPLICAS }}", "2")
        .replace("${{ artifacts.primary.image }}", "demo:{{ .Values.tag }}")
        .replace("${{ serviceVariables.GREETING }}", "{{ .Values.greeting | quote }}");
    let values = "#- values.yaml\ntag: ${{ artifacts.primary.tag }}\ngreeting: ${{ serviceVariables.GREETING }}\n";
    [&templates, "#- k8s/Chart.yaml\n{apiVersion: v2, name: shop, version: 1.0.0}\n", values].concat()
}

/// As [`service`], with the values file that [`chart`] needs.
pub fn charted(tag: &str, greeting: &str) -> String {
    service(tag, greeting).replace("[k8s]", "[k8s, {type: values, paths: [values.yaml]}]")
}

impl Cluster {
    /// As [`Self::serving`], with [`chart`] in place of the plain manifests.
    pub fn serving_chart(stage: &str) -> (Self, Daemon) {
        let cluster = Self::new();
        cluster.commit(&[chart(), charted("1", "one"), pipeline(stage)].concat());
        let daemon = cluster.serve(&["--drift-interval", "500ms"]);
        cluster.has_ended("succeeded");
        cluster.serves("1 one");
        (cluster, daemon)
    }

    /// Lists the status of each revision of the Helm release `api`, oldest first.
    pub fn revisions(&self) -> Vec<String> {
        let history: Value = serde_json::from_str(&self.admin("helm history api -o json")).unwrap();
        list(&history).iter().map(|revision| revision["status"].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_release_is_upgraded_rolled_back_healed_and_removed() {
    let (cluster, _daemon) = Cluster::serving_chart("");
    cluster.ends(&charted("2", "two"), "succeeded");
    cluster.serves("2 two");
    let before = cluster.objects();

    let invalid = chart().replace("periodSeconds", "periodSecs");
    cluster.fails(&invalid, "failed", &["k8s/templates/app.yaml: Deployment/api", "periodSecs", "nothing was changed"]);

    let extra = EXTRA.replace("k8s/", "k8s/templates/");
    cluster.fails(&[chart(), charted("crash", "bad"), extra].concat(), "rolled-back", &["demo crashed"]);
    assert_eq!(cluster.revisions(), ["superseded", "superseded", "superseded", "deployed"]);
    assert_eq!(cluster.objects(), before);
    assert_eq!(cluster.get("configmap/api")["data"]["greeting"], "two");
    cluster.serves("2 two");

    cluster.admin("kubectl set image deployment/api app=demo:3; kubectl set env deployment/api DEBUG=1");
    cluster.wait_for_status("drift", |status| status["targets"][0]["drift"][1].is_object());
    cluster.commit(&cluster.environment("drift: heal", ""));
    cluster.wait_for_no_drift();
    assert!(!cluster.get("deployment/api").to_string().contains("DEBUG"));
    cluster.serves("2 two");

    cluster.shell("git rm -q api.yaml ship.yaml");
    cluster.deploy("");
    cluster.belay(&["remove", "api", "--wait"]).ok();
    assert_eq!(cluster.admin("helm list -q"), "");
    assert_eq!(cluster.objects(), [""; 0]);
}

#[test]
#[ignore = "needs the test cluster"]
fn helm_canaries_and_colours_are_releases_of_their_own() {
    let steps = "steps: [{uses: helmDeployCanaryStep}, {run: 'note $(helm list -q); test $GREETING != bad'}, {uses: helmCanaryDeleteStep}, {uses: helmDeployBasicStep}]";
    let (cluster, _daemon) = Cluster::serving_chart(steps);
    cluster.ends(&charted("2", "bad"), "rolled-back");
    assert_eq!(cluster.journal(), ["api-canary", "api api-canary"]);
    assert_eq!(cluster.admin("helm list -q"), "api");
    assert_eq!(cluster.revisions(), ["deployed"]);
    assert_eq!(cluster.objects(), USUAL_OBJECTS);

    let steps = pipeline("steps: [{uses: helmDeployBluegreenStrategy}, {run: test $GREETING != bad}]");
    cluster.ends(&[charted("2", "two"), steps].concat(), "succeeded");
    cluster.serves("2 two");
    cluster.ends(&charted("3", "three"), "succeeded");
    assert_eq!(cluster.admin("helm list -q"), "api-blue\napi-green");
    cluster.ends(&charted("1", "bad"), "rolled-back");
    cluster.serves("3 three");
    assert_eq!(cluster.admin("helm list -q"), "api-green");
}

#[test]
#[ignore = "needs the test cluster"]
fn helm_steps_test_go_to_a_revision_and_delete() {
    let (cluster, _daemon) = Cluster::serving_chart("");
    let test = "#- k8s/templates/test.yaml
{apiVersion: v1, kind: Pod, metadata: {name: check, annotations: {helm.sh/hook: test}},
 spec: {restartPolicy: Never, containers: [{name: check, image: 'demo:1', args: [test, '{{ .Values.greeting }}', '!=', bad]}]}}\n";
    let flagged = |greeting| {
        pipeline(&format!(
            "steps: [{{uses: helm-deploy, with: {{test: true, flags: [{{command: upgrade, flag: --set greeting={greeting}}}]}}}}]"
        ))
    };
    cluster.fails(&[test, &flagged("bad")].concat(), "rolled-back", &["check", "failed"]);
    cluster.ends(&[charted("2", "two"), flagged("flag")].concat(), "succeeded");
    cluster.serves("2 flag");
    cluster.ends(&pipeline("steps: [{uses: helmRollbackStep, with: {revision: 1}}]"), "succeeded");
    cluster.serves("1 one");

    // These labels make it look as if someone else had left an upgrade pending.
    cluster.admin("kubectl label secret -l owner=helm,version=5 status=pending-upgrade version=9 --overwrite");
    cluster.fails(&pipeline(""), "failed", &["revision 9", "belay did not start it", "nothing was changed"]);
    cluster.admin("kubectl label secret -l owner=helm,version=9 status=deployed version=5 --overwrite");
    cluster.ends(&pipeline("steps: [{uses: helmDeleteStep}]"), "succeeded");
    assert_eq!(cluster.objects(), [""; 0]);
}

#[test]
#[ignore = "needs the test cluster"]
fn charts_come_from_oci_and_from_an_http_repository_with_a_login() {
    let cluster = Cluster::new();
    let registry = registry_address();
    cluster.write(&chart());
    cluster.admin(&format!(
        "mkdir ../www; helm package k8s -d ../www; rm -r k8s; helm push ../www/shop-1.0.0.tgz oci://{registry}/$NAMESPACE --plain-http
         helm repo index ../www; echo /:reader:dummy-password > ../httpd.conf"
    ));
    let busybox =
        cluster.shell(&format!("find '{}/../../deb' -type f -name busybox -perm -u+x | head -n 1", programs_folder()));
    let port = crate::http::free_port();
    let mut httpd = cluster.command(&busybox);
    httpd.args(["httpd", "-f", "-p", &format!("127.0.0.1:{port}")]);
    httpd.args(["-h", &cluster.text("www"), "-c", &cluster.text("httpd.conf")]);
    let _server = cluster.spawn(&mut httpd);
    let service_from = |tag, source: &str| {
        service(tag, "one").replace("[k8s]", &format!("[{{{source}, version: 1.0.0, values: [values.yaml]}}]"))
    };

    let in_registry = format!("chart: 'oci://{registry}/{}/shop'", cluster.namespace);
    cluster.commit(&[service_from("1", &in_registry), pipeline("")].concat());
    let mut serve = cluster.command(BELAY);
    let _daemon = cluster.start(serve.env("BELAY_SECRET_CHARTS", "dummy-password").args(["serve", "--repo", "."]));
    cluster.has_ended("succeeded");
    cluster.serves("1 one");

    let store =
        |login| format!("chartName: shop, store: {{type: Http, spec: {{url: 'http://127.0.0.1:{port}', {login}}}}}");
    cluster.fails(&service_from("2", &store("")), "failed", &["helm failed", "nothing was changed"]);
    cluster.ends(&service_from("2", &store("user: reader, password: '${{ secrets.charts }}'")), "succeeded");
    cluster.serves("2 one");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_chart_may_be_only_rendered_and_its_values_stay_text() {
    let cluster = Cluster::new();
    let rendered =
        charted("1", "'${{ inputs.greeting }}'").replace("  name: api", "  name: api\n  deployment_type: kubernetes");
    cluster.write(&[chart(), rendered, pipeline("inputs: {greeting: {default: one}}")].concat());

    // YAML would read each of these tags as a number.
    for tag in ["1.10", "0123456", "12345e6", "87654321"] {
        cluster.shell(&format!("sed -i 's/tag: [^}}]*/tag: {tag}/' api.yaml"));
        assert_has(&cluster.belay(&["render", "api"]).ok(), &format!("image: demo:{tag}\n"));
    }
    cluster.shell("sed -i 's/tag: [^}]*/tag: 1/' api.yaml");

    // An input's text cannot add a key, whether or not the chart quotes it.
    let injection = ["render", "api", "--input", "greeting=x\n  added: key"];
    assert_has(&cluster.belay(&injection).ok(), "greeting: |-\n    x\n      added: key");
    cluster.write(&chart().replace(" | quote", ""));
    assert_has(&cluster.belay(&injection).failed(), "would change the keys");

    cluster.commit("");
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.serves("1 one");
    assert_eq!(cluster.admin("helm list -q"), "");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_change_to_a_kustomize_base_deploys_its_overlay() {
    let cluster = Cluster::new();
    let (without_config_map, _) = MANIFESTS.split_once("---\napiVersion: v1\nkind: ConfigMap").unwrap();
    let base = without_config_map.replace("k8s/app", "base/app");
    let kustomizations =
        "#- base/kustomization.yaml\nresources: [app.yaml]\nconfigMapGenerator: [{name: api, files: [greeting=text]}]
#- base/text\none\n#- k8s/kustomization.yaml\nresources: [../base]\nlabels: [{pairs: {tier: live}}]\n";
    cluster.commit(&[&base, kustomizations, &service("1", "unused"), &pipeline("")].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.serves("1 one");

    cluster.ends("#- base/text\ntwo", "succeeded");
    cluster.serves("1 two");
    assert_eq!(cluster.admin("kubectl get configmaps -l tier=live -o name").lines().count(), 1);

    let with_secret = "#- k8s/kustomization.yaml\nresources: [../base]\nsecretGenerator: [{name: login, literals: ['user=${{ service.name }}']}]";
    cluster.ends(with_secret, "succeeded");
    assert_eq!(cluster.admin("kubectl get secrets -o 'jsonpath={.items[*].data.user}' | base64 -d"), "api");

    cluster.fails(
        "#- k8s/kustomization.yaml\nresources: [../absent]",
        "failed",
        &["k8s/kustomization.yaml: kustomize failed", "absent"],
    );
}
