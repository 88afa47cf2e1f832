//! Hints about a run: one that waits, one that has ended, and one that cannot be started.

use super::daemon_after;
use crate::approvals::production;
use crate::delegates::{Site, delegate_token, remote_app};
use crate::support::*;

#[test]
fn a_refusal_names_a_command_that_shows_what_there_is() {
    let (sandbox, _daemon) = daemon_after(&["1"]);
    for (refused, start, shown) in [
        ("belay show 9", "runs", "ship"),
        ("belay cancel 1", "show", "succeeded"),
        ("belay approve 1", "show", "succeeded"),
        ("belay approve 1 --plan other", "show", "succeeded"),
        ("belay intervene 1 retry", "show", "succeeded"),
        ("belay input 1 size=1", "show", "succeeded"),
        ("belay rollback api default", "history", "live"),
        ("belay rollback api default --to 9", "history", "live"),
        ("belay remove api default", "status", "live"),
        ("belay unfreeze", "status", "live"),
        ("belay retry 1", "status", "live"),
    ] {
        assert_has(&sandbox.follow_refusal(refused, start), shown);
    }
}

#[test]
fn a_run_under_way_is_cancelled_as_a_retry_or_a_freeze_says() {
    let (sandbox, _daemon) = daemon_after(&["1"]);
    sandbox.commit(&app("slow"));
    sandbox.wait_for_notes(2);
    sandbox.follow_refusal("belay retry 2", "cancel");
    sandbox.settle();

    sandbox.commit(&app("slower"));
    sandbox.wait_for_notes(4);
    let frozen = sandbox.belay(&["freeze"]).ok();
    sandbox.follow(&frozen, "cancel");
    sandbox.settle();
    assert_eq!(sandbox.statuses(), ["succeeded", "cancelled", "cancelled"]);

    // Both `freeze` and `status` say how to end a freeze.
    sandbox.follow(&frozen, "unfreeze");
    sandbox.belay(&["freeze"]).ok();
    sandbox.follow(&sandbox.belay(&["status"]).ok(), "unfreeze");
    assert!(list(&sandbox.json(&["status"])["freezes"]).is_empty());
}

#[test]
fn an_approval_is_given_or_refused_with_the_line_that_show_prints() {
    let sandbox = Sandbox::with(&(app("1") + &production("")));
    let _daemon = sandbox.serve(&[]);
    // Pastes one of the two commands on the line: the one with this verb.
    let decide = |run: &str, verb: &str| {
        sandbox.rest();
        let shown = sandbox.belay(&["show", run]).ok();
        let line = shown.lines().find(|line| line.trim().starts_with("belay approve")).unwrap();
        let command = line.split(", or ").find(|command| command.contains(&format!("belay {verb}"))).unwrap();
        sandbox.paste(command).ok();
    };

    decide("1", "approve");
    sandbox.settle();
    sandbox.commit(&app("2"));
    decide("2", "reject");
    sandbox.settle();
    assert_eq!(sandbox.statuses(), ["succeeded", "failed"]);

    sandbox.follow(&sandbox.belay(&["why", "api"]).ok(), "retry");
    decide("3", "approve");
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
}

#[test]
fn a_step_that_waits_for_a_person_says_how_to_answer_it() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {name: api}
---
pipeline:
  name: ship
  on: push
  service: api
  inputs: {version: {required: true, execution_input: true}}
  stages:
    - steps:
        - {id: first, run: 'false', on-failure: {action: manual-intervention}}
        - {id: second, run: 'false', on-failure: {action: manual-intervention}}
        - run: note ${{ inputs.version }}",
    );
    let _daemon = sandbox.serve(&[]);
    let detail = || sandbox.rest()["targets"][0]["detail"].as_str().unwrap().to_owned();
    sandbox.follow(&detail(), "intervene");

    assert_has(&detail(), "`second`");
    let shown = sandbox.belay(&["show", "1"]).ok();
    let (_, advice) = shown.split_once("To decide").unwrap();
    sandbox.follow(advice, "intervene 1");

    sandbox.follow(&detail(), "input");
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["7"]);
}

#[test]
fn a_run_that_lacks_an_input_says_how_to_give_it() {
    let sandbox = Sandbox::with(
        "#- all.yaml
service: {name: api, artifacts: {primary: {image: api, tag: '${{ inputs.version }}'}}}
---
pipeline:
  name: ship
  on: push
  service: api
  inputs: {version: {required: true}}
  stages: [{steps: ['note ${{ artifacts.primary.tag }}']}]",
    );
    let _daemon = sandbox.serve(&[]);
    sandbox.settle();
    sandbox.follow(&sandbox.belay(&["why", "api"]).ok(), "run");
    assert_eq!(targets(&sandbox.settle()), ["api default live 7"]);
}

#[test]
fn a_step_on_a_silent_delegate_is_given_up_as_status_says() {
    let sandbox = Sandbox::with(&remote_app("slow"));
    let site = Site::new();
    let _daemon = site.serve(&sandbox, &["--delegate-lease", "2s"]);
    let delegate = sandbox.spawn(&mut site.command(&sandbox, "edge", &delegate_token(&sandbox, "edge", "eu")));
    sandbox.wait_for_notes(1);
    drop(delegate);
    let status = sandbox.wait_for_status("the silence", |status| status["targets"][0]["state"] == "needs-attention");
    sandbox.follow(status["targets"][0]["detail"].as_str().unwrap(), "resume");
    sandbox.settle();
    assert_eq!(sandbox.statuses(), ["failed"]);
}
