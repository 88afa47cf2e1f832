//! Taking over what another tool has deployed.

use serde_json::json;

use super::{OFTEN, PROBE, SERVICE, V1, Widgets, content, deployment, file, identity_and_content, object};
use crate::needs_cluster::{CLUSTER, Cluster, pipeline};
use crate::support::{assert_has, list};

/// Each deploys the folder that has its name.
const TOOLS: [(&str, &str); 6] = [
    ("kubectl", "kubectl apply -f old/kubectl/templates"),
    ("helm", "helm install old old/helm"),
    ("helm3", "helm3 install older old/helm3"),
    ("argo", "kubectl apply --server-side --field-manager argocd-controller -f old/argo/templates"),
    ("flux", "kubectl apply --server-side --field-manager kustomize-controller -f old/flux/templates"),
    ("other", "kubectl apply --server-side --field-manager some-tool -f old/other/templates"),
];

/// A Deployment with one pod and its ConfigMap. `labels` are the Deployment's own, and `more` is for its container.
fn app(name: &str, labels: &str, more: &str, greeting: &str) -> String {
    let workload = deployment("", &format!("envFrom: [{{configMapRef: {{name: {name}}}}}], {more}"))
        .replace("replicas: 0", "replicas: 1")
        .replace("spec: {containers", "spec: {terminationGracePeriodSeconds: 1, containers")
        .replace("{app: api}", &format!("{{app: {name}}}"))
        .replace("{name: api}", &format!("{{name: {name}, labels: {{{labels}}}}}"));
    workload + &object("v1", "ConfigMap", name, &format!("data: {{GREETING: {greeting}}}"))
}

fn all_apps(more: &str, greeting: &str) -> String {
    file(&TOOLS.map(|(name, _)| app(name, "", more, greeting)).concat())
}

impl Cluster {
    /// Has one of [`TOOLS`] deploy the manifests.
    fn deploy_with(&self, tool: &str, manifests: &str) {
        let chart = format!("#- old/{tool}/Chart.yaml\n{{apiVersion: v2, name: old, version: 1.0.0}}\n");
        self.write(&format!("{chart}#- old/{tool}/templates/app.yaml\n{manifests}"));
        let (_, command) = TOOLS.iter().find(|(name, _)| *name == tool).unwrap();
        self.shell_in("", &format!("ln -sf '{}/../../helm3/bin/helm' bin/helm3", CLUSTER[1]));
        self.admin(&format!("{command}; rm -r old"));
    }

