//! The ways to name services and environments, each run for real.

use crate::support::*;

const ENTITIES: &str = "#- entities.yml
service: {name: db}
---
service: {id: api, name: Café API, variables: {PORT: 80}, artifacts: {primary: {spec: {image: shop/api, tag: 1.10}}, sidecars: [{id: log-agent, spec: {image: agent, tag: 2}}]}}
---
environment: {name: dev, infrastructures: [{name: kind, connector: local}]}
---
environment: {name: live, type: production, approvals: none, infrastructures: [east, west]}
---
infrastructure: {name: east}
---
infrastructure: {name: west}
";

const STEPS: &str = "steps: ['note ${{ service.ref }}@${{ environment.name }}/${{ infra.name }}']";

/// Runs a pipeline by hand beside [`ENTITIES`], and returns the journal. `STEPS` in it stands for [`STEPS`].
fn run(pipeline: &str) -> Vec<String> {
    let sandbox = Sandbox::with(&format!("{ENTITIES}#- p.yaml\n{}", pipeline.replace("STEPS", STEPS)));
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.belay(&["run", "p", "--wait"]).ok();
    sandbox.journal()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn sequential_choices_run_in_the_order_written() {
    let services = "service: {sequential: true, items: [db, api]}";
    let environments = "environment: {sequential: true, items: [{name: dev, deploy-to: kind}, {name: live, deploy-to: {sequential: true, items: [west, east]}}]}";
    assert_eq!(
        run(&format!("pipeline: {{{services}, {environments}, stages: [{{STEPS}}]}}")),
        ["db@dev/kind", "api@dev/kind", "db@live/west", "db@live/east", "api@live/west", "api@live/east"]
    );
}

#[test]
fn deploy_to_is_a_name_a_list_all_or_absent() {
    for (deploy_to, expected) in [
        (", deploy-to: west", &["west"][..]),
        (", deploy-to: [east, west]", &["east", "west"]),
        (", deploy-to: all", &["east", "west"]),
        ("", &["east", "west"]),
    ] {
        let journal =
            run(&format!("pipeline: {{stages: [{{service: api, environment: {{name: live{deploy_to}}}, STEPS}}]}}"));
        let expected: Vec<String> = expected.iter().map(|place| format!("api@live/{place}")).collect();
        assert_eq!(sorted(journal), expected);
    }
}

#[test]
fn parallel_services_really_overlap() {
    // Each service's script waits until the other's has started.
    let meet = "touch \"$SANDBOX/open-$BELAY_SERVICE\"; hold db; hold api; note met";
    assert_eq!(
        run(&format!("pipeline: {{service: {{items: [db, api]}}, environment: dev, stages: [{{steps: ['{meet}']}}]}}")),
        ["met", "met"]
    );
}

#[test]
fn a_reference_can_override_values_for_one_deployment() {
    let service = "{ref: api, variables: {PORT: 81}, artifacts: {primary: {spec: {tag: 2}}}}";
    assert_eq!(
        run(&format!(
            "pipeline: {{service: {service}, stages: [{{steps: ['note $PORT <+artifacts.primary.image>']}}]}}"
        )),
        ["81 shop/api:2"]
    );
}

#[test]
fn every_common_name_has_the_same_value_in_both_syntaxes() {
    let names = [
        ("pipeline.variables.colour", "red"),
        ("inputs.size", "9"),
        ("service.name", "Café API"),
        ("serviceVariables.PORT", "80"),
        ("service.variables.PORT", "80"),
        ("artifacts.primary.tag", "1.10"),
        ("artifacts.primary.image", "shop/api:1.10"),
        ("artifacts.primary.imagePath", "shop/api"),
        ("artifacts.sidecars.log-agent.image", "agent:2"),
        ("env.name", "dev"),
        ("env.type", "PreProduction"),
        ("environment.type", "non-production"),
        ("infra.name", "kind"),
        ("infra.connectorRef", "local"),
        ("env.type == 'Production' ? 'big' : 'small'", "small"),
    ];
    let steps: String =
        names.iter().map(|(name, _)| format!("    - |\n      note ${{{{{name}}}}}/<+{name}>\n")).collect();
    let journal = run(&format!(
        "pipeline:\n  variables: {{colour: red}}\n  stages:\n  - service: api\n    environment: dev\n    inputs: {{size: {{default: 9}}}}\n    steps:\n{steps}"
    ));
    assert_eq!(journal, names.map(|(_, value)| format!("{value}/{value}")));
}

#[test]
fn a_bare_list_of_stages_with_an_inline_service_is_a_pipeline() {
    let sandbox = Sandbox::with(
        "#- inline.yaml
stages:
  - service:
      name: shop
      artifacts:
        primary: {type: docker, spec: {connector: hub, image: shop/web, tag: '${{ inputs.version }}'}}
      manifests:
        - {type: k8s, spec: {store: {type: git, spec: {connector: gh, paths: [k8s/shop.yaml]}}}}
    steps:
      - run: note ${{ service.name }} ${{ artifacts.primary.image }} $BELAY_ENVIRONMENT",
    );
    assert_has(&sandbox.belay(&["validate"]).ok(), "1 pipeline: 0 errors, 4 warnings");
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    assert_has(&sandbox.belay(&["run", "inline"]).failed(), "add `--input version=VALUE`");
    sandbox.belay(&["run", "inline", "--wait", "--input", "version=1.10"]).ok();
    assert_eq!(sandbox.journal(), ["shop shop/web:1.10 default"]);
}
