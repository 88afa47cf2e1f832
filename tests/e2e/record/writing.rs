//! What the record's branch holds, and when it is written.

use std::fs;

use super::*;
use crate::http::{answer, client};

#[test]
fn the_branch_shows_what_is_live_and_its_log_says_who_asked() {
    let sandbox = with_record(SHOP);
    let daemon = serve(&sandbox, &["--fresh"]);
    let alice = sandbox.token("alice", &["--role", "deployer"]);
    sandbox.belay_as(&alice, &["run", "release", "--input", "version=7.4", "--wait"]).ok();
    sandbox.belay(&["promote", "api", "--to", "production", "--wait"]).ok();
    sandbox.belay_as(&alice, &["pause", "api", "production", "--reason", "the sale"]).ok();
    drop(daemon);

    let commit = sandbox.shell("git rev-parse HEAD");
    let staging = in_record(&sandbox, "show belay/record:targets/staging/api/default.yaml");
    let top: Vec<String> = staging.lines().take(3).map(|line| line.replace(['"', '\''], "")).collect();
    assert_eq!(top, ["version: 7.4".to_owned(), format!("commit: {commit}"), "state: live".to_owned()]);
    assert_has_all(&staging, &["inputs:", "pinned_versions:", "releases:", "by: alice"]);
    assert_has_all(&in_record(&sandbox, "show belay/record:README.md"), &["| `api` |", "[`7.4`]", "**paused**"]);
    let log = in_record(&sandbox, "log --format=%B belay/record");
    assert_has_all(
        &log,
        &[
            "release 1 (1.0) [commit by Tester]",
            "release 2 (7.4) [alice]",
            "release 3 (7.4) [admin]",
            "the sale [alice]",
        ],
    );

    let record = sandbox.text("record.git");
    let status = sandbox.json(&["status", "--record", &record]);
    assert_eq!(targets(&status), ["api production paused 7.4", "api staging live 7.4"]);
    assert_has(&sandbox.belay(&["status", "--record", &record]).ok(), "by alice: the sale");
    assert_has(&sandbox.belay(&["status", "--record", &record, "--record-branch", "x"]).failed(), "there is no record");
}

#[test]
fn the_watched_repository_can_hold_the_record_which_never_counts_as_a_watched_branch() {
    let sandbox = Sandbox::with(&app("1"));
    let _daemon = sandbox.serve(&["--record", &sandbox.text("repo"), "--branch", "main", "--branch", "**"]);
    recorded(&sandbox);
    sandbox.commit(&app("2"));
    let status = recorded(&sandbox);
    assert_eq!(sandbox.journal(), ["1", "2"]);
    assert_eq!(list(&status["diagnostics"]).len(), 0, "{status}");
    assert!(!sandbox.read("daemon.log").contains("branch belay/record is at"));
    assert_eq!(sandbox.shell("git status --porcelain"), "");
}

#[test]
fn skipped_firings_and_commits_that_change_no_target_add_nothing_to_the_record() {
    let nightly = "#- nightly.yaml
pipeline:
  on: {schedule: ['0 * * * *']}
  stages: [{service: api, environment: production, promote: {from: staging}, steps: ['note promoted']}]";
    let sandbox = with_record(&format!("{SHOP}\n{nightly}"));
    sandbox.write_time("01 09:30");
    let _daemon = serve(&sandbox, &["--fresh", "--clock-file", &sandbox.text("clock")]);
    sandbox.set_time("01 10:00");
    recorded(&sandbox);
    assert_eq!(sandbox.journal(), ["staging 1.0 1", "promoted"]);

    let tip = record_tip(&sandbox);
    sandbox.set_time("01 11:00");
    sandbox.set_time("01 12:00");
    sandbox.push("#- web.yaml\nservice: {name: web}");
    assert_eq!(sandbox.verdicts(), ["accepted", "skipped", "skipped"]);
    assert!(sandbox.json(&["status"])["record"]["behind_since"].is_null());
    assert_eq!(record_tip(&sandbox), tip);
}

