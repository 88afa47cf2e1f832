//! A daemon whose state is empty or out of date does not guess what is running.

mod adopt_command;
mod adopt_flag;
mod chosen_targets;
mod during_a_look;
mod empty_state;
mod restored_state;
mod schedules;

use serde_json::Value;

use crate::support::*;

/// Prints the version that [`INSTALL`] has left in the environment's file.
const OBSERVE: &str =
    r#"observe: {script: 'test ! -e "$SANDBOX/down"; cat "$SANDBOX/$BELAY_ENVIRONMENT" || true', settle: 1s}"#;

/// Notes the environment, the version and `WORKERS`. A version with `bad` in it fails.
const INSTALL: &str = r#"#- install
#!/bin/sh
note "$BELAY_ENVIRONMENT $1${WORKERS:+ workers=$WORKERS}"
echo "$1" > "$SANDBOX/$BELAY_ENVIRONMENT"
case $1 in *slow*) hold "$1" ;; *bad*) exit 3 ;; esac
"#;

const STEPS: &str = "steps: ['./install ${{ artifacts.primary.tag }}']";

/// The version of a service that takes it from an input.
const FROM_INPUT: &str = "'${{ inputs.version }}'";

/// The service `api`. `keys` are more of its keys, in flow style.
fn service(tag: &str, keys: &str) -> String {
    format!("#- api.yaml\nservice: {{name: api, artifacts: {{primary: {{image: shop/api, tag: {tag}}}}}, {keys}}}\n")
}

/// The pipeline `ship`, which deploys `api` to `live` on each push. Its input `version` is 1.0 by default.
fn ship(environment_keys: &str) -> String {
    format!(
        "{INSTALL}#- live.yaml
environment: {{name: live, {environment_keys}}}
#- ship.yaml
pipeline:
  on: push
  inputs: {{version: {{default: '1.0'}}}}
  service: all
  environment: live
  stages: [{{{STEPS}}}]
"
    )
}

/// Deploys to `staging` by hand, and promotes to `production` as soon as it can.
fn release_and_promote(staging_keys: &str) -> String {
    format!(
        "{INSTALL}#- flow.yaml
environment: {{name: staging, {staging_keys}}}
---
environment: {{name: production, type: production, approvals: none}}
---
pipeline: {{name: release, inputs: {{version: {{required: true}}}}, service: api, environment: staging, stages: [{{{STEPS}}}]}}
---
pipeline: {{name: promote, on: push, service: api, environment: production, stages: [{{promote: {{from: staging}}, {STEPS}}}]}}
"
    )
}

impl Sandbox {
    /// Starts a daemon without the `--fresh` that other tests' daemons have, and waits until it is at rest.
    pub fn serve_in_doubt(&self, options: &[&str]) -> Daemon {
        let mut command = self.command(BELAY);
        let daemon = self.start(command.env_remove("BELAY_FRESH").args(["serve", "--repo", "."]).args(options));
        self.rest();
        daemon
    }

    pub fn lose_state(&self, daemon: Daemon) {
        daemon.stop();
        self.shell_in("", "rm -r state");
        self.take_journal();
    }
}

fn only_target(sandbox: &Sandbox) -> Value {
    sandbox.json(&["status"])["targets"][0].take()
}

fn detail(sandbox: &Sandbox) -> String {
    only_target(sandbox)["detail"].as_str().unwrap_or_default().to_owned()
}

fn states(sandbox: &Sandbox) -> Vec<String> {
    targets(&sandbox.rest())
}

fn run_version(sandbox: &Sandbox, pipeline: &str, version: &str) -> Output {
    sandbox.belay(&["run", pipeline, "--input", &format!("version={version}"), "--wait"])
}

fn call_ship(sandbox: &Sandbox, payload: &'static str) {
    let url = format!("{}/hooks/pipelines/ship", sandbox.read("state/url"));
    let call = crate::http::client().post(url).bearer_auth(sandbox.read("state/token").trim());
    assert!(call.body(payload).send().unwrap().status().is_success());
}

const NOTHING: [&str; 0] = [];
