//! Runs of many targets and long loops: how they share the slots, what they store, and what they put off.

use std::time::Duration;

use serde_json::json;

use super::{Simulation, target};
use crate::engine::{Event, RunStatus};

const SMALL: &str = "#- small.yaml
service: {name: small, artifacts: {primary: {tag: TAG}}}
---
pipeline: {id: small, on: push, service: small, environment: qa, stages: [{steps: ['small ${{ artifacts.primary.tag }}']}]}
---
environment: {name: qa}
";

fn small_service(tag: &str) -> String {
    SMALL.replace("TAG", tag)
}

/// Starts a daemon on which the service `small` has had two versions.
fn with_small_service(capacity: usize) -> Simulation {
    let mut simulation = Simulation::new(capacity);
    assert_eq!(simulation.push(&small_service("1")), "small 1");
    assert_eq!(simulation.push(&small_service("2")), "small 2");
    simulation
}

fn big_pipeline(stages: &str) -> String {
    format!("#- big.yaml\npipeline: {{id: big, on: push, stages: [{stages}]}}")
}

/// Ends the oldest script that is running, and lists those that start as a result.
fn finish_oldest(simulation: &mut Simulation) -> String {
    let before = simulation.runner.started().len();
    let running = simulation.runner.started().iter().find(|script| simulation.runner.is_running(script.attempt));
    simulation.finish_naturally(running.unwrap().attempt);
    simulation.runner.texts_since(before).join(", ")
}

#[test]
fn the_next_free_slot_goes_to_the_run_that_has_fewest() {
    for stages in ["{steps: [{run: big, strategy: {for: 20}}]}", "{steps: [big], strategy: {for: 20}}"] {
        for capacity in [1, 4] {
            let mut simulation = with_small_service(capacity);
            simulation.commit(&big_pipeline(stages));
            simulation.commit(&small_service("3"));
            assert_eq!(simulation.runner.running().len(), capacity);
            assert_eq!(finish_oldest(&mut simulation), "small 3", "{stages} with {capacity}");

            simulation.settle();
            assert_eq!(simulation.status(3), RunStatus::Succeeded);
        }
    }
}

#[test]
fn two_long_loops_come_to_have_half_the_slots_each() {
    let mut simulation = with_small_service(4);
    simulation.commit(&big_pipeline("{steps: [{run: first, strategy: {for: 20}}]}"));
    simulation.commit("#- other.yaml\npipeline: {on: push, stages: [{steps: [{run: second, strategy: {for: 20}}]}]}");
    for _ in 0..8 {
        finish_oldest(&mut simulation);
    }
    let runs: Vec<_> = simulation.runner.running().iter().map(|attempt| attempt.workspace.job.run).collect();
    assert_eq!(runs, [3, 3, 4, 4]);
}

#[test]
fn a_job_that_has_begun_goes_on_before_another_run_begins() {
    let mut simulation = with_small_service(1);
    let scripts = simulation.scripts_after(|simulation| {
        simulation.commit(&big_pipeline("{steps: [a, b, c]}"));
        simulation.commit(&small_service("3"));
    });
    assert_eq!(scripts, "a, b, c, small 3");
}

/// Returns pipelines that each start a run of their own. `NAME` in `steps` stands for the pipeline's name.
fn pipelines(names: &[&str], steps: &str) -> String {
    let mut files = String::new();
    for name in names {
        let steps = steps.replace("NAME", name);
        files += &format!("#- {name}.yaml\npipeline: {{id: {name}, on: push, stages: [{{steps: [{steps}]}}]}}\n");
    }
    files
}

#[test]
fn new_runs_take_no_slot_from_the_jobs_that_have_begun() {
    let mut simulation = Simulation::new(2);
    simulation.commit(&big_pipeline("{steps: [first, second], strategy: {for: 2}}"));
    simulation.commit(&pipelines(&["a", "b"], "NAME"));
    assert_eq!(finish_oldest(&mut simulation), "second");
    assert_eq!(finish_oldest(&mut simulation), "second");
    assert_eq!(finish_oldest(&mut simulation), "a");
}

#[test]
fn a_loop_lets_one_script_go_ahead_at_a_time() {
    let mut simulation = Simulation::new(1);
    let scripts = simulation.scripts_after(|simulation| {
        simulation.commit(&big_pipeline("{steps: [{run: big, strategy: {for: 3}}]}"));
        simulation.commit(&pipelines(&["a", "b", "c", "d"], "NAME"));
    });
    assert_eq!(scripts, "big, a, big, b, big, c, d");
}

#[test]
fn many_loops_do_not_all_begin_before_the_first_has_ended() {
    let mut simulation = Simulation::new(2);
    simulation.commit(&pipelines(&["a", "b", "c", "d", "e", "f"], "{run: NAME, strategy: {for: 4, max-parallel: 1}}"));
    while !simulation.state().runs.is_empty() {
        let begun = simulation.state().jobs().filter(|(_, job)| job.holds_lock()).count();
        assert!(begun <= 3, "{begun} jobs share two slots");
        finish_oldest(&mut simulation);
    }
}

