//! Starting without a state, and without `--adopt`.

use super::*;
use crate::notifications::rules;
use crate::receiver::Receiver;

fn versioned_by_input(service_keys: &str) -> Sandbox {
    Sandbox::with(&[service(FROM_INPUT, service_keys), ship("")].concat())
}

#[test]
fn a_default_waits_for_a_person_across_commits_and_restarts() {
    let sandbox = versioned_by_input("");
    let daemon = sandbox.serve_in_doubt(&[]);
    assert_eq!(states(&sandbox), ["api live waiting"]);
    let run = "belay run ship --service api --env live --input version=VALUE";
    assert_has_all(&detail(&sandbox), &["`belay adopt api live --version VERSION`", run]);
    assert_has(&sandbox.belay(&["why", "api"]).ok(), run);

    sandbox.deploy(&service(FROM_INPUT, "variables: {WORKERS: 2}"));
    daemon.stop();
    let _daemon = sandbox.serve_in_doubt(&[]);
    assert_eq!(sandbox.statuses(), NOTHING);

    sandbox.shell(&run.replace("VALUE", "7.4 --wait"));
    sandbox.deploy(&service(FROM_INPUT, "variables: {WORKERS: 3}"));
    assert_eq!(sandbox.journal(), ["live 7.4 workers=2", "live 7.4 workers=3"]);
}

#[test]
fn a_schedule_deploys_no_default_and_a_webhook_deploys_its_version() {
    let triggers = "on: {schedule: ['0 * * * *'], webhook: {inputs: {version: '${{ trigger.payload.tag }}'}}}";
    let sandbox = Sandbox::with(&[service(FROM_INPUT, ""), ship("").replace("on: push", triggers)].concat());
    sandbox.write_time("01 09:30");
    let _daemon = sandbox.serve_in_doubt(&["--clock-file", &sandbox.text("clock")]);
    sandbox.write_time("01 10:00");
    wait_until("the schedule", || !sandbox.verdicts().is_empty());
    assert_eq!(states(&sandbox), ["api live unknown"]);
    assert_eq!(sandbox.journal(), NOTHING);

    call_ship(&sandbox, r#"{"tag": "7.4"}"#);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["live 7.4"]);
}

#[test]
fn fresh_frees_the_targets_that_an_earlier_start_left_waiting() {
    let sandbox = versioned_by_input("");
    sandbox.serve_in_doubt(&[]).stop();
    let daemon = sandbox.serve_in_doubt(&["--fresh"]);
    assert_eq!(sandbox.journal(), ["live 1.0"]);
    daemon.stop();
    assert_has(&sandbox.once(&["--fresh"]).stderr, "`--fresh` has nothing left to do");
}

#[test]
fn a_target_that_the_first_commit_hid_is_in_doubt_and_a_new_one_is_not() {
    let other = |name: &str| service(FROM_INPUT, "").replace("api", name);
    let sandbox = Sandbox::with(&[other("web"), ship(""), service(FROM_INPUT, "variabels: {}")].concat());
    let _daemon = sandbox.serve_in_doubt(&[]);

    sandbox.deploy(&other("early"));
    sandbox.deploy(&service(FROM_INPUT, ""));
    let status = sandbox.deploy(&other("late"));
    assert_eq!(targets(&status), ["api live waiting", "early live live 1.0", "late live live 1.0", "web live waiting"]);

    // A slip that takes a target out of Git for a while does not make it new.
    sandbox.shell("git rm -q web.yaml");
    assert_eq!(targets(&sandbox.deploy("")).len(), 3);
    assert_eq!(targets(&sandbox.deploy(&other("web")))[3], "web live waiting");
}

#[test]
fn an_observed_version_is_never_given_the_default_even_with_fresh() {
    let sandbox = versioned_by_input(OBSERVE);
    sandbox.shell_in("", "echo 7.4 > live");
    let _daemon = sandbox.serve_in_doubt(&["--fresh"]);
    assert_eq!(states(&sandbox), ["api live unknown"]);
    assert_has_all(&detail(&sandbox), &["it runs 7.4", "`belay adopt api live --version 7.4`"]);
    sandbox.belay(&["run", "ship", "--wait"]).failed();

    sandbox.belay(&["adopt", "api", "live"]).ok();
    assert_eq!(states(&sandbox), ["api live live 7.4"]);
    assert_eq!(sandbox.journal(), NOTHING);
}

#[test]
fn a_target_that_cannot_be_seen_waits_alone_and_is_tried_again() {
    let blind = service("5", "").replace("api", "web");
    let sandbox = Sandbox::with(&[service("2", OBSERVE), blind, ship("")].concat());
    sandbox.shell_in("", "touch down");
    let mut once = sandbox.command(BELAY);
    let report = Output::of(once.env_remove("BELAY_FRESH").args(["serve", "--once", "--repo", "."])).failed();
    assert_has(&report, "api in live waits, as belay cannot see what runs there");
    assert_eq!(sandbox.take_journal(), ["live 5"]);

    let _daemon = sandbox.serve_in_doubt(&[]);
    assert_eq!(states(&sandbox), ["api live waiting", "web live live 5"]);
    assert_has(&detail(&sandbox), "belay cannot see what runs there, and keeps trying");
    sandbox.shell_in("", "rm down");
    sandbox.wait_for_notes(1);
    assert_eq!(sandbox.journal(), ["live 2"]);
}

#[test]
fn a_look_that_keeps_failing_is_told_of() {
    let receiver = Receiver::start();
    let pager = rules(&receiver, &["name: pager, uses: webhook, on: failure, with: {url: 'URL/pager'}"]);
    let sandbox = Sandbox::with(&[service("2", OBSERVE), ship(""), pager].concat());
    sandbox.shell_in("", "touch down");
    sandbox.write_time("01 09:00");
    let _daemon = sandbox.serve_in_doubt(&["--clock-file", &sandbox.text("clock")]);
    sandbox.write_time("01 09:06");
    wait_until("the notification", || !receiver.under("/pager").is_empty());
    assert_eq!(receiver.under("/pager")[0].json["title"], "api in live waits, as belay cannot see what runs there");
}

#[test]
fn a_version_in_git_is_not_promoted_over_a_higher_one() {
    let flow = release_and_promote("").replace("inputs: {version: {required: true}}", "on: push");
    let sandbox = Sandbox::with(&[service("6", OBSERVE), flow].concat());
    sandbox.shell_in("", "echo 6 > staging; echo 7 > production");
    let _daemon = sandbox.serve_in_doubt(&[]);
    assert_eq!(states(&sandbox), ["api production unknown", "api staging live 6"]);
    sandbox.deploy(&service("8", OBSERVE));
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["staging 6", "staging 8", "production 8"]);
}
