//! A daemon with an empty state, or an old one, goes on from the record.

use std::fs;

use super::*;
use crate::http::hook;

#[test]
fn versions_from_inputs_and_promotions_outlive_the_state() {
    let sandbox = with_record(SHOP);
    let daemon = serve(&sandbox, &["--fresh"]);
    release(&sandbox, "7.3").ok();
    sandbox.belay(&["promote", "api", "--to", "production", "--wait"]).ok();
    release(&sandbox, "7.4").ok();
    recorded(&sandbox);
    sandbox.take_journal();
    lose_state(&sandbox, daemon);

    // A flag that was left in the unit file must not undo what the record says.
    let _daemon = serve(&sandbox, &["--fresh", "--adopt"]);
    assert_eq!(targets(&sandbox.settle()), ["api production live 7.3", "api staging live 7.4"]);
    assert_eq!(sandbox.journal(), [""; 0]);

    set_workers(&sandbox, 2);
    sandbox.settle();
    assert_eq!(sandbox.json(&["runs"])[0]["id"], 5);
    release(&sandbox, "bad").failed();
    sandbox.belay(&["promote", "api", "--to", "production", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["staging 7.4 2", "staging bad 2", "staging 7.4 2", "production 7.4 2"]);
}

#[test]
fn pauses_holds_bars_and_emergency_stops_outlive_the_state() {
    let web = app("1").replace("api", "web").replace("ship.yaml", "ship-web.yaml");
    let sandbox = with_record(&format!("{}\n{web}", app("1")));
    let daemon = serve(&sandbox, &[]);
    sandbox.deploy(&format!("{}\n{}", app("2"), web.replace("tag: 1", "tag: bad")));
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    sandbox.belay(&["freeze", "--service", "web", "--reason", "the sale"]).ok();
    sandbox.take_journal();
    lose_state(&sandbox, daemon);

    let _daemon = serve(&sandbox, &[]);
    let status = sandbox.settle();
    assert_eq!(targets(&status), ["api default paused 1", "web default held 1"]);
    assert_eq!(status["freezes"][0]["reason"], "the sale");
    sandbox.belay(&["resume", "api", "default"]).ok();
    sandbox.belay(&["unfreeze", "--service", "web"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default held 1", "web default held 1"]);
    assert_eq!(sandbox.journal(), [""; 0]);

    // The run that failed is gone, so the hint must name another way.
    assert_has(&sandbox.belay(&["why", "web", "default"]).ok(), "`belay run ship-web --service web --env default`");
    assert_has(&sandbox.belay(&["show", "2"]).failed(), "before the state was rebuilt");
}

#[test]
fn a_rollback_has_its_files_although_the_source_was_force_pushed() {
    let script = |text: &str| {
        format!("{}\n#- deploy.sh\n#!/bin/sh\nnote {text}", app(text).replace("note \"$tag\"", "./deploy.sh"))
    };
    let sandbox = with_record(&script("old"));
    let daemon = serve(&sandbox, &[]);
    sandbox.commit(&script("new"));
    recorded(&sandbox);
    lose_state(&sandbox, daemon);
    sandbox.shell(
        "git checkout -q --orphan squashed && git commit -qm squashed && git branch -M main
         git reflog expire --expire=now --all && git gc -q --prune=now",
    );

    let _daemon = serve(&sandbox, &[]);
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["old", "new", "old"]);
}

#[test]
fn a_script_that_was_cut_off_is_neither_repeated_nor_undone() {
    let sandbox = with_record(SHOP);
    let daemon = serve(&sandbox, &["--fresh"]);
    sandbox.belay(&["run", "release", "--input", "version=slow"]).ok();
    sandbox.wait_for_notes(2);
    lose_state(&sandbox, daemon);

    let _daemon = serve(&sandbox, &[]);
    let status = sandbox.settle();
    assert_eq!(targets(&status)[1], "api staging needs-attention slow");
    assert_has(&status["targets"][1]["detail"].to_string(), "cannot tell how far release 2 (slow) got");
    assert_eq!(sandbox.take_journal(), ["staging 1.0 1", "staging slow 1"]);
    sandbox.belay(&["rollback", "api", "staging", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["staging 1.0 1"]);
}

#[test]
fn a_script_that_deploys_nothing_is_not_repeated_although_its_run_had_to_queue() {
    let backup = "#- backup.yaml
pipeline: {service: api, stages: [{release: false, steps: ['note backup; hold backup']}]}";
    let sandbox = with_record(&format!("{}\n{backup}", app("slow")));
    let daemon = start(&sandbox, &[]);
    sandbox.wait_for_notes(1);
    sandbox.belay(&["run", "backup"]).ok();
    // A run that is not queued would have its start recorded along with itself.
    sandbox.wait_for_status("the record", |status| status["record"]["behind_since"].is_null());
    sandbox.open("slow");
    sandbox.wait_for_notes(2);
    lose_state(&sandbox, daemon);
    sandbox.open("backup");

    let _daemon = serve(&sandbox, &[]);
    assert_eq!(sandbox.journal(), ["slow", "backup"]);
}

#[test]
fn a_commit_keeps_the_version_whose_result_was_lost() {
    let sandbox = with_record(SHOP);
    let daemon = serve(&sandbox, &[]);
    release(&sandbox, "7.3").ok();
    sandbox.belay(&["run", "release", "--input", "version=7.4-slow"]).ok();
    sandbox.wait_for_notes(3);
    lose_state(&sandbox, daemon);
    sandbox.open("7.4-slow");
    sandbox.take_journal();

    let _daemon = serve(&sandbox, &[]);
    set_workers(&sandbox, 2);
    assert_eq!(targets(&sandbox.settle())[1], "api staging live 7.4-slow");
    assert_eq!(sandbox.journal(), ["staging 7.4-slow 2"]);
}

#[test]
fn a_promotion_whose_result_was_lost_is_not_replaced_by_an_older_one() {
    let sandbox = with_record(SHOP);
    let daemon = serve(&sandbox, &[]);
    release(&sandbox, "7.3").ok();
    sandbox.open("7.4-slow");
    release(&sandbox, "7.4-slow").ok();
    fs::remove_file(sandbox.path("open-7.4-slow")).unwrap();
    sandbox.belay(&["promote", "api", "--to", "production"]).ok();
    sandbox.wait_for_notes(4);
    lose_state(&sandbox, daemon);

    let _daemon = serve(&sandbox, &[]);
    sandbox.belay(&["rollback", "api", "staging", "--wait"]).ok();
    let refusal = sandbox.belay(&["promote", "api", "--to", "production"]).failed();
    assert_has(&refusal, "(7.4-slow), which is newer than");
}

#[test]
fn a_commit_that_waited_in_the_record_does_not_replace_a_newer_one() {
    let sandbox = with_record(&app("slow"));
    let daemon = start(&sandbox, &[]);
    sandbox.wait_for_notes(1);
    sandbox.commit(&app("2"));
    sandbox.wait_for_status("the record to have both runs", |status| {
        list(&status["active_runs"]).len() == 2 && status["record"]["behind_since"].is_null()
    });
    fs::write(sandbox.path("protected"), "").unwrap();
    sandbox.open("slow");
    sandbox.settle();
    sandbox.deploy(&app("3"));
    lose_state(&sandbox, daemon);
    fs::remove_file(sandbox.path("protected")).unwrap();

    let _daemon = serve(&sandbox, &[]);
    assert_eq!(sandbox.journal(), ["slow", "2", "3", "3"]);
}

#[test]
fn a_call_that_waits_for_approval_carries_on_and_is_not_taken_twice() {
    let sandbox = with_record(&SHOP.replace("{name: staging}", "{name: staging, approvals: {minimum: 1}}"));
    let key = sandbox.text("age.key");
    let daemon = serve(&sandbox, &["--age-key", &key]);
    let bearer = format!("Bearer {}", sandbox.token("ci", &["--role", "deployer"]));
    let call = || {
        hook(
            &sandbox,
            "pipelines/release",
            &[("authorization", &bearer), ("idempotency-key", "7")],
            r#"{"tag": "7.4"}"#,
        )
    };
    assert_has(&call().1, "accepted");
    lose_state(&sandbox, daemon);

    let _daemon = serve(&sandbox, &["--age-key", &key]);
    assert_has(&call().1, "duplicate");
    let waiting = sandbox.json(&["status"])["active_runs"][0].to_string();
    sandbox.belay(&["approve", &waiting, "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["staging 7.4 1"]);
}

#[test]
fn a_schedule_neither_fires_again_nor_misses_what_fell_due_meanwhile() {
    let sandbox =
        with_record("#- report.yaml\npipeline: {on: {schedule: ['0 * * * *']}, stages: [{steps: [note fired]}]}");
    sandbox.write_time("01 09:30");
    let options = ["--clock-file", &sandbox.text("clock")];
    let daemon = serve(&sandbox, &options);
    lose_state(&sandbox, daemon);
    sandbox.write_time("01 10:00");
    let daemon = serve(&sandbox, &options);
    lose_state(&sandbox, daemon);

    let daemon = serve(&sandbox, &options);
    assert_eq!(sandbox.journal(), ["fired"]);
    lose_state(&sandbox, daemon);
    sandbox.write_time("01 11:01");
    let _daemon = serve(&sandbox, &options);
    assert_eq!(sandbox.journal(), ["fired", "fired"]);
}

#[test]
fn a_restored_backup_catches_up_and_never_rolls_back_to_what_was_replaced_since() {
    let sandbox = with_record(SHOP);
    let options = ["--fresh", "--keep-releases", "2"];
    let daemon = serve(&sandbox, &options);
    release(&sandbox, "2").ok();
    let token = sandbox.token("left", &["--role", "viewer"]);
    sandbox.belay(&["backup", &sandbox.text("backup.tar")]).ok();
    sandbox.belay(&["token", "revoke", "left"]).ok();
    for version in ["3", "4", "5", "6"] {
        release(&sandbox, version).ok();
    }
    sandbox.belay(&["freeze", "--env", "production", "--reason", "an incident"]).ok();
    recorded(&sandbox);
    sandbox.take_journal();
    lose_state(&sandbox, daemon);

    sandbox.belay(&["restore", &sandbox.text("backup.tar")]).ok();
    let _daemon = serve(&sandbox, &options);
    assert_eq!(targets(&sandbox.settle())[1], "api staging live 6");
    sandbox.belay_as(&token, &["status"]).failed();
    assert_has(&sandbox.belay(&["unfreeze"]).ok(), "the stops that people put on stay");
    assert_eq!(column(&sandbox.json(&["status"])["freezes"], "reason"), ["an incident"]);
    release(&sandbox, "bad").failed();
    sandbox.belay(&["rollback", "api", "staging", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["staging bad 1", "staging 6 1", "staging 5 1"]);
    // 4 is in neither the backup nor the record, and 2 must not take its place.
    sandbox.belay(&["rollback", "api", "staging"]).failed();
    assert_eq!(sandbox.json(&["show", "2"])["status"], "succeeded");
}

#[test]
fn single_passes_on_machines_that_keep_nothing_go_on_from_each_other() {
    let sandbox = with_record(&app("1"));
    let pass = || {
        let output = sandbox.once(&["--record", &sandbox.text("record.git")]);
        fs::remove_dir_all(sandbox.path("state")).unwrap();
        output
    };
    pass().ok();
    pass().ok();
    sandbox.commit(&app("bad"));
    pass().failed();
    pass().ok();
    assert_eq!(sandbox.journal(), ["1", "bad", "1"]);
}

#[test]
fn a_first_deployment_of_a_default_goes_on_waiting_for_its_approval() {
    let sandbox = with_record(&SHOP.replace("{name: staging}", "{name: staging, type: production}"));
    let daemon = serve(&sandbox, &[]);
    lose_state(&sandbox, daemon);

    let _daemon = sandbox.serve_in_doubt(&["--record", &sandbox.text("record.git")]);
    sandbox.belay(&["approve", "1"]).ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["staging 1.0 1"]);
}

#[test]
fn the_number_of_a_heals_run_is_not_given_out_again() {
    let sandbox = with_record(
        r#"#- ship.yaml
service: {name: api, artifacts: {primary: {image: shop/api, tag: 1}}, observe: {script: 'cat "$SANDBOX/running"', settle: 1ms}}
---
environment: {name: live, drift: heal}
---
pipeline:
  on: push
  stages: [{service: api, environment: live, steps: ['echo ${{ artifacts.primary.tag }} > "$SANDBOX/running"']}]"#,
    );
    fs::write(sandbox.path("running"), "").unwrap();
    let daemon = serve(&sandbox, &["--drift-interval", "100ms"]);
    fs::write(sandbox.path("running"), "0.9\n").unwrap();
    wait_until("the heal", || sandbox.statuses() == ["succeeded", "succeeded"]);
    recorded(&sandbox);
    lose_state(&sandbox, daemon);

    let _daemon = serve(&sandbox, &[]);
    assert_has(&sandbox.belay(&["run", "ship"]).ok(), "run 3");
}
