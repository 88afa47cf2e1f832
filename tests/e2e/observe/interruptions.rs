//! A deployment that is cut off when the state is lost, after which the daemon rebuilds itself from the record.

use super::*;

/// Its one step waits before it changes the target to version 2, and again after.
const SLOW: &str = r#"#- ship.yaml
pipeline:
  on: push
  service: api
  stages:
    - steps:
        - run: |
            note "${{ artifacts.primary.tag }}"
            [ "$BELAY_RUN" = 1 ] || hold never
            echo "${{ artifacts.primary.tag }}" > "$SANDBOX/running"
"#;

/// Deploys version 1, loses the state while `next` is being deployed, and starts again.
fn cut_off(pipeline: &str, next: &str) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::with(&(service("1", READ_VERSION) + pipeline));
    sandbox.shell_in("", "git init -q --bare record.git");
    let record = sandbox.text("record.git");
    let options = [&OFTEN[..], &["--record", &record, "--poll", "200ms"]].concat();
    let daemon = sandbox.serve(&options);
    sandbox.settle();
    sandbox.commit(next);
    sandbox.wait_for_notes(2);
    sandbox.wait_for_status("the record", |status| status["record"]["behind_since"].is_null());
    drop(daemon);
    wait_until("the state folder to go", || std::fs::remove_dir_all(sandbox.path("state")).is_ok());
    let daemon = sandbox.serve(&options);
    (sandbox, daemon)
}

#[test]
fn a_single_step_becomes_live_once_its_version_is_seen() {
    let (sandbox, _daemon) = cut_off(SLOW, &service("2", READ_VERSION));
    assert_eq!(wait_for_target(&sandbox, "detail", "it runs 1")["state"], "needs-attention");
    set_running(&sandbox, "2");
    let target = wait_for_target(&sandbox, "sync", "synced");
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
    assert_eq!(target["held"], false);
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn a_version_does_not_prove_the_steps_after_it() {
    let (sandbox, _daemon) = cut_off(&format!("{SLOW}        - run: echo smoke test\n"), &service("2", READ_VERSION));
    set_running(&sandbox, "2");
    assert_eq!(wait_for_target(&sandbox, "detail", "it runs 2, but")["state"], "needs-attention");
}

#[test]
fn a_version_that_ran_before_proves_nothing() {
    let (sandbox, _daemon) = cut_off(SLOW, &(service("1", READ_VERSION) + "  variables: {WORKERS: 2}\n"));
    assert_eq!(wait_for_target(&sandbox, "detail", "it runs 1, but")["state"], "needs-attention");
}

#[test]
fn a_step_that_was_cut_off_lets_nothing_through_to_production_until_it_is_retried() {
    let later = "#- later.yaml
environment: {name: production}
---
pipeline:
  name: promote
  on: push
  stages:
    - service: api
      environment: production
      promote: {from: default}
      steps: ['echo ${{ artifacts.primary.tag }} > \"$SANDBOX/production\"']
";
    // Each environment has a file of its own.
    let observe = r#"'cat "$SANDBOX/$BELAY_ENVIRONMENT" 2>/dev/null || cat "$SANDBOX/running"'"#;
    let (sandbox, _daemon) = cut_off(&format!("{SLOW}{later}"), &service("2", observe));
    set_running(&sandbox, "2");
    sandbox.wait_for_status("version 2", |status| targets(status).contains(&"api default live 2".to_owned()));
    assert_eq!(targets(&sandbox.settle())[1], "api production live 1");
    assert_has(&sandbox.belay(&["why", "api", "production"]).ok(), "was cut off");

    sandbox.open("never");
    sandbox.belay(&["retry", "3", "--wait"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default live 2", "api production live 2"]);
}
