//! What `belay retry` runs again.

use super::{in_staging, repository, usual};
use crate::daemon::simulation::Simulation;
use crate::engine::Report;

#[test]
fn a_retry_skips_targets_with_a_later_release() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    simulation.push(&usual("bad", "1", ""));
    simulation.push(&usual("3", "1", ""));
    assert!(simulation.retry(2).unwrap_err().message.contains("api in staging has had a later release"));
}

#[test]
fn a_retry_rests_on_what_its_run_got_done_and_repeats_a_closing_gate() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    simulation.commit(&usual("2", "1", ""));
    simulation.settle_except(|script| !in_staging(script));
    simulation.scripts_after(|simulation| simulation.finish(simulation.runner.running()[0], Report::Lost));
    simulation.push(&usual("bad", "1", ""));
    assert_eq!(simulation.scripts_after(|simulation| simulation.retry(2).unwrap()), "api:2@production");

    let mut simulation = Simulation::deployed(&repository(
        "1",
        "1",
        "",
        "on: push, stages: [{service: api, steps: [*it]}, {steps: [bad-test]}]",
    ));
    assert_eq!(simulation.scripts_after(|simulation| simulation.retry(1).unwrap()), "bad-test");
}
