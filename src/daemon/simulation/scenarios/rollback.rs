//! What a failed or cancelled deployment, or a person, rolls back.

use std::time::Duration;

use super::{push_in_a_row, repository, usual};
use crate::daemon::simulation::{Simulation, target};
use crate::engine::{Report, RunStatus};

#[test]
fn a_failed_version_is_rolled_back_held_and_kept_from_production() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    assert_eq!(
        simulation.push(&usual("bad", "2", "")),
        "api:bad@staging, web:2@staging, api:1@staging, web:2@production"
    );
    assert_eq!(simulation.status(2), RunStatus::RolledBack);
    assert_eq!(simulation.push(&format!("{}#- README.md\nhello", usual("bad", "2", ""))), "");
    assert_eq!(simulation.push(&usual("bad", "2", "edited")), "web:2@production");
    assert_eq!(simulation.scripts_after(|simulation| simulation.retry(2).unwrap()), "api:bad@staging, api:1@staging");
    assert_eq!(simulation.push(&usual("1", "2", "edited")), "api:1@staging, api:1@production");
}

#[test]
fn two_bad_commits_in_a_row_both_go_back_to_the_good_release() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    let scripts = push_in_a_row(&mut simulation, &[usual("bad2", "1", ""), usual("bad3", "1", "")]);
    assert_eq!(scripts, "api:bad2@staging, api:1@staging, api:bad3@staging, api:1@staging");
}

#[test]
fn a_first_deployment_has_nothing_to_restore_and_accepts_the_fix() {
    let mut simulation = Simulation::deployed(&usual("bad", "1", ""));
    assert_eq!(simulation.status(1), RunStatus::Failed);
    assert!(simulation.stored_run(1).jobs[0].note.as_ref().unwrap().ends_with("there is nothing to restore"));
    assert_eq!(simulation.push(&usual("2", "1", "")), "api:2@staging, api:2@production");
}

#[test]
fn stages_on_one_target_are_rolled_back_together() {
    let stages = "stages: [{steps: [migrate], rollback: ['unmigrate to ${{ rollback.previous.artifacts.primary.tag }}']}, {steps: [deploy]}, {steps: [*it]}]";
    let fixture = |tag| repository(tag, "1", "", &format!("on: push, service: api, environment: staging, {stages}"));
    let mut simulation = Simulation::deployed(&fixture("1"));
    assert_eq!(
        simulation.push(&fixture("bad")),
        "migrate, deploy, api:bad@staging, unmigrate to 1, deploy, api:1@staging"
    );
}

#[test]
fn failure_rules_can_leave_a_target_alone_or_go_on() {
    let fixture = |tag, rule| {
        repository(
            tag,
            "1",
            "",
            &format!("on: push, service: api, stages: [{{steps: [*it, next], on-failure: {rule}}}]"),
        )
    };
    let mut simulation = Simulation::deployed(&fixture("1", "[]"));
    assert_eq!(simulation.push(&fixture("bad", "{errors: all, action: fail}")), "api:bad@default");
    assert_eq!(
        simulation.scripts_after(|simulation| simulation.roll_back(&target("api", "default")).unwrap()),
        "api:1@default, next"
    );
    simulation.resume(target("api", "default"));
    assert_eq!(
        simulation.push(&fixture("bad2", "{errors: timeout, action: fail}")),
        "api:bad2@default, api:1@default, next"
    );
    assert_eq!(simulation.push(&fixture("bad2", "{errors: unknown, action: ignore}")), "api:bad2@default, next");
    assert_eq!(simulation.status(2), RunStatus::Failed);
    assert_eq!(simulation.status(4), RunStatus::RolledBack);
    assert_eq!(simulation.status(5), RunStatus::Succeeded);
}

#[test]
fn a_failed_rollback_needs_attention_and_is_not_rolled_back_in_turn() {
    let fixture =
        |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [*it], rollback: [bad-undo]}]");
    let mut simulation = Simulation::deployed(&fixture("1"));
    assert_eq!(simulation.push(&fixture("bad")), "api:bad@default, bad-undo");
    assert_eq!(simulation.status(2), RunStatus::NeedsAttention);
    assert_eq!(simulation.push(&fixture("2")), "api:2@default");
    assert_eq!(simulation.state().ledger.targets.get(&target("api", "default")).unwrap().attention, None);
}

