//! Which work waits for other work, is superseded by it, or is held.

use super::{repository, usual};
use crate::daemon::simulation::{Simulation, target};
use crate::engine::RunStatus;
use crate::model::catalog::TargetFilter;

#[test]
fn waiting_work_is_superseded_only_by_a_change_to_it() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    let scripts = it.after(|it| ["2", "3", "4"].iter().for_each(|tag| it.commit(&usual(tag, "1", ""))));
    assert_eq!(scripts, "api:2@staging, api:4@staging, api:4@production");
    assert_eq!(
        [2, 3, 4].map(|run| it.status(run)),
        [RunStatus::Superseded, RunStatus::Superseded, RunStatus::Succeeded]
    );

    let scripts = it.after(|it| ["1", "2"].iter().for_each(|web| it.commit(&usual("5", web, ""))));
    assert_eq!(scripts, "api:5@staging, web:2@staging, api:5@production, web:2@production");

    let scripts = it.after(|it| ["6", "5"].iter().for_each(|tag| it.commit(&usual(tag, "2", ""))));
    assert_eq!(scripts, "api:6@staging, api:5@staging");
}

#[test]
fn a_production_edit_waits_for_the_staging_that_is_under_way() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    let scripts = it.after(|it| ["", "edited"].iter().for_each(|setting| it.commit(&usual("2", "1", setting))));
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
    let mut it = Simulation::deployed(&gated("1", "", "e2e"));
    assert_eq!(it.push(&gated("1", "edited", "e2e")), "e2e, api:1@production, announce");
    assert_eq!(it.push(&gated("1", "edited", "bad-e2e")), "");
    assert_eq!(it.push(&gated("2", "edited", "bad-e2e")), "api:2@staging, bad-e2e");
    assert_eq!(it.after(|it| it.retry(3).unwrap()), "bad-e2e");
    assert_eq!(it.push(&gated("2", "edited", "mended")), "mended, api:2@production, announce");
}

#[test]
fn work_superseded_by_another_pipeline_is_held() {
    let fixture = |tag| {
        format!(
            "{}#- fix.yaml\npipeline: {{service: api, environment: production, stages: [{{steps: [hotfix]}}]}}",
            usual(tag, "1", "")
        )
    };
    let mut it = Simulation::deployed(&fixture("1"));
    let scripts = it.after(|it| {
        it.commit(&fixture("2"));
        it.run("fix", &[], TargetFilter::default()).unwrap();
    });
    assert_eq!(scripts, "api:2@staging, hotfix");
}

#[test]
fn a_stage_that_is_no_release_takes_the_lock_and_nothing_else() {
    let backup = "#- backup.yaml\npipeline: {service: api, environment: staging, stages: [{release: false, steps: [bad-backup]}]}";
    let mut it = Simulation::deployed(&format!("{}{backup}", usual("1", "1", "")));
    let scripts = it.after(|it| {
        it.run("backup", &[], TargetFilter::default()).unwrap();
        it.commit(&format!("{}{backup}", usual("2", "1", "")));
        assert_eq!(it.running.len(), 1);
    });
    assert_eq!(scripts, "bad-backup, api:2@staging, api:2@production");
    assert_eq!(it.store().releases().list_while(&target("api", "staging"), |_| true).unwrap().len(), 2);
}

#[test]
fn a_run_narrowed_to_production_still_needs_staging() {
    let mut it = Simulation::deployed(&usual("1", "1", ""));
    it.push(&usual("bad", "1", ""));
    let filter = TargetFilter {
        services: vec!["api".into()],
        environments: vec!["production".into()],
        ..TargetFilter::default()
    };
    let refusal = it.run("ship", &[], filter).unwrap_err();
    assert_eq!(
        refusal.message,
        "there is nothing to run: api in production is blocked, because api in staging is held: it failed in run 2"
    );
}

#[test]
fn a_service_that_another_stopped_is_not_held() {
    let stages = "stages: [{steps: [*it]}, {service: none, steps: [e2e]}, {steps: [switch]}]";
    let fixture = |api, web| repository(api, web, "", &format!("on: push, service: all, {stages}"));
    let mut it = Simulation::deployed(&fixture("1", "1"));
    it.push(&fixture("bad", "2"));
    assert_eq!(it.push(&fixture("3", "2")), "api:3@default, web:2@default, e2e, switch, switch");
}
