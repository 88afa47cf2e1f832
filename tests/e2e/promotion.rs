//! Promotion: production gets what staging has proved.

use crate::support::*;

const STEPS: &str = "steps:
        - run: |
            note $BELAY_ENVIRONMENT ${{ artifacts.primary.tag }} $WORKERS
            case ${{ artifacts.primary.tag }} in *bad*) exit 1 ;; esac";

fn api(tag: &str) -> String {
    format!("#- api.yaml\nservice: {{name: api, artifacts: {{primary: {{image: shop/api, tag: {tag}}}}}}}")
}

fn production(settings: &str) -> String {
    format!("#- production.yaml\nenvironment: {{name: production, type: production, {settings}}}")
}

/// Starts a daemon that has deployed version 1 to staging at 06:00 on Monday.
///
/// The pipeline `promote` has this `trigger`, and takes to production what has been in staging for an hour.
/// The pipeline `hotfix` deploys any version straight to production.
fn shop(trigger: &str) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::with(&format!(
        "{}\n{}
#- staging.yaml
environment: {{name: staging}}
#- ship.yaml
pipeline:
  on: push
  service: api
  environment: staging
  stages:
    - {STEPS}
#- promote.yaml
pipeline:
  on: {trigger}
  service: api
  environment: production
  stages:
    - promote: {{from: staging, soak: 1h}}
      {STEPS}
#- hotfix.yaml
pipeline:
  service: {{ref: api, artifacts: {{primary: {{image: shop/api, tag: '${{{{ inputs.version }}}}'}}}}}}
  inputs: {{version: {{required: true}}}}
  environment: production
  stages:
    - {STEPS}",
        api("1"),
        production("approvals: none"),
    ));
    let daemon = sandbox.serve_at("01 06:00");
    sandbox.rest();
    assert_eq!(sandbox.take_journal(), ["staging 1"]);
    (sandbox, daemon)
}

const AT_NINE: &str = "{schedule: ['0 9 * * MON-FRI']}";

#[test]
fn a_schedule_promotes_the_proved_release_while_a_broken_commit_is_at_the_tip() {
    let (sandbox, _daemon) = shop(AT_NINE);
    sandbox.set_time("01 07:30");
    sandbox.push(&production("approvals: none, overrides: {variables: {WORKERS: 8}}"));
    sandbox.push(&api("2-bad"));
    assert_eq!(sandbox.take_journal(), ["staging 2-bad", "staging 1"]);
    sandbox.set_time("01 09:00");
    assert_eq!(sandbox.take_journal(), ["production 1 8"]);

    sandbox.set_time("02 09:00");
    assert_eq!(sandbox.verdicts(), ["accepted", "skipped"]);
    assert_has(
        &sandbox.belay(&["why", "api", "production"]).ok(),
        "from staging already; release 2 (2-bad) was rolled back",
    );
}

#[test]
fn a_release_that_soaked_is_promoted_even_after_it_is_replaced_or_its_file_breaks() {
    let (sandbox, _daemon) = shop(AT_NINE);
    sandbox.set_time("01 08:30");
    sandbox.push(&api("2"));
    sandbox.push("#- api.yaml\nservice: {name: api, artifacts: [");
    sandbox.set_time("01 09:00");
    assert_eq!(sandbox.journal(), ["staging 2", "production 1"]);
}

#[test]
fn a_schedule_leaves_a_hotfix_alone() {
    let (sandbox, _daemon) = shop(AT_NINE);
    sandbox.belay(&["run", "hotfix", "--input", "version=0.1", "--wait"]).ok();
    sandbox.set_time("01 09:00");
    assert_eq!(sandbox.take_journal(), ["production 0.1"]);
    assert_has(&sandbox.belay(&["why", "api", "production"]).ok(), "a hotfix");
    assert_has(&sandbox.belay(&["promote", "api", "--to", "production"]).failed(), "--force");
    sandbox.belay(&["promote", "api", "--to", "production", "--force", "--wait"]).ok();

    // A release that reached staging after the hotfix does replace it.
    sandbox.belay(&["run", "hotfix", "--input", "version=1.1", "--wait"]).ok();
    sandbox.push(&api("2"));
    sandbox.set_time("02 09:00");
    assert_eq!(sandbox.journal(), ["production 1", "production 1.1", "staging 2", "production 2"]);
}

