//! Steps on delegates.

mod needs_netns;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::Value;

use crate::http::*;
use crate::remotes::listen;
use crate::support::*;

/// Like `app`, with its stage on a delegate that has the tag `eu`. Each note ends with the name of that delegate.
pub fn remote_app(tag: &str) -> String {
    app(tag)
        .replace("    - steps:", "    - delegate: eu\n      steps:")
        .replace("note \"$tag\"", "note \"$tag ${SITE:-daemon}\"; echo \"at $tag\"")
}

/// An address for the daemon that stays the same across restarts, so that its delegates find it again.
pub struct Site {
    pub address: String,
}

impl Site {
    pub fn new() -> Self {
        Self { address: format!("127.0.0.1:{}", free_port()) }
    }

    pub fn serve(&self, sandbox: &Sandbox, options: &[&str]) -> Daemon {
        sandbox.serve(&[&["--listen", &self.address], options].concat())
    }

    /// Prepares `belay delegate` for this address.
    /// Its state is in the folder `name`, and its scripts get `name` as `$SITE`.
    pub fn command(&self, sandbox: &Sandbox, name: &str, token: &str) -> std::process::Command {
        let mut command = sandbox.command(BELAY);
        command.envs([("SITE", name), ("BELAY_TOKEN", token), ("BELAY_STATE", &sandbox.text(name))]);
        command.args(["delegate", "--server", &format!("http://{}", self.address)]);
        command
    }
}

pub fn delegate_token(sandbox: &Sandbox, name: &str, tags: &str) -> String {
    sandbox.token(name, &["--role", "delegate", "--tag", tags])
}

/// Starts a proxy to the daemon. Returns its address, and a record of all that the daemon sends through it.
fn recording_proxy(site: &Site) -> (Site, Arc<Mutex<Vec<u8>>>) {
    let address = site.address.clone();
    let record = Arc::new(Mutex::new(Vec::new()));
    let shared_record = record.clone();
    let port = listen(move |mut delegate| {
        let mut daemon = TcpStream::connect(&address).unwrap();
        let mut from_delegate = delegate.try_clone().unwrap();
        let mut to_daemon = daemon.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut from_delegate, &mut to_daemon));
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = daemon.read(&mut buffer) {
            shared_record.lock().unwrap().extend_from_slice(&buffer[..count]);
            let _ = delegate.write_all(&buffer[..count]);
        }
    });
    (Site { address: format!("127.0.0.1:{port}") }, record)
}

/// Waits until the first target is in a state, and returns that target.
fn wait_for_target(sandbox: &Sandbox, state: &str) -> Value {
    sandbox.wait_for_status(state, |status| status["targets"][0]["state"] == state)["targets"][0].clone()
}

