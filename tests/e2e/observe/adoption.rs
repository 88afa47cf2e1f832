//! `--adopt` asks the `observe` script before it takes anything for live.

use super::*;

#[test]
fn only_what_is_seen_running_is_adopted() {
    let sandbox = Sandbox::with(
        r#"#- all.yaml
service:
  name: api
  artifacts: {primary: {image: shop/api, tag: 2}}
  observe: cat "$SANDBOX/$BELAY_ENVIRONMENT"
---
environment: {name: empty, drift: heal}
---
environment: {name: other, drift: heal}
---
environment: {name: same, drift: heal}
---
environment: {name: unreachable, drift: heal}
---
pipeline:
  name: ship
  on: push
  stages:
    - service: api
      environment: [empty, other, same, unreachable]
      steps: ['note "$BELAY_ENVIRONMENT"; echo ${{ artifacts.primary.tag }} > "$SANDBOX/$BELAY_ENVIRONMENT"']
"#,
    );
    sandbox.shell_in("", "touch empty; echo shop/api:7.4 > other; echo 2 > same");
    let _daemon = sandbox.serve(&[&OFTEN[..], &["--adopt"]].concat());
    let status = sandbox.wait_for_status("every look", |status| {
        let targets = &status["targets"];
        targets[0]["sync"] == "synced"
            && targets[1]["state"] == "unknown"
            && targets[2]["sync"] == "synced"
            && targets[3]["detail"].to_string().contains("exited with status 1")
    });
    assert_has(&status["targets"][1]["detail"].to_string(), "it runs 7.4");
    assert_eq!(status["targets"][3]["release"], Value::Null);

    sandbox.shell_in("", "echo 2 > new; mv new unreachable");
    sandbox.wait_for_status("the last look", |status| status["targets"][3]["sync"] == "synced");
    assert_eq!(sandbox.journal(), ["empty"]);
    assert_eq!(sandbox.read("other"), "shop/api:7.4\n");
}

/// Commits `on_feature` to a new branch, has an empty state look at its targets, and returns the journal.
fn journal_after_first_start(on_main: &str, on_feature: &str) -> Vec<String> {
    let sandbox = Sandbox::with(on_main);
    sandbox.shell("git checkout -qb feature");
    sandbox.commit(on_feature);
    sandbox.once(&["--branch", "main", "--branch", "feature"]).ok();
    sandbox.journal()
}

#[test]
fn a_new_state_runs_no_script_of_another_branch_that_needs_approval() {
    let on_feature = service("1", "note unapproved") + PIPELINE;
    assert_eq!(journal_after_first_start(&crate::approvals::production(""), &on_feature), [""; 0]);
}

#[test]
fn a_new_state_runs_no_script_with_the_variables_of_a_branch_that_a_gate_would_stop() {
    let api = service("1", r#"'note "looked with $TAG"'"#);
    let journal_with = |gate: &str| journal_after_first_start(&format!("{api}{gate}"), PIPELINE);
    let policy = "#- gate.rego\npackage belay\n\ndeny contains \"only main deploys\" if input.run.ref == \"feature\"\n";
    assert_eq!(journal_with(""), ["looked with 1"]);
    assert_eq!(journal_with(&crate::approvals::production("")), [""; 0]);
    assert_eq!(journal_with(policy), [""; 0]);
}

#[test]
fn a_new_state_asks_no_cluster_for_a_branch_that_a_gate_would_stop() {
    let requests_with = |on_main: &str| {
        let cluster = crate::receiver::Receiver::start();
        let sandbox = Sandbox::with(on_main);
        let kubeconfig = format!(
            "current-context: c
clusters: [{{name: c, cluster: {{server: '{}'}}}}]
contexts: [{{name: c, context: {{cluster: c, user: c}}}}]
users: [{{name: c, user: {{}}}}]",
            cluster.url
        );
        std::fs::create_dir_all(sandbox.path("home/.kube")).unwrap();
        std::fs::write(sandbox.path("home/.kube/config"), kubeconfig).unwrap();
        sandbox.shell("git checkout -qb feature");
        sandbox.commit(
            "#- api.yaml
service: {name: api, manifests: [k8s]}
---
pipeline: {name: ship, on: push, service: api, stages: [{name: roll}]}
#- k8s/map.yaml
{apiVersion: v1, kind: ConfigMap, metadata: {name: api}}",
        );
        sandbox.once(&["--branch", "main", "--branch", "feature", "--adopt"]);
        cluster.under("/").len()
    };
    assert!(requests_with("#- default.yaml\nenvironment: {name: default}") > 0);
    assert_eq!(requests_with(&crate::approvals::production("")), 0);
}
