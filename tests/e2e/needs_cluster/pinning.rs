//! A chart's range, a base's branch and a file's URL mean one thing for as long as their release is promoted or restored.

use axum::Router;
use axum::http::{StatusCode, Uri};
use serde_json::json;

use super::{CLUSTER, Cluster, pipeline};
use crate::delegates::{Site, delegate_token};
use crate::receiver;
use crate::support::{BELAY, Output, assert_has, wait_for};

const PROMOTION: &str = "#- ship.yaml\npipeline: {on: push, stages: [{service: api, environment: staging}]}
#- release.yaml\npipeline: {stages: [{service: api, environment: production, promote: {from: staging}}]}\n";

const URL_KUSTOMIZATIONS: &str = "#- api.yaml\nservice: {name: api, manifests: [k8s]}
#- k8s/kustomization.yaml
nameSuffix: -${{ env.name }}
resources: [URL/all.yaml, nested, 'file://BASE//app?ref=main']
patches: [{path: URL/patch.yaml}]
configMapGenerator:
  - name: generated
    files: [URL/word.txt, renamed=URL/word.txt]
    envs: [URL/word.env]
    options: {disableNameSuffixHash: true}
transformers:
  - plugin.yaml
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: {name: inline}
    path: URL/inline.yaml
#- k8s/plugin.yaml
{apiVersion: builtin, kind: PatchTransformer, metadata: {name: plugin}, path: URL/plugin.yaml}
#- k8s/nested/kustomization.yaml
resources: [URL/team/app/latest]
";