    fn replica_sets(&self) -> usize {
        self.admin("kubectl get replicasets -o name").lines().count()
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_takeover_restarts_no_pod_and_removes_what_diff_has_shown() {
    let debug = "env: [{name: DEBUG, value: 'true'}]";
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE");
    for (tool, _) in TOOLS {
        cluster.deploy_with(tool, &app(tool, &format!("left-by: {tool}"), debug, "one"));
    }
    cluster.admin("kubectl wait --for condition=Available deployments --all --timeout 120s");
    let pods = || cluster.admin("kubectl get pods -o 'jsonpath={.items[*].metadata.uid}'");
    let before = pods();

    cluster.commit(&[SERVICE, &pipeline(""), &all_apps(debug, "one")].concat());
    let diff = cluster.belay(&["diff"]).ok();
    for (tool, _) in TOOLS {
        // An unknown manager may be a controller, so what only it has set stays.
        assert_eq!(diff.contains(&format!("-    left-by: {tool}\n")), tool != "other", "{diff}");
    }
    let is_expected = |line: &str| {
        [
            "---",
            "+++",
            "-  labels:",
            "-  annotations:",
            "-    left-by",
            "-    meta.helm.sh",
            "-    app.kubernetes.io/managed-by",
        ]
        .iter()
        .any(|start| line.starts_with(start))
    };
    assert!(diff.lines().filter(|line| line.starts_with(['-', '+'])).all(is_expected), "{diff}");

    let _daemon = cluster.serve(&OFTEN);
    cluster.has_ended("succeeded");
    cluster.wait_until_synced();
    assert_has(&cluster.belay(&["diff"]).ok(), "no differences");
    assert_eq!(cluster.admin("kubectl get deployments -l left-by -o name"), "deployment.apps/other");
    cluster.ends(&format!("#- k8s/more.yaml\n{}", object("v1", "ConfigMap", "more", "")), "succeeded");
    assert_eq!((pods(), cluster.replica_sets()), (before, TOOLS.len()));

    // From here on only the pod templates matter.
    let stopped = |apps: String| apps.replace("replicas: 1", "replicas: 0");
    cluster.write(&stopped(all_apps(debug, "two")));
    assert_has(&cluster.belay(&["diff"]).ok(), "+        belay/config-hash");
    cluster.ends("", "succeeded");
    assert_eq!(cluster.replica_sets(), 2 * TOOLS.len());
    cluster.ends(&stopped(all_apps("", "two")), "succeeded");
    assert_eq!(cluster.admin("kubectl get deployments -o 'jsonpath={..env}'"), "");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_choice_that_another_tool_made_can_be_changed() {
    let tools = ["kubectl", "helm3", "other"];
    let app = |name: &str, more: &str| app(name, "", more, "one").replace("replicas: 1", "replicas: 0");
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE");
    for tool in tools {
        cluster.deploy_with(tool, &app(tool, "livenessProbe: {httpGet: {port: 80}}"));
    }
    let changed = tools.map(|tool| app(tool, "livenessProbe: {tcpSocket: {port: 80}}")).concat();
    let changed = changed.replace("replicas: 0,", "replicas: 0, strategy: {type: Recreate},");
    cluster.write(&[SERVICE, &pipeline(""), &file(&changed)].concat());
    let diff = cluster.belay(&["diff"]).ok();
    assert_eq!(diff.matches("-    rollingUpdate:").count(), tools.len(), "{diff}");
    let _daemon = cluster.deploy_first(&changed);
    for deployment in list(&cluster.get("deployments")["items"]) {
        assert_eq!(deployment["spec"]["strategy"], json!({"type": "Recreate"}));
        let probe = &deployment["spec"]["template"]["spec"]["containers"][0]["livenessProbe"];
        assert_eq!((&probe["httpGet"], &probe["tcpSocket"]), (&json!(null), &json!({"port": 80})));
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn a_first_deployment_that_fails_puts_back_what_it_took_over() {
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE");
    cluster.deploy_with("kubectl", &app("kubectl", "by: hand", "", "one"));
    cluster.admin(r#"kubectl patch configmap kubectl --field-manager issuer -p '{"data": {"issued": "kept"}}'"#);
    let state = || ["deployment/kubectl", "configmap/kubectl"].map(|name| content(&cluster.get(name)));
    let before = state();
    let bad = app("kubectl", "", "", "two").replace("demo:1", "demo:2") + &object("v1", "ConfigMap", "added", "");
    let steps = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: 'false'}]");
    cluster.commit(&[SERVICE, &steps, &file(&bad)].concat());
    let _daemon = cluster.serve(&OFTEN);
    assert_has(&cluster.has_ended("failed"), "what it had taken over is as it was");
    assert_eq!(state(), before);
    assert_eq!(cluster.objects(), ["deployment/kubectl", "configmap/kubectl"]);

    cluster.ends(&[pipeline(""), file(&bad.replace("demo:2", "demo:3"))].concat(), "succeeded");
    assert_eq!(cluster.get("configmap/kubectl")["data"], json!({"GREETING": "two", "issued": "kept"}));
}

#[test]
#[ignore = "needs the test cluster"]
fn putting_back_goes_on_past_what_cannot_be_undone() {
    let cluster = Cluster::new();
    let widgets = Widgets::new(&cluster);
    let only_upwards = "{type: object, properties: {colour: {type: string},
        version: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf, message: no downgrades}]}}}";
    cluster.admin("kubectl create namespace $NAMESPACE");
    cluster.deploy_with("kubectl", &widgets.definition(&[V1], only_upwards));
    cluster.admin(&format!("kubectl wait --for condition=Established crd/{}", widgets.resource()));
    let first = [
        object("v1", "ConfigMap", "api", "data: {k: one}"),
        widgets.widget("v1", "w", "{version: 1, colour: red}"),
        deployment("", ""),
    ];
    cluster.deploy_with("kubectl", &first.concat());
    let second = [
        object("v1", "ConfigMap", "api", "data: {k: two}, immutable: true"),
        widgets.widget("v1", "w", "{version: 2, colour: blue}"),
        deployment("", "").replace("demo:1", "demo:crash"),
    ];
    let steps = pipeline("steps: [{uses: k8sRollingDeployStep}, {run: 'false'}]");
    cluster.commit(&[SERVICE, &steps, &file(&second.concat())].concat());
    let _daemon = cluster.serve(&[]);
    assert_has(&cluster.has_ended("failed"), "Widget/w keeps its spec.version");
    assert_eq!(
        cluster.admin("kubectl get deployment api -o 'jsonpath={.spec.template.spec.containers[*].image}'"),
        "demo:1"
    );
    assert_eq!(cluster.get("configmap/api")["data"]["k"], "one");
    assert_eq!(cluster.get(&format!("{}/w", widgets.resource()))["spec"], json!({"version": 2, "colour": "red"}));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_first_deployment_that_fails_rolls_back_the_helm_release_that_it_took_over() {
    let cluster = Cluster::new();
    let chart = |greeting: &str| {
        let template = object("v1", "ConfigMap", "api", &format!("data: {{GREETING: {greeting}}}"));
        format!(
            "#- k8s/Chart.yaml\n{{apiVersion: v2, name: api, version: 1.0.0}}\n#- k8s/templates/app.yaml\n{template}"
        )
    };
    cluster.write(&chart("one"));
    cluster.admin("helm install api k8s --create-namespace; kubectl create configmap theirs --from-literal a=b");
    let theirs = cluster.get("configmap/theirs");
    let more = ["theirs", "added"].map(|name| object("v1", "ConfigMap", name, "")).concat();
    let steps = pipeline("steps: [{uses: helmBasicDeployStep}, {run: 'false'}]");
    cluster.commit(&[SERVICE, &steps, &chart("two"), &more].concat());
    let _daemon = cluster.serve(&[]);
    assert_has(&cluster.has_ended("failed"), "what it had taken over is as it was");
    assert_eq!(cluster.get("configmap/api")["data"]["GREETING"], "one");
    assert_has(&cluster.admin("helm get manifest api"), "GREETING: one");
    assert_eq!(cluster.objects(), ["configmap/api", "configmap/theirs"]);
    assert_eq!(identity_and_content(&cluster.get("configmap/theirs")), identity_and_content(&theirs));
}

