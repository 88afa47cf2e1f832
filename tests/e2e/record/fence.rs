//! Two daemons on one record: only the newer starts work.

use std::fs;

use super::*;
use crate::http::readyz;

/// Starts a second daemon, with the state folder `second`. It looks for commits only when it is told to.
fn start_second(sandbox: &Sandbox) -> Daemon {
    let arguments = ["serve", "--repo", &sandbox.text("repo"), "--record", &sandbox.text("record.git")];
    let daemon = sandbox.spawn(sandbox.command(BELAY).env("BELAY_STATE", sandbox.path("second")).args(arguments));
    wait_until("the second daemon", || second_targets(sandbox).is_some_and(|targets| !targets.is_empty()));
    daemon
}

fn second_targets(sandbox: &Sandbox) -> Option<Vec<String>> {
    let output = sandbox.belay(&["status", "--json", "--state", &sandbox.text("second")]);
    (output.code == Some(0)).then(|| targets(&output.stdout.parse().unwrap()))
}

#[test]
fn the_older_daemon_starts_nothing_more_and_takes_over_again_when_it_is_restarted() {
    let sandbox = with_record(&app("1"));
    let older = serve(&sandbox, &[]);
    let newer = start_second(&sandbox);
    assert_has(&sandbox.wait_for_problem("a newer daemon").to_string(), "this daemon starts nothing more");
    assert_eq!(readyz(&sandbox), 503);
    assert_has(&sandbox.belay(&["run", "ship"]).failed(), "starts nothing more");

    sandbox.commit(&app("2"));
    wait_until("the newer daemon to deploy", || second_targets(&sandbox).unwrap() == ["api default live 2"]);
    assert_eq!(sandbox.statuses(), ["succeeded"]);
    newer.stop();
    older.stop();

    let _older = serve(&sandbox, &[]);
    assert_eq!(targets(&sandbox.settle()), ["api default live 2"]);
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn the_older_daemon_ends_its_observe_scripts_and_no_longer_says_that_a_target_is_in_sync() {
    let sandbox = with_record(
        r#"#- all.yaml
service:
  name: api
  observe:
    script: if rm "$SANDBOX/hang" 2>/dev/null; then note $$; hold never; fi; cat "$SANDBOX/running" || true
    timeout: 1h
---
pipeline: {name: ship, on: push, service: api, stages: [{steps: ['echo "$BELAY_COMMIT" > "$SANDBOX/running"']}]}
"#,
    );
    let _older = serve(&sandbox, &["--drift-interval", "100ms"]);
    sandbox.wait_for_status("a comparison", |status| status["targets"][0]["sync"] == "synced");
    fs::write(sandbox.path("hang"), "").unwrap();
    sandbox.wait_for_notes(1);

    let _newer = start_second(&sandbox);
    sandbox.wait_for_problem("a newer daemon");
    assert_eq!(sandbox.json(&["status"])["targets"][0]["sync"], "unknown");
    wait_until("the script to end", || !is_alive(&sandbox.journal()[0]));
}

#[test]
fn a_daemon_that_has_yet_to_hear_of_a_newer_one_does_not_bring_its_old_version_back() {
    let sandbox = with_record(SHOP);
    let _older = sandbox.serve(&["--record", &sandbox.text("record.git"), "--fresh"]);
    recorded(&sandbox);
    release(&sandbox, "7.3").ok();
    recorded(&sandbox);
    let _newer = start_second(&sandbox);
    sandbox.belay(&["run", "release", "--input", "version=7.4", "--wait", "--state", &sandbox.text("second")]).ok();
    sandbox.take_journal();

    set_workers(&sandbox, 2);
    sandbox.wait_for_problem("a newer daemon");
    sandbox.wait_for_notes(1);
    assert_eq!(sandbox.journal(), ["staging 7.4 2"]);
}

#[test]
fn an_old_state_that_comes_back_while_the_record_is_away_for_a_moment_catches_up_first() {
    let sandbox = with_record(&app("1"));
    serve(&sandbox, &[]).stop();
    sandbox.commit(&app("2"));
    sandbox.once(&["--record", &sandbox.text("record.git"), "--state", &sandbox.text("second")]).ok();

    fs::rename(sandbox.path("record.git"), sandbox.path("away.git")).unwrap();
    let _older = start(&sandbox, &[]);
    sandbox.wait_for_problem("record.git");
    fs::rename(sandbox.path("away.git"), sandbox.path("record.git")).unwrap();
    assert_eq!(targets(&recorded(&sandbox)), ["api default live 2"]);
    assert_eq!(sandbox.journal(), ["1", "2"]);
}

#[test]
fn a_daemon_that_has_yet_to_hear_of_a_newer_one_deploys_no_version_from_an_input() {
    let sandbox = with_record(SHOP);
    let older = sandbox.serve(&["--record", &sandbox.text("record.git"), "--fresh"]);
    recorded(&sandbox);
    let newer = start_second(&sandbox);

    release(&sandbox, "7.4").failed();
    sandbox.wait_for_problem("a newer daemon");
    assert_eq!(sandbox.journal(), ["staging 1.0 1"]);

    // Now each has changes that the other lacks, so neither may silently replace the other.
    drop((older, newer));
    let tip = record_tip(&sandbox);
    let older = start(&sandbox, &[]);
    assert_has(&sandbox.wait_for_problem("changes that the other lacks").to_string(), "deploys nothing");
    assert_eq!(record_tip(&sandbox), tip);

    // It remembers that, even if the record cannot be reached.
    drop(older);
    fs::rename(sandbox.path("record.git"), sandbox.path("away.git")).unwrap();
    let _older = start(&sandbox, &[]);
    sandbox.wait_for_problem("belay deploys nothing, and keeps trying");
    assert_eq!(sandbox.journal(), ["staging 1.0 1"]);
}
