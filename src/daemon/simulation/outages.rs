//! What a deployment does while its cluster or chart repository is out of reach.

use std::time::Duration;

use super::rollouts::{ROLLING, outage, repository};
use super::{Simulation, target};
use crate::daemon::queries::TargetCondition;
use crate::engine::{Event, ManualFreeze, Pause, RunStatus};

fn with_steps(steps: &str) -> String {
    format!("on: push, environment: production, stages: [{{steps: [{steps}]}}]")
}

/// Version 1 is live, and run 2 has just failed to reach the cluster with version 2.
fn cut_off(pipeline: &str) -> Simulation {
    let mut simulation = Simulation::deployed(&repository("1", ROLLING));
    simulation.commit(&repository("2", pipeline));
    let rollout = simulation.reach_rollout();
    simulation.finish(rollout, outage());
    simulation
}

impl Simulation {
    /// Lets time pass until the next try, and returns how much that was.
    fn await_next_try(&mut self) -> Duration {
        let deadline = self.state().next_deadline().unwrap();
        let pause = deadline.since(self.now);
        self.set_time(deadline);
        pause
    }

    fn fail_next_try(&mut self) -> Duration {
        let pause = self.await_next_try();
        let rollout = self.reach_rollout();
        self.finish(rollout, outage());
        pause
    }
}

#[test]
fn it_waits_and_says_why_and_tries_ever_less_often_past_any_timeout() {
    let pipeline = "on: push, timeout: 1m, environment: production, on-failure: {errors: all, action: stage-rollback}, \
                    stages: [{timeout: 1m, steps: [{uses: k8sRollingDeployStep, timeout: 20s}]}]";
    let mut it = cut_off(pipeline);
    let pauses = Vec::from_iter((0..20).map(|_| it.fail_next_try().as_secs()));
    assert_eq!(pauses[..7], [1, 2, 4, 8, 16, 30, 30]);
    it.restart();
    let view = it.production();
    assert_eq!(
        (view.state, view.version.as_deref(), view.may_be_running),
        (TargetCondition::Waiting, Some("1"), false)
    );
    assert_eq!(
        view.detail.unwrap(),
        "run 2 waits for the end of an outage, and keeps trying: cannot reach the cluster"
    );

    let before = it.started.len();
    it.await_next_try();
    assert_eq!(it.steps_since(before), "rolling 2, tidy 2");
    assert_eq!(it.status(2), RunStatus::Succeeded);
    assert_eq!(it.stored_run(2).jobs[0].stages[0].steps.len(), 1);
}

#[test]
fn a_newer_commit_replaces_it_between_tries_and_during_one() {
    for is_trying in [false, true] {
        let mut it = cut_off(ROLLING);
        if is_trying {
            it.await_next_try();
        }
        let before = it.started.len();
        it.commit(&repository("3", ROLLING));
        if is_trying {
            let rollout = it.reach_rollout();
            it.finish(rollout, outage());
        }
        assert_eq!(it.steps_since(before), "deploy 3, tidy 3");
        assert_eq!(it.status(2), RunStatus::Superseded);
    }
}

#[test]
fn a_cancel_and_a_pause_end_it_with_nothing_to_undo() {
    let mut it = cut_off(ROLLING);
    it.cancel(2).unwrap();
    assert_eq!(it.note(2), "cancelled by ops; nothing was changed");
    assert!(it.running.is_empty());

    for is_trying in [false, true] {
        let mut it = cut_off(ROLLING);
        if is_trying {
            it.await_next_try();
        }
        let before = it.started.len();
        let pause = Pause { by: "ops".into(), reason: None, at: it.now };
        it.transact([Event::Pause(target("api", "production"), pause)]);
        if is_trying {
            let rollout = it.reach_rollout();
            it.finish(rollout, outage());
        }
        assert_eq!(it.note(2), "the target was paused; nothing was changed");
        it.transact([Event::Resume(target("api", "production"))]);
        assert_eq!(it.steps_since(before), "deploy 2, tidy 2");
    }
}

#[test]
fn a_freeze_that_begins_meanwhile_holds_the_next_try() {
    let mut it = cut_off(ROLLING);
    let halt = ManualFreeze { scope: Default::default(), by: "ops".into(), reason: "incident".into(), until: None };
    it.transact([Event::ManualFreezes(vec![halt])]);
    it.await_next_try();
    assert!(it.running.is_empty());
    assert!(it.production().detail.unwrap().contains("the freeze by ops"));
    let before = it.started.len();
    it.transact([Event::ManualFreezes(Vec::new())]);
    assert_eq!(it.steps_since(before), "deploy 2, tidy 2");
}

#[test]
fn production_does_not_get_what_was_rolled_back_in_staging_meanwhile() {
    let pipeline = "on: push, environment: {sequential: true, items: [staging, production]}, stages: [{name: roll}]";
    let mut it = Simulation::deployed(&repository("1", pipeline));
    it.commit(&repository("2", pipeline));
    it.settle_except(|script| script.target == Some(target("api", "production")));
    let rollout = it.reach_rollout();
    it.finish(rollout, outage());
    it.roll_back(&target("api", "staging")).unwrap();
    it.settle();
    assert_eq!(it.state().next_deadline(), None);
    assert_eq!(it.production().version.as_deref(), Some("1"));
}

#[test]
fn it_gives_up_after_its_apply_timeout_or_five_minutes_after_a_change() {
    for (steps, limit, status) in [
        ("{uses: k8sRollingDeployStep, with: {apply_timeout: 10s}}", 10, RunStatus::Failed),
        ("migrate, {uses: k8sRollingDeployStep}", 300, RunStatus::RolledBack),
    ] {
        let mut it = cut_off(&with_steps(steps));
        let start = it.now;
        while it.production().state == TargetCondition::Waiting {
            it.fail_next_try();
        }
        it.settle();
        assert_eq!((it.now.since(start).as_secs(), it.status(2)), (limit, status));
    }
}

#[test]
fn a_rule_for_connectivity_or_for_an_optional_step_decides_instead() {
    for (rule, status) in
        [("{errors: connectivity, action: fail}", RunStatus::Failed), ("{action: ignore}", RunStatus::Succeeded)]
    {
        let mut it = cut_off(&with_steps(&format!("{{uses: k8sRollingDeployStep, on-failure: {rule}}}")));
        it.settle();
        assert_eq!(it.status(2), status);
    }
}

#[test]
fn a_script_whose_pod_could_not_be_made_is_tried_again() {
    let mut it = Simulation::deployed(&repository("1", ROLLING));
    it.commit(&repository("2", &with_steps("deploy")));
    let first = it.reach_rollout();
    it.finish(first, outage());
    it.await_next_try();
    assert_ne!(it.reach_rollout(), first);
    it.settle();
    assert_eq!(it.status(2), RunStatus::Succeeded);
}
