//! Approval steps before and after a deployment's first change.

use super::repository;
use crate::daemon::simulation::Simulation;
use crate::engine::RunStatus;

#[test]
fn an_approval_before_the_first_change_holds_no_lock() {
    let fixture = |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [{approval: }, *it]}]");
    let mut simulation = Simulation::deployed(&fixture("1"));
    assert_eq!(simulation.push(&fixture("2")), "");
    assert_eq!(simulation.status(1), RunStatus::Superseded);
    assert_eq!(simulation.status(2), RunStatus::Waiting);
    assert_eq!(simulation.scripts_after(|simulation| assert!(simulation.approve())), "api:2@default");
    let scripts = simulation.scripts_after(|simulation| {
        simulation.commit(&fixture("bad"));
        assert!(simulation.approve());
    });
    assert_eq!(scripts, "api:bad@default");
    assert_eq!(
        simulation.scripts_after(|simulation| assert!(simulation.approve())),
        "api:2@default",
        "the replay asks again"
    );
}

#[test]
fn an_approval_after_a_change_rolls_back_when_it_is_refused() {
    let fixture =
        |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [*it, {approval: {}}, finish]}]");
    let mut simulation = Simulation::deployed(&fixture("1"));
    simulation.scripts_after(|simulation| assert!(simulation.approve()));
    simulation.push(&fixture("2"));
    assert_eq!(simulation.scripts_after(|simulation| assert!(simulation.reject())), "api:1@default");
    assert_eq!(simulation.scripts_after(|simulation| assert!(simulation.approve())), "finish", "the replay asks again");
    assert_eq!(simulation.status(2), RunStatus::RolledBack);
}
