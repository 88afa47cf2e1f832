//! Hints about a target that is held, paused, barred, orphaned or waiting to be run.

use super::{commands, daemon_after, fill_in};
use crate::support::*;

const HOTFIX: &str = "#- hotfix.yaml
pipeline:
  service: {ref: api, artifacts: {primary: {image: shop/api, tag: '${{ inputs.version }}'}}}
  inputs: {version: {required: true}}
  stages: [{steps: ['note ${{ artifacts.primary.tag }}']}]
";

/// As [`app`], but a version fails for as long as the sandbox has a file `down-VERSION`.
fn fragile(tag: &str) -> String {
    app(tag) + "            test ! -e \"$SANDBOX/down-$tag\"\n"
}

/// Staging gets each push, and production what staging has proved.
fn promoted(tag: &str) -> String {
    let steps = "steps: ['note ${{ artifacts.primary.tag }}; test ! -e \"$SANDBOX/down-$BELAY_ENVIRONMENT\"']";
    format!(
        "#- all.yaml
service: {{name: api, artifacts: {{primary: {{image: shop/api, tag: {tag}}}}}}}
---
environment: {{name: staging}}
---
pipeline: {{name: ship, on: push, service: api, environment: staging, stages: [{{{steps}}}]}}
---
pipeline: {{name: up, on: push, service: api, stages: [{{promote: {{from: staging}}, {steps}}}]}}
"
    )
}

impl Sandbox {
    /// Returns what `why` says of one pipeline at `api` in `default`.
    fn reason(&self, pipeline: &str) -> String {
        let why = self.json(&["why", "api", "default"]);
        let reason = list(&why[0]["pipelines"]).iter().find(|reason| reason["pipeline"] == pipeline).unwrap();
        format!("{} {}", reason["explanation"].as_str().unwrap(), reason["hint"].as_str().unwrap_or_default())
    }

    /// Runs each command that `text` names, in order, and returns how the targets then stand.
    #[track_caller]
    fn follow_all(&self, text: &str) -> Vec<String> {
        assert_ne!(commands(text), [""; 0], "no command is named in: {text}");
        for command in commands(text) {
            let output = self.paste(&fill_in(command));
            assert_eq!(output.code, Some(0), "{text}\nbut `{command}` says:\n{}", output.stderr);
            self.settle();
        }
        targets(&self.settle())
    }
}

/// Version 1 is live, and 2 has failed for a reason that has since gone.
fn held() -> (Sandbox, Daemon) {
    let (sandbox, daemon) = daemon_after(&[]);
    sandbox.deploy(&(fragile("1") + HOTFIX));
    sandbox.shell_in("", "touch down-2");
    assert_eq!(targets(&sandbox.deploy(&fragile("2"))), ["api default held 1"]);
    sandbox.shell_in("", "rm down-2");
    (sandbox, daemon)
}

#[test]
fn a_held_target_is_deployed_as_why_says() {
    let (sandbox, _daemon) = held();
    assert_eq!(sandbox.follow_all(&sandbox.reason("ship")), ["api default live 2"]);
}

#[test]
fn a_held_target_is_deployed_as_why_says_after_a_hotfix() {
    let (sandbox, _daemon) = held();
    sandbox.belay(&["run", "hotfix", "--input", "version=1.1", "--wait"]).ok();
    assert_has(&sandbox.follow_refusal("belay retry 2", ""), "api");
    assert_eq!(sandbox.follow_all(&sandbox.reason("ship")), ["api default live 2"]);
}

#[test]
fn a_held_target_is_deployed_as_why_says_while_it_is_paused() {
    let (sandbox, _daemon) = held();
    sandbox.belay(&["pause", "api"]).ok();
    sandbox.follow_all(&sandbox.reason("ship"));
    // The first hint may only end the pause.
    if targets(&sandbox.settle()) != ["api default live 2"] {
        assert_eq!(sandbox.follow_all(&sandbox.reason("ship")), ["api default live 2"]);
    }
}