/// One pod, which is ready only if it has started with the greeting `one`.
fn picky_app(greeting: &str) -> String {
    let probe = "readinessProbe: {exec: {command: [sh, -c, 'test $GREETING = one']}, periodSeconds: 1}";
    app("web", "", probe, greeting)
}

/// Fails a release that changes only the ConfigMap, and checks that the pod from before it is all that is left.
#[track_caller]
fn assert_rollback_keeps_the_pod(cluster: &Cluster, bad: &str, step: &str) {
    cluster.admin("kubectl rollout status deployment/web --timeout 120s");
    let template = || cluster.get("deployment/web")["spec"]["template"].take();
    let before = template();
    let pod = cluster.admin("kubectl get pods -o name");

    // A new pod that started only after the rollback had restored the ConfigMap would be ready, and replace the old one.
    let running = "kubectl get pods --field-selector status.phase=Running -o name | wc -l";
    let script = format!("until test $({running}) = 2; do sleep 0.2; done; false");
    let steps = format!("steps: [{{uses: {step}, with: {{skip_steady_state_check: true}}}}, {{run: '{script}'}}]");
    cluster.ends(&[bad, &pipeline(&steps)].concat(), "rolled-back");
    assert_eq!(template(), before);
    assert!(cluster.get(&pod)["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(cluster.replica_sets(), 2);
    cluster.wait_until_synced();
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_to_a_takeover_keeps_the_pods_that_were_found() {
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE");
    cluster.deploy_with("kubectl", &picky_app("one"));
    let _daemon = cluster.deploy_first(&picky_app("one"));
    assert_rollback_keeps_the_pod(&cluster, &file(&picky_app("two")), "k8sRollingDeployStep");

    cluster.ends(&[file(&(picky_app("one") + PROBE)), pipeline("")].concat(), "succeeded");
    assert_eq!(cluster.replica_sets(), 2);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_to_an_adopted_release_keeps_the_pods_that_were_found() {
    let cluster = Cluster::new();
    cluster.admin("kubectl create namespace $NAMESPACE");
    cluster.deploy_with("kubectl", &picky_app("one"));
    cluster.commit(&[SERVICE, &pipeline(""), &file(&picky_app("one"))].concat());
    let _daemon = cluster.serve(&[&OFTEN[..], &["--adopt"]].concat());
    cluster.wait_until_synced();
    assert_rollback_keeps_the_pod(&cluster, &file(&picky_app("two")), "k8sRollingDeployStep");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_to_a_takeover_from_helm_keeps_the_pods_that_were_found() {
    let cluster = Cluster::new();
    let chart = |greeting: &str| {
        let metadata = "#- k8s/Chart.yaml\n{apiVersion: v2, name: api, version: 1.0.0}\n";
        format!("{metadata}#- k8s/templates/app.yaml\n{}", picky_app(greeting))
    };
    cluster.write(&chart("one"));
    cluster.admin("helm install api k8s --create-namespace");
    cluster.commit(&[SERVICE, &pipeline("")].concat());
    let _daemon = cluster.serve(&OFTEN);
    cluster.has_ended("succeeded");
    assert_rollback_keeps_the_pod(&cluster, &chart("two"), "helmBasicDeployStep");
}
