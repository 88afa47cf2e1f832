//! Approval steps before and after a deployment's first change.

use super::repository;
use crate::daemon::simulation::Simulation;
use crate::engine::RunStatus;

#[test]
fn an_approval_before_the_first_change_holds_no_lock() {
    let fixture = |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [{approval: }, *it]}]");
    let mut it = Simulation::deployed(&fixture("1"));
    assert_eq!(
        (it.push(&fixture("2")).as_str(), it.status(1), it.status(2)),
        ("", RunStatus::Superseded, RunStatus::Waiting)
    );
    assert_eq!(it.after(|it| assert!(it.vote(true))), "api:2@default");
    assert_eq!(it.after(|it| (it.commit(&fixture("bad")), assert!(it.vote(true))).0), "api:bad@default");
    assert_eq!(it.after(|it| assert!(it.vote(true))), "api:2@default", "the replay asks again");
}

#[test]
fn an_approval_after_a_change_rolls_back_when_it_is_refused() {
    let fixture =
        |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [*it, {approval: {}}, finish]}]");
    let mut it = Simulation::deployed(&fixture("1"));
    it.after(|it| assert!(it.vote(true)));
    it.push(&fixture("2"));
    assert_eq!(it.after(|it| assert!(it.vote(false))), "api:1@default");
    assert_eq!(it.after(|it| assert!(it.vote(true))), "finish", "the replay asks again");
    assert_eq!(it.status(2), RunStatus::RolledBack);
}
