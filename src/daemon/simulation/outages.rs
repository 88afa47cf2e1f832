//! What a deployment does while its cluster or chart repository is out of reach.

use std::time::Duration;

use super::rollouts::{ROLLING, repository};
use super::runner::outage;
use super::{Simulation, target};
use crate::daemon::queries::TargetCondition;
use crate::engine::RunStatus;

fn with_steps(steps: &str) -> String {
    format!("on: push, environment: production, stages: [{{steps: [{steps}]}}]")
}

/// Version 1 is live, and run 2 has just failed to reach the cluster with version 2.
fn cut_off(pipeline: &str) -> Simulation {
    let mut simulation = Simulation::deployed(&repository("1", ROLLING));
    simulation.commit(&repository("2", pipeline));
    fail_to_connect(&mut simulation);
    simulation
}

/// Lets time pass until the next try, and returns how much that was.
fn await_next_try(simulation: &mut Simulation) -> Duration {
    let deadline = simulation.state().next_deadline().unwrap();
    let pause = deadline.since(simulation.now);
    simulation.set_time(deadline);
    pause
}

/// Has the next try meet the outage too, and returns how long the daemon waited before that try.
fn fail_next_try(simulation: &mut Simulation) -> Duration {
    let pause = await_next_try(simulation);
    fail_to_connect(simulation);
    pause
}

/// Lets the run reach its rollout, which then cannot reach the cluster.
fn fail_to_connect(simulation: &mut Simulation) {
    let rollout = simulation.reach_rollout();
    simulation.finish(rollout, outage());
}

#[test]
fn a_deployment_waits_and_says_why_and_tries_ever_less_often_past_any_timeout() {
    let pipeline = "on: push, timeout: 1m, environment: production, on-failure: {errors: all, action: stage-rollback}, \
                    stages: [{timeout: 1m, steps: [{uses: k8sRollingDeployStep, timeout: 20s}]}]";
    let mut simulation = cut_off(pipeline);
    let mut pauses = Vec::new();
    for _ in 0..20 {
        pauses.push(fail_next_try(&mut simulation).as_secs());
    }
    assert_eq!(pauses[..7], [1, 2, 4, 8, 16, 30, 30]);
    simulation.restart();
    let view = simulation.production();
    assert_eq!(view.state, TargetCondition::Waiting);
    assert_eq!(view.version.as_deref(), Some("1"));
    assert!(!view.may_be_running);
    assert_eq!(
        view.detail.unwrap(),
        "run 2 waits for the end of an outage, and keeps trying: cannot reach the cluster"
    );

    let before = simulation.runner.started().len();
    await_next_try(&mut simulation);
    assert_eq!(simulation.steps_since(before), "rolling 2, tidy 2");
    assert_eq!(simulation.status(2), RunStatus::Succeeded);
    assert_eq!(simulation.stored_run(2).jobs[0].stages[0].steps.len(), 1);
}

#[test]
fn a_newer_commit_replaces_a_deployment_between_tries_and_during_one() {
    for is_trying in [false, true] {
        let mut simulation = cut_off(ROLLING);
        if is_trying {
            await_next_try(&mut simulation);
        }
        let before = simulation.runner.started().len();
        simulation.commit(&repository("3", ROLLING));
        if is_trying {
            fail_to_connect(&mut simulation);
        }
        assert_eq!(simulation.steps_since(before), "deploy 3, tidy 3");
        assert_eq!(simulation.status(2), RunStatus::Superseded);
    }
}

#[test]
fn a_cancel_and_a_pause_end_the_wait_with_nothing_to_undo() {
    let mut simulation = cut_off(ROLLING);
    simulation.cancel(2).unwrap();
    assert_eq!(simulation.note(2), "cancelled by ops; nothing was changed");
    assert!(simulation.runner.running().is_empty());

    for is_trying in [false, true] {
        let mut simulation = cut_off(ROLLING);
        if is_trying {
            await_next_try(&mut simulation);
        }
        let before = simulation.runner.started().len();
        simulation.pause(target("api", "production"));
        if is_trying {
            fail_to_connect(&mut simulation);
        }
        assert_eq!(simulation.note(2), "the target was paused; nothing was changed");
        simulation.resume(target("api", "production"));
        assert_eq!(simulation.steps_since(before), "deploy 2, tidy 2");
    }
}

#[test]
fn a_freeze_that_begins_meanwhile_holds_the_next_try() {
    let mut simulation = cut_off(ROLLING);
    simulation.freeze("incident");
    await_next_try(&mut simulation);
    assert!(simulation.runner.running().is_empty());
    assert!(simulation.production().detail.unwrap().contains("the freeze by ops"));
    let before = simulation.runner.started().len();
    simulation.unfreeze();
    assert_eq!(simulation.steps_since(before), "deploy 2, tidy 2");
}

#[test]
fn production_does_not_get_what_was_rolled_back_in_staging_meanwhile() {
    let pipeline = "on: push, environment: {sequential: true, items: [staging, production]}, stages: [{name: roll}]";
    let mut simulation = Simulation::deployed(&repository("1", pipeline));
    simulation.commit(&repository("2", pipeline));
    simulation.settle_except(|script| script.target == Some(target("api", "production")));
    fail_to_connect(&mut simulation);
    simulation.roll_back(&target("api", "staging")).unwrap();
    simulation.settle();
    assert_eq!(simulation.state().next_deadline(), None);
    assert_eq!(simulation.production().version.as_deref(), Some("1"));
}

#[test]
fn a_deployment_gives_up_after_its_apply_timeout_or_five_minutes_after_a_change() {
    for (steps, limit, status) in [
        ("{uses: k8sRollingDeployStep, with: {apply_timeout: 10s}}", 10, RunStatus::Failed),
        ("migrate, {uses: k8sRollingDeployStep}", 300, RunStatus::RolledBack),
    ] {
        let mut simulation = cut_off(&with_steps(steps));
        let start = simulation.now;
        while simulation.production().state == TargetCondition::Waiting {
            fail_next_try(&mut simulation);
        }
        simulation.settle();
        assert_eq!(simulation.now.since(start).as_secs(), limit);
        assert_eq!(simulation.status(2), status);
    }
}

#[test]
fn a_rule_for_connectivity_or_for_an_optional_step_decides_instead() {
    for (rule, status) in
        [("{errors: connectivity, action: fail}", RunStatus::Failed), ("{action: ignore}", RunStatus::Succeeded)]
    {
        let mut simulation = cut_off(&with_steps(&format!("{{uses: k8sRollingDeployStep, on-failure: {rule}}}")));
        simulation.settle();
        assert_eq!(simulation.status(2), status);
    }
}

#[test]
fn a_script_whose_pod_could_not_be_made_is_tried_again() {
    let mut simulation = Simulation::deployed(&repository("1", ROLLING));
    simulation.commit(&repository("2", &with_steps("deploy")));
    let first = simulation.reach_rollout();
    simulation.finish(first, outage());
    await_next_try(&mut simulation);
    assert_ne!(simulation.reach_rollout(), first);
    simulation.settle();
    assert_eq!(simulation.status(2), RunStatus::Succeeded);
}