#[test]
fn custom_approvals_take_turns_with_new_runs() {
    let mut simulation = Simulation::new(1);
    let ask = "{approval: {uses: custom, with: {run: S=NAME, retry: 1s, approve: \"output.S == 'yes'\"}}}";
    simulation.commit(&pipelines(&["a", "b"], ask));
    assert_eq!(finish_oldest(&mut simulation), "S=b");
    simulation.commit(&pipelines(&["new"], "NAME"));
    simulation.set_time(simulation.now.plus(Duration::from_secs(2)));
    assert_eq!(finish_oldest(&mut simulation), "new");
}

#[test]
fn two_pipelines_of_one_push_reach_each_target_in_the_same_order() {
    let mut repository = "#- all.yaml\nenvironment: {name: qa}".to_owned();
    for name in ["first", "second"] {
        let stages = format!("[{{steps: ['{name} ${{{{ service.name }}}}']}}]");
        repository +=
            &format!("\n---\npipeline: {{id: {name}, on: push, service: all, environment: qa, stages: {stages}}}");
    }
    let services = ["a", "b", "c", "d", "e", "f"];
    for service in services {
        repository += &format!("\n---\nservice: {{name: {service}}}");
    }
    let mut simulation = Simulation::new(2);
    simulation.commit(&repository);
    // The newest script ends first, so that the second run is often the one with fewer slots.
    while let Some(script) =
        simulation.runner.started().iter().rfind(|script| simulation.runner.is_running(script.attempt))
    {
        simulation.finish_naturally(script.attempt);
    }

    let scripts = simulation.runner.texts_since(0);
    for service in services {
        let on_target: Vec<&str> =
            scripts.iter().filter_map(|text| text.strip_suffix(&format!(" {service}"))).collect();
        assert_eq!(on_target, ["first", "second"], "on {service}");
    }
}

#[test]
fn a_newer_run_goes_ahead_once_the_older_one_is_no_longer_ready() {
    let mut simulation = Simulation::new(1);
    simulation.commit(&big_pipeline("{steps: [big]}"));
    simulation.commit(
        "#- all.yaml
environment: {name: live, approvals: {minimum: 1}}
---
service: {name: api}
---
pipeline: {id: first, on: push, service: api, environment: live, stages: [{steps: [first]}]}
---
pipeline: {id: second, on: push, service: api, environment: live, stages: [{steps: [second]}]}",
    );
    for approval in simulation.awaited_approvals() {
        simulation.act_as("ann", approval.approve()).unwrap();
    }
    simulation.transact([Event::Unvote(2, "ann".to_owned())]);
    assert_eq!(finish_oldest(&mut simulation), "second");
}

#[test]
fn a_rollback_waits_for_no_slot() {
    let mut simulation = with_small_service(2);
    let before = simulation.runner.started().len();
    simulation.commit(&big_pipeline("{steps: [{run: big, strategy: {for: 20}}]}"));
    simulation.roll_back(&target("small", "qa")).unwrap();
    assert_eq!(simulation.runner.texts_since(before), ["big", "big", "small 1"]);
}

#[test]
fn a_long_loop_has_the_writer_store_only_what_changes_and_is_whole_after_a_restart() {
    let mut simulation = Simulation::new(4);
    let step = "{run: 'part ${{ strategy.iteration }}', strategy: {for: 120}}";
    simulation.commit(&big_pipeline(&format!("{{steps: [{step}]}}")));
    // Steps that start in their job's first moment are also counted as a change for the record in Git.
    simulation.set_time(simulation.now.plus(Duration::from_secs(1)));

    for finished in 1..120 {
        let rows_before = simulation.store().rows_written();
        finish_oldest(&mut simulation);
        let rows = simulation.store().rows_written() - rows_before;
        assert_eq!(json!(simulation.stored_run(1).jobs), json!(simulation.state().runs[&1].jobs), "after {finished}");
        match finished {
            70 | 100 => {
                // The run, the job, and the iterations that have ended, started and been made.
                assert_eq!(rows, 5);
                simulation.restart();
            }
            80 => {
                // The first schema, and a state that is rebuilt from the record, have every record in the job's row.
                simulation.store().engine_state().put_run(&simulation.stored_run(1)).unwrap();
                simulation.restart();
            }
            _ => {}
        }
    }
    simulation.settle();

    let expected: Vec<String> = (0..120).map(|iteration| format!("part {iteration}")).collect();
    assert_eq!(simulation.runner.texts_since(0), expected);
    assert_eq!(simulation.status(1), RunStatus::Succeeded);
    assert_eq!(simulation.stored_run(1).jobs[0].stages[0].steps.len(), 121);
}

#[test]
fn what_follows_from_a_job_of_a_large_run_is_put_off_only_briefly() {
    let mut repository = "#- all.yaml
environment: {name: qa}
---
environment: {name: live}
---
pipeline: {id: ship, on: push, service: all, environment: qa, stages: [{steps: [deploy]}]}
---
pipeline: {id: promote, on: push, service: s00, environment: live, stages: [{promote: {from: qa}, steps: [promote]}]}"
        .to_owned();
    for number in 0..70 {
        repository += &format!("\n---\nservice: {{name: s{number:02}}}");
    }
    let mut simulation = Simulation::new(2);
    simulation.commit(&repository);

    assert_eq!(finish_oldest(&mut simulation), "deploy");
    assert_eq!(simulation.state().runs.len(), 1);
    simulation.set_time(simulation.now.plus(Duration::from_millis(100)));
    assert_eq!(finish_oldest(&mut simulation), "promote");
}
