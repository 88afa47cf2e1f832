//! A chart's range means one version for as long as its release is promoted or restored.

use axum::Router;
use axum::http::Uri;

use super::{CLUSTER, Cluster};
use crate::receiver;
use crate::support::assert_has;

impl Cluster {
    fn registry(&self) -> String {
        format!("oci://{}/{}", CLUSTER[2], self.namespace)
    }

    /// Publishes a chart whose one ConfigMap, named after its release, has the chart's version.
    fn publish(&self, version: &str) {
        let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, data: {chart: {{ .Chart.Version }} } }";
        self.shell_in(
            "",
            &format!(
                "mkdir -p web/templates; printf '# Web.\\n%s\\n' '{template}' > web/templates/version.yaml
                 echo '{{apiVersion: v2, name: web, version: {version}}}' > web/Chart.yaml
                 helm package web; helm push web-{version}.tgz {} --plain-http",
                self.registry()
            ),
        );
    }

    /// Gives `staging` and `production` a release each in the test's namespace.
    fn two_environments(&self) -> String {
        let environment = |name: &str| {
            let place = format!("{{namespace: {}, release: {name}}}", self.namespace);
            format!("#- {name}.yaml\nenvironment: {{name: {name}, infrastructures: [{place}]}}\n")
        };
        [environment("staging"), environment("production")].concat()
    }

    fn charts(&self) -> [String; 2] {
        let ask = |name| {
            self.admin(&format!("kubectl get configmap {name} --ignore-not-found -o 'jsonpath={{.data.chart}}'"))
        };
        ["staging", "production"].map(ask)
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_promotion_ships_the_chart_that_staging_ran_and_a_rolled_back_one_stays_out() {
    let cluster = Cluster::new();
    cluster.publish("1.0.0");
    let service = |word: &str| {
        let chart = format!("{{chart: '{}/web', version: ^1.0}}", cluster.registry());
        format!("#- api.yaml\nservice: {{name: api, manifests: [{chart}], variables: {{WORD: {word}}}}}\n")
    };
    let pipelines = "#- ship.yaml\npipeline: {on: push, stages: [{service: api, environment: staging}]}
#- release.yaml\npipeline: {stages: [{service: api, environment: production, promote: {from: staging}}]}\n";
    cluster.commit(&[&cluster.two_environments(), &service("one"), pipelines].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.publish("1.1.0");
    let promote = ["promote", "api", "--to", "production", "--wait"];
    cluster.belay(&promote).ok();
    assert_eq!(cluster.charts(), ["1.0.0", "1.0.0"]);

    cluster.belay(&["run", "ship", "--wait"]).ok();
    cluster.publish("1.2.0");
    cluster.deploy(&cluster.two_environments().replace("name: production,", "name: production, approvals: {},"));
    cluster.belay(&promote[..4]).ok();
    cluster.rest();
    let run = cluster.last_run()["id"].to_string();
    assert_has(&cluster.belay(&["show", &run]).ok(), "1.0.0 -> 1.1.0");
    cluster.belay(&["approve", &run]).ok();
    cluster.settle();
    assert_eq!(cluster.charts(), ["1.1.0", "1.1.0"]);

    cluster.belay(&["rollback", "api", "staging", "--wait"]).ok();
    cluster.belay(&["resume", "api", "staging"]).ok();
    cluster.ends(&service("two"), "succeeded");
    assert_eq!(cluster.charts(), ["1.0.0", "1.1.0"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_later_stage_gets_the_dependency_that_an_earlier_one_resolved() {
    let cluster = Cluster::new();
    cluster.publish("1.0.0");
    let dependency = format!("{{name: web, version: 1.x, repository: '{}'}}", cluster.registry());
    let files = format!(
        "#- chart/Chart.yaml\n{{apiVersion: v2, name: shop, version: 1.0.0, dependencies: [{dependency}]}}
#- api.yaml\nservice: {{name: api, deployment_type: kubernetes, manifests: [chart]}}
#- ship.yaml
pipeline:
  on: push
  service: api
  stages:
    - {{environment: staging, steps: [{{uses: k8sRollingDeployStep}}, note deployed, hold production]}}
    - {{environment: production}}\n"
    );
    cluster.commit(&[cluster.two_environments(), files].concat());
    let _daemon = cluster.serve(&[]);
    cluster.wait_for_notes(1);
    cluster.publish("1.1.0");
    cluster.open("production");
    cluster.has_ended("succeeded");
    assert_eq!(cluster.charts(), ["1.0.0", "1.0.0"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_promotion_ships_the_chart_and_the_remote_base_that_stagings_kustomization_took() {
    let cluster = Cluster::new();
    let publish = |version: &str| {
        cluster.publish(version);
        cluster.shell_in(
            "",
            &format!(
                "echo {{}} > web/values.yaml; helm package web --destination charts; helm repo index charts
                 git init -q -b main base; cd base; echo 'resources: [map.yaml]' > kustomization.yaml
                 echo '{{apiVersion: v1, kind: ConfigMap, metadata: {{name: base}}, data: {{chart: {version}}}}}' > map.yaml
                 git add .; git commit -qm {version}"
            ),
        );
    };
    publish("1.0.0");
    let folder = cluster.path("charts");
    let read = move |uri: Uri| std::future::ready(std::fs::read(folder.join(&uri.path()[1..])).unwrap_or_default());
    let repository = receiver::serve(Router::new().fallback(read));
    let files = format!(
        "#- k8s/kustomization.yaml
nameSuffix: -${{{{ env.name }}}}
resources: ['file://{}?ref=main']
helmCharts: [{{repo: '{repository}', name: web, version: ^1.0, releaseName: chart}}]
#- api.yaml\nservice: {{name: api, manifests: [k8s]}}
#- ship.yaml\npipeline: {{on: push, stages: [{{service: api, environment: staging}}]}}
#- release.yaml\npipeline: {{stages: [{{service: api, environment: production, promote: {{from: staging}}}}]}}\n",
        cluster.path("base").display(),
    );
    cluster.commit(&[cluster.two_environments(), files].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    publish("1.1.0");
    let versions = |environment: &str| {
        ["base", "chart"].map(|name| cluster.get(&format!("configmap/{name}-{environment}"))["data"]["chart"].clone())
    };

    cluster.belay(&["promote", "api", "--to", "production", "--wait"]).ok();
    assert_eq!(versions("production"), ["1.0.0", "1.0.0"]);

    cluster.belay(&["run", "ship", "--wait"]).ok();
    assert_eq!(versions("staging"), ["1.1.0", "1.1.0"]);
}
