//! Targets that no plan lists, because a run's inputs choose them.

use super::*;

const SHIP_ANYWHERE: &str = "#- ship.yaml
environment: {name: live}
---
pipeline:
  on: {webhook: {inputs: {place: '${{ trigger.payload.place }}'}}}
  inputs: {place: {required: true}, version: {default: '1.0'}}
  stages: [{service: api, environment: '${{ inputs.place }}', steps: ['./install ${{ artifacts.primary.tag }}']}]
";

#[test]
fn a_webhook_gives_one_no_default_until_fresh_allows_it() {
    let sandbox = Sandbox::with(&[INSTALL, SHIP_ANYWHERE, &service(FROM_INPUT, "")].concat());
    sandbox.serve_in_doubt(&[]).stop();
    let daemon = sandbox.serve_in_doubt(&[]);
    call_ship(&sandbox, r#"{"place": "live"}"#);
    assert_eq!(sandbox.verdicts(), ["skipped"]);
    daemon.stop();

    let _daemon = sandbox.serve_in_doubt(&["--fresh"]);
    call_ship(&sandbox, r#"{"place": "live", "again": true}"#);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["live 1.0"]);
}

#[test]
fn a_run_waits_for_a_look_and_then_replaces_no_version_by_the_default() {
    let sandbox = Sandbox::with(&[INSTALL, SHIP_ANYWHERE, &service(FROM_INPUT, OBSERVE)].concat());
    sandbox.shell_in("", "echo 7 > live");
    let _daemon = sandbox.serve_in_doubt(&[]);
    sandbox.belay(&["run", "ship", "--input", "place=live", "--wait"]).failed();
    assert_has(
        &sandbox.newest_run()["jobs"][0]["note"].to_string(),
        "it runs 7, of which belay's state has no release",
    );
    assert_eq!(sandbox.journal(), NOTHING);

    sandbox.belay(&["run", "ship", "--input", "place=live", "--input", "version=8", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["live 8"]);
}

#[test]
fn a_look_whose_run_was_cancelled_is_taken_for_the_next_run() {
    let sandbox = Sandbox::with(&[INSTALL, SHIP_ANYWHERE, &service(FROM_INPUT, OBSERVE)].concat());
    sandbox.shell_in("", "echo 7 > live; touch down");
    let daemon = sandbox.serve_in_doubt(&[]);
    call_ship(&sandbox, r#"{"place": "live"}"#);
    sandbox.rest();
    sandbox.belay(&["cancel", "1"]).ok();
    daemon.stop();

    sandbox.shell_in("", "rm down");
    let _daemon = sandbox.serve_in_doubt(&[]);
    call_ship(&sandbox, r#"{"place": "live", "again": true}"#);
    sandbox.settle();
    assert_has(
        &sandbox.newest_run()["jobs"][0]["note"].to_string(),
        "it runs 7, of which belay's state has no release",
    );
    assert_eq!(sandbox.journal(), NOTHING);
}
