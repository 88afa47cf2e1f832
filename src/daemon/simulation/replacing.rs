//! When newer work replaces a rollout that only waits for health, and what becomes of that rollout.

use super::rollouts::{ROLLING, repository};
use super::{Crash, Simulation, target};
use crate::daemon::queries::TargetCondition;
use crate::engine::{AttemptId, ReleaseStatus, Report, RunStatus};

const GATED: &str =
    "on: push, environment: production, stages: [{steps: [{approval: {}}, {uses: k8sRollingDeployStep}]}]";
const MIGRATING: &str =
    "on: push, environment: production, stages: [{id: migrate, steps: [up], rollback: [down]}, {name: roll}]";

/// Version 1 is live, and run 2 waits for the health of version 2.
fn rolling_out(pipeline: &str) -> (Simulation, AttemptId) {
    let mut simulation = Simulation::deployed(&repository("1", pipeline));
    simulation.commit(&repository("2", pipeline));
    let rollout = simulation.reach_rollout();
    (simulation, rollout)
}

/// Has a rollout give way, and returns how many steps had started by then.
fn give_way(simulation: &mut Simulation, rollout: AttemptId) -> usize {
    assert!(simulation.runner.asked_to_give_way().contains(&rollout));
    assert!(!simulation.runner.was_told_to_stop(rollout), "it was told to stop");
    let started = simulation.runner.started().len();
    simulation.finish(rollout, Report::GaveWay("Deployment/api is not ready".into()));
    started
}

#[test]
fn a_fix_and_a_revert_take_over_without_a_rollback_between() {
    for tag in ["3", "1"] {
        let (mut simulation, rollout) = rolling_out(ROLLING);
        simulation.commit(&repository(tag, ROLLING));
        let before = give_way(&mut simulation, rollout);
        assert_eq!(simulation.steps_since(before), format!("deploy {tag}, tidy {tag}"));
        assert_eq!(simulation.status(2), RunStatus::Superseded);
        assert_eq!(simulation.status(3), RunStatus::Succeeded);
        assert_eq!(simulation.note(2), "it gave way to run 3 while it waited for health: Deployment/api is not ready");
        assert_eq!(simulation.store().releases().get(2).unwrap().unwrap().status, ReleaseStatus::Superseded);
        assert_eq!(simulation.production().state, TargetCondition::Live);
    }
}

#[test]
fn a_rollout_that_does_not_give_way_goes_on_to_its_end() {
    let (mut simulation, rollout) = rolling_out(ROLLING);
    simulation.commit(&repository("3", ROLLING));
    let before = simulation.runner.started().len();
    simulation.finish(rollout, Report::Succeeded(Default::default()));
    assert_eq!(simulation.steps_since(before), "tidy 2, deploy 3, tidy 3");
    assert_eq!(simulation.status(2), RunStatus::Succeeded);
}

#[test]
fn the_last_good_release_is_restored_if_the_fix_fails_too() {
    for report in [Report::Failed("failed".into(), Default::default()), Report::Refused("invalid".into())] {
        let (mut simulation, rollout) = rolling_out(ROLLING);
        simulation.commit(&repository("3", ROLLING));
        let before = give_way(&mut simulation, rollout);
        let fix = simulation.reach_rollout();
        simulation.finish(fix, report);
        assert_eq!(simulation.steps_since(before), "deploy 3, restore 1");
        let view = simulation.production();
        assert_eq!(view.version.as_deref(), Some("1"));
        assert!(!view.may_be_running);
    }
}

#[test]
fn a_fix_that_fails_before_it_reaches_the_cluster_still_restores_it() {
    let (mut simulation, rollout) = rolling_out(MIGRATING);
    simulation.commit(&repository("3", MIGRATING));
    let before = give_way(&mut simulation, rollout);
    let migration = simulation.runner.running()[0];
    simulation.finish(migration, Report::Failed("failed".into(), Default::default()));
    assert_eq!(simulation.steps_since(before), "up 3, restore 1, down 3");
}

#[test]
fn a_rollout_is_rolled_back_if_its_successor_then_deploys_nothing() {
    let pipeline = "on: push, environment: production, stages: [{release: false, steps: [backup]}, {name: roll}]";
    let (mut simulation, rollout) = rolling_out(pipeline);
    simulation.commit(&repository("3", pipeline));
    let before = give_way(&mut simulation, rollout);
    simulation.restart();
    let backup = simulation.runner.running()[0];
    simulation.finish(backup, Report::Failed("failed".into(), Default::default()));
    assert_eq!(simulation.steps_since(before), "backup 3, restore 1");
    assert!(
        simulation
            .note(4)
            .starts_with("release 2 (2) gave way to newer work, which then deployed nothing; rolled back")
    );
    assert_eq!(simulation.production().version.as_deref(), Some("1"));
    assert!(!simulation.production().paused);
}

#[test]
fn the_request_waits_for_the_gates_and_goes_with_the_successor() {
    let (mut simulation, rollout) = rolling_out(ROLLING);
    simulation.commit(&repository("3", GATED));
    assert!(simulation.runner.asked_to_give_way().is_empty());
    assert!(simulation.approve());
    assert!(simulation.runner.asked_to_give_way().contains(&rollout));
    simulation.pause(target("api", "production"));
    assert!(simulation.runner.asked_to_give_way().is_empty());

    // The step may have seen the request first.
    let before = simulation.runner.started().len();
    simulation.finish(rollout, Report::GaveWay("not ready".into()));
    assert_eq!(simulation.steps_since(before), "restore 1");
    assert_eq!(simulation.status(2), RunStatus::Superseded);
}

