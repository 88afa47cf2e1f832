//! What a daemon still knows of tags and of people, after it has rebuilt its state from the record.

use super::operator::run_request_with;
use super::{Simulation, target};
use crate::daemon::registry::Watch;
use crate::daemon::writer::Action;
use crate::daemon::writer::test_daemon::Input;

const SERVICE: &str = "#- api.yaml
service: {name: api, artifacts: {primary: {tag: '${{ inputs.version }}'}}}
";

/// A pipeline that takes each new tag to `staging`, and then to `live`. `IN_STAGING` stands for the first stage's steps.
const FOLLOW: &str = "#- follow.yaml
environment: {name: staging}
---
environment: {name: live}
---
x-it: &it '${{ artifacts.primary.tag }}@${{ env.name }}'
pipeline:
  name: follow
  on: {artifact: {image: shop/api, semver: '*', inputs: {version: '${{ trigger.artifact.tag }}'}}}
  inputs: {version: {required: true}}
  service: api
  stages: [{environment: staging, steps: [IN_STAGING]}, {environment: live, steps: [*it]}]";

fn with_record(fixture: &str) -> Simulation {
    let mut simulation = Simulation::new(16);
    simulation.daemon.keep_record();
    simulation.commit(fixture);
    simulation.settle();
    simulation
}

/// Starts a daemon that has had its first look at the registry, and has seen 1.0.
fn following(in_staging: &str) -> Simulation {
    let mut simulation = with_record(&[SERVICE, &FOLLOW.replace("IN_STAGING", in_staging)].concat());
    assert_eq!(simulation.list_tags(&["1.0"]), "");
    simulation
}

impl Simulation {
    /// Answers one poll of the registry for the pipeline `follow`, and lists the scripts that this leads to.
    pub(super) fn list_tags(&mut self, tags: &[&str]) -> String {
        let plan = self.tip().plans["follow"].as_ref().unwrap();
        let spec = plan.pipeline.events.artifacts[0].clone();
        let watch = Watch { pipeline: plan.id().to_owned(), spec, ciphertext: None, ordinal: 0 };
        let tags = tags.iter().map(|tag| (*tag).to_owned()).collect();
        self.scripts_after(|simulation| {
            simulation.step(vec![Input::Tags(Box::new(watch), tags)]);
        })
    }
}

#[test]
fn a_custom_approval_that_was_being_asked_is_asked_again_and_gives_its_slot_back() {
    let mut simulation = with_record(SERVICE);
    simulation.commit(
        "#- ask.yaml
pipeline:
  on: push
  stages: [{steps: [{approval: {uses: custom, with: {run: S=yes, approve: \"output.S == 'yes'\"}}}, deploy]}]",
    );
    assert_eq!(simulation.state().ledger.running(), 1);
    simulation.lose_state();
    simulation.settle();
    assert_eq!(simulation.runner.texts_since(0).last(), Some(&"deploy"));
    assert_eq!(simulation.state().ledger.running(), 0);
}

#[test]
fn a_tag_that_comes_after_the_first_look_is_new_to_a_rebuilt_daemon() {
    let mut simulation = following("*it");
    simulation.lose_state();
    assert_eq!(simulation.list_tags(&["1.0", "1.1"]), "1.1@staging, 1.1@live");
}

#[test]
fn a_tag_goes_on_waiting_if_the_state_is_lost_just_after_its_run() {
    for (in_staging, deployed) in [("*it", "1.1@staging"), ("{run: *it, if: 'false'}", "")] {
        let mut simulation = following(in_staging);
        simulation.pause(target("api", "live"));
        assert_eq!(simulation.list_tags(&["1.0", "1.1"]), deployed);
        simulation.lose_state();
        simulation.resume(target("api", "live"));
        assert_eq!(simulation.list_tags(&["1.0", "1.1"]), "1.1@live", "after {in_staging}");
        assert_eq!(simulation.list_tags(&["1.0", "1.1"]), "");
    }
}

#[test]
fn a_tag_that_was_rejected_just_before_the_loss_goes_no_further() {
    let mut simulation = following("{approval: {}}, *it");
    simulation.pause(target("api", "live"));
    simulation.list_tags(&["1.0", "1.1"]);
    assert!(simulation.reject());
    simulation.lose_state();
    simulation.resume(target("api", "live"));
    assert_eq!(simulation.list_tags(&["1.0", "1.1"]), "");
    assert!(simulation.state().runs.is_empty());
}

#[test]
fn an_approval_needs_one_more_vote_if_the_run_that_gave_its_version_is_lost() {
    let fixture = |size: &str| {
        format!(
            "{SERVICE}#- ship.yaml
environment: {{name: live, approvals: {{minimum: 1, self-approval: false}}, variables: {{SIZE: {size}}}}}
---
pipeline:
  name: ship
  on: push
  inputs: {{version: {{default: '1'}}}}
  stages: [{{service: api, environment: live, steps: ['deploy ${{{{ artifacts.primary.tag }}}}']}}]"
        )
    };
    let approve_as = |simulation: &mut Simulation, name: &str| {
        let approval = simulation.awaited_approvals()[0].approve();
        simulation.scripts_after(|simulation| {
            simulation.act_as(name, approval).unwrap();
        })
    };
    let mut simulation = with_record(&fixture("small"));
    assert_eq!(approve_as(&mut simulation, "ann"), "deploy 1");
    simulation.act_as("eve", Action::Run(run_request_with("ship", &[("version", "5")]))).unwrap();
    simulation.commit(&fixture("medium"));
    simulation.lose_state();
    simulation.commit(&fixture("large"));

    // Nothing says any more that it was eve who chose 5.
    assert_eq!(approve_as(&mut simulation, "eve"), "");
    let wait = simulation.state().jobs().find_map(|(_, job)| job.waiting.as_ref()).unwrap().to_string();
    assert!(wait.contains("the run that gave one of its inputs was lost"), "{wait}");
    assert_eq!(approve_as(&mut simulation, "ann"), "deploy 5");
}
