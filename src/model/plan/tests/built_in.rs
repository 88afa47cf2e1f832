//! Built-in steps as they are written, and the files that count for them.

use expect_test::expect;

use super::read;
use crate::base::text::word;
use crate::steps::kubernetes::KubernetesSpec;

const SERVICE: &str = "#- api.yaml\nservice: {name: api, manifests: [k8s]}\n#- k8s/app.yaml\nkind: Deployment\n";

fn with_stage(stage: &str) -> String {
    format!("{SERVICE}#- ship.yaml\npipeline: {{on: push, service: api, stages: [{{{stage}}}]}}\n")
}

/// Lists each step as its id, operation and inputs; or else the diagnostics.
fn steps(stage: &str) -> String {
    let revision = read(&[&with_stage(stage)]);
    if !revision.diagnostics.is_empty() {
        return Vec::from_iter(
            revision.diagnostics.iter().map(|found| format!("{}: {}", word(&found.code), found.message)),
        )
        .join("; ");
    }
    let spec = &revision.plans["ship"].as_ref().unwrap().jobs[0].content.as_ref().unwrap().spec;
    let steps = spec.kubernetes_steps().map(|(_, step, built_in)| {
        let inputs = built_in
            .with
            .iter()
            .map(|(name, texts)| format!(" {name}={}", texts.first().map_or("", |text| text.source())));
        format!("{} {}{}", step.id, word(&built_in.uses), inputs.collect::<String>())
    });
    Vec::from_iter(steps).join(", ")
}

#[test]
fn every_spelling_ends_as_the_same_step() {
    let spellings = [
        "template: {uses: k8sCanaryDeployStep, with: {instances: 2, unit: count}}",
        "template: {uses: account.k8sCanaryDeployStep@1.2}, with: {instances: 2, unit_type: count}",
        "template: k8sCanaryDeployStep, with: {instances: 2, unit: count}",
        "uses: k8sCanaryDeployStep, with: {instances: 2, unitType: count}",
        "deploy: {uses: k8sCanaryDeployStep, with: {instances: 2, unit: count}}",
        "action: {uses: kubernetes-canary-deploy, with: {instances: 2, instances-unit-type: count}}",
    ];
    for spelling in spellings {
        assert_eq!(steps(&format!("steps: [{{{spelling}}}]")), "step-1 canary instances=2 unit=count");
    }
}

#[test]
fn strategies_expand_and_mistakes_are_named() {
    let stages = [
        "name: implied",
        "template: {uses: k8sCanaryDeployStrategy, with: {instances: 10%, pruning: false, timeout: 1m}}",
        "steps: [{id: go, uses: helmDeployBluegreenStrategy}]",
        "steps: [{action: {uses: kubernetes-delete, with: {release: old, namespace: true}}}]",
        "steps: [{uses: k8sRolingDeployStep}]",
        "steps: [{uses: ecsDeployStep}]",
        "steps: [{uses: k8sRollingDeployStep, with: {prunning: true}}]",
        "steps: [{uses: k8sRollingDeployStep, with: {log_level: debug}}]",
        "steps: [{uses: k8sScaleStep, with: {instances: many}}]",
        "steps: [{uses: k8sTrafficRoutingStep, with: {provider: smi, routes: []}}]",
        "rollback: [{uses: k8sRollingDeployStep}]",
        "service: none",
        "service: {name: scripted, variables: {A: 1}}",
    ];
    expect![[r#"
        deploy deploy
        deploy canary instances=10% steady_state_timeout=1m, deploy-delete canary-delete steady_state_timeout=1m, deploy-rollout rolling pruning=false steady_state_timeout=1m
        go helm-blue-green, go-swap swap
        step-1 delete delete_namespaces=true release=old
        invalid-value: unknown step `k8sRolingDeployStep`
        unsupported: belay does not support the step `ecsDeployStep`
        unknown-key: unknown key `prunning` on this step's `with`
        unsupported: belay does not support `log_level` on this step's `with`, and ignores it
        invalid-value: this step needs `workload`; invalid-value: `many` is not a whole number
        unsupported: belay does not support SMI
        invalid-value: this step would deploy the failed release again
        missing-key: a stage needs `steps`
        missing-key: this stage needs `steps`, as `scripted` is no Kubernetes service
    "#]].assert_eq(&stages.map(|stage| format!("{}\n", steps(stage))).concat());
}

#[test]
fn what_a_kustomization_or_a_chart_refers_to_counts_and_loose_files_do_not() {
    let files = "#- k8s/kustomization.yaml\nresources: [../base]\n#- base/kustomization.yaml\nsecretGenerator: [{files: [key=../keys/a]}]
#- keys/a\n1\n#- keys/b\n1\n#- chart/Chart.yaml\ndependencies: [{repository: 'file://../common'}]\n#- common/x.tpl\n1\n";
    let base =
        [&with_stage("steps: [{uses: k8sRollingDeployStep}, {uses: k8sApplyStep, with: {manifests: chart}}]"), files]
            .concat();
    let fingerprint =
        |fixture: &str| read(&[fixture]).plans["ship"].as_ref().unwrap().jobs[0].content.as_ref().unwrap().fingerprint;
    let counts =
        |file: &str| fingerprint(&base) != fingerprint(&base.replace(&format!("{file}\n1"), &format!("{file}\n2")));
    assert_eq!(["keys/a", "common/x.tpl", "keys/b"].map(counts), [true, true, false]);
}

#[test]
fn a_spec_knows_the_inputs_and_secrets_that_only_its_manifests_read() {
    let manifest = "#- k8s/more.json\n{\"a\": \"${{ inputs.size }} ${{ secrets.getValue(\\\"db\\\") }}\"}\n";
    let revision = read(&[&[&with_stage("inputs: {size: {default: 1}}"), manifest].concat()]);
    let spec = &revision.plans["ship"].as_ref().unwrap().jobs[0].content.as_ref().unwrap().spec;
    let secrets = spec.templates().into_iter().flat_map(|text| text.expressions()).flat_map(|found| &found.secrets);
    assert_eq!(Vec::from_iter(secrets.flat_map(|used| &used.id)), ["db"]);
    assert_eq!(Vec::from_iter(&spec.read_inputs), ["size"]);
}
