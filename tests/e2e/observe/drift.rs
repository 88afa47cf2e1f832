//! Drift and healing for deployments by script.

use serde_json::json;

use super::*;
use crate::notifications::rules;
use crate::receiver::Receiver;

const HEAL: &str = "#- default.yaml\nenvironment: {name: default, drift: heal}\n";

#[test]
fn a_script_that_is_added_later_redeploys_nothing_and_finds_drift() {
    let receiver = Receiver::start();
    let notify = rules(&receiver, &["name: all, uses: webhook, on: [drift], with: {url: 'URL/drift'}"]);
    let (sandbox, _daemon) = deployed(&[&service("1", ""), PIPELINE, &notify].concat());
    assert_eq!(sandbox.json(&["status"])["targets"][0]["sync_detail"], Value::Null);

    // The live release has neither the file nor the secret, and sets `TAG` only on its step.
    sandbox.shell("echo hunter22 | belay secret encrypt key > key.yaml");
    let script = "#- version\n#!/bin/sh\necho \"Welcome to $BELAY_SERVICE $TAG\" >&2\n\
                  [ ${#1} = 8 ] && [ \"$TAG\" = 1 ] || exit 9\n\
                  [ ! -e \"$SANDBOX/down\" ] || { echo \"no route with $1\" >&2; exit 7; }\n\
                  cat \"$SANDBOX/running\"\n";
    sandbox.deploy(&(service("1", "{script: './version ${{ secrets.key }}', settle: 1ms}") + script));
    assert_eq!(wait_for_target(&sandbox, "sync", "synced")["health"], "unknown");

    set_running(&sandbox, "pulling\r\n registry.local:5000/shop/api:0.9 \r\n");
    let target = wait_for_target(&sandbox, "sync", "out-of-sync");
    let drift = json!([{"object": "api", "namespace": "", "field": "version", "expected": "1", "actual": "0.9"}]);
    assert_eq!(target["drift"], drift);
    assert_has(&sandbox.belay(&["status"]).ok(), r#"api version is "0.9", not "1""#);
    assert_has(&receiver.wait("/drift", 1)[0].text, "api in default has drifted from release 1 (1)");

    set_running(&sandbox, "");
    wait_for("nothing to run", || sandbox.belay(&["status"]).ok().contains("api is missing").then_some(()));

    sandbox.shell_in("", "touch down");
    let target = wait_for_target(&sandbox, "sync", "unknown");
    assert_eq!(target["sync_error"], "its `observe` script exited with status 7: no route with ***");

    sandbox.deploy(&service("1", ""));
    assert_eq!(sandbox.json(&["status"])["targets"][0]["sync_detail"], Value::Null);
    assert_eq!(sandbox.statuses(), ["succeeded"]);
    assert_eq!(sandbox.shell_in("", "grep -rl hunter22 state daemon.log || true"), "");
}

#[test]
fn a_script_that_hangs_is_ended_and_holds_up_no_other() {
    let (sandbox, _daemon) = deployed(
        r#"#- all.yaml
service:
  name: a
  # The look before its first deployment finds nothing.
  observe: {script: 'test -e "$BELAY_RELEASE_DIR/commit" || exit 0; note hanging; hold never', timeout: 1h}
---
service: {name: b, observe: {script: hold never, timeout: 300ms}}
---
service: {name: c, observe: 'cat "$BELAY_RELEASE_DIR/commit"'}
---
pipeline:
  name: ship
  on: push
  stages: [{service: [a, b, c], steps: ['echo "$BELAY_COMMIT" | cut -c1-8 > "$BELAY_RELEASE_DIR/commit"']}]
"#,
    );
    sandbox.wait_for_notes(1);
    let status = sandbox.wait_for_status("the other two", |status| {
        status["targets"][1]["sync_error"].is_string() && status["targets"][2]["sync"] == "synced"
    });
    assert_eq!(status["targets"][0]["sync_detail"], "it has not been compared yet");
    assert_eq!(status["targets"][1]["sync"], "unknown");
    assert_has(status["targets"][1]["sync_error"].as_str().unwrap(), "took more than");
    assert_eq!(sandbox.journal(), ["hanging"]);
}

#[test]
fn healing_replays_the_scripts_and_stops_if_that_does_not_help() {
    let (sandbox, _daemon) = deployed(&[&service("1", READ_VERSION), PIPELINE, HEAL].concat());
    sandbox.belay(&["pause", "api", "default"]).ok();
    set_running(&sandbox, "0.9");
    wait_for_target(&sandbox, "sync_detail", "not healed, as it is paused");
    sandbox.belay(&["resume", "api", "default"]).ok();
    wait_for_target(&sandbox, "sync", "synced");
    assert_eq!(sandbox.take_journal(), ["1", "1"]);
    assert_has(&sandbox.belay(&["show", "2"]).ok(), "healed to release 1 (1)");

    sandbox.shell_in("", "touch stuck");
    set_running(&sandbox, "0.8");
    let target = wait_for_target(&sandbox, "sync_detail", "not healed, as it needs attention");
    assert_has_all(&target["detail"].to_string(), &["healing failed", "found 0.8 running, not 1"]);
    assert_eq!(sandbox.statuses(), ["succeeded", "succeeded", "needs-attention"]);
    assert_eq!(sandbox.journal(), ["1"]);

    assert_has(&sandbox.belay(&["why", "api", "default"]).ok(), "it has no change to deploy, but needs attention");
    sandbox.shell_in("", "rm stuck");
    assert_has(&sandbox.belay(&["rollback", "api", "default", "--wait"]).ok(), "rolled back to release 1 (1)");
    assert_eq!(sandbox.journal(), ["1", "1"]);
}

#[test]
fn a_rollback_to_the_live_release_applies_it_only_if_the_target_has_drifted() {
    let (sandbox, _daemon) = deployed(&[&service("1", READ_VERSION), PIPELINE].concat());
    let roll_back = || sandbox.belay(&["rollback", "api", "default", "--to", "1", "--wait"]).ok();
    wait_for_target(&sandbox, "sync", "synced");
    assert_has(&roll_back(), "release 1 (1) is live already, so nothing was applied");
    assert_eq!(sandbox.take_journal(), ["1"]);

    set_running(&sandbox, "0.9");
    wait_for_target(&sandbox, "sync", "out-of-sync");
    assert_has(&roll_back(), "it had drifted; rolled back to release 1 (1)");
    assert_eq!(sandbox.journal(), ["1"]);
    wait_for_target(&sandbox, "sync", "synced");
}

#[test]
fn a_heal_asks_for_each_approval_step_again() {
    let pipeline = PIPELINE.replace("    - steps:\n", "    - steps:\n        - approval: {message: Apply?}\n");
    let (sandbox, _daemon) = deployed(&[&service("1", READ_VERSION), &pipeline, HEAL].concat());
    sandbox.belay(&["approve", "1", "--wait"]).ok();
    set_running(&sandbox, "0.9");
    wait_for_target(&sandbox, "detail", "run 2 waits for");
    assert_eq!(sandbox.journal(), ["1"]);
    assert_has(&sandbox.belay(&["cancel", "2"]).failed(), "is healing its target");
    assert_has(&sandbox.belay(&["approve", "2", "--wait"]).ok(), ", to heal");
    wait_for_target(&sandbox, "sync", "synced");
    assert_eq!(sandbox.journal(), ["1", "1"]);
}

#[test]
fn another_branch_cannot_run_a_script_on_a_target_that_needs_approval() {
    let production = crate::approvals::production("");
    let sandbox = Sandbox::with(&format!("{}{PIPELINE}{production}", service("1", READ_VERSION)));
    let _daemon = sandbox.serve(&[&OFTEN[..], &["--branch", "main", "--branch", "hotfix"]].concat());
    sandbox.rest();
    sandbox.belay(&["approve", "1", "--wait"]).ok();

    let waiting_run = |commit: String| {
        wait_for("a run of the branch", || {
            let run = sandbox.json(&["runs"])[0].take();
            (run["status"] == "waiting" && run.to_string().contains(&commit)).then(|| run["id"].to_string())
        })
    };
    sandbox.shell("git checkout -qb hotfix");
    sandbox.belay(&["approve", &waiting_run(sandbox.commit(&service("2", READ_VERSION))), "--wait"]).ok();
    waiting_run(sandbox.commit(&service("3", "note unapproved")));
    set_running(&sandbox, "0.9");
    wait_for_target(&sandbox, "drift", "0.9");
    assert_eq!(sandbox.journal(), ["1", "2"]);
}
