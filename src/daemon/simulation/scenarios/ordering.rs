//! Which work waits for other work, is superseded by it, or is held.

use super::{push_in_a_row, repository, usual};
use crate::daemon::simulation::{Simulation, target};
use crate::engine::RunStatus;
use crate::model::catalog::TargetFilter;

#[test]
fn waiting_work_is_superseded_only_by_a_change_to_it() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    let scripts = push_in_a_row(&mut simulation, &[usual("2", "1", ""), usual("3", "1", ""), usual("4", "1", "")]);
    assert_eq!(scripts, "api:2@staging, api:4@staging, api:4@production");
    assert_eq!(simulation.status(2), RunStatus::Superseded);
    assert_eq!(simulation.status(3), RunStatus::Superseded);
    assert_eq!(simulation.status(4), RunStatus::Succeeded);

    let scripts = push_in_a_row(&mut simulation, &[usual("5", "1", ""), usual("5", "2", "")]);
    assert_eq!(scripts, "api:5@staging, web:2@staging, api:5@production, web:2@production");

    let scripts = push_in_a_row(&mut simulation, &[usual("6", "2", ""), usual("5", "2", "")]);
    assert_eq!(scripts, "api:6@staging, api:5@staging");
}

#[test]
fn a_production_edit_waits_for_the_staging_that_is_under_way() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    let scripts = push_in_a_row(&mut simulation, &[usual("2", "1", ""), usual("2", "1", "edited")]);
    assert_eq!(scripts, "api:2@staging, web:1@production, api:2@production");
}

#[test]
fn a_gate_runs_for_what_follows_it_and_its_failure_holds_that() {
    let gated = |api, production, gate| {
        let stages = format!(
            "{{environment: staging, steps: [*it]}}, {{service: none, steps: [{gate}]}}, {{environment: production, steps: [*it]}}"
        );
        repository(
            api,
            "1",
            production,
            &format!("on: push, service: api, stages: [{stages}, {{service: none, steps: [announce]}}]"),
        )
    };
    let mut simulation = Simulation::deployed(&gated("1", "", "e2e"));
    assert_eq!(simulation.push(&gated("1", "edited", "e2e")), "e2e, api:1@production, announce");
    assert_eq!(simulation.push(&gated("1", "edited", "bad-e2e")), "");
    assert_eq!(simulation.push(&gated("2", "edited", "bad-e2e")), "api:2@staging, bad-e2e");
    assert_eq!(simulation.scripts_after(|simulation| simulation.retry(3).unwrap()), "bad-e2e");
    assert_eq!(simulation.push(&gated("2", "edited", "mended")), "mended, api:2@production, announce");
}

#[test]
fn work_superseded_by_another_pipeline_is_held() {
    let fixture = |tag| {
        format!(
            "{}#- fix.yaml\npipeline: {{service: api, environment: production, stages: [{{steps: [hotfix]}}]}}",
            usual(tag, "1", "")
        )
    };
    let mut simulation = Simulation::deployed(&fixture("1"));
    let scripts = simulation.scripts_after(|simulation| {
        simulation.commit(&fixture("2"));
        simulation.run("fix", &[], TargetFilter::default()).unwrap();
    });
    assert_eq!(scripts, "api:2@staging, hotfix");
}

#[test]
fn a_stage_that_is_no_release_takes_the_lock_and_nothing_else() {
    let backup = "#- backup.yaml\npipeline: {service: api, environment: staging, stages: [{release: false, steps: [bad-backup]}]}";
    let mut simulation = Simulation::deployed(&format!("{}{backup}", usual("1", "1", "")));
    let scripts = simulation.scripts_after(|simulation| {
        simulation.run("backup", &[], TargetFilter::default()).unwrap();
        simulation.commit(&format!("{}{backup}", usual("2", "1", "")));
        assert_eq!(simulation.runner.running().len(), 1);
    });
    assert_eq!(scripts, "bad-backup, api:2@staging, api:2@production");
    assert_eq!(simulation.store().releases().list_back_through(&target("api", "staging"), |_| false).unwrap().len(), 2);
}

#[test]
fn a_run_narrowed_to_production_still_needs_staging() {
    let mut simulation = Simulation::deployed(&usual("1", "1", ""));
    simulation.push(&usual("bad", "1", ""));
    let filter = TargetFilter {
        services: vec!["api".into()],
        environments: vec!["production".into()],
        ..TargetFilter::default()
    };
    let refusal = simulation.run("ship", &[], filter).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "there is nothing to run: api in production is blocked, because api in staging is held: it failed in run 2"
    );
}

#[test]
fn a_service_that_another_stopped_is_not_held() {
    let stages = "stages: [{steps: [*it]}, {service: none, steps: [e2e]}, {steps: [switch]}]";
    let fixture = |api, web| repository(api, web, "", &format!("on: push, service: all, {stages}"));
    let mut simulation = Simulation::deployed(&fixture("1", "1"));
    simulation.push(&fixture("bad", "2"));
    assert_eq!(simulation.push(&fixture("3", "2")), "api:3@default, web:2@default, e2e, switch, switch");
}