const PROMOTE: [&str; 5] = ["promote", "api", "--to", "production", "--wait"];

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

    /// Serves a folder of the sandbox over HTTP, and returns its URL.
    fn serve_folder(&self, name: &str) -> String {
        let folder = self.path(name);
        let read = move |uri: Uri| {
            std::future::ready(std::fs::read(folder.join(&uri.path()[1..])).map_err(|_| StatusCode::NOT_FOUND))
        };
        receiver::serve(Router::new().fallback(read))
    }

    /// Puts `word` into every file that `URL_KUSTOMIZATIONS` download.
    fn publish_files(&self, word: &str) {
        let script = r#"mkdir -p www/team/app; cd www
            map() { echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: $1}, data: {$2: $WORD}}" > $3; }
            map all resource all.yaml; map all patch patch.yaml; map all plugin plugin.yaml; map all inline inline.yaml
            map nested nested team/app/latest; map remote remote remote.yaml
            printf %s $WORD > word.txt; echo env=$WORD > word.env"#;
        self.shell_in("", &format!("WORD={word}; {script}"));
    }

    /// Writes a service whose kustomization names URLs in many ways. It goes to staging, and is promoted to production.
    fn write_service_with_urls(&self) {
        self.publish_files("one");
        let url = self.serve_folder("www");
        self.shell_in(
            "",
            &format!(
                "git init -q -b main base; cd base; mkdir app; echo 'resources: [{url}/remote.yaml]' > app/kustomization.yaml
                 git add .; git commit -qm base"
            ),
        );
        self.write(&URL_KUSTOMIZATIONS.replace("URL", &url).replace("BASE", &self.text("base")));
        self.write(&[&self.two_environments(), PROMOTION].concat());
    }

    /// Lists the different words that an environment has got from those URLs.
    #[track_caller]
    fn words(&self, environment: &str) -> Vec<String> {
        let mut data = serde_json::Map::new();
        for name in ["all", "nested", "remote", "generated"] {
            data.extend(self.get(&format!("configmap/{name}-{environment}"))["data"].as_object().unwrap().clone());
        }
        let mut keys: Vec<&String> = data.keys().collect();
        keys.sort();
        assert_eq!(keys, ["env", "inline", "nested", "patch", "plugin", "remote", "renamed", "resource", "word.txt"]);
        let mut words: Vec<String> = data.values().map(|word| word.as_str().unwrap().to_owned()).collect();
        words.sort();
        words.dedup();
        words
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
    let repository = cluster.serve_folder("charts");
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

#[test]
#[ignore = "needs the test cluster"]
fn a_release_keeps_every_file_that_its_kustomization_took_from_a_url() {
    let cluster = Cluster::new();
    cluster.write_service_with_urls();
    cluster.commit("");
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");

    cluster.publish_files("two");
    cluster.belay(&PROMOTE).ok();
    assert_eq!(cluster.words("production"), ["one"]);
    cluster.belay(&["diff", "--exit-code"]).ok();

    cluster.belay(&["run", "ship", "--wait"]).ok();
    assert_eq!(cluster.words("staging"), ["two"]);
    cluster.shell_in("", "rm -r www");
    cluster.belay(&PROMOTE).ok();
    assert_eq!(cluster.words("production"), ["two"]);

    cluster.belay(&["rollback", "api", "production", "--wait"]).ok();
    assert_eq!(cluster.words("production"), ["one"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_changed_file_is_refused_if_its_copy_is_lost() {
    let cluster = Cluster::new();
    cluster.write_service_with_urls();
    cluster.commit("");
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.shell_in("", "rm -r state/releases/*/downloads");
    cluster.publish_files("two");

    cluster.belay(&PROMOTE).failed();
    assert_has(&cluster.last_log(), "has changed since it was pinned");
    assert!(cluster.objects().iter().all(|name| name.ends_with("-staging")));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_file_that_one_delegate_has_pinned_reaches_another() {
    let cluster = Cluster::new();
    let site = Site::new();
    cluster.write_service_with_urls();
    let environments = cluster.two_environments().replace("release: staging", "delegate: staging");
    cluster.commit(&environments.replace("release: production", "delegate: production"));
    let _daemon = site.serve(&cluster, &[]);
    let _delegates = ["staging", "production"].map(|name| {
        let mut command = site.command(&cluster, name, &delegate_token(&cluster, name, name));
        cluster.spawn(command.env("KUBECONFIG", cluster.text("admin")))
    });
    cluster.has_ended("succeeded");

    cluster.publish_files("two");
    cluster.belay(&PROMOTE).ok();
    assert_eq!(cluster.words("production"), ["one"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_kustomization_with_urls_renders_as_kustomize_builds_it() {
    let cluster = Cluster::new();
    cluster.write_service_with_urls();
    cluster.shell("sed -i -e /nameSuffix/d -e /disableNameSuffixHash/d k8s/kustomization.yaml");
    let rendered = cluster.belay(&["render", "api", "staging"]).ok();
    for line in cluster.shell("kustomize build k8s").lines() {
        assert_has(&rendered, line);
    }

    cluster.shell_in("", "rm www/patch.yaml");
    assert_has(&cluster.belay(&["render", "api", "staging"]).failed(), "/patch.yaml: the server answers 404");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_remote_base_stays_inside_its_repository() {
    let cluster = Cluster::new();
    cluster.write_service_with_urls();
    cluster.shell_in("base", "echo 'components: [../../nested]' >> app/kustomization.yaml; git commit -qam out");
    assert_has(&cluster.belay(&["render", "api", "staging"]).failed(), "is outside its repository");
}

#[test]
#[ignore = "needs the test cluster"]
fn another_teams_kustomization_names_urls_only_if_it_is_trusted() {
    let cluster = Cluster::new();
    cluster.write_service_with_urls();
    cluster.shell("mv k8s ../team; cd ../team; git init -q -b main; git add -A; git commit -qm files");
    let connector = |keys: &str| {
        format!("#- team.yaml\nconnector: {{name: team, type: git, url: 'file://{}', {keys}}}\n", cluster.text("team"))
    };
    let service = "#- api.yaml
service: {name: api, manifests: [{store: {type: git, spec: {connector: team, paths: [kustomization.yaml]}}}]}\n";
    cluster.commit(&[service, &connector("")].concat());
    let _daemon = cluster.serve(&[]);
    // Outside the repository, `render` reads the daemon's commit, which has the team's files.
    let render = || Output::of(cluster.command(BELAY).current_dir(cluster.path("")).args(["render", "api", "staging"]));
    let refusal = "the files of the connector `team` may not name a file by its URL";
    wait_for("the refusal", || render().stderr.contains(refusal).then_some(()));

    cluster.deploy(&connector("trusted: true"));
    assert_has(&render().ok(), "resource: one");
}

#[test]
#[ignore = "needs the test cluster"]
fn previews_use_the_chart_that_a_deployment_would() {
    let cluster = Cluster::new();
    cluster.publish("1.0.0");
    let chart = format!("{{chart: '{}/web', version: ^1.0}}", cluster.registry());
    let service = |keys: &str| format!("#- api.yaml\nservice: {{name: api, manifests: [{chart}], {keys}}}\n");
    let pipeline = "#- ship.yaml
pipeline: {on: push, service: api, stages: [{environment: staging}, {environment: production}]}\n";
    cluster.commit(&[&cluster.two_environments(), &service(""), pipeline].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.publish("1.1.0");

    assert_has(&cluster.belay(&["history", "api"]).ok(), "web ^1.0: 1.0.0");
    assert_eq!(cluster.json(&["history", "api"])[0]["pinned"]["web ^1.0"], "1.0.0");
    cluster.belay(&["diff", "--exit-code"]).ok();
    assert_has(&cluster.belay(&["render", "api", "staging"]).ok(), "chart: 1.0.0");

    let without_state = cluster.belay(&["diff", "api", "staging", "--state", "missing"]).ok();
    assert_has(&without_state, "may differ: no live release of it is known here");
    assert_has(&without_state, "web ^1.0 is 1.1.0");

    // Production follows staging, which has not changed.
    cluster.write(&cluster.two_environments().replace("name: production,", "name: production, variables: {A: b},"));
    cluster.belay(&["diff", "--exit-code"]).ok();

    cluster.write(&service("variables: {WORD: new}"));
    for command in ["diff", "plan"] {
        let said = cluster.belay(&[command]).ok();
        assert_eq!(said.matches("+  chart: 1.1.0").count(), 2, "{said}");
        assert!(!said.contains("no live release"), "{said}");
    }
    assert_has(&cluster.belay(&["plan", "--state", "missing"]).ok(), "web ^1.0 is 1.1.0");
    cluster.ends("", "succeeded");
    assert_eq!(cluster.charts(), ["1.1.0", "1.1.0"]);
}

#[test]
#[ignore = "needs the test cluster"]
fn content_from_elsewhere_cannot_choose_a_secret() {
    let cluster = Cluster::new();
    let url = cluster.serve_folder("www");
    cluster.shell_in(
        "",
        r#"mkdir -p www web/templates; git init -q -b main base
           map() { printf 'apiVersion: v1\nkind: ConfigMap\nmetadata: {name: peek}\ndata:\n  x: %s\n' "$1"; }
           map '${{ secrets.other }}' > www/map.yaml
           echo 'x=<+secrets.getValue("other")>' > www/peek.env
           map '{{ "${{ secrets.other }}" }}' > web/templates/map.yaml; echo {} > web/values.yaml
           echo '{apiVersion: v2, name: web, version: 1.0.0}' > web/Chart.yaml
           helm package web --destination www; helm repo index www
           map '${{ serviceVariables.HELD }}' > base/map.yaml; echo 'resources: [map.yaml]' > base/kustomization.yaml
           cd base; git add .; git commit -qm base"#,
    );
    let service = "#- api.yaml\nservice: {name: api, manifests: [k8s], variables: {HELD: '${{ secrets.other }}'}}\n";
    cluster.write(&[service, &pipeline("")].concat());
    let kustomizations = [
        format!("resources: ['file://{}?ref=main']", cluster.text("base")),
        format!("resources: ['{url}/map.yaml']"),
        format!("secretGenerator: [{{name: peek, envs: ['{url}/peek.env']}}]"),
        format!("helmCharts: [{{repo: '{url}', name: web, version: 1.0.0}}]"),
    ];
    for kustomization in kustomizations {
        cluster.write(&format!("#- k8s/kustomization.yaml\n{kustomization}\n"));
        assert_has(&cluster.belay(&["render", "api"]).failed(), "may not read the secret `other`");
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_kustomization_with_a_remote_base_deploys_only_the_secrets_that_its_own_files_name() {
    let cluster = Cluster::new();
    cluster.shell_in("", "git init -q -b main base; echo 'resources: [map.yaml]' > base/kustomization.yaml");
    let publish = |value: &str| {
        let map = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: base}}\ndata:\n  theirs: {value}\n");
        std::fs::write(cluster.path("base/map.yaml"), map).unwrap();
        cluster.shell_in("base", "git add -A; git commit -qm change");
    };
    publish("${{ env.name }}");
    let files = r#"#- api.yaml
service: {name: api, manifests: [k8s], variables: {HELD: '${{ secrets.held }}'}}
#- k8s/kustomization.yaml
resources: ['file://BASE?ref=main']
patches: [{path: patch.yaml}]
secretGenerator: [{name: generated, files: [app.ini], options: {disableNameSuffixHash: true}}]
#- k8s/app.ini
# ${{ secrets.generated }}
#- k8s/patch.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: base}
data:
  held: ${{ serviceVariables.HELD }}
  computed: ${{ secrets.getValue(env.name + '-db') }}
  escaped: "\x24{{ secrets.escaped }}"
  masked: ${{ steps.make.outputs.word }}
"#;
    let make =
        "{script: 'word=dummy-word; spare=dummy-spare', output: [{name: word, mask: true}, {name: spare, mask: true}]}";
    let steps = format!("steps: [{{id: make, run: {make}}}, {{uses: k8sRollingDeployStep}}]");
    cluster.commit(&[files.replace("BASE", &cluster.text("base")), pipeline(&steps)].concat());
    let mut serve = cluster.command(BELAY);
    for id in ["HELD", "GENERATED", "LIVE_DB", "ESCAPED", "OTHER"] {
        serve.env(format!("BELAY_SECRET_{id}"), format!("dummy-{id}"));
    }
    let _daemon = cluster.start(serve.args(["serve", "--repo", "."]));
    cluster.has_ended("succeeded");
    let expected = json!({
        "theirs": "live",
        "held": "dummy-HELD",
        "computed": "dummy-LIVE_DB",
        "escaped": "dummy-ESCAPED",
        "masked": "dummy-word",
    });
    assert_eq!(cluster.get("configmap/base")["data"], expected);
    let generated = cluster.admin(r"kubectl get secret generated -o 'jsonpath={.data.app\.ini}' | base64 -d");
    assert_has(&generated, "# dummy-GENERATED");

    let refused = [
        ("${{ secrets.getValue('oth' + 'er') }}", "the secret `other`"),
        ("${{ steps.make.outputs.spare }}", "a masked output"),
    ];
    for (expression, what) in refused {
        publish(expression);
        cluster.belay(&["run", "ship", "--wait"]).failed();
        assert_has(&cluster.last_log(), &format!("may not read {what}"));
        assert_eq!(cluster.get("configmap/base")["data"], expected);
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn previews_use_the_artifact_version_that_a_deployment_would() {
    let cluster = Cluster::new();
    let service = |tag: &str| {
        let artifacts = format!("{{primary: {{type: docker, spec: {{image: api, tag: '{tag}'}}}}}}");
        format!("#- api.yaml\nservice: {{name: api, manifests: [k8s], artifacts: {artifacts}}}\n")
    };
    let map = "#- k8s/map.yaml
apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: ${{ env.name }}\ndata:\n  tag: ${{ artifacts.primary.tag }}\n";
    let pipelines = PROMOTION.replace("on: push,", "on: push, inputs: {version: {default: v1}},");
    cluster.commit(&[&cluster.two_environments(), &service("${{ inputs.version }}"), map, &pipelines].concat());
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    cluster.belay(&["run", "ship", "--input", "version=v2", "--wait"]).ok();
    let render = |environment: &str| cluster.belay(&["render", "api", environment]).ok();
    assert_has(&render("production"), "tag: v2");
    cluster.belay(&PROMOTE).ok();
    cluster.belay(&["diff", "--exit-code"]).ok();
    assert_has(&cluster.belay(&["render", "api", "staging", "--input", "version=v9"]).ok(), "tag: v9");

    let without_state = cluster.belay(&["diff", "--state", "missing"]).ok();
    assert_eq!(without_state.matches("+  tag: v1").count(), 2, "{without_state}");
    assert_eq!(without_state.matches("this takes the artifact versions in Git").count(), 2, "{without_state}");

    // Production stays as it is until it is promoted, and a change reaches it with staging's version.
    cluster.belay(&["run", "ship", "--input", "version=v3", "--wait"]).ok();
    cluster.belay(&["diff", "--exit-code"]).ok();
    cluster.write(&format!("{map}  more: data\n"));
    assert_has(&render("staging"), "tag: v3");
    assert_has(&render("production"), "tag: v3");
    cluster.ends("", "succeeded");
    cluster.belay(&PROMOTE).ok();
    assert_eq!(cluster.get("configmap/production")["data"]["tag"], "v3");

    cluster.write(&service("v4"));
    assert_has(&render("staging"), "tag: v4");
    assert_has(&render("production"), "tag: v4");
}