#[test]
fn a_step_waits_visibly_for_a_delegate_and_is_deployed_and_rolled_back_there() {
    let sandbox = Sandbox::with(&remote_app("1"));
    let site = Site::new();
    let daemon = site.serve(&sandbox, &["--max-parallel", "1"]);
    assert_eq!(wait_for_target(&sandbox, "waiting")["detail"], "run 1 waits for a delegate with the tags `eu`");
    // The wait takes no slot from the daemon's own steps.
    sandbox.push("#- own.yaml\npipeline: {on: push, stages: [{steps: ['note own']}]}");
    assert_eq!(sandbox.statuses(), ["waiting", "succeeded"]);

    let _us = sandbox.spawn(&mut site.command(&sandbox, "us", &delegate_token(&sandbox, "us", "us")));
    let token = delegate_token(&sandbox, "edge", "eu,gpu");
    let mut edge = sandbox.spawn(&mut site.command(&sandbox, "edge", &token));
    sandbox.settle();
    sandbox.deploy(&remote_app("bad"));
    let mut deployments = sandbox.journal();
    deployments.retain(|note| note != "own");
    assert_eq!(deployments, ["1 edge", "bad edge", "1 edge"]);
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "belay: running on the delegate `edge`\nat 1\n");
    assert_has(&sandbox.belay(&["delegates"]).ok(), "edge  eu, gpu  connected");
    let is_empty = |folder| std::fs::read_dir(sandbox.path(folder)).unwrap().next().is_none();
    wait_until("nothing to be left", || ["edge/attempts", "edge/logs", "state/attempts"].into_iter().all(is_empty));

    // A delegate's token works only for a delegate with its tags, and a delegate takes no other token.
    assert_has(&sandbox.belay_as(&token, &["status"]).failed(), "the token is missing or wrong");
    assert_has(
        &Output::of(site.command(&sandbox, "other", &token).args(["--tag", "us"])).failed(),
        "may not have the tag `us`",
    );
    assert_has(
        &Output::of(&mut site.command(&sandbox, "other", &sandbox.read("state/token"))).failed(),
        "is not a delegate's",
    );

    sandbox.belay(&["token", "revoke", "edge"]).ok();
    daemon.stop();
    let _daemon = site.serve(&sandbox, &["--delegate-wait", "1s"]);
    assert_eq!(wait_for("the delegate to be refused", || edge.child.try_wait().unwrap()).code(), Some(1));

    // With no delegate left, the step fails before it changes anything, and a rule can ignore that failure.
    sandbox.deploy(&remote_app("2"));
    let run = sandbox.newest_run().to_string();
    assert_has_all(&run, &["for a delegate with the tags `eu` (delegate-provisioning)", "nothing was changed"]);
    let rule = "      on-failure: {errors: delegate-provisioning, action: ignore}\n      steps:";
    sandbox.deploy(&remote_app("3").replace("      steps:", rule));
    let runs = sandbox.json(&["runs"]);
    assert!(list(&runs).iter().any(|run| run["pipeline"] == "ship" && run["status"] == "succeeded" && run["id"] != 1));
}

#[test]
fn a_delegate_gets_only_its_steps_secrets_and_its_own_stay_with_it() {
    let sandbox = Sandbox::with(
        r#"#- ship.yaml
pipeline:
  stages:
    - id: a
      steps:
        - {id: home, run: {script: 'KEY=from-home; test -n "${{ secrets.kept }}"', output: [{name: KEY, mask: true}]}}
        - id: away
          delegate: [eu]
          strategy: {matrix: {which: [lent]}}
          run:
            script: |
              note ${{ secrets[matrix.which] }} ${{ secrets.own }} ${{ steps.home.output.KEY }} $(cat ${{ secrets.file("lent") }})
              echo ${{ secrets[matrix.which] }} ${{ secrets.own }}; echo made > file
        - {id: next, delegate: eu, run: {script: 'BACK=from-away-$(cat file)', output: [{name: BACK, mask: true}]}}
        - run: note ${{ steps.next.output.BACK }}
        - {delegate: eu, run: 'hold look'}"#,
    );
    sandbox.shell_in("", "mkdir secrets; echo lent-value > secrets/lent; echo kept-value > secrets/kept");
    let site = Site::new();
    let _daemon = site.serve(&sandbox, &["--secrets-dir", &sandbox.text("secrets")]);
    let token = delegate_token(&sandbox, "edge", "eu");
    let (proxy, sent) = recording_proxy(&site);
    // Two delegates share the token, and the stage's steps stay with the one that has its workspace.
    let _both = ["one", "two"]
        .map(|name| sandbox.spawn(proxy.command(&sandbox, name, &token).env("BELAY_SECRET_OWN", "own-value")));
    sandbox.settle();

    sandbox.belay(&["run", "ship"]).ok();
    sandbox.wait_for_notes(2);
    assert_eq!(sandbox.journal(), ["lent-value own-value from-home lent-value", "from-away-made"]);
    assert_eq!(
        sandbox.shell_in("", "grep -rlE '(lent|kept|own)-value|from-away-made' state one two daemon.log || true"),
        ""
    );
    sandbox.open("look");
    sandbox.settle();
    assert_has(&sandbox.belay(&["logs", "1"]).ok(), "*** ***\n");
    let sent = String::from_utf8_lossy(&sent.lock().unwrap()).into_owned();
    assert!(sent.contains("lent-value"));
    assert!(!sent.contains("kept-value"));
}