#[test]
fn a_step_that_never_started_rolls_nothing_back() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    let scripts = simulation.scripts_after(|simulation| {
        simulation.commit(&usual("2", "1", ""));
        simulation.finish(simulation.runner.running()[0], Report::Unstarted("no shell".into()));
    });
    assert_eq!(scripts, "api:2@staging");
    assert_eq!(simulation.status(2), RunStatus::Failed);
}

#[test]
fn a_cancelled_deployment_is_rolled_back_and_held() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    let scripts = simulation.scripts_after(|simulation| {
        simulation.commit(&usual("2", "1", ""));
        simulation.cancel(2).unwrap();
    });
    assert_eq!(scripts, "api:2@staging, api:1@staging");
    assert_eq!(simulation.status(2), RunStatus::Cancelled);
    assert_eq!(simulation.scripts_after(|simulation| simulation.retry(2).unwrap()), "api:2@staging, api:2@production");
}

#[test]
fn a_result_that_came_before_its_deadline_was_noticed_stands() {
    let fixture =
        |tag| repository(tag, "1", "", "on: push, service: api, stages: [{steps: [{run: *it, timeout: 1s}]}]");
    let mut simulation = Simulation::deployed(&fixture("1"));
    for (tag, report, status) in [
        ("2", Report::Succeeded(Default::default()), RunStatus::Succeeded),
        ("3", Report::Stopped, RunStatus::RolledBack),
    ] {
        simulation.commit(&fixture(tag));
        simulation.set_time(simulation.now.plus(Duration::from_secs(2)));
        let attempt = simulation.runner.running()[0];
        let told_to_stop = simulation.runner.was_told_to_stop(attempt);
        simulation.scripts_after(|simulation| simulation.finish(attempt, report));
        assert!(told_to_stop);
        assert_eq!(simulation.status(attempt.workspace.job.run), status);
    }
}

#[test]
fn a_manual_rollback_pauses_holds_and_stops_what_rests_on_the_release() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    simulation.pause(target("api", "production"));
    assert_eq!(simulation.push(&usual("2", "1", "")), "api:2@staging");
    assert_eq!(
        simulation.scripts_after(|simulation| simulation.roll_back(&target("api", "staging")).unwrap()),
        "api:1@staging"
    );
    assert_eq!(simulation.scripts_after(|simulation| simulation.resume(target("api", "production"))), "");
    assert_eq!(simulation.push(&usual("3", "1", "")), "");
    assert_eq!(
        simulation.scripts_after(|simulation| simulation.resume(target("api", "staging"))),
        "api:3@staging, api:3@production"
    );
}

#[test]
fn a_rollback_pairs_stages_by_what_they_are_and_not_by_position() {
    let fixture = |tag, stages| repository(tag, "1", "", &format!("on: push, service: api, stages: [{stages}]"));
    let deploy = "{steps: [*it]}";
    let both = "{steps: [migrate], rollback: [keep]}, {steps: [*it]}";
    let mut simulation = Simulation::deployed(&fixture("1", deploy));
    assert_eq!(simulation.push(&fixture("bad", both)), "migrate, api:bad@default, keep, api:1@default");
    simulation.push(&fixture("2", both));
    assert_eq!(simulation.push(&fixture("bad", deploy)), "api:bad@default, api:2@default");
}

#[test]
fn the_deployments_rules_do_not_excuse_a_failed_rollback() {
    let fixture = |tag| {
        repository(
            tag,
            "1",
            "",
            "on: push, service: api, stages: [{steps: [{run: *it, on-failure: {action: stage-rollback}}], rollback: [bad-undo], on-failure: {action: ignore}}]",
        )
    };
    let mut simulation = Simulation::deployed(&fixture("1"));
    simulation.push(&fixture("bad"));
    assert_eq!(simulation.status(2), RunStatus::NeedsAttention);
}
