//! What Harness's own samples and exports hold.

use super::validate;
use crate::support::*;

fn v0_service(under_store: &str) -> String {
    format!(
        "#- api.yaml
service:
  identifier: api
  name: api
  serviceDefinition:
    type: Kubernetes
    spec:
      manifests:
        - manifest:
            identifier: main
            type: K8sManifest
            spec:
              store:
                type: Github
                spec: {{paths: [k8s]}}
                {under_store}"
    )
}

#[test]
fn a_key_that_harness_ignores_in_a_v0_export_is_a_warning() {
    for key in ["skipResourceVersioning", "colourOfTheWeek"] {
        let found = validate(&v0_service(&format!("{key}: false")));
        assert_eq!(found.len(), 1, "{found:?}");
        assert_has(&found[0], "warning api.yaml:15 ");
        assert_has(&found[0], key);
    }
}

#[test]
fn a_v0_key_that_would_change_what_is_deployed_is_still_an_error() {
    let found = validate(&v0_service("variables: [{name: DB, type: String, value: live}]"));
    assert_has(&found.concat(), "error api.yaml:15 ");
}

#[test]
fn the_spellings_of_v1_samples_work_or_are_named() {
    let found = validate(
        "#- ship.yaml
pipeline:
  stages:
    - parallel: true
      steps:
        - run:
            container: {image: alpine, env: {COLOUR: teal}}
            script: echo $COLOUR
          on-failure:
            errors: all
            action:
              manual-intervention: {timeout: 1h, failure-action: abort}",
    );
    assert_eq!(found.len(), 1, "{found:?}");
    assert_has(&found[0], "warning ship.yaml:3 belay does not support `parallel: true` on a stage");
}

#[test]
fn a_failure_rule_without_an_action_rolls_back() {
    let with_rule = |tag| app(tag).replace("    - steps:", "    - on-failure: {errors: all}\n      steps:");
    let sandbox = Sandbox::with(&with_rule("1"));
    sandbox.once(&[]).ok();
    sandbox.commit(&with_rule("bad"));
    sandbox.once(&[]).failed();
    assert_eq!(sandbox.journal(), ["1", "bad", "1"]);
}

#[test]
fn helm_bg_deploy_is_the_blue_green_step() {
    let with_step = |step: &str| {
        format!(
            "#- app.yaml
service: {{name: api, manifests: [{{chart: 'oci://registry.belay.invalid/api', version: 1.0.0}}]}}
---
pipeline: {{on: push, stages: [{{service: api, steps: [{{step: {{identifier: out, type: {step}, spec: {{}}}}}}]}}]}}"
        )
    };
    let sandbox = Sandbox::with(&with_step("HelmBlueGreenDeploy"));
    sandbox.write(&with_step("HelmBGDeploy"));
    assert_has(&sandbox.belay(&["plan"]).ok(), "nothing runs");
}
