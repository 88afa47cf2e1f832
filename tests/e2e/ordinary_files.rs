//! Manifests, charts and kustomizations as people keep them, which their own tools accept.

use crate::support::{Sandbox, assert_has};

/// Makes a sandbox whose service `api` has these `manifests` items, beside a fixture's files.
fn shop(manifests: &str, files: &str) -> Sandbox {
    Sandbox::with(&format!(
        "#- api.yaml\nservice: {{name: api, manifests: [{manifests}]}}
#- ship.yaml\npipeline: {{on: push, stages: [{{service: api}}]}}\n{files}"
    ))
}

/// Runs `belay validate`, asserts its exit status, and returns all that it printed.
fn validate(sandbox: &Sandbox, status: i32) -> String {
    let output = sandbox.belay(&["validate"]);
    let said = [output.stdout, output.stderr].concat();
    assert_eq!(output.code, Some(status), "{said}");
    said
}

const WORKFLOW: &str = "#- k8s/workflow.yaml
apiVersion: v1
kind: ConfigMap
metadata: {name: workflow}
data:
  run: echo ${{ github.sha }} ${{ secrets.TOKEN }} ${{ not ( closed
";

#[test]
fn someone_elses_expressions_are_left_alone_when_an_item_says_so() {
    let said = validate(&shop("k8s", WORKFLOW), 1);
    assert_has(&said, "k8s/workflow.yaml:5");
    assert_has(&said, "`expressions: false`");

    let own =
        "#- own.yaml\n{apiVersion: v1, kind: ConfigMap, metadata: {name: own}, data: {a: 'of ${{ service.name }}'}}";
    let sandbox = shop("{paths: [k8s], expressions: false}, own.yaml", &[WORKFLOW, own].concat());
    validate(&sandbox, 0);
    let rendered = sandbox.belay(&["render", "api"]).ok();
    assert_has(&rendered, "echo ${{ github.sha }} ${{ secrets.TOKEN }} ${{ not ( closed");
    assert_has(&rendered, "of api");
}

#[test]
fn a_service_file_may_lie_beside_its_manifests() {
    let sandbox = shop("k8s", "#- k8s/settings.yaml\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}");
    sandbox.shell("git mv api.yaml k8s/service.yaml; git mv ship.yaml k8s");
    validate(&sandbox, 0);
    assert_eq!(sandbox.belay(&["render", "api"]).ok().matches("kind:").count(), 1);

    // A manifest that has lost its first line is still an error.
    sandbox.write("#- k8s/other.yaml\nkind: Service\nmetadata: {name: api}");
    assert_has(&validate(&sandbox, 1), "needs `apiVersion`");
}

mod needs_cluster {
    use super::*;
    use crate::needs_cluster::link_programs;
    use crate::support::{BELAY, Output};

    fn shop_with_tools(manifests: &str, files: &str) -> Sandbox {
        let sandbox = shop(manifests, files);
        link_programs(&sandbox);
        sandbox
    }

    /// Returns a chart with one ConfigMap. `keys` is added to its `Chart.yaml`, in flow style.
    fn chart(folder: &str, keys: &str) -> String {
        format!(
            "#- {folder}/Chart.yaml\n{{apiVersion: v2, name: app, version: 1.0.0, {keys}}}
#- {folder}/templates/settings.yaml
{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings}}, data: {{word: {{{{ .Values.word | quote }}}} }} }}\n"
        )
    }

    #[test]
    #[ignore = "needs helm and kustomize"]
    fn a_kustomization_may_inflate_a_chart_and_read_files_above_its_folder() {
        let files = "#- k8s/kustomization.yaml
helmCharts: [{name: app, releaseName: app, valuesFile: ../shared/values.yaml}]
resources: [../shared/account.yaml]
configMapGenerator: [{name: files, files: [../shared/a.txt, renamed=../shared/b.txt]}]
#- shared/values.yaml\nword: inflated\n#- shared/a.txt\nfirst\n#- shared/b.txt\nsecond
#- shared/account.yaml\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: above}}\n";
        let sandbox = shop_with_tools("k8s", &[files, &chart("k8s/charts/app", "")].concat());
        let rendered = sandbox.belay(&["render", "api"]).ok();
        let from_kustomize = sandbox.shell("kustomize build --enable-helm --load-restrictor LoadRestrictionsNone k8s");
        let generated_name = from_kustomize.lines().find(|line| line.contains("name: files-")).unwrap().trim();
        for part in ["word: inflated", "name: above", "a.txt:", "renamed:", generated_name] {
            assert_has(&rendered, part);
        }

        // A file outside the repository stays out of reach.
        std::fs::write(sandbox.path("private.txt"), "not in the repository").unwrap();
        let outside = format!(
            "#- k8s/kustomization.yaml\nconfigMapGenerator: [{{name: a, files: ['{}']}}]",
            sandbox.text("private.txt")
        );
        sandbox.write(&outside);
        assert_has(&sandbox.belay(&["render", "api"]).failed(), "is not in or below");
    }

    #[test]
    #[ignore = "needs kustomize"]
    fn an_expression_in_a_generated_file_is_reported_in_that_file() {
        for generator in ["configMapGenerator", "secretGenerator"] {
            let files = format!(
                "#- k8s/kustomization.yaml\n{generator}: [{{name: tool, files: [tool.py]}}]\n#- k8s/tool.py\n\n\nprint(f'${{{{x}}}}')\n"
            );
            assert_has(&validate(&shop_with_tools("k8s", &files), 1), "k8s/tool.py:3");
            validate(&shop_with_tools("{paths: [k8s], expressions: false}", &files), 0);
        }
    }

    #[test]
    #[ignore = "needs kustomize"]
    fn a_broken_patch_is_a_mistake_whatever_it_quotes() {
        let patch = "- op: add\\n  path: /a\\n value: 503 Service Unavailable";
        validate(&shop_with_tools("k8s", &format!("#- k8s/kustomization.yaml\npatches: [{{patch: \"{patch}\"}}]")), 1);
    }

    #[test]
    #[ignore = "needs helm"]
    fn a_schema_judges_values_as_they_are_written_and_never_a_stand_in() {
        let schema = r#"#- chart/values.schema.json
{"properties": {"postgresVersion": {"type": "integer"}, "word": {"type": "string", "pattern": "^[a-z0-9]+$"}}}
"#;
        let sandbox =
            shop_with_tools("{paths: [chart], values: [values.yaml]}", &[&chart("chart", ""), schema].concat());
        for (values, status) in [("postgresVersion: 16", 0), ("word: ${{ secrets.word }}", 0), ("word: NOT", 1)] {
            sandbox.write(&format!("#- values.yaml\n{values}"));
            validate(&sandbox, status);
        }
    }

    #[test]
    #[ignore = "needs helm"]
    fn a_repository_that_is_down_is_named_and_is_no_mistake_in_the_files() {
        let url = format!("http://127.0.0.1:{}", crate::http::free_port());
        let dependency = format!("dependencies: [{{name: web, version: 1.0.0, repository: '{url}'}}]");
        let said = validate(&shop_with_tools("chart", &chart("chart", &dependency)), 0);
        assert_has(&said, &url);
        assert_has(&said, "connection refused");
    }

    #[test]
    #[ignore = "needs helm"]
    fn a_helm_that_is_too_old_is_named() {
        let sandbox = shop("chart", &chart("chart", ""));
        sandbox.add_program(
            "helm",
            "[ $1 = version ] && echo v3.12.3+g3a31588 && exit; echo 'Error: unknown flag' >&2; exit 1",
        );
        let refusal = Output::of(sandbox.command(BELAY).args(["render", "api"])).failed();
        assert_has(&refusal, "helm 3.17 or later");
    }
}
