//! Freeze windows and the emergency stop.

use crate::approvals::production;
use crate::support::*;

/// From Friday 16:00 to Monday 08:00 in Berlin.
const WEEKENDS: &str = "
#- freeze.yaml
freeze: {name: weekend, timezone: Europe/Berlin, windows: [{cron: '0 16 * * FRI', duration: 64h}]}";

#[test]
fn a_run_waits_for_the_window_to_end_and_a_rollback_does_not() {
    let sandbox = Sandbox::with(&(app("1") + &production("approvals: none") + WEEKENDS));
    let daemon = sandbox.serve_at("05 14:59");
    sandbox.rest();

    // The window opens while a deployment is under way. That one is still rolled back, and the next one waits.
    sandbox.commit(&app("slow-bad"));
    sandbox.wait_for_notes(2);
    sandbox.write_time("05 15:00");
    sandbox.open("slow-bad");
    sandbox.push(&app("2"));
    assert_has(&sandbox.belay(&["why", "api"]).ok(), "the freeze `weekend`, at Mon 2035-01-08 07:00 UTC");

    drop(daemon);
    let _daemon = sandbox.serve_at("08 06:59");
    sandbox.rest();
    assert_eq!(sandbox.take_journal(), ["1", "slow-bad", "1"]);
    sandbox.set_time("08 07:00");
    assert_eq!(sandbox.journal(), ["2"]);
}

#[test]
fn a_freeze_is_checked_after_the_approval_and_only_an_admin_overrides_it() {
    let sandbox = Sandbox::with(&(app("1") + &production("") + WEEKENDS));
    let _daemon = sandbox.serve_at("05 14:00");
    sandbox.rest();
    sandbox.set_time("05 15:00");
    let approver = sandbox.token("ann", &["--role", "approver"]);
    assert_has(&sandbox.belay_as(&approver, &["approve", "1", "--override-freeze", "x"]).failed(), "only an admin");
    assert_has(&sandbox.belay_as(&approver, &["approve", "1"]).ok(), "the freeze `weekend`");
    assert_has(&sandbox.belay(&["approve", "1", "--override-freeze", " "]).failed(), "needs a reason");
    sandbox.belay(&["approve", "1", "--override-freeze", "the till is down", "--wait"]).ok();
    assert_has(&sandbox.belay(&["audit"]).ok(), "the till is down");
    assert_has(&sandbox.belay(&["run", "ship", "--override-freeze", "again"]).ok(), "waits for an approval");
    assert_eq!(sandbox.journal(), ["1"]);
}

#[test]
fn the_emergency_stop_covers_every_environment_and_survives_a_crash() {
    let sandbox = Sandbox::with(&(app("1") + WEEKENDS));
    let daemon = sandbox.serve_at("06 12:00");
    sandbox.rest();
    assert_has(&sandbox.belay(&["freeze", "--env", "defualt"]).failed(), "did you mean `default`");
    sandbox.belay(&["freeze", "--reason", "incident"]).ok();
    drop(daemon);
    let _daemon = sandbox.serve_at("06 12:00");
    assert_eq!(targets(&sandbox.push(&app("2"))), ["api default waiting 1"]);
    sandbox.belay(&["unfreeze"]).ok();
    sandbox.settle();

    sandbox.belay(&["freeze", "--service", "api", "--for", "1h"]).ok();
    sandbox.push(&app("3"));
    assert_eq!(sandbox.take_journal(), ["1", "2"]);
    sandbox.set_time("06 13:00");
    assert_eq!(sandbox.journal(), ["3"]);
}

#[test]
fn a_broken_freeze_stops_production_until_it_is_mended() {
    let broken_freezes = [
        WEEKENDS.replace("64h", "a while"),
        WEEKENDS.replace("name: weekend", "name: weekend, environments: [prod]"),
        WEEKENDS.replace("freeze: {", "freeze:\n- {"),
        WEEKENDS.replace("freeze: {", "freezes:\n- {"),
    ];
    for broken in broken_freezes {
        let sandbox = Sandbox::with(&(app("1") + &production("approvals: none") + &broken));
        let _daemon = sandbox.serve_at("01 09:00");
        sandbox.rest();
        assert_has(&sandbox.belay(&["why", "api"]).ok(), "freeze.yaml:1");
        assert_eq!(sandbox.journal(), [""; 0]);
        sandbox.push(WEEKENDS);
        assert_eq!(sandbox.journal(), ["1"]);
    }
}

#[test]
fn neither_an_earlier_override_nor_rolling_forward_gets_past_the_emergency_stop() {
    let sandbox = Sandbox::with(&(app("1") + &production("approvals: none")));
    let _daemon = sandbox.serve_at("01 09:00");
    sandbox.rest();
    sandbox.push(&app("2"));
    sandbox.push(&production(""));
    sandbox.belay(&["run", "ship", "--override-freeze", "hotfix"]).ok();
    assert_has(&sandbox.belay(&["freeze"]).ok(), "run 3 may no longer");
    assert_has(&sandbox.belay(&["approve", "3"]).ok(), "the freeze by admin");

    let deployer = sandbox.token("bo", &["--role", "deployer"]);
    let roll_to = |release| sandbox.belay_as(&deployer, &["rollback", "api", "default", "--to", release, "--wait"]);
    roll_to("1").ok();
    assert_has(&roll_to("2").failed(), "only an admin");
    assert_eq!(sandbox.journal(), ["1", "2", "1"]);
}

#[test]
fn a_window_that_ends_on_a_date_covers_that_day() {
    let freeze = "\n#- freeze.yaml\nfreeze: {name: holiday, windows: [{from: 2035-01-04, to: 2035-01-05}]}";
    let sandbox = Sandbox::with(&(app("1") + &production("approvals: none") + freeze));
    let _daemon = sandbox.serve_at("05 23:59");
    sandbox.rest();
    assert_eq!(sandbox.journal(), [""; 0]);
    sandbox.set_time("06 00:00");
    assert_eq!(sandbox.journal(), ["1"]);
}
