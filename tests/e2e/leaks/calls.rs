//! A version from CI's webhook, for targets that cannot take it yet.

use crate::http::hook;
use crate::support::*;

const SERVICE: &str = "#- api.yaml
service: {name: api, artifacts: {primary: {image: shop/api, tag: '${{ inputs.version }}'}}}
";

const PIPELINES: &str = "#- places.yaml
environment: {name: staging}
---
environment: {name: live}
#- release.yaml
pipeline:
  on: {webhook: {inputs: {version: '${{ trigger.payload.tag }}'}}}
  inputs: {version: {required: true}}
  service: api
  stages: [{environment: staging, steps: [STEP]}, {environment: live, steps: [STEP]}]
#- hotfix.yaml
pipeline: {inputs: {version: {required: true}}, service: api, environment: live, stages: [{steps: [STEP]}]}
#- restart.yaml
pipeline:
  on: {webhook: {inputs: {reason: '${{ trigger.payload.tag }}'}}}
  inputs: {reason: {}, version: {default: '0'}}
  service: api
  environment: live
  stages: [{steps: ['note restart']}]
";

struct Ci {
    sandbox: Sandbox,
    daemon: Daemon,
    token: String,
}

impl Ci {
    fn start(limits: &[&str]) -> Self {
        let step = "'note ${{ env.name }} ${{ artifacts.primary.tag }}; [ ${{ artifacts.primary.tag }} != bad ]'";
        let sandbox = Sandbox::with(&[SERVICE, &PIPELINES.replace("STEP", step)].concat());
        let daemon = sandbox.serve(&[]);
        sandbox.settle();
        let token = sandbox.token("ci", &[&["--role", "deployer"], limits].concat());
        Self { sandbox, daemon, token }
    }

    /// Returns what was deployed.
    fn call(&self, pipeline: &str, tag: &str) -> Vec<String> {
        let login = [("authorization", &*format!("Bearer {}", self.token))];
        let body = format!(r#"{{"tag": "{tag}", "extra": "private-remark"}}"#);
        let (status, answer) = hook(&self.sandbox, &format!("pipelines/{pipeline}"), &login, &body);
        assert!(status < 300, "{answer}");
        self.deployed()
    }

    fn act(&self, command: &str) -> Vec<String> {
        self.sandbox.belay(&Vec::from_iter(command.split(' '))).ok();
        self.deployed()
    }

    fn deployed(&self) -> Vec<String> {
        self.sandbox.settle();
        self.sandbox.take_journal()
    }
}

#[test]
fn a_paused_target_gets_the_last_version_when_it_is_resumed_even_after_a_restart() {
    let mut ci = Ci::start(&[]);
    ci.act("pause api live");
    assert_eq!(ci.call("release", "1"), ["staging 1"]);
    assert_eq!(ci.call("release", "2"), ["staging 2"]);
    assert_eq!(ci.sandbox.shell_in("", "grep -rl private-remark state || true"), "");
    ci.daemon.stop();
    ci.daemon = ci.sandbox.serve(&[]);
    ci.deployed();
    assert_eq!(ci.act("resume api live"), ["live 2"]);

    ci.act("pause api staging");
    assert_eq!(ci.call("release", "3"), [""; 0]);
    assert_eq!(ci.act("resume api staging"), ["staging 3", "live 3"]);
    ci.act("pause api live");
    assert_eq!(ci.act("resume api live"), [""; 0]);
}

#[test]
fn a_version_that_comes_while_its_service_is_broken_deploys_once_that_is_mended() {
    let ci = Ci::start(&[]);
    ci.sandbox.deploy(&SERVICE.replace("artifacts", "artifactz"));
    assert_eq!(ci.call("release", "1"), [""; 0]);
    ci.sandbox.commit(SERVICE);
    assert_eq!(ci.deployed(), ["staging 1", "live 1"]);
}

#[test]
fn a_waiting_version_does_not_follow_a_newer_one_or_its_own_failure() {
    let ci = Ci::start(&[]);
    ci.act("pause api staging");
    ci.call("release", "1");
    assert_eq!(ci.act("run hotfix --input version=5"), ["live 5"]);
    assert_eq!(ci.act("resume api staging"), ["staging 1"]);

    ci.act("pause api live");
    assert_eq!(ci.call("release", "bad"), ["staging bad", "staging 1"]);
    assert_eq!(ci.act("resume api live"), [""; 0]);
}

#[test]
fn a_call_waits_neither_without_a_version_nor_beyond_its_tokens_environments() {
    let ci = Ci::start(&[]);
    ci.act("pause api live");
    ci.call("restart", "slow");
    assert_eq!(ci.act("resume api live"), [""; 0]);

    let ci = Ci::start(&["--env", "staging"]);
    ci.act("pause api live");
    assert_eq!(ci.call("release", "1"), ["staging 1"]);
    assert_eq!(ci.act("resume api live"), [""; 0]);
}

#[test]
fn a_waiting_version_follows_its_pipeline_and_its_target_to_their_new_names() {
    let ci = Ci::start(&[]);
    ci.call("release", "1");
    ci.act("pause api live");
    assert_eq!(ci.call("release", "2"), ["staging 2"]);
    ci.sandbox.shell("git mv release.yaml ship.yaml");
    ci.sandbox.deploy("");
    ci.sandbox.shell("sed -i s/live/production/ *.yaml");
    ci.sandbox.deploy("");
    assert_eq!(ci.act("resume api production").last().unwrap(), "production 2");
}
