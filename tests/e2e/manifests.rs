//! `render`, `plan` and `validate` on manifests, and what happens without a cluster.

use expect_test::expect;

use crate::support::{BELAY, Output, Sandbox, assert_has};

const SHOP: &str = "#- api.yaml
service:
  name: api
  artifacts: {primary: {type: docker, spec: {image: shop/api, tag: 1.10}}}
  manifests: [{paths: [k8s], values: [k8s/values.yaml]}]
  config_files: [config/app.ini]
#- config/app.ini
mode = plain
#- k8s/values.yaml
image: ${{ artifacts.primary.image }}
size: {replicas: 1, memory: 1Gi}
password: <+secrets.getValue(\"db\")>
#- k8s/_helpers.tpl
{{ define \"name\" }}{{ .Release.Name }}{{ end }}
#- k8s/app.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include \"name\" . }}
  annotations: {memory: {{ .Values.size.memory }} }
spec:
  replicas: {{ .Values.size.replicas }}
  template: {spec: {containers: [{image: {{ .Values.image | quote }} }]}}
---
apiVersion: v1
kind: Secret
metadata: {name: api}
data: {password: {{ .Values.password | b64enc }} }
#- k8s/config.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: api}
data:
  app.ini: ${{ configFiles['app.ini'] }}
#- k8s/job.yaml
# harness.io/skip-file-for-deploy
not: rendered
#- live/values.yaml
size: {replicas: 8}
#- live/app.ini
mode = live
#- live/account.yaml
{apiVersion: v1, kind: ServiceAccount, metadata: {name: only-live}}
#- environments.yaml
environment: {name: dev}
---
environment:
  name: live
  infrastructures: [{context: absent, namespace: shop}]
  service_overrides:
    api:
      manifests: [live/account.yaml, {type: values, paths: [live/values.yaml]}]
      config_files: [live/app.ini]
#- ship.yaml
pipeline: {on: push, service: api, environment: [dev, live], stages: [{name: deploy}]}
";

#[test]
fn render_lays_overrides_over_templates_and_shows_no_secret() {
    let sandbox = Sandbox::with(SHOP);
    expect![[r#"
        ---
        # api in live: live/account.yaml
        apiVersion: v1
        kind: ServiceAccount
        metadata:
          name: only-live
          namespace: shop
        ---
        # api in live: k8s/config.yaml
        apiVersion: v1
        kind: ConfigMap
        metadata:
          name: api
          namespace: shop
        data:
          app.ini: |
            mode = live
        ---
        # api in live: k8s/app.yaml
        apiVersion: v1
        kind: Secret
        metadata:
          name: api
          namespace: shop
        data:
          password: "***"
        ---
        # api in live: k8s/app.yaml
        apiVersion: apps/v1
        kind: Deployment
        metadata:
          annotations:
            memory: 1Gi
          name: api
          namespace: shop
        spec:
          replicas: 8
          template:
            spec:
              containers:
              - image: shop/api:1.10
    "#]]
    .assert_eq(&sandbox.belay(&["render", "api", "live"]).ok());
    let objects = &sandbox.json(&["render", "api", "dev"])[0]["objects"];
    assert_eq!(
        (&objects[0]["data"]["app.ini"], &objects[2]["spec"]["replicas"]),
        (&"mode = plain\n".into(), &1.into())
    );
    assert_has(&sandbox.belay(&["render", "api"]).failed(), "name one: dev, live");
    assert_has(&sandbox.belay(&["render", "apj", "dev"]).failed(), "did you mean `api`?");
}

#[test]
fn plan_shows_how_the_manifests_of_each_changed_target_differ() {
    let sandbox = Sandbox::with(SHOP);
    sandbox.write("#- live/values.yaml\nsize: {replicas: 9}\n#- loose.sh\nNo script reads this.");
    let plan = sandbox.belay(&["plan"]).ok();
    expect![[r#"
        Runs, if this is pushed to branch main
          ship runs for 1 target
            api in live
              live/values.yaml changed

        Manifests of api in live
          --- shop/Deployment/api (before)
          +++ shop/Deployment/api (after)
          @@ -6,7 +6,7 @@
             name: api
             namespace: shop
           spec:
          -  replicas: 8
          +  replicas: 9
             template:
               spec:
                 containers:
    "#]]
    .assert_eq(&plan[plan.find("Runs").unwrap()..]);
    sandbox.write("#- live/values.yaml\nsize: null");
    assert_has(&sandbox.belay(&["plan"]).failed(), "cannot be rendered: k8s/app.yaml:5:");
}

#[test]
fn validate_finds_mistakes_in_manifests_by_file_and_line() {
    let cases = [
        (
            "#- k8s/config.yaml\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: ${{ service.nmae }}",
            "k8s/config.yaml:4 unknown name `service.nmae`",
        ),
        ("#- k8s/config.yaml\napiVersion: v1\nmetadata: {name: api}", "k8s/config.yaml:1 this object needs `kind`"),
        ("#- k8s/config.yaml\nkind: A\nkind: B", "k8s/config.yaml:2 `kind` is already set on line 1"),
        ("#- k8s/config.yaml\nkind: A\nname: {{ .Values.image | qoute }}", "k8s/config.yaml:2 the Go template fails"),
        (
            "#- k8s/config.yaml\nkind: A\nname: {{ .Values.imgae }}",
            "k8s/config.yaml:2 `name` reads a value that is not set",
        ),
        (
            "#- k8s/config.yaml\nkind: A\nname: {{ .Values.imgae | b64enc }}",
            "k8s/config.yaml:2 the Go template fails: `b64enc` is given",
        ),
        (
            "#- k8s/config.yaml\nkind: A\nname: {{ \"${{ service.name }}\" | upper }}",
            "k8s/config.yaml:2 an expression cannot stand inside",
        ),
        (
            "#- ship.yaml\npipeline: {service: api, stages: [{steps: [{uses: helm-deploy, with: {flags: -f own.yaml}}]}]}",
            "cannot hold `-f`",
        ),
        (
            "#- ship.yaml\npipeline: {service: api, stages: [{steps: [{uses: k8sTrafficRoutingStep, with: {destinations: [{hots: a}]}}]}]}",
            "unknown key `hots`",
        ),
        (
            "#- ship.yaml\npipeline: {service: api, stages: [{steps: [{uses: k8sDeleteStep, with: {resources: []}}]}]}",
            "this step needs `resources`",
        ),
        (
            "#- api.yaml\nservice: {name: api, manifests: [live/account.yaml, live/acc*]}",
            "ServiceAccount/only-live is in live/account.yaml:1 too",
        ),
        ("#- live/values.yaml\n[1]", "live/values.yaml:1 values must be a map"),
        (
            "#- ship.yaml\npipeline: {service: api, stages: [{template: {uses: k8sBlueGreenDeployStrategy}}]}",
            "blue-green needs a Service",
        ),
    ];
    for (fixture, expected) in cases {
        let sandbox = Sandbox::empty();
        sandbox.write(&[SHOP, fixture].concat());
        let report: serde_json::Value = serde_json::from_str(&sandbox.belay(&["validate", "--json"]).stdout).unwrap();
        let found = &report["diagnostics"][0];
        assert_has(
            &format!(
                "{}:{} {}",
                found["file"].as_str().unwrap_or("none"),
                found["line"],
                found["message"].as_str().unwrap_or_default()
            ),
            expected,
        );
        assert!(found["hint"].is_string() && found["severity"] == "error", "{found}");
    }
}

#[test]
fn whatever_a_template_makes_of_a_secret_is_hidden() {
    let sandbox = Sandbox::with(SHOP);
    let data = "bare: {{ .Values.password }}\n  hashed: {{ .Values.password | sha256sum | quote }}\n  release: ${{ infra.releaseName }}";
    sandbox.write(&format!(
        "#- k8s/config.yaml\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: api}}\ndata:\n  {data}"
    ));
    let shown = &sandbox.json(&["render", "api", "dev"])[0]["objects"][0]["data"];
    assert_eq!(*shown, serde_json::json!({"bare": "***", "hashed": "***", "release": "api"}));
}

#[test]
fn a_program_that_is_not_installed_is_named() {
    let sandbox = Sandbox::with(SHOP);
    let without_programs =
        |arguments: &[&str]| Output::of(sandbox.command(BELAY).env("PATH", sandbox.path("bin")).args(arguments));
    for (marker, program) in [("kustomization.yaml", "`kustomize`"), ("Chart.yaml", "`helm`")] {
        sandbox.write(&format!("#- k8s/{marker}\nname: api"));
        assert_has(&without_programs(&["render", "api", "dev"]).failed(), &format!("needs the {program} program"));
        assert_has(&without_programs(&["validate"]).ok(), program);
        assert_has(&without_programs(&["plan"]).ok(), program);
    }
}

#[test]
fn a_cluster_that_cannot_be_found_is_never_replaced_by_another() {
    let sandbox = Sandbox::with(SHOP);
    let failed = sandbox.once(&[]).failed();
    assert_has(&failed, "there is no cluster to use");
    assert_has(&failed, "there is no context `absent`");

    // A script gets a kubeconfig that leads nowhere.
    let own = r#"{"current-context": "other", "contexts": [{"name": "other", "context": {"cluster": ""}}]}"#;
    sandbox.shell_in("", &format!("mkdir -p home/.kube; echo '{own}' > home/.kube/config"));
    sandbox.commit("#- ship.yaml\npipeline: {on: push, service: api, environment: live, stages: [{steps: ['note $(cat $KUBECONFIG)']}]}");
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), [r#"{"apiVersion":"v1","current-context":"absent","kind":"Config"}"#]);
    assert_has(&sandbox.belay(&["logs", "2"]).ok(), "belay: there is no context `absent`");
    assert_has(&sandbox.belay(&["diff", "api", "live"]).failed(), "the choices are: other");
}

#[test]
fn validate_renders_the_same_inputs_once() {
    let sandbox = Sandbox::new();
    let helm = r#"for word; do
    case $word in
        --namespace=*) namespace=${word#*=} ;;
        */values.yaml) values=$(cat "$word") ;;
        /*) chart=$(cat "$word/templates/a.yaml") ;;
    esac
done
echo "$2 $chart $values $namespace" >> "$SANDBOX/rendered""#;
    sandbox.add_program("helm", helm);
    sandbox.write(
        "#- one/Chart.yaml\n{apiVersion: v2, name: app, version: 1.0.0}\n#- one/templates/a.yaml\none
#- two/Chart.yaml\n{apiVersion: v2, name: app, version: 1.0.0}\n#- two/templates/a.yaml\ntwo
#- values.yaml\nsize: ${{ serviceVariables.SIZE }}
#- all.yaml
service: {name: api, variables: {SIZE: small, CHART: one}, manifests: [{path: '${{ serviceVariables.CHART }}', values: [values.yaml]}]}
---
environment:
  name: live
  infrastructures:
    - {name: first, namespace: shop, release: api}
    - {name: same, namespace: shop, release: api}
    - {name: namespace, namespace: other, release: api}
    - {name: release, namespace: shop, release: other}
    - {name: values, namespace: shop, release: api, variables: {SIZE: large}}
    - {name: chart, namespace: shop, release: api, variables: {CHART: two}}
---
pipeline: {on: push, stages: [{service: api, environment: live}]}",
    );
    sandbox.belay(&["validate"]).ok();
    assert_eq!(
        sandbox.shell_in("", "LC_ALL=C sort rendered").lines().collect::<Vec<_>>(),
        [
            "api one size: large shop",
            "api one size: small other",
            "api one size: small shop",
            "api two size: small shop",
            "other one size: small shop",
        ]
    );
}