#[test]
fn a_revert_that_is_rejected_is_not_asked_about_again() {
    let mut simulation = Simulation::deployed(&repository("1", GATED));
    simulation.approve();
    simulation.settle();
    simulation.commit(&repository("2", GATED));
    simulation.approve();
    simulation.commit(&repository("1", GATED));
    assert!(simulation.reject());
    assert!(simulation.awaited_approvals().is_empty());
    assert!(simulation.runner.asked_to_give_way().is_empty());
}

#[test]
fn the_request_outlives_a_crash() {
    let (mut simulation, rollout) = rolling_out(ROLLING);
    simulation.crash = Some(Crash::AfterCommands(0));
    simulation.commit(&repository("3", ROLLING));
    simulation.crash = Some(Crash::AfterCommands(0));
    let before = give_way(&mut simulation, rollout);
    assert_eq!(simulation.steps_since(before), "deploy 3, tidy 3");
}

#[test]
fn nothing_is_asked_of_a_rollout_with_a_script_beside_it_or_of_a_rollback() {
    for beside in ["{parallel: {steps: [migrate, STEP]}}", "{background: tunnel}, STEP"] {
        let steps = beside.replace("STEP", "{uses: k8sRollingDeployStep}");
        let pipeline = format!("on: push, environment: production, stages: [{{steps: [{steps}]}}]");
        let mut simulation = Simulation::deployed(&repository("1", ROLLING));
        simulation.commit(&repository("2", &pipeline));
        simulation.commit(&repository("3", &pipeline));
        assert_eq!(simulation.runner.running().len(), 2);
        assert!(simulation.runner.asked_to_give_way().is_empty());
    }

    let (mut simulation, rollout) = rolling_out(ROLLING);
    simulation.finish(rollout, Report::Failed("failed".into(), Default::default()));
    simulation.commit(&repository("3", ROLLING));
    assert!(simulation.runner.asked_to_give_way().is_empty());
}

#[test]
fn the_same_again_and_a_restart_wait_their_turn() {
    let restart = "#- restart.yaml
pipeline: {service: api, environment: production, stages: [{steps: [{uses: k8sRolloutStep, with: {command: restart}}]}]}";
    let (mut simulation, _) = rolling_out(ROLLING);
    simulation.commit(&[&repository("2", ROLLING), restart].concat());
    for pipeline in ["ship", "restart"] {
        simulation.run(pipeline, &[], Default::default()).unwrap();
        assert!(simulation.runner.asked_to_give_way().is_empty(), "for {pipeline}");
    }
}

#[test]
fn a_version_from_an_input_passes_to_the_push_that_replaces_its_rollout() {
    let pipeline = format!("inputs: {{version: {{default: '1'}}}}, {ROLLING}");
    let fixture = repository("${{ inputs.version }}", &pipeline);
    let mut simulation = Simulation::deployed(&fixture);
    simulation.run("ship", &[("version", "2")], Default::default()).unwrap();
    let rollout = simulation.reach_rollout();
    simulation.commit(&fixture.replace("manifests:", "variables: {FIX: 1}, manifests:"));
    let before = give_way(&mut simulation, rollout);
    assert_eq!(simulation.steps_since(before), "deploy 2, tidy 2");
}

#[test]
fn a_canary_is_rolled_back_first_unless_that_would_undo_a_migration() {
    let canary = "{template: {uses: k8sCanaryDeployStrategy}}";
    let pipeline = format!("on: push, environment: production, stages: [{canary}]");
    let (mut simulation, rollout) = rolling_out(&pipeline);
    simulation.commit(&repository("3", &pipeline));
    let before = give_way(&mut simulation, rollout);
    let steps = simulation.steps_since(before);
    assert!(steps.contains("restore") && steps.find("restore") < steps.find("canary 3"), "{steps}");
    assert_eq!(simulation.status(2), RunStatus::Superseded);
    assert_eq!(simulation.status(3), RunStatus::Succeeded);

    let pipeline = MIGRATING.replace("{name: roll}", canary);
    let (mut simulation, _) = rolling_out(&pipeline);
    simulation.commit(&repository("3", &pipeline));
    assert!(simulation.runner.asked_to_give_way().is_empty());
}

#[test]
fn a_promoted_fix_replaces_the_promotion_before_it() {
    let promote = "#- promote.yaml
pipeline: {on: push, service: api, environment: production, stages: [{promote: {from: staging}}]}";
    let fixture = |tag| [&repository(tag, "on: push, environment: staging, stages: [{name: roll}]"), promote].concat();
    let mut simulation = Simulation::deployed(&fixture("1"));
    for tag in ["2", "3"] {
        simulation.commit(&fixture(tag));
        simulation.settle_except(|script| script.target == Some(target("api", "production")));
    }
    let rollout = simulation.reach_rollout();
    let before = give_way(&mut simulation, rollout);
    assert_eq!(simulation.steps_since(before), "deploy 3, tidy 3");
}
