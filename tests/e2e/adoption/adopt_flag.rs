//! `belay serve --adopt`.

use std::path::Path;

use super::*;
use crate::released::unpack;

#[test]
fn a_version_from_an_input_is_unknown_and_no_commit_deploys_its_default() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, "variables: {WORKERS: 1}"), ship("")].concat());
    let daemon = sandbox.serve(&[]);
    sandbox.settle();
    run_version(&sandbox, "ship", "7.0").ok();
    sandbox.lose_state(daemon);

    let _daemon = sandbox.serve(&["--adopt"]);
    assert_eq!(states(&sandbox), ["api live unknown"]);
    assert_eq!(list(&sandbox.json(&["history", "api"])).len(), 0);
    sandbox.deploy(&service(FROM_INPUT, "variables: {WORKERS: 2}"));
    assert_eq!(sandbox.journal(), NOTHING);

    let first = sandbox.shell("git rev-parse --short HEAD~");
    sandbox.belay(&["adopt", "api", "live", "--version", "7.0", "--commit", &first]).ok();
    assert_eq!(states(&sandbox), ["api live live 7.0"]);
    assert_eq!(sandbox.journal(), ["live 7.0 workers=2"]);
}

#[test]
fn a_blank_version_is_neither_promoted_nor_rolled_back_to() {
    let sandbox = Sandbox::with(&[service(FROM_INPUT, ""), release_and_promote("")].concat());
    let _daemon = sandbox.serve_in_doubt(&["--adopt"]);
    assert_eq!(states(&sandbox), ["api production unknown", "api staging unknown"]);
    assert_eq!(sandbox.statuses(), NOTHING);

    run_version(&sandbox, "release", "bad").failed();
    assert_eq!(sandbox.take_journal(), ["staging bad"]);
    let note = sandbox.newest_run()["jobs"][0]["note"].to_string();
    assert_has(&note, "what ran there before is unknown, so there is nothing to restore");

    run_version(&sandbox, "release", "8").ok();
    assert_eq!(states(&sandbox), ["api production live 8", "api staging live 8"]);
    assert_eq!(sandbox.journal(), ["staging 8", "production 8"]);
}

#[test]
fn a_rollback_to_a_release_that_was_taken_on_trust_passes_the_approvals() {
    let sandbox = Sandbox::with(&[service("v1", ""), ship("type: production")].concat());
    let daemon = sandbox.serve(&[]);
    sandbox.rest();
    sandbox.belay(&["approve", "1", "--wait"]).ok();
    sandbox.push(&service("v2-rejected", ""));
    sandbox.belay(&["reject", "2"]).ok();
    sandbox.lose_state(daemon);

    let _daemon = sandbox.serve_in_doubt(&["--adopt"]);
    assert_eq!(only_target(&sandbox)["adoption"], "trusted");
    assert_has(&detail(&sandbox), "adopted unverified");
    sandbox.push(&service("v3-bad", ""));
    sandbox.belay(&["approve", "1"]).ok();
    sandbox.wait_for_notes(1);
    sandbox.rest();
    assert_has(&detail(&sandbox), "the rollback in run 1 waits for an approval");
    sandbox.belay(&["reject", "1"]).ok();
    assert_eq!(only_target(&sandbox)["state"], "needs-attention");

    assert_has(&sandbox.belay(&["rollback", "api", "live"]).ok(), "waits for an approval");
    assert_eq!(sandbox.journal(), ["live v3-bad"]);
    sandbox.belay(&["approve", "2", "--wait"]).ok();
    assert_eq!(sandbox.journal(), ["live v3-bad", "live v2-rejected"]);
}

#[test]
fn what_differs_is_unknown_and_is_not_healed_and_what_is_absent_is_deployed() {
    let sandbox = Sandbox::with(&[service("2", OBSERVE), ship("drift: heal")].concat());
    sandbox.shell_in("", "echo 1 > live");
    let daemon = sandbox.serve_in_doubt(&["--adopt", "--drift-interval", "100ms"]);
    assert_eq!(states(&sandbox), ["api live unknown"]);
    assert_has_all(&detail(&sandbox), &["it runs 1", "`belay adopt api live --commit COMMIT`"]);
    assert_has(&sandbox.belay(&["rollback", "api", "live"]).failed(), "there is nothing to restore");
    assert_eq!(sandbox.journal(), NOTHING);

    sandbox.lose_state(daemon);
    sandbox.shell_in("", "rm live");
    let _daemon = sandbox.serve_in_doubt(&["--adopt"]);
    assert_eq!(sandbox.journal(), ["live 2"]);
}

#[test]
fn versions_are_read_back_and_a_promotion_does_not_downgrade() {
    let sandbox = Sandbox::with(&[service("'v${{ inputs.version }}'", OBSERVE), release_and_promote("")].concat());
    sandbox.shell_in("", "echo v7.4 > staging; echo v7.5 > production");
    let _daemon = sandbox.serve_in_doubt(&["--adopt"]);
    assert_eq!(states(&sandbox), ["api production live v7.5", "api staging live v7.4"]);
    assert_has(&sandbox.belay(&["why", "api", "production"]).ok(), "which may be newer than");

    sandbox.belay(&["run", "release", "--wait"]).ok();
    run_version(&sandbox, "release", "8").ok();
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["staging v7.4", "staging v8", "production v8"]);
}

/// Release 0.1 adopted `api`, whose version is an input's default, and `web`, whose version is in Git. Then it
/// deployed `api` to `staging` at version 7.
#[test]
fn what_release_0_1_adopted_gets_the_same_care() {
    let sandbox = Sandbox::empty();
    unpack(&sandbox, &Path::new(CHECKOUT).join("tests/e2e/adoption/adopted-by-0.1"));
    let _daemon = sandbox.serve(&[]);
    assert_eq!(states(&sandbox), ["api production unknown", "api staging live 7", "web production live 3"]);

    let history = sandbox.json(&["history", "api", "staging"]);
    assert_eq!(history[1]["adoption"], "unknown");
    assert_eq!(history[1]["version"], Value::Null);
    assert_has(&sandbox.belay(&["rollback", "api", "staging"]).failed(), "may never have run");
    assert_eq!(sandbox.json(&["history", "web"])[0]["adoption"], "trusted");
    assert_eq!(sandbox.journal(), NOTHING);
}
