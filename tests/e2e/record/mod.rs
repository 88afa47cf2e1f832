//! The record in Git, kept in a bare repository on disk. Gitea and the cluster have their own tests of it.

mod faults;
mod fence;
mod rebuilding;
mod released;
mod secrets;
mod writing;

use std::fs;

use serde_json::Value;

use crate::support::*;

/// A service whose version comes from CI, and is promoted from staging by hand.
///
/// Its script notes the environment, the version and `WORKERS`. It waits if the version has `slow` in it, and fails if
/// that has `bad`.
const SHOP: &str = "#- api.yaml
service:
  name: api
  artifacts: {primary: {image: shop/api, tag: '${{ inputs.version }}'}}
  variables: {WORKERS: 1}
#- environments.yaml
environment: {name: staging}
---
environment: {name: production, type: production, approvals: none}
#- release.yaml
pipeline:
  on:
    push: {}
    webhook: {inputs: {version: '${{ trigger.payload.tag }}'}}
  inputs: {version: {default: '1.0'}}
  stages: [{service: api, environment: staging, steps: ['./deploy.sh ${{ artifacts.primary.tag }}']}]
#- promote.yaml
pipeline:
  stages:
    - {service: api, environment: production, promote: {from: staging}, steps: ['./deploy.sh ${{ artifacts.primary.tag }}']}
#- deploy.sh
#!/bin/sh
note \"$BELAY_ENVIRONMENT $1 $WORKERS\"
case $1 in *slow*) hold \"$1\" ;; *bad*) exit 3 ;; esac";

/// Refuses pushes while the sandbox has the file `protected`, and holds them up while it has `stalled`.
const RECEIVE_HOOK: &str = r#"while [ -e ../stalled ]; do touch ../is-stalling; sleep 0.02; done
if [ -e ../protected ]; then echo 'this branch is protected'; exit 1; fi"#;

/// Makes a sandbox that also has an empty repository for the record, `record.git`.
fn with_record(fixture: &str) -> Sandbox {
    let sandbox = Sandbox::with(fixture);
    sandbox.add_program("pre-receive", RECEIVE_HOOK);
    sandbox.shell_in(
        "",
        "git init -q --bare record.git && mkdir -p record.git/hooks && mv bin/pre-receive record.git/hooks",
    );
    sandbox
}

/// Starts a daemon on the record, and does not wait for it to be ready.
fn start(sandbox: &Sandbox, options: &[&str]) -> Daemon {
    sandbox.serve(&[&["--record", &sandbox.text("record.git"), "--poll", "200ms"], options].concat())
}

/// Starts a daemon on the record, and waits until both it and the record have caught up.
fn serve(sandbox: &Sandbox, options: &[&str]) -> Daemon {
    let daemon = start(sandbox, options);
    recorded(sandbox);
    daemon
}

/// Waits until every run has ended or waits, and the record knows that. Returns the status.
fn recorded(sandbox: &Sandbox) -> Value {
    wait_until("the daemon to be ready", || crate::http::readyz(sandbox) == 200);
    sandbox.rest();
    sandbox.wait_for_status("the record", |status| status["record"]["behind_since"].is_null())
}

/// Kills the daemon, and deletes its whole state folder.
fn lose_state(sandbox: &Sandbox, daemon: Daemon) {
    drop(daemon);
    // A script that outlives its daemon may still be writing there.
    wait_until("the state folder to go", || fs::remove_dir_all(sandbox.path("state")).is_ok());
}

fn release(sandbox: &Sandbox, version: &str) -> Output {
    sandbox.belay(&["run", "release", "--input", &format!("version={version}"), "--wait"])
}

fn set_workers(sandbox: &Sandbox, workers: u32) {
    sandbox.shell(&format!("sed -i 's/WORKERS: [0-9]*/WORKERS: {workers}/' api.yaml && git commit -qam workers"));
}

fn in_record(sandbox: &Sandbox, git_arguments: &str) -> String {
    sandbox.shell_in("record.git", &format!("git {git_arguments}"))
}

fn record_tip(sandbox: &Sandbox) -> String {
    in_record(sandbox, "rev-parse belay/record")
}

/// Runs a script in a clone of the record, commits what it changes with these options, and pushes that by force.
fn edit_record(sandbox: &Sandbox, script: &str, commit_options: &str) {
    sandbox.shell_in(
        "",
        &format!(
            "rm -rf edited; git clone -qb belay/record record.git edited; cd edited; {script}
             git commit -qa {commit_options}; git push -qf"
        ),
    );
}
