//! What the files of a git connector's repository may read, and where their objects may go.

use crate::support::*;

const PEEK: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: peek}\ndata:\n  x: VALUE\n";

/// A daemon that has read the watched repository and a team's, and deploys only when it is told to.
struct Platform {
    sandbox: Sandbox,
    _daemon: Daemon,
}

impl Platform {
    /// Each service is a name and its `manifests`, where `TEAM` stands for the start of the team's store.
    /// The files below `team/` are the team's repository.
    fn serving(services: &[(&str, &str)], files: &str) -> Self {
        Self::serving_in(Sandbox::new(), services, files)
    }

    fn serving_in(sandbox: Sandbox, services: &[(&str, &str)], files: &str) -> Self {
        sandbox.write(files);
        sandbox.shell("mv team ../team; cd ../team; git init -q -b main; git add -A; git commit -qm files");
        for (name, manifests) in services {
            let manifests = manifests.replace("TEAM", "store: {type: git, spec: {connector: team, paths:");
            let variables =
                "{OWN: '${{ secrets.own }}', OTHER: '${{ secrets.other }}', CHAIN: '${{ serviceVariables.OTHER }}'}";
            sandbox.write(&format!(
                "#- {name}.yaml\nservice: {{name: {name}, variables: {variables}, manifests: [{manifests}]}}"
            ));
        }
        sandbox.write(
            "#- live.yaml\nenvironment: {name: live, infrastructures: [{namespace: team}]}
#- ship.yaml\npipeline: {stages: [{service: all, environment: live}]}",
        );
        let platform = Self { _daemon: sandbox.serve(&[]), sandbox };
        platform.allow("secrets: [own]");
        wait_for("the team's files", || {
            let output = platform.render(services[0].0);
            output.stdout.contains("kind:").then_some(())
        });
        platform
    }

    fn allow(&self, keys: &str) {
        let url = self.sandbox.text("team");
        self.sandbox
            .deploy(&format!("#- team.yaml\nconnector: {{name: team, type: git, url: 'file://{url}', {keys}}}"));
    }

    /// Outside the repository, `render` reads the daemon's commit, which has the team's files.
    fn render(&self, service: &str) -> Output {
        Output::of(self.sandbox.command(BELAY).current_dir(self.sandbox.path("")).args(["render", service]))
    }

    /// The first service is allowed. Each of the others is refused as said, until the connector is trusted.
    fn refuses(&self, refusals: &[(&str, &str)]) {
        for (service, refusal) in refusals {
            let said = self.render(service).failed();
            assert_has(&said, refusal);
            assert_has(&said, "the connector `team`");
        }
        self.allow("trusted: true");
        for (service, _) in refusals {
            self.render(service).ok();
        }
    }
}

fn peek(path: &str, value: &str) -> String {
    format!("#- {path}\n{}", PEEK.replace("VALUE", value))
}

