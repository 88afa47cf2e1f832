//! How inputs and outputs pass between steps, stages and runs.

use super::{ONE_STAGE, THROUGH_STAGING, in_staging, repository};
use crate::daemon::simulation::Simulation;
use crate::model::catalog::TargetFilter;

#[test]
fn a_version_from_an_input_stays_until_git_changes_it() {
    let fixture = |default, tag, production| {
        repository(
            tag,
            "1",
            production,
            &format!("{}, inputs: {{v: {{default: {default}}}}}, {ONE_STAGE}", THROUGH_STAGING.replace("all", "api")),
        )
    };
    let input = "${{ inputs.v }}";
    let by_hand = |version| {
        move |simulation: &mut Simulation| simulation.run("ship", &[("v", version)], TargetFilter::default()).unwrap()
    };
    let mut simulation = Simulation::deployed(&fixture("1", input, ""));
    assert_eq!(simulation.scripts_after(by_hand("1.10")), "api:1.10@staging, api:1.10@production");
    assert_eq!(simulation.push(&fixture("1", input, "edited")), "api:1.10@production");
    assert_eq!(simulation.push(&fixture("2", input, "edited")), "api:2@staging, api:2@production");
    simulation.scripts_after(by_hand("3"));
    assert_eq!(simulation.push(&fixture("2", "4", "edited")), "api:4@staging, api:4@production");
}

#[test]
fn a_push_carries_on_the_version_of_the_work_that_it_supersedes_unless_that_failed() {
    let fixture = |env| {
        repository(
            "${{ inputs.v }}",
            "1",
            "",
            &format!(
                "{}, env: {{E: {env}}}, inputs: {{v: {{default: 1}}}}, {ONE_STAGE}",
                THROUGH_STAGING.replace("all", "api")
            ),
        )
    };
    let mut simulation = Simulation::deployed(&fixture("a"));
    let mut race = |version, env| {
        simulation.scripts_after(|simulation| {
            simulation.run("ship", &[("v", version)], TargetFilter::default()).unwrap();
            simulation.settle_except(in_staging);
            simulation.commit(&fixture(env));
        })
    };
    assert_eq!(race("2", "b"), "api:2@staging, api:2@staging, api:2@production");
    assert_eq!(race("bad", "c"), "api:bad@staging, api:2@staging, api:2@staging, api:2@production");
}

#[test]
fn outputs_and_conditions_reach_later_steps_stages_and_rollbacks() {
    let stages = "stages: [{id: build, service: none, steps: [{id: make, run: 'image=i${{ pipeline.sequenceId }}'}]}, {steps: [
        {id: one, run: 'got=${{ stages.build.outputs.image }}'}, {run: never, if: \"steps.one.outputs.got == ''\"}, 'then ${{ steps.one.output.outputVariables.got }}', *it]}]";
    let fixture = |tag| repository(tag, "1", "", &format!("on: push, service: api, {}", stages.replace('\n', "")));
    let mut simulation = Simulation::deployed(&fixture("1"));
    assert_eq!(
        simulation.push(&fixture("bad")),
        "image=i2, got=i2, then i2, api:bad@default, got=i1, then i1, api:1@default"
    );
}

#[test]
fn no_route_takes_a_failed_input_version_to_production() {
    let fixture = repository(
        "${{ inputs.v }}",
        "1",
        "",
        &format!("{}, inputs: {{v: {{default: 1}}}}, {ONE_STAGE}", THROUGH_STAGING.replace("all", "api")),
    );
    let only = |environment: &str| TargetFilter { environments: vec![environment.into()], ..TargetFilter::default() };
    let mut simulation = Simulation::deployed(&fixture);
    simulation.scripts_after(|simulation| simulation.run("ship", &[("v", "bad")], TargetFilter::default()).unwrap());
    simulation.scripts_after(|simulation| simulation.run("ship", &[("v", "2")], only("staging")).unwrap());
    assert_eq!(simulation.scripts_after(|simulation| simulation.retry(2).unwrap()), "");
    assert_eq!(
        simulation.scripts_after(|simulation| simulation.run("ship", &[("v", "bad")], only("production")).unwrap()),
        ""
    );
    assert_eq!(
        simulation.scripts_after(|simulation| simulation.run("ship", &[("v", "2")], only("production")).unwrap()),
        "api:2@production"
    );
}

#[test]
fn a_gate_tests_the_version_that_a_push_inherits() {
    let stages = "stages: [{service: none, steps: ['scan ${{ inputs.v }}']}, {environment: production, steps: [*it]}]";
    let fixture = |production| {
        repository(
            "${{ inputs.v }}",
            "1",
            production,
            &format!("on: push, service: api, inputs: {{v: {{default: 1}}}}, {stages}"),
        )
    };
    let mut simulation = Simulation::deployed(&fixture(""));
    let scripts = simulation.scripts_after(|simulation| {
        simulation.run("ship", &[("v", "bad")], TargetFilter::default()).unwrap();
        simulation.commit(&fixture("edited"));
    });
    assert_eq!(scripts, "scan bad, scan bad");
}
