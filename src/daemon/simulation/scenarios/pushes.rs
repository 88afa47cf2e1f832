//! Which pipelines and services a push starts.

use super::usual;
use crate::daemon::simulation::Simulation;

#[test]
fn a_pipeline_without_targets_fires_once_for_each_matching_push() {
    let fixture = |doc, code| {
        format!(
            "#- p.yaml\npipeline: {{name: all, on: push, stages: [{{steps: [every]}}]}}\n---\npipeline: {{name: docs, on: {{push: {{paths: [docs]}}}}, stages: [{{steps: [docs]}}]}}\n#- docs/a.md\n{doc}\n#- code\n{code}"
        )
    };
    let mut simulation = Simulation::deployed(&fixture(1, 1));
    assert_eq!(simulation.push(&fixture(1, 2)), "every");
    assert_eq!(simulation.push(&fixture(2, 2)), "every, docs");
    assert_eq!(simulation.scripts_after(Simulation::restart), "");
}

#[test]
fn a_broken_service_stops_only_itself() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    assert_eq!(
        simulation.push(&usual("2", "2", "").replace("name: web,", "name: web, tpyo: 1,")),
        "api:2@staging, api:2@production"
    );
    assert_eq!(simulation.push(&usual("2", "2", "")), "web:2@staging, web:2@production");
}
