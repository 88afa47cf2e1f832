//! What `validate` finds before any cluster is asked.

use super::{PROBE, SERVICE, file};
use crate::support::{Output, Sandbox, assert_has};

fn validate(service: &str, environment: &str, on: &str) -> Output {
    let environment = format!("#- live.yaml\nenvironment: {{name: live, {environment}}}\n");
    let pipeline = format!("#- ship.yaml\npipeline: {{on: {on}, stages: [{{service: api, environment: live}}]}}\n");
    let service = SERVICE.replace("[k8s]", &format!("[k8s], {service}"));
    Sandbox::with(&[service, environment, pipeline, file(PROBE)].concat()).belay(&["validate"])
}

#[test]
fn a_wrong_rule_of_ignore_fields_is_found_where_it_is_written() {
    let cases = [
        ("{kind: Deployment}", "`path`"),
        ("{path: spec.replicas}", "`kind`"),
        ("{kind: Deployment, path: spec.replicas, nmae: api}", "did you mean `name`?"),
        ("{kind: Deploymnet, path: spec.replicas}", "did you mean `Deployment`?"),
        ("{kind: deployments, path: spec.replicas}", "is no kind"),
        ("{kind: Deployment, path: 'spec.containers[app'}", "a `[` is never closed"),
        ("{kind: Deployment, path: metadata.name}", "what identifies the object"),
    ];
    for (rule, expected) in cases {
        let rules = format!("ignore_fields: [{rule}]");
        for (output, place) in
            [(validate(&rules, "", "push"), "api.yaml:1"), (validate("", &rules, "push"), "live.yaml:1")]
        {
            let said = output.failed();
            assert_has(&said, expected);
            assert_has(&said, place);
        }
    }
}

#[test]
fn a_namespace_cannot_depend_on_the_branch_that_is_pushed() {
    let direct = "infrastructures: [{namespace: 'app-${{ trigger.branch }}'}]";
    let through_a_variable =
        "variables: {PLACE: '${{ trigger.branch }}'}, infrastructures: [{namespace: 'app-${{ env.variables.PLACE }}'}]";
    for environment in [direct, through_a_variable] {
        for on in ["push", "{push: {branches: ['pr-*']}}", "{push: {branches: [a, b]}}"] {
            assert_has(&validate("", environment, on).failed(), "this `namespace` depends on the branch");
        }
        validate("", environment, "{push: {branches: [main]}}").ok();
    }
    validate("", "infrastructures: [{namespace: 'app-${{ env.name }}'}]", "push").ok();
}