#[test]
fn manifests_and_values_read_only_the_listed_secrets_and_stay_in_their_namespace() {
    let files = [
        peek("team/own.yaml", "${{ secrets.own }} ${{ serviceVariables.OWN }}"),
        peek("team/direct.yaml", "${{ secrets.other }}"),
        peek("team/variable.yaml", "${{ serviceVariables.CHAIN }}"),
        peek("team/template.yaml", "{{ .Values.x }}"),
        peek("team/away.yaml", "a").replace("name: peek", "name: peek, namespace: other"),
        "#- team/wide.yaml\n{apiVersion: v1, kind: List, items: [{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: all}}]}\n".to_owned(),
        "#- team/values.yaml\nx: <+secrets.getValue(\"account.other\")>\n#- team/place.yaml\nplace: other\n".to_owned(),
        "#- files/values.yaml\nx: ${{ secrets.other }}\n".to_owned(),
        peek("files/template.yaml", "{{ .Values.x }}").replace("name: peek", "name: watched, namespace: other"),
        peek("files/placed.yaml", "a").replace("name: peek", "name: peek, namespace: {{ .Values.place }} "),
    ];
    let platform = Platform::serving(
        &[
            ("allowed", "{TEAM [own.yaml]}}}, files/template.yaml, {type: values, paths: [files/values.yaml]}"),
            ("direct", "{TEAM [direct.yaml]}}}"),
            ("variable", "{TEAM [variable.yaml]}}}"),
            ("printed", "{TEAM [template.yaml]}}}, {type: values, paths: [files/values.yaml]}"),
            ("values", "files/template.yaml, {type: values, TEAM [values.yaml]}}}"),
            ("placed", "files/placed.yaml, {type: values, TEAM [place.yaml]}}}"),
            ("away", "{TEAM [away.yaml]}}}"),
            ("wide", "{TEAM [wide.yaml]}}}"),
        ],
        &files.concat(),
    );
    // The watched repository's own files, beside the team's, are as free as ever.
    assert_has(&platform.render("allowed").ok(), "namespace: other");
    platform.refuses(&[
        ("direct", "direct.yaml:5"),
        ("variable", "may not read the secret `other`"),
        ("printed", "may not read the secret `other`"),
        ("values", "may not read the secret `other`"),
        ("placed", "ConfigMap/peek is in the namespace `other`"),
        ("away", "away.yaml:3: ConfigMap/peek is in the namespace `other`"),
        ("wide", "ClusterRole/all belongs to the whole cluster"),
    ]);
}

mod needs_cluster {
    use super::*;

    fn chart(name: &str, path: &str, content: &str) -> String {
        let own = peek(&format!("team/{name}/templates/own.yaml"), "{{ .Values.x | quote }}");
        format!(
            "#- team/{name}/Chart.yaml\n{{apiVersion: v2, name: {name}, version: 1.0.0}}\n{own}#- team/{name}/{path}\n{content}\n"
        )
    }

    #[test]
    #[ignore = "needs helm and kustomize"]
    fn charts_and_kustomizations_are_confined_with_their_hooks_and_definitions() {
        let away = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: away, namespace: other}";
        let hook = away.replace("other", "other, annotations: {helm.sh/hook: pre-delete}");
        let definition =
            "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a.b.c}}";
        let files = [
            chart("plain", "templates/look.yaml", r#"{{- $found := lookup "v1" "Secret" .Release.Namespace "db" }}"#),
            chart("hook", "templates/hook.yaml", &hook),
            chart("crds", "crds/a.yaml", definition),
            chart("inflated/charts/inner", "values.yaml", "x: a").replace("name: inflated/charts/inner", "name: inner"),
            "#- team/inflated/kustomization.yaml\nhelmCharts: [{name: inner, releaseName: inner}]\n".to_owned(),
            "#- files/values.yaml\nx: ${{ secrets.other }}\n".to_owned(),
            "#- team/moved/kustomization.yaml\n{namespace: other, configMapGenerator: [{name: a, literals: [a=b]}]}\n"
                .to_owned(),
            "#- team/made/kustomization.yaml\nsecretGenerator: [{name: a, literals: ['a=${{ secrets.other }}']}]\n"
                .to_owned(),
        ];
        let names = ["plain", "hook", "crds", "moved", "made", "inflated"];
        let stores = names.map(|name| format!("{{TEAM [{name}]}}}}}}"));
        let mut services = Vec::from_iter(names.into_iter().zip(stores.iter().map(String::as_str)));
        services.push(("given", "{TEAM [plain]}}}, {type: values, paths: [files/values.yaml]}"));
        let sandbox = Sandbox::new();
        crate::needs_cluster::link_programs(&sandbox);
        Platform::serving_in(sandbox, &services, &files.concat()).refuses(&[
            ("hook", "ServiceAccount/away is in the namespace `other`"),
            ("crds", "belongs to the whole cluster"),
            ("inflated", "may not use `helmCharts`"),
            ("given", "may not read the secret `other`"),
            ("moved", "is in the namespace `other`"),
            ("made", "may not read the secret `other`"),
        ]);
    }
}