#[test]
fn under_push_a_promotion_is_owed_as_soon_as_a_release_has_soaked() {
    let (sandbox, _daemon) = shop("push");
    sandbox.set_time("01 06:59");
    assert_has(&sandbox.belay(&["why", "api", "production"]).ok(), "has soaked for 59m of 1h");
    sandbox.set_time("01 07:00");
    sandbox.push(&api("2"));
    sandbox.set_time("01 07:30");
    sandbox.push(&api("3"));
    sandbox.set_time("01 08:15");
    assert_eq!(sandbox.take_journal(), ["production 1", "staging 2", "staging 3"]);
    sandbox.set_time("01 08:30");
    assert_eq!(sandbox.journal(), ["production 3"]);
}

#[test]
fn only_an_admin_skips_the_soak_and_a_rollback_of_the_source_cancels_the_promotion() {
    let (sandbox, _daemon) = shop(AT_NINE);
    sandbox.push(&format!("{}\n{}", api("2"), production("approvals: {minimum: 1}")));
    let promote = ["promote", "api", "--to", "production", "--skip-soak", "a customer waits"];
    assert_has(&sandbox.belay_as(&sandbox.token("ci", &["--role", "deployer"]), &promote).failed(), "only an admin");
    assert_has(&sandbox.belay(&promote).ok(), "run 3 waits for an approval");
    assert_has(&sandbox.belay(&["audit", "--run", "3"]).ok(), "a customer waits");
    sandbox.belay(&["rollback", "api", "staging", "--wait"]).ok();
    assert_eq!(sandbox.statuses()[2], "cancelled");
    assert_eq!(sandbox.journal(), ["staging 2", "staging 1"]);
}

#[test]
fn a_firing_that_is_caught_up_obeys_a_freeze_that_has_begun_since() {
    let (sandbox, daemon) = shop(AT_NINE);
    sandbox.push("#- freeze.yaml\nfreeze: {name: audit, windows: [{from: 2035-01-01 09:15, duration: 2h}]}");
    drop(daemon);
    let _daemon = sandbox.serve_at("01 09:30");
    sandbox.rest();
    sandbox.set_time("01 12:00");
    assert_has(&sandbox.belay(&["deliveries"]).ok(), "the freeze `audit`");
    assert_eq!(sandbox.journal(), [""; 0]);
}

#[test]
fn a_firing_during_a_freeze_is_skipped_and_recorded() {
    let (sandbox, _daemon) = shop(AT_NINE);
    sandbox.push("#- freeze.yaml\nfreeze: {name: audit, windows: [{from: 2035-01-01 08:00, duration: 2h}]}");
    sandbox.set_time("01 09:00");
    sandbox.set_time("01 11:00");
    assert_has(&sandbox.belay(&["deliveries"]).ok(), "the freeze `audit`");
    assert_eq!(sandbox.journal(), [""; 0]);
    sandbox.set_time("02 09:00");
    assert_eq!(sandbox.journal(), ["production 1"]);
}

#[test]
fn a_hotfix_is_not_overwritten_by_the_version_that_it_fixed() {
    let (sandbox, _daemon) = shop(AT_NINE);
    sandbox.set_time("01 09:00");
    sandbox.belay(&["run", "hotfix", "--input", "version=1.1", "--wait"]).ok();
    sandbox.push(&api("2"));
    sandbox.push(&api("1"));
    sandbox.set_time("02 09:00");
    assert_eq!(sandbox.journal(), ["production 1", "production 1.1", "staging 2", "staging 1"]);
}
