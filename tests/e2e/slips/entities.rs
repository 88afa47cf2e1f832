//! A slip in an entity stops what it might have affected, and nothing else.

use super::{diagnostics, validate};
use crate::support::*;

const SHOP: &str = "#- shop.yaml
service: {name: api, variables: {DB: development}}
---
environment: {name: staging}
---
environment: {name: production, type: production, approvals: none}
---
pipeline:
  name: ship
  on: push
  service: api
  environment: [staging, production]
  stages: [{steps: ['note $BELAY_ENVIRONMENT $DB']}]
";
const WINDOWS: &str = "windows: [{from: 2020-01-01 00:00, to: 2090-01-01 00:00}]";

/// One pipeline for each environment, so that neither waits for the other.
fn shop_with(file: &str) -> Sandbox {
    let to_production = "---\npipeline: {name: live, on: push, service: api, environment: production, \
                   stages: [{steps: ['note $BELAY_ENVIRONMENT $DB']}]}\n";
    Sandbox::with(&format!("{}{to_production}{file}", SHOP.replace("[staging, production]", "staging")))
}

#[test]
fn overrides_that_lose_an_indent_break_their_targets_and_no_others() {
    let sandbox = shop_with("");
    let _daemon = sandbox.serve(&[]);
    sandbox.rest();
    sandbox.take_journal();

    sandbox.commit("#- tool.sh\nchanged\n#- db.yaml\noverrides:\n  environment: production\nvariables:\n  DB: live");
    assert_eq!(column(&sandbox.rest()["targets"], "state"), ["live", "broken"]);
    assert_eq!(diagnostics(&sandbox), ["error db.yaml:3 `variables` stands beside `overrides`, and not inside it"]);
    assert_eq!(sandbox.take_journal(), ["staging development"]);

    sandbox.push("#- db.yaml\noverrides:\n  environment: production\n  variables:\n    DB: live");
    assert_eq!(sandbox.journal(), ["production live"]);
}

#[test]
fn a_new_freeze_with_a_slip_keeps_the_gate_closed() {
    let slips = [
        (format!("freeze:\n  name: xmas\n{WINDOWS}"), "3 `windows` stands beside `freeze`, and not inside it"),
        (format!("Freeze:\n  name: xmas\n  {WINDOWS}"), "1 `Freeze` names no entity"),
    ];
    for (freeze, error) in slips {
        let sandbox = shop_with(&format!("#- xmas.yaml\n{freeze}"));
        let _daemon = sandbox.serve(&[]);
        sandbox.rest();
        assert_eq!(sandbox.journal(), ["staging development"]);
        assert_eq!(diagnostics(&sandbox), [format!("error xmas.yaml:{error}")]);
    }
}

#[test]
fn a_freeze_covers_an_environment_that_is_production_only_by_name() {
    for (name, more_keys, deploys) in
        [("production", "", false), ("prod", "", false), ("prod", ", type: non-production", true)]
    {
        let environment = format!("{name}{more_keys}");
        let pipeline = app("1").replace("service: api", &format!("service: api\n  environment: {name}"));
        let rules =
            format!("#- rules.yaml\nenvironment: {{name: {environment}}}\n---\nfreeze: {{name: xmas, {WINDOWS}}}");
        let sandbox = Sandbox::with(&(pipeline + &rules));
        let _daemon = sandbox.serve(&[]);
        sandbox.rest();
        assert_eq!(!sandbox.journal().is_empty(), deploys, "{environment}");
    }
}

#[test]
fn an_empty_tag_is_an_error_and_not_latest() {
    for tag in ["", "''", "~"] {
        let service = format!(
            "#- api.yaml\nservice:\n  name: api\n  artifacts:\n    primary:\n      image: shop/api\n      tag: {tag}"
        );
        let sandbox = Sandbox::with(&(app("1") + &service));
        assert_has(&sandbox.once(&[]).failed(), "this artifact's tag is empty");
        assert_eq!(diagnostics(&sandbox), ["error api.yaml:6 this artifact's tag is empty"]);
        assert_eq!(sandbox.journal(), [""; 0]);
    }
}

#[test]
fn other_keys_that_say_where_to_deploy_may_not_be_empty() {
    let found = validate(
        "#- a.yaml\nenvironment:\n  name: a\n  type:\n#- b.yaml\ninfrastructure:\n  name: b\n  context: c\n  namespace:",
    );
    assert_eq!(found, ["error a.yaml:3 `type` is empty", "error b.yaml:4 `namespace` is empty"]);
}

#[test]
fn overrides_for_a_misspelt_environment_break_the_one_that_was_meant() {
    let sandbox = shop_with("#- db.yaml\noverrides:\n  environment: Production\n  variables: {DB: live}");
    assert_has(&sandbox.once(&[]).failed(), "the environment `Production` is not defined");
    assert_eq!(sandbox.journal(), ["staging development"]);
}

#[test]
fn a_policy_with_a_slip_in_its_package_or_rule_stops_deployments() {
    for (package, rule) in [("Belay", "deny"), ("belay", "Deny")] {
        let policy = format!("#- rules.rego\npackage {package}\n\n{rule} contains \"no\" if true");
        let sandbox = Sandbox::with(&(app("1") + &policy));
        let _daemon = sandbox.serve(&[]);
        sandbox.rest();
        assert_eq!(sandbox.journal(), [""; 0]);
        assert_has(&diagnostics(&sandbox).concat(), "error rules.rego:");
    }
}

#[test]
fn a_tab_is_reported_on_its_own_line() {
    let found = validate("#- api.yaml\nservice:\n  name: api\n\tvariables: {A: 1}");
    assert_eq!(found.len(), 1);
    assert_has(&found[0], "error api.yaml:3 ");
}

#[test]
fn a_tag_from_an_empty_variable_is_an_error() {
    let service = app("'${{ serviceVariables.TAG }}'").replace("name: api", "name: api\n  variables: {TAG: ''}");
    assert_eq!(validate(&service), ["error api.yaml:4 this artifact's tag is empty"]);
}

#[test]
fn a_link_out_of_the_included_folder_still_counts() {
    let sandbox = shop_with(&format!(
        "#- belay.yaml\ninclude: [shop.yaml, rules]\n#- shared/xmas.yaml\nfreeze: {{name: xmas, {WINDOWS}}}"
    ));
    sandbox.shell("mkdir rules && ln -s ../shared/xmas.yaml rules/");
    sandbox.commit("");
    let _daemon = sandbox.serve(&[]);
    sandbox.rest();
    assert_eq!(sandbox.journal(), ["staging development"]);
}

#[test]
fn a_broken_freeze_closes_the_gate_of_an_environment_that_is_production_only_by_name() {
    let pipeline = app("1").replace("service: api", "service: api\n  environment: production");
    let rules = "#- live.yaml\nenvironment: {name: production}\n#- xmas.yaml\nfreeze: {windows: [{colour: red}]}";
    let sandbox = Sandbox::with(&(pipeline + rules));
    let _daemon = sandbox.serve(&[]);
    sandbox.rest();
    assert_eq!(sandbox.journal(), [""; 0]);
    assert_has(
        &sandbox.belay(&["validate"]).failed(),
        "the choices are: timezone, cron, recurrence, from, duration, to\n",
    );
}