#[test]
fn a_held_target_is_deployed_as_why_says_while_its_run_goes_on_elsewhere() {
    let (sandbox, _daemon) = daemon_after(&[]);
    let ships_all = fragile("1").replace("service: api", "service: all");
    let slow_web = "#- web.yaml\nservice: {name: web, artifacts: {primary: {image: web, tag: slow}}}";
    sandbox.shell_in("", "touch down-1");
    sandbox.commit(&(ships_all + slow_web));
    sandbox.wait_for_status("api to fail", |status| status["targets"][0]["held"] == true);

    sandbox.shell_in("", "rm down-1");
    sandbox.follow(&sandbox.reason("ship"), "");
    sandbox.open("slow");
    assert_eq!(targets(&sandbox.settle()), ["api default live 1", "web default live slow"]);
}

#[test]
fn what_was_rolled_back_returns_as_the_rollback_and_why_say() {
    let (sandbox, _daemon) = daemon_after(&["1", "2"]);
    let rolled_back = sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    sandbox.follow(&rolled_back, "resume");
    assert_eq!(targets(&sandbox.deploy("#- .gitignore\nbuild")), ["api default held 1"]);
    assert_eq!(sandbox.follow_all(&sandbox.reason("ship")), ["api default live 2"]);
}

#[test]
fn a_rollback_that_failed_is_repeated_or_given_up_as_the_hints_say() {
    for gives_up in [false, true] {
        let (sandbox, _daemon) = daemon_after(&[]);
        sandbox.deploy(&fragile("1"));
        sandbox.deploy(&fragile("2"));
        sandbox.shell_in("", "touch down-1");
        sandbox.follow(&sandbox.belay(&["rollback", "api", "default", "--wait"]).failed(), "resume");
        sandbox.shell_in("", "rm down-1");
        sandbox.settle();
        if gives_up {
            assert_eq!(sandbox.follow_all(&sandbox.reason("ship")), ["api default live 2"]);
        } else {
            sandbox.follow_refusal("belay retry 3", "rollback");
            assert_eq!(targets(&sandbox.settle()), ["api default paused 1"]);
        }
    }
}

#[test]
fn a_deployer_takes_what_was_rolled_back_through_the_gates_as_the_refusal_says() {
    let (sandbox, _daemon) = daemon_after(&["1", "2"]);
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    sandbox.belay(&["freeze"]).ok();
    let deployer = sandbox.token("ci", &["--role", "deployer"]);
    let refusal = sandbox.belay_as(&deployer, &["rollback", "api", "default", "--to", "2"]).failed();
    sandbox.belay(&["unfreeze"]).ok();
    assert_eq!(sandbox.follow_all(&refusal), ["api default live 2"]);
}

#[test]
fn a_pipeline_without_a_trigger_is_run_as_why_and_plan_say() {
    let (sandbox, _daemon) = daemon_after(&[]);
    let by_hand = |tag| app(tag).replace("  on: push\n", "");
    sandbox.deploy(&(by_hand("1") + HOTFIX));
    assert_eq!(sandbox.follow_all(&sandbox.reason("hotfix")), ["api default live 7"]);
    assert_eq!(sandbox.follow_all(&sandbox.reason("ship")), ["api default live 1"]);

    sandbox.write(&by_hand("2"));
    let plan = sandbox.belay(&["plan"]).ok();
    sandbox.deploy("");
    sandbox.follow(&plan, "run ship");
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
}

#[test]
fn a_promotion_that_failed_or_met_a_hotfix_goes_on_as_why_says() {
    let (sandbox, _daemon) = daemon_after(&[]);
    sandbox.shell_in("", "touch down-default");
    sandbox.deploy(&(promoted("1") + HOTFIX));
    sandbox.shell_in("", "rm down-default");
    let both_live = ["api default live 1", "api staging live 1"];
    sandbox.follow(&sandbox.reason("up"), "retry");
    assert_eq!(targets(&sandbox.settle()), both_live);

    sandbox.belay(&["run", "hotfix", "--input", "version=1.1", "--wait"]).ok();
    sandbox.follow_refusal("belay promote api --to default", "promote");
    assert_eq!(targets(&sandbox.settle()), both_live);
}

#[test]
fn an_orphan_is_forgotten_as_status_says() {
    let (sandbox, _daemon) = daemon_after(&["1"]);
    sandbox.shell("git rm -q api.yaml ship.yaml");
    let status = sandbox.deploy("#- README.md\nClosed.");
    assert_eq!(sandbox.follow_all(status["targets"][0]["detail"].as_str().unwrap()), [""; 0]);
}
