//! What counts as proved, and in what order it is promoted.

use crate::support::*;

const ENVIRONMENTS: &str = "#- environments.yaml
environment: {name: staging}
---
environment: {name: production, infrastructures: [{name: us}, {name: eu}]}
";

/// Returns a `deploy.sh` that notes `name`, its service, its infrastructure and its version.
/// In production, it fails for a version with `bad` in it, and blocks for one with `slow`.
fn script(name: &str) -> String {
    format!(
        "#- deploy.sh\n#!/bin/sh\nnote {name} $BELAY_SERVICE $BELAY_INFRASTRUCTURE $1
case $BELAY_ENVIRONMENT$1 in production*bad*) exit 1 ;; production*slow*) hold $1 ;; esac\n"
    )
}

/// Returns the services `db` and `api`, whose versions come from an input, and two pipelines.
///
/// `ship` deploys to staging on `ship_trigger`, and then runs `closing_stage`, which may be empty.
/// `promote` takes `db` and then `api` to production's `deploy_to`, every day at 09:00.
fn pipelines(ship_trigger: &str, closing_stage: &str, deploy_to: &str) -> String {
    format!(
        "#- services.yaml
service: {{name: db, artifacts: {{primary: {{image: x, tag: '${{{{ inputs.version }}}}'}}}}}}
---
service: {{name: api, artifacts: {{primary: {{image: x, tag: '${{{{ inputs.version }}}}'}}}}}}
#- ship.yaml
pipeline:
  on: {ship_trigger}
  inputs: {{version: {{default: '1'}}}}
  stages:
    - {{service: all, environment: staging, steps: ['./deploy.sh ${{{{ artifacts.primary.tag }}}}']}}
    {closing_stage}
#- promote.yaml
pipeline:
  on: {{schedule: ['0 9 * * *']}}
  service: {{items: [db, api], sequential: true}}
  environment: {{name: production, deploy-to: {deploy_to}}}
  stages:
    - {{promote: {{from: staging, soak: 1h}}, steps: ['./deploy.sh ${{{{ artifacts.primary.tag }}}}']}}
"
    )
}

/// Serves the pipelines at 06:00 on Monday, with the script named `old`.
fn started(pipelines: &str) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::with(&format!("{ENVIRONMENTS}{}{pipelines}", script("old")));
    let daemon = sandbox.serve_at("01 06:00");
    assert_eq!(sandbox.rest()["diagnostics"], serde_json::json!([]));
    (sandbox, daemon)
}

/// Moves the clock, and returns what was deployed because of that.
fn deployed_at(sandbox: &Sandbox, time: &str) -> Vec<String> {
    sandbox.take_journal();
    sandbox.set_time(time);
    sandbox.take_journal()
}

fn ship(sandbox: &Sandbox, service: &str, version: &str) {
    sandbox.belay(&["run", "ship", "--service", service, "--input", &format!("version={version}"), "--wait"]).ok();
}

#[test]
fn a_script_reaches_production_only_once_staging_has_run_it() {
    let (sandbox, _daemon) = started(&pipelines("webhook", "", "us"));
    ship(&sandbox, "api", "1");
    sandbox.push(&script("new"));
    assert_eq!(deployed_at(&sandbox, "01 09:00"), ["old api us 1"]);
    ship(&sandbox, "api", "1");
    assert_eq!(deployed_at(&sandbox, "02 09:00"), ["new api us 1"]);
}

#[test]
fn sequential_services_keep_their_order_though_each_has_a_run_of_its_own() {
    let (sandbox, _daemon) = started(&pipelines("webhook", "", "us"));
    ship(&sandbox, "db", "slow");
    ship(&sandbox, "api", "7");
    sandbox.take_journal();
    sandbox.write_time("01 09:00");
    sandbox.wait_for_notes(1);
    assert_eq!(sandbox.statuses()[2..], ["running", "queued"]);
    sandbox.open("slow");
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["old db us slow", "old api us 7"]);

    // When `db` fails, `api` is not promoted, on that day or the next.
    ship(&sandbox, "db", "bad");
    ship(&sandbox, "api", "8");
    assert_eq!(deployed_at(&sandbox, "02 09:00"), ["old db us bad", "old db us slow"]);
    assert_eq!(deployed_at(&sandbox, "03 09:00"), [""; 0]);
}

#[test]
fn deploying_the_same_again_neither_restarts_the_soak_nor_blocks_the_next_infrastructure() {
    let (sandbox, _daemon) = started(&pipelines("webhook", "", "{sequential: true, items: [us, eu]}"));
    for time in ["01 06:00", "01 06:40", "01 07:20"] {
        sandbox.set_time(time);
        ship(&sandbox, "api", "1");
    }
    let promote = |place| sandbox.belay(&["promote", "api", "--to", "production", "--infra", place, "--wait"]);
    promote("eu").failed();
    promote("us").ok();
    ship(&sandbox, "api", "1");
    assert_eq!(deployed_at(&sandbox, "01 09:00"), ["old api eu 1"]);
}

#[test]
fn a_release_that_failed_the_test_after_it_is_not_proved_until_a_retry_passes() {
    let (sandbox, _daemon) =
        started(&pipelines("push", "- {name: e2e, steps: ['test -e \"$SANDBOX/open-e2e\"']}", "us"));
    assert_eq!(deployed_at(&sandbox, "01 09:00"), [""; 0]);
    assert_has(&sandbox.belay(&["why", "api", "production"]).ok(), "has not passed the stage `e2e`");
    sandbox.open("e2e");
    sandbox.belay(&["retry", "1", "--wait"]).ok();
    assert_eq!(deployed_at(&sandbox, "02 09:00"), ["old db us 1", "old api us 1"]);
}

#[test]
fn a_caller_who_names_a_version_gets_that_one_or_none() {
    let (sandbox, _daemon) = started(&pipelines("push", "", "us"));
    sandbox.set_time("01 08:00");
    let promote = |input| sandbox.belay(&["run", "promote", "--input", input, "--wait"]);
    assert_has(&promote("version=2").failed(), "was to get version 2, but what is proved is release");
    assert_has(&promote("version=").failed(), "is empty");
    promote("version=1").ok();
}

#[test]
fn an_approval_added_at_the_tip_covers_an_older_release_and_its_retry() {
    let (sandbox, _daemon) = started(&pipelines("push", "", "us"));
    sandbox.set_time("01 08:30");
    let guarded = pipelines("push", "", "us").replace("soak: 1h}, steps: [", "soak: 1h}, steps: [{approval: {}}, ");
    sandbox.push(&(script("new") + &guarded));
    assert_eq!(deployed_at(&sandbox, "01 09:00"), [""; 0]);
    sandbox.belay(&["reject", "3"]).ok();
    assert_has(&sandbox.belay(&["retry", "3"]).ok(), "waits for an approval");
    sandbox.belay(&["approve", "4", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["old db us 1", "old api us 1"]);
}
