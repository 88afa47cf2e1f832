//! The check that a rollback has worked.

use super::*;
use crate::delegates::{Site, delegate_token};

#[test]
fn a_rollback_counts_only_once_the_old_version_is_seen() {
    // After a rollback, the first look still finds the bad version.
    let lagging = r#"{script: 'if rm "$SANDBOX/lag" 2>/dev/null; then echo bad; else cat "$SANDBOX/running"; fi', settle: 100ms}"#;
    let unwatched = "#- default.yaml\nenvironment: {name: default, drift: ignore}\n";
    let (sandbox, _daemon) = deployed(&[&service("1", ""), PIPELINE, unwatched].concat());
    sandbox.shell_in("", "touch lag");
    assert_eq!(targets(&sandbox.deploy(&service("bad", lagging))), ["api default held 1"]);
    assert!(!sandbox.path("lag").exists());
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back"]);

    sandbox.shell_in("", "touch stuck");
    sandbox.belay(&["retry", "2"]).ok();
    let target = &sandbox.settle()["targets"][0];
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back", "needs-attention"]);
    assert_eq!(target["state"], "needs-attention");
    let expected = "the rollback to release 1 (1) is not confirmed: the step `observe` found bad running, not 1";
    assert_has(target["detail"].as_str().unwrap(), expected);

    sandbox.shell_in("", "rm stuck");
    sandbox.belay(&["rollback", "api", "default", "--wait"]).ok();
    assert_eq!(targets(&sandbox.settle()), ["api default paused 1"]);
}

#[test]
fn a_rollback_by_hand_that_cannot_be_observed_needs_attention_even_if_the_tip_is_broken() {
    let observe = r#"{script: 'cat "$SANDBOX/elsewhere"', settle: 1ms}"#;
    let (sandbox, _daemon) = deployed(&(service("1", observe) + PIPELINE));
    sandbox.deploy(&service("2", observe));
    sandbox.deploy(&(service("2", "note broken") + "  varaibles: {}\n"));
    sandbox.belay(&["rollback", "api", "default"]).ok();
    let target = &sandbox.settle()["targets"][0];
    assert_eq!(target["state"], "needs-attention");
    assert_has_all(&target["detail"].to_string(), &["is not confirmed", "exited with status 1", "elsewhere"]);
    assert_eq!(sandbox.journal(), ["1", "2", "1"]);
}

#[test]
fn a_delegate_checks_its_own_rollbacks_and_the_daemon_does_not_look_in_its_place() {
    let observe = r#"{script: 'note "looked from ${SITE:-daemon}"; cat "$SANDBOX/running"', settle: 1ms}"#;
    let pipeline = PIPELINE.replace("    - steps:", "    - delegate: eu\n      steps:");
    let sandbox = Sandbox::with(&(service("1", "") + &pipeline));
    let site = Site::new();
    let _daemon = site.serve(&sandbox, &OFTEN);
    let _edge = sandbox.spawn(&mut site.command(&sandbox, "edge", &delegate_token(&sandbox, "edge", "eu")));
    sandbox.settle();
    sandbox.deploy(&service("bad", observe));
    assert_eq!(sandbox.statuses(), ["succeeded", "rolled-back"]);
    assert_eq!(wait_for_target(&sandbox, "sync_detail", "only its delegate reaches it")["sync"], "unknown");
    assert_eq!(sandbox.journal(), ["1", "bad", "1", "looked from edge"]);
}
