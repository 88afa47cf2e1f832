//! When a first deployment that has failed on health becomes live after all.

use super::rollouts::{ROLLING, repository};
use super::{Simulation, target};
use crate::daemon::queries::TargetCondition;
use crate::engine::{LateHealth, PUT_BACK, Report};

fn unhealthy(late_health: LateHealth) -> Report {
    Report::Unhealthy { message: "failed: a pod keeps crashing".into(), outputs: Default::default(), late_health }
}

fn failed_first(pipeline: &str, report: Report) -> Simulation {
    let mut simulation = Simulation::new(16);
    simulation.commit(&repository("1", pipeline));
    let rollout = simulation.reach_rollout();
    simulation.finish(rollout, report);
    simulation.settle();
    simulation
}

#[test]
fn it_becomes_live_and_what_comes_after_it_is_deployed() {
    let pipeline = "on: push, environment: {sequential: true, items: [staging, production]}, \
                    stages: [{steps: [migrate]}, {name: roll}, {if: failure(), release: false, steps: [tell]}]";
    let mut it = failed_first(pipeline, unhealthy(LateHealth::MakesItLive));
    assert_eq!(it.production().state, TargetCondition::Blocked);
    it.restart();
    let before = it.started.len();
    assert!(it.report_health(&target("api", "staging")));
    assert_eq!(it.steps_since(before), "migrate 1, deploy 1, tidy 1");
    let staging = it.daemon.daemon_state().survey().view(&target("api", "staging"));
    assert_eq!((staging.state, staging.release, staging.held), (TargetCondition::Live, Some(1), false));
    assert_eq!(it.production().state, TargetCondition::Live);
}

#[test]
fn it_stays_failed_while_anything_has_not_run() {
    let roll = "{uses: k8sRollingDeployStep}";
    for (stages, late_health) in [
        ("{name: roll}".to_owned(), LateHealth::LeavesWorkUndone),
        ("{name: roll}, {steps: [smoke]}".to_owned(), LateHealth::MakesItLive),
        (format!("{{steps: [{roll}, smoke]}}"), LateHealth::MakesItLive),
        (format!("{{steps: [{{group: {{steps: [{roll}]}}}}, smoke]}}"), LateHealth::MakesItLive),
    ] {
        let mut it =
            failed_first(&format!("on: push, environment: production, stages: [{stages}]"), unhealthy(late_health));
        assert!(it.report_health(&target("api", "production")));
        let view = it.production();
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
    let mut it = failed_first(ROLLING, Report::Failed("failed: forbidden".into(), Default::default()));
    assert!(!it.report_health(&target("api", "production")));
}

#[test]
fn a_later_commit_that_changed_nothing_does_not_stand_in_its_way() {
    let mut it = failed_first(ROLLING, unhealthy(LateHealth::MakesItLive));
    it.commit(&repository("2", ROLLING));
    let rollout = it.reach_rollout();
    it.finish(rollout, Report::Refused("invalid".into()));
    assert!(it.report_health(&target("api", "production")));
    let view = it.production();
    assert_eq!((view.state, view.version.as_deref(), view.may_be_running), (TargetCondition::Held, Some("1"), false));
}

#[test]
fn a_gate_that_never_tested_it_still_keeps_it_from_promotion() {
    let fixture =
        repository("1", "on: push, stages: [{service: api, environment: production}, {id: e2e, steps: [e2e]}]");
    let mut it = Simulation::new(16);
    it.commit(&fixture.replace("name: ship, service: api,", "name: ship,"));
    let rollout = it.reach_rollout();
    it.finish(rollout, unhealthy(LateHealth::MakesItLive));
    it.settle();
    assert!(it.report_health(&target("api", "production")));
    let live = it.state().ledger.good(&target("api", "production")).unwrap();
    assert_eq!(Vec::from_iter(&live.failed_gates), ["e2e"]);
}

#[test]
fn one_whose_objects_were_put_back_is_no_longer_running() {
    let mut it = Simulation::new(16);
    it.commit(&repository("1", ROLLING));
    let rollout = it.reach_rollout();
    it.finish(rollout, unhealthy(LateHealth::MakesItLive));
    let tidy = *it.running.keys().next().unwrap();
    it.finish(tidy, Report::Succeeded([(PUT_BACK.to_owned(), "true".to_owned())].into()));
    assert!(it.note(1).ends_with("crashing; this was its first deployment, and what it had taken over is as it was"));
    let view = it.production();
    assert_eq!((view.state, view.version, view.may_be_running), (TargetCondition::Held, None, false));
    assert!(!it.report_health(&target("api", "production")));
}
