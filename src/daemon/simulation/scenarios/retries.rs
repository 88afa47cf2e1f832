//! What `belay retry` runs again.

use super::{in_staging, repository, usual};
use crate::daemon::simulation::Simulation;
use crate::engine::Report;

#[test]
fn a_retry_skips_targets_with_a_later_release() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    it.push(&usual("bad", "1", ""));
    it.push(&usual("3", "1", ""));
    assert!(it.retry(2).unwrap_err().message.contains("api in staging has had a later release"));
}

#[test]
fn a_retry_rests_on_what_its_run_got_done_and_repeats_a_closing_gate() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    it.commit(&usual("2", "1", ""));
    it.settle_except(|script| !in_staging(script));
    it.after(|it| it.finish(*it.running.keys().next().unwrap(), Report::Lost));
    it.push(&usual("bad", "1", ""));
    assert_eq!(it.after(|it| it.retry(2).unwrap()), "api:2@production");

    let mut it = Simulation::deployed(&repository(
        "1",
        "1",
        "",
        "on: push, stages: [{service: api, steps: [*it]}, {steps: [bad-test]}]",
    ));
    assert_eq!(it.after(|it| it.retry(1).unwrap()), "bad-test");
}
