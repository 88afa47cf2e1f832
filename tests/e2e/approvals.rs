//! Approvals, on environments and as steps.

use crate::support::*;

/// Returns a file that makes `default`, where `app` deploys, a production environment.
/// `approvals` is its other keys, in flow style.
pub fn production(approvals: &str) -> String {
    format!("#- default.yaml\nenvironment: {{name: default, type: production, {approvals}}}")
}

/// Serves a fixture at 09:00 on Monday, and waits until its runs have ended or are waiting.
fn started(fixture: &str) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::with(fixture);
    let daemon = sandbox.serve_at("01 09:00");
    sandbox.rest();
    (sandbox, daemon)
}

#[test]
fn production_waits_for_one_approver_who_sees_the_change() {
    let (sandbox, _daemon) = started(&(app("1") + &production("")));
    assert_eq!(targets(&sandbox.rest()), ["api default waiting"]);
    assert_eq!(sandbox.journal(), [""; 0]);
    sandbox.belay(&["approve", "1", "--wait"]).ok();

    sandbox.push(&app("2"));
    assert_has(&sandbox.belay(&["show", "2"]).ok(), "tag 1 -> 2");
    let plan_of_run_2 = sandbox.json(&["show", "2"])["plan"].as_str().unwrap().to_owned();
    sandbox.push(&app("3"));
    assert_has(&sandbox.belay(&["approve", "2"]).failed(), "not waiting");
    assert_has(&sandbox.belay(&["approve", "3", "--plan", &plan_of_run_2]).failed(), "not the plan of run 3");
    sandbox.belay(&["reject", "3", "-m", "not today"]).ok();
    assert_eq!(targets(&sandbox.push("#- README.md\nx")), ["api default held 1"]);
    assert_has(&sandbox.belay(&["why", "api"]).ok(), "rejected by admin: not today");
    assert_eq!(sandbox.statuses(), ["succeeded", "superseded", "failed"]);
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn votes_are_counted_by_person_and_group_and_survive_a_crash() {
    let rules = "approvals: {minimum: 2, users: [ann], groups: [ops], self-approval: false}";
    let (sandbox, daemon) = started(&(app("1") + &production(rules)));
    let approver = |name, group| sandbox.token(name, &["--role", "approver", "--group", group]);
    let ann = approver("ann", "sales");
    let bo = approver("bo", "ops");
    let outsider = approver("cy", "sales");
    // The sandbox's commits are by Tester.
    let author = approver("tester", "ops");
    let approve = |token: &str| sandbox.belay_as(token, &["approve", "1", "-m", "read it"]);
    assert_has(&approve(&outsider).failed(), "only ann or the group ops");
    assert_has(&approve(&author).failed(), "wrote its commit");
    assert_has(&approve(&ann).ok(), "still waits");
    assert_has(&approve(&ann).failed(), "already");

    drop(daemon);
    let _daemon = sandbox.serve_at("01 10:00");
    assert_has(&sandbox.belay(&["show", "1"]).ok(), "ann approved: read it");
    assert_eq!(sandbox.journal(), [""; 0]);
    approve(&bo).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 1"]);
}

#[test]
fn an_approval_times_out_even_while_the_daemon_is_down() {
    let (sandbox, daemon) = started(&(app("1") + &production("approvals: {timeout: 1h}")));
    daemon.stop();
    let _daemon = sandbox.serve_at("01 10:00");
    sandbox.belay(&["approve", "1"]).failed();
    assert_has(&sandbox.belay(&["why", "api"]).ok(), "not approved in time");
    sandbox.belay(&["retry", "1"]).ok();
    sandbox.belay(&["approve", "2", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn an_approval_stage_counts_for_the_production_after_it() {
    let (sandbox, _daemon) = started(
        "#- all.yaml
service: {name: api}
---
service: {name: web}
---
environment: {name: staging}
---
environment: {name: production, type: production}
---
pipeline:
  name: ship
  on: push
  stages:
    - {service: all, environment: staging, steps: [note staging]}
    - approval: {message: 'Ship ${{ trigger.commit.message }}?'}
    - {service: all, environment: production, steps: [note production]}",
    );
    assert_eq!(sandbox.take_journal(), ["staging"; 2]);
    assert_has(&sandbox.belay(&["approve", "1", "--wait"]).ok(), "Ship change?");
    assert_eq!(sandbox.journal(), ["production"; 2]);
}

#[test]
fn a_listed_pipeline_needs_none_and_broken_rules_fail_closed() {
    let (sandbox, _daemon) = started(&(app("1") + &production("approvals: {except: [ship]}")));
    sandbox.push(&(app("2") + &production("aprovals: none")));
    assert_eq!(sandbox.journal(), ["1"]);
    sandbox.push(&production("approvals: none"));
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn a_version_from_an_earlier_stage_is_shown_and_judged() {
    let (sandbox, _daemon) = started(
        &(production("")
            + r#"
#- rules.rego
package belay# comment
deny contains "pin it" if input.artifacts.primary.tag == "latest"
#- ship.yaml
pipeline:
  inputs: {built: {}}
  stages:
    - {id: build, steps: [{id: b, run: 'tag=${{ inputs.built }}', output: [tag]}]}
    - service: {name: api, artifacts: {primary: {image: x, tag: '${{ stages.build.outputs.tag }}'}}}
      steps: [./deploy.sh]"#),
    );
    assert_has(&sandbox.belay(&["run", "ship", "--input", "built=latest", "--wait"]).failed(), "pin it");
    sandbox.belay(&["run", "ship", "--input", "built=7"]).ok();
    wait_until("the approval", || sandbox.json(&["show", "2"])["approvals"][0].is_object());
    let shown = sandbox.belay(&["show", "2"]).ok();
    assert_has_all(&shown, &["tag set to 7", "step `step-1` set to ./deploy.sh"]);
}

#[test]
fn a_stage_without_a_service_is_gated_by_its_environment_unless_it_is_no_release() {
    let pipeline = |name, release| {
        format!(
            "\n#- {name}.yaml\npipeline: {{stages: [{{environment: default, release: {release}, steps: [note {name}]}}]}}"
        )
    };
    let (sandbox, _daemon) = started(&(production("") + &pipeline("migrate", true) + &pipeline("report", false)));
    sandbox.belay(&["freeze"]).ok();
    sandbox.belay(&["run", "report", "--wait"]).ok();
    assert_has(&sandbox.belay(&["run", "migrate"]).ok(), "waits for an approval");
    assert_has(&sandbox.belay(&["approve", "2"]).ok(), "the freeze by admin");
    sandbox.belay(&["unfreeze"]).ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["report", "migrate"]);
}

#[test]
fn neither_a_laxer_definition_nor_a_sweeping_rule_gets_past_an_approval() {
    let pipeline = |name, kind| {
        format!(
            "#- {name}.yaml
pipeline:
  service: {{name: api, variables: {{A: b}}}}
  environment: {{name: live, type: {kind}, infrastructures: [{{name: default}}]}}
  on-failure: {{errors: all, action: ignore}}
  stages: [{{steps: [note canary, {{approval: {{}}}}, note everyone]}}]\n"
        )
    };
    let (sandbox, _daemon) = started(&(pipeline("a", "production") + &pipeline("b", "non-production")));
    assert_has(&sandbox.belay(&["run", "a"]).ok(), "waits for an approval");
    sandbox.belay(&["approve", "1"]).ok();
    // The pipeline ignores every error, but a rejection still stops it.
    wait_until("the step", || sandbox.json(&["show", "1"])["approvals"][1].is_object());
    sandbox.belay(&["reject", "1", "--wait"]).failed();
    assert_eq!(sandbox.journal(), ["canary"]);
}

#[test]
fn a_vote_goes_with_its_token_and_a_retry_hides_no_author() {
    let rules = "approvals: {minimum: 2, self-approval: false}";
    let (sandbox, _daemon) = started(&(app("1") + &production(rules)));
    let [ann, bo] = ["ann", "bo"].map(|name| sandbox.token(name, &["--role", "approver", "--role", "deployer"]));
    sandbox.belay_as(&ann, &["approve", "1"]).ok();
    sandbox.belay(&["token", "revoke", "ann"]).ok();
    assert_has(&sandbox.belay(&["approve", "1"]).ok(), "still waits");

    // Bo starts a run, and the admin retries it. Bo still counts as having started it.
    sandbox.belay_as(&bo, &["run", "ship"]).ok();
    sandbox.belay_as(&bo, &["cancel", "2"]).ok();
    sandbox.belay(&["retry", "2"]).ok();
    assert_has(&sandbox.belay_as(&bo, &["approve", "3"]).failed(), "whoever started the run");
}