#[test]
fn restarts_on_either_side_lose_nothing_and_run_nothing_twice() {
    let sandbox =
        Sandbox::with(&remote_app("slow").replace("esac\n            case", "esac; seq 300000\n            case"));
    let site = Site::new();
    let daemon = site.serve(&sandbox, &[]);
    let token = delegate_token(&sandbox, "edge", "eu");
    let edge = sandbox.spawn(&mut site.command(&sandbox, "edge", &token));
    wait_until("the live log", || sandbox.belay(&["logs", "1"]).stdout.contains("at slow"));

    // Both crash while the script is blocked.
    drop(edge);
    drop(daemon);
    let daemon = site.serve(&sandbox, &[]);
    let _edge = sandbox.spawn(&mut site.command(&sandbox, "edge", &token));
    wait_for("the delegate", || sandbox.json(&["delegates"])[0]["attempts"].get(0).cloned());

    // The script prints its long log and ends while the daemon is down.
    drop(daemon);
    sandbox.open("slow");
    wait_until("the script to end", || sandbox.path("edge/attempts/1-0-0-0/result").exists());
    let _daemon = site.serve(&sandbox, &[]);
    assert_eq!(targets(&sandbox.settle()), ["api default live slow"]);
    assert_eq!(sandbox.journal(), ["slow edge"]);
    let numbers: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    let expected_log = format!("belay: running on the delegate `edge`\nat slow\n{numbers}");
    // `assert_eq!` would print megabytes.
    assert!(sandbox.read("state/logs/1/1-0-0-0.log") == expected_log);
}

