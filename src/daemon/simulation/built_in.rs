//! Where restoring, pruning and asking come among a job's other stages.

use super::Simulation;
use crate::engine::{FailureMessage, Report, RunStatus};

const MIGRATE: &str = "{steps: [up], rollback: [down]}";

/// A service with manifests, and a pipeline for it. Among the `stages`, `*test` is a script that says the tag.
fn repository(tag: &str, stages: &str) -> String {
    format!(
        "#- k8s/app.yaml\n#- all.yaml\nservice: {{name: api, manifests: [k8s], artifacts: {{primary: {{tag: {tag}}}}}}}\n---
x-test: &test '${{{{ artifacts.primary.tag }}}}'\npipeline: {{on: push, service: api, stages: [{stages}]}}\n"
    )
}

#[test]
fn pruning_comes_last_and_restoring_takes_its_stages_place() {
    let stages = format!("{MIGRATE}, {{name: implied}}, {{steps: [*test]}}");
    let mut simulation = Simulation::deployed(&repository("v1", "{steps: [*test]}"));
    assert_eq!(simulation.push(&repository("bad", &stages)), "up, deploy, bad, restore, down, v1");
    assert_eq!(simulation.push(&repository("v2", &stages)), "up, deploy, v2, tidy");
    assert_eq!(simulation.push(&repository("bad", &stages)), "up, deploy, bad, restore, down");
    assert_eq!(simulation.push(&repository("bad", "{steps: [*test]}")), "bad, restore");
    assert_eq!(
        simulation
            .push(&repository("bad", "{steps: [{uses: k8sDiffStep}, {uses: k8sApplyStep}, *test], rollback: [own]}")),
        "diff, apply, bad, own"
    );
}

#[test]
fn a_release_stays_good_if_pruning_fails() {
    let mut simulation = Simulation::new(1);
    simulation.commit(&repository("v1", "{name: implied}"));
    simulation.settle_except(|script| script.text == "tidy");
    simulation.finish(
        simulation.runner.started()[1].attempt,
        Report::Failed(FailureMessage::Cause("forbidden".into()), Default::default()),
    );
    assert_eq!(simulation.status(1), RunStatus::Succeeded);
    assert!(simulation.stored_run(1).jobs[0].note.as_ref().unwrap().starts_with("pruning did not finish"));
}

#[test]
fn a_question_outlives_a_restart_and_gives_way_only_while_nothing_has_changed() {
    for (stages, first_run) in [
        ("{name: implied}".to_owned(), RunStatus::Superseded),
        (format!("{MIGRATE}, {{name: implied}}"), RunStatus::Waiting),
    ] {
        let mut simulation = Simulation::new(1);
        simulation.commit(&repository("v1", &stages));
        simulation.settle_except(|script| script.may_ask);
        simulation.finish(simulation.runner.started().last().unwrap().attempt, Report::Unconfirmed("sure?".into()));
        simulation.restart();
        simulation.push(&repository("v2", &stages));
        assert_eq!(simulation.status(1), first_run);
        assert_eq!(simulation.approve(), first_run == RunStatus::Waiting);
        simulation.settle();
        assert_eq!(simulation.status(2), RunStatus::Succeeded);
    }
}
