//! A firing that falls due before belay has seen its targets waits for the look.

use super::*;

/// Restores a state in which staging has proved 7, and starts a daemon at the time of the daily promotion. It cannot
/// see its targets while the sandbox has the file `down`.
fn unable_to_look_at_nine() -> (Sandbox, Daemon) {
    let daily = release_and_promote("").replace("on: push", "on: {schedule: ['0 9 * * *']}");
    let sandbox = Sandbox::with(&[service(FROM_INPUT, OBSERVE), daily].concat());
    let daemon = sandbox.serve_at("01 08:00");
    sandbox.settle();
    run_version(&sandbox, "release", "7").ok();
    sandbox.belay(&["backup", "../backup.tar"]).ok();
    sandbox.lose_state(daemon);

    sandbox.belay(&["restore", "../backup.tar"]).ok();
    sandbox.shell_in("", "touch down");
    let daemon = sandbox.serve_at("01 08:59");
    sandbox.rest();
    sandbox.belay(&["unfreeze"]).ok();
    sandbox.set_time("01 09:00");
    assert_eq!(sandbox.verdicts(), NOTHING);
    (sandbox, daemon)
}

#[test]
fn it_fires_once_the_targets_have_been_seen() {
    let (sandbox, _daemon) = unable_to_look_at_nine();
    sandbox.shell_in("", "rm down");
    // A look that has failed is tried again only when its pause is over.
    let mut minutes = 1..5;
    wait_until("the promotion", || {
        if let Some(minute) = minutes.next() {
            sandbox.set_time(&format!("01 09:0{minute}"));
        }
        sandbox.journal() == ["production 7"]
    });
    assert_eq!(sandbox.verdicts(), ["accepted"]);
}

#[test]
fn it_does_not_wait_for_ever() {
    let (sandbox, _daemon) = unable_to_look_at_nine();
    sandbox.set_time("01 09:06");
    wait_until("the firing", || sandbox.verdicts() == ["skipped"]);
    assert_eq!(sandbox.journal(), NOTHING);
}