#[test]
fn a_silent_delegate_holds_its_target_until_it_is_given_up_and_another_rolls_back_with_the_releases_files() {
    // The script adds its delegate's name to a file in the release's folder, and notes that file.
    let fixture = |tag: &str| {
        remote_app(tag).replace(
            "tag=$",
            "echo $SITE >> \"$BELAY_RELEASE_DIR/sites\"; note $(cat \"$BELAY_RELEASE_DIR/sites\"); tag=$",
        )
    };
    let sandbox = Sandbox::with(&fixture("1"));
    let site = Site::new();
    let _daemon = site.serve(&sandbox, &["--delegate-lease", "2s"]);
    let first = sandbox.spawn(&mut site.command(&sandbox, "first", &delegate_token(&sandbox, "first", "eu")));
    sandbox.settle();
    sandbox.commit(&fixture("slow"));
    sandbox.wait_for_notes(4);

    first.signal(Signal::STOP);
    let _second = sandbox.spawn(&mut site.command(&sandbox, "second", &delegate_token(&sandbox, "second", "eu")));
    assert_has(
        wait_for_target(&sandbox, "needs-attention")["detail"].as_str().unwrap(),
        "the delegate `first` does not answer",
    );
    // Not even a cancel starts a rollback beside a script that may be running.
    sandbox.belay(&["cancel", "2"]).ok();
    assert_eq!(sandbox.statuses(), ["succeeded", "waiting"]);
    assert_eq!(sandbox.take_journal().len(), 4);

    // Resuming gives the silent delegate up, and the other one rolls back.
    sandbox.belay(&["resume", "api"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default held 1"]);
    assert_eq!(sandbox.journal(), ["first second", "1 second"]);
    first.signal(Signal::CONT);
    wait_until("its script to be ended", || sandbox.shell_in("", "ls first/attempts").is_empty());
}

#[test]
fn a_delegates_step_is_timed_out_and_verifies_and_a_program_is_a_plugin() {
    let sandbox = Sandbox::with(
        r#"#- plugin
#!/bin/sh
env | grep -E '^(PLUGIN_|DRONE_(BRANCH|BUILD_NUMBER))' | sort >> "$SANDBOX/journal"; echo URL=x >> "$DRONE_OUTPUT"
#- ship.yaml
environment: {name: far, infrastructures: [{name: a, delegate: '${{ "e" + "u" }}'}]}
---
pipeline:
  on: push
  service: {name: api, variables: {A: b}}
  environment: far
  stages:
    - steps:
        - id: tell
          plugin: {program: ./plugin, with: {dry-run: false, tags: [1.10, '${{ service.name }}'], deep: {a: [1, '${{ "\"" }}']}}}
        - run: note ${{ steps.tell.output.URL }} $SITE
        - verify: {duration: 300ms, interval: 100ms, health_sources: [{name: load, script: 'test $SITE = edge; echo 1', max: 2}]}
        - {run: hold never, timeout: 1s}"#,
    );
    let site = Site::new();
    let _daemon = site.serve(&sandbox, &[]);
    let _edge = sandbox.spawn(&mut site.command(&sandbox, "edge", &delegate_token(&sandbox, "edge", "eu")));
    sandbox.settle();
    assert_eq!(
        sandbox.journal(),
        [
            "DRONE_BRANCH=main",
            "DRONE_BUILD_NUMBER=1",
            r#"PLUGIN_DEEP={"a":[1,"\""]}"#,
            "PLUGIN_DRY_RUN=false",
            "PLUGIN_TAGS=1.10,api",
            "x edge"
        ]
    );
    assert_has(&sandbox.belay(&["show", "1"]).ok(), "timed out after 1s");
    assert_has(&sandbox.read("state/logs/1/1-0-0-2.json"), "passed");
    assert_has(&sandbox.read("state/releases/1/verifications/1-0-0-2.json"), "passed");
}

#[test]
fn releases_near_the_limit_roll_back_and_time_runs_out_without_a_delegate() {
    let large = |tag: &str| {
        remote_app(tag).replace("tag=$", "head -c 17000000 /dev/zero > \"$BELAY_RELEASE_DIR/large\"; tag=$")
    };
    let sandbox = Sandbox::with(&large("1"));
    let site = Site::new();
    let _daemon = site.serve(&sandbox, &[]);
    let edge = sandbox.spawn(&mut site.command(&sandbox, "edge", &delegate_token(&sandbox, "edge", "eu")));
    sandbox.settle();
    sandbox.deploy(&large("bad"));
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back"]);

    let timed = |tag: &str, script: &str| {
        format!(
            "#- ship.yaml\npipeline: {{on: push, delegate: {tag}, stages: [{{steps: [{{timeout: 2s, run: '{script}'}}]}}]}}"
        )
    };
    sandbox.deploy(&timed("nowhere", "exit 0"));
    assert_has(&sandbox.belay(&["show", "3"]).ok(), "(delegate-provisioning)");

    // The timeout ends a script even after its delegate has been killed.
    sandbox.take_journal();
    sandbox.commit(&timed("eu", "note $$; hold never"));
    sandbox.wait_for_notes(1);
    drop(edge);
    wait_until("the script to be ended", || !is_alive(&sandbox.journal()[0]));
}

#[test]
fn a_new_state_gives_no_script_the_folders_of_a_lost_release_with_the_same_number() {
    let fixture = |environment: &str| {
        format!(
            r#"#- app.conf
for {environment}
#- ship.yaml
service: {{name: api, config_files: [app.conf]}}
---
environment: {{name: {environment}}}
---
pipeline:
  on: push
  stages:
    - service: api
      environment: {environment}
      delegate: eu
      steps: ['cp "$BELAY_CONFIG_DIR/app.conf" "$BELAY_RELEASE_DIR"; ln -s "$BELAY_RELEASE_DIR" "$SANDBOX/{environment}"']"#
        )
    };
    let sandbox = Sandbox::with("#- README.md\nA shop");
    let site = Site::new();
    for environment in ["live", "trial"] {
        sandbox.commit(&fixture(environment));
        let daemon = site.serve(&sandbox, &[]);
        let delegate = sandbox.spawn(&mut site.command(&sandbox, "edge", &delegate_token(&sandbox, "edge", "eu")));
        assert_eq!(wait_for_target(&sandbox, "live")["release"], 1);
        delegate.stop();
        daemon.stop();
        std::fs::remove_dir_all(sandbox.path("state")).unwrap();
    }
    assert_eq!(sandbox.shell_in("", "cat live/app.conf trial/app.conf"), "for live\nfor trial");
}
