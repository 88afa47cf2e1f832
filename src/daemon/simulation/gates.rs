//! No kind of step, rule or queue is a way round a gate, or into a deadlock.

use super::Simulation;
use super::waves::{check, started};
use crate::engine::Choice;

const PRODUCTION: &str = "\n#- prod.yaml\nenvironment: {name: prod, type: production}";

#[test]
fn a_wait_or_a_request_that_reads_is_no_first_change() {
    let stage = |first| format!("stages: [{{environment: prod, steps: [{first}, migrate]}}]{PRODUCTION}");
    check(&[
        (stage("{wait: {duration: 1s}}"), "+1s => asks"),
        (stage("{uses: httpStep, with: {url: get}}"), " => asks"),
    ]);
}

#[test]
fn a_stage_that_follows_its_targets_failure_still_waits_for_approvals_and_freezes() {
    let stages = |steps| {
        format!(
            "service: a, environment: qa, stages: [{{release: false, steps: [bad]}}, {{if: always(), steps: [{steps}]}}]"
        )
    };
    let mut simulation = started(&stages("{approval: {}}, deploy"));
    assert_eq!(simulation.waves(), "bad => asks");
    assert_eq!(simulation.waves_after(|simulation| assert!(simulation.approve())), "deploy => failed");

    let mut simulation = started(&stages("deploy"));
    simulation.freeze("");
    assert_eq!(simulation.waves(), "bad => stuck");
    assert_eq!(simulation.waves_after(Simulation::unfreeze), "deploy => failed");
}

#[test]
fn a_sweeping_rule_passes_over_no_approval_however_it_failed() {
    let mut simulation = started("stages: [{on-failure: {action: ignore}, steps: [{approval: {}}, deploy]}]");
    assert_eq!(simulation.waves_after(|simulation| assert!(simulation.intervene(Choice::MarkFailed))), " => failed");
}

#[test]
fn the_timeout_of_a_group_or_pipeline_ends_an_approval() {
    for pipeline in [
        "stages: [{steps: [{timeout: 1m, group: {steps: [a, {approval: {}}]}}]}]",
        "timeout: 1m, stages: [{steps: [a]}, {approval: {}}]",
    ] {
        let mut simulation = started(pipeline);
        assert_eq!(simulation.waves(), "a => asks");
        let deadline = simulation.state().next_deadline().unwrap();
        assert_eq!(simulation.waves_after(|simulation| simulation.set_time(deadline)), " => failed");
    }
}

#[test]
fn a_run_first_in_a_queue_that_waits_for_a_target_gives_way_to_the_run_that_has_it() {
    let mut simulation = started(
        "service: a, environment: qa, stages: [{concurrency: db, steps: [one]}, {concurrency: db, steps: [two]}]",
    );
    simulation.run("p", &[], Default::default()).unwrap();
    assert_eq!(simulation.waves(), "one, two, one, two => succeeded");
}

#[test]
fn a_run_that_has_given_up_its_place_in_a_queue_waits_until_it_is_given_back() {
    let other = "\n#- q.yaml\npipeline: {stages: [{service: a, environment: qa, steps: [slow-q, {queue: {key: db, scope: pipeline}}, q-in]}, {steps: [q-out]}]}";
    let mut simulation = started(&format!(
        "concurrency: db, stages: [{{steps: [p-in]}}, {{service: a, environment: qa, release: false, steps: [p-out]}}]{other}"
    ));
    simulation.run("q", &[], Default::default()).unwrap();
    assert_eq!(simulation.waves(), "p-in | slow-q, q-in, q-out, p-out => succeeded");
}

#[test]
fn what_follows_a_rejection_deploys_nothing_and_asks_nobody() {
    for (environment, expected) in [("qa", "notify => failed"), ("prod", " => failed")] {
        let mut simulation = started(&format!(
            "stages: [{{service: a, environment: {environment}, steps: [{{approval: {{}}}}, deploy, {{run: notify, if: always()}}]}}]{PRODUCTION}"
        ));
        assert_eq!(simulation.waves_after(|simulation| assert!(simulation.reject())), expected);
        assert_eq!(simulation.state().ledger.last_release, 0);
    }
}
