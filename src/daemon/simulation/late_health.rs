//! When a first deployment that has failed on health becomes live after all.

use super::rollouts::{ROLLING, repository};
use super::{Simulation, target};
use crate::daemon::queries::TargetCondition;
use crate::engine::{FailureMessage, LateHealth, PUT_BACK, Report};

fn unhealthy(late_health: LateHealth) -> Report {
    Report::Unhealthy {
        message: FailureMessage::Cause("a pod keeps crashing".into()),
        outputs: Default::default(),
        late_health,
    }
}

/// Commits version 1, and ends its first rollout with `report`.
fn failed_first(pipeline: &str, report: Report) -> Simulation {
    let mut simulation = Simulation::new(16);
    simulation.commit(&repository("1", pipeline));
    let rollout = simulation.reach_rollout();
    simulation.finish(rollout, report);
    simulation.settle();
    simulation
}

#[test]
fn the_release_becomes_live_and_what_comes_after_it_is_deployed() {
    let pipeline = "on: push, environment: {sequential: true, items: [staging, production]}, \
                    stages: [{steps: [migrate]}, {name: roll}, {if: failure(), release: false, steps: [tell]}]";
    let mut simulation = failed_first(pipeline, unhealthy(LateHealth::MakesItLive));
    assert_eq!(simulation.production().state, TargetCondition::Blocked);
    simulation.restart();
    let before = simulation.runner.started().len();
    assert!(simulation.report_health(&target("api", "staging")));
    assert_eq!(simulation.steps_since(before), "migrate 1, deploy 1, tidy 1");
    let staging = simulation.view(&target("api", "staging"));
    assert_eq!(staging.state, TargetCondition::Live);
    assert_eq!(staging.release, Some(1));
    assert!(!staging.held);
    assert_eq!(simulation.production().state, TargetCondition::Live);
}

#[test]
fn the_release_stays_failed_while_anything_has_not_run() {
    let roll = "{uses: k8sRollingDeployStep}";
    for (stages, late_health) in [
        ("{name: roll}".to_owned(), LateHealth::LeavesWorkUndone),
        ("{name: roll}, {steps: [smoke]}".to_owned(), LateHealth::MakesItLive),
        (format!("{{steps: [{roll}, smoke]}}"), LateHealth::MakesItLive),
        (format!("{{steps: [{{group: {{steps: [{roll}]}}}}, smoke]}}"), LateHealth::MakesItLive),
    ] {
        let mut simulation =
            failed_first(&format!("on: push, environment: production, stages: [{stages}]"), unhealthy(late_health));
        assert!(simulation.report_health(&target("api", "production")));
        let view = simulation.production();
        assert_eq!(view.state, TargetCondition::Failed, "for {stages}");
        let detail = view.detail.unwrap();
        assert!(
            detail.ends_with("but the rest of its deployment has not run; `belay retry 1` runs it all"),
            "{detail}"
        );
    }
}

#[test]
fn no_other_failure_is_watched() {
    let mut simulation =
        failed_first(ROLLING, Report::Failed(FailureMessage::Cause("forbidden".into()), Default::default()));
    assert!(!simulation.report_health(&target("api", "production")));
}

#[test]
fn a_later_commit_that_changed_nothing_does_not_stand_in_its_way() {
    let mut simulation = failed_first(ROLLING, unhealthy(LateHealth::MakesItLive));
    simulation.commit(&repository("2", ROLLING));
    let rollout = simulation.reach_rollout();
    simulation.finish(rollout, Report::Refused("invalid".into()));
    assert!(simulation.report_health(&target("api", "production")));
    let view = simulation.production();
    assert_eq!(view.state, TargetCondition::Held);
    assert_eq!(view.version.as_deref(), Some("1"));
    assert!(!view.may_be_running);
}

#[test]
fn a_gate_that_never_tested_it_still_keeps_it_from_promotion() {
    let fixture =
        repository("1", "on: push, stages: [{service: api, environment: production}, {id: e2e, steps: [e2e]}]");
    let mut simulation = Simulation::new(16);
    simulation.commit(&fixture.replace("name: ship, service: api,", "name: ship,"));
    let rollout = simulation.reach_rollout();
    simulation.finish(rollout, unhealthy(LateHealth::MakesItLive));
    simulation.settle();
    assert!(simulation.report_health(&target("api", "production")));
    let live = simulation.state().ledger.good(&target("api", "production")).unwrap();
    assert_eq!(Vec::from_iter(&live.failed_gates), ["e2e"]);
}

#[test]
fn a_release_whose_objects_were_put_back_is_no_longer_running() {
    let mut simulation = Simulation::new(16);
    simulation.commit(&repository("1", ROLLING));
    let rollout = simulation.reach_rollout();
    simulation.finish(rollout, unhealthy(LateHealth::MakesItLive));
    let tidy = simulation.runner.running()[0];
    simulation.finish(tidy, Report::Succeeded([(PUT_BACK.to_owned(), "true".to_owned())].into()));
    assert!(
        simulation
            .note(1)
            .ends_with("crashing; this was its first deployment, and what it had taken over is as it was")
    );
    let view = simulation.production();
    assert_eq!(view.state, TargetCondition::Held);
    assert_eq!(view.version, None);
    assert!(!view.may_be_running);
    assert!(!simulation.report_health(&target("api", "production")));
}