#[test]
fn a_version_from_an_input_waits_for_its_intent_while_a_commit_and_a_rollback_do_not() {
    let web = app("1").replace("api", "web").replace("ship.yaml", "ship-web.yaml");
    let sandbox = with_record(&format!("{SHOP}\n{web}"));
    let _daemon = serve(&sandbox, &["--fresh"]);
    sandbox.take_journal();

    // The record itself is the witness: each script notes whether its release is in there.
    sandbox.add_program(
        "note",
        r#"echo "$* $(git -C "$SANDBOX/record.git" grep -c 'state: deploying' belay/record -- targets | wc -l)" >> "$SANDBOX/journal""#,
    );
    release(&sandbox, "7.4").ok();
    recorded(&sandbox);
    assert_eq!(sandbox.take_journal(), ["staging 7.4 1 1"]);

    fs::write(sandbox.path("stalled"), "").unwrap();
    let tip = record_tip(&sandbox);
    sandbox.deploy(&web.replace("tag: 1", "tag: bad"));
    assert_eq!(sandbox.take_journal(), ["bad 0", "1 0"]);
    assert_eq!(record_tip(&sandbox), tip);
    assert!(!sandbox.read("daemon.log").contains("although the record does not know"));
    fs::remove_file(sandbox.path("stalled")).unwrap();
    recorded(&sandbox);
    assert_has(&in_record(&sandbox, "show belay/record:targets/default/web/default.yaml"), "state: held");
}

#[test]
fn a_record_that_refuses_pushes_stops_no_deployment_and_is_said_to_be_behind() {
    let sandbox = with_record(SHOP);
    let _daemon = serve(&sandbox, &["--fresh"]);
    let metrics = || answer(client().get(format!("{}/metrics", sandbox.read("state/url")))).1;
    assert_has(&metrics(), "belay_record_behind 0");
    assert_has(&metrics(), "belay_record_behind_seconds 0");

    fs::write(sandbox.path("protected"), "").unwrap();
    assert_has(&release(&sandbox, "7.4").ok(), "this is not in the record yet");
    assert_has(&sandbox.wait_for_problem("this branch is protected").to_string(), "deployments go on");
    assert_has(&sandbox.belay(&["status"]).ok(), "the record is behind");
    wait_until("the metric", || metrics().contains("belay_record_behind 1"));
    wait_until("its age", || !metrics().contains("belay_record_behind_seconds 0"));

    fs::remove_file(sandbox.path("protected")).unwrap();
    assert!(!sandbox.belay(&["pause", "api", "staging"]).ok().is_empty());
    let status = recorded(&sandbox);
    assert_eq!(list(&status["diagnostics"]).len(), 0, "{status}");
    assert_has(&in_record(&sandbox, "show belay/record:targets/staging/api/default.yaml"), "7.4");
}

#[test]
fn without_a_record_status_and_doctor_say_which_versions_git_does_not_have() {
    let sandbox = Sandbox::with(SHOP);
    let _daemon = sandbox.serve(&["--fresh"]);
    assert_eq!(list(&sandbox.settle()["versions_only_in_state"]).len(), 0);
    release(&sandbox, "7.4").ok();
    assert_has(&sandbox.belay(&["status"]).ok(), "the versions of 1 target are in the state folder and not in Git");
    assert_has(
        &sandbox.belay(&["doctor", "--repo", &sandbox.text("repo")]).ok(),
        "are in the state folder and not in Git",
    );
}

#[test]
fn a_single_pass_waits_for_a_last_push_that_takes_longer_than_a_stop_would() {
    let sandbox = with_record(SHOP);
    sandbox.add_program("pre-receive", "if [ -s ../journal ] && mkdir ../was-slow; then sleep 11; fi");
    sandbox.shell_in("", "mv bin/pre-receive record.git/hooks");
    let record = sandbox.text("record.git");
    sandbox.belay(&["serve", "--repo", ".", "--once", "--fresh", "--record", &record]).ok();
    assert_eq!(targets(&sandbox.json(&["status", "--record", &record])), ["api staging live 1.0"]);
}
