//! Renames that meet a run under way, or a broken file.

use super::{Simulation, target};
use crate::base::snapshot::RefName;
use crate::daemon::queries::TargetCondition;

/// One environment, one service, and a pipeline that deploys on each push.
fn fixture(environment: &str, service: &str) -> String {
    format!(
        "#- api.yaml
service: {service}
#- ship.yaml
environment: {{name: {environment}}}
---
pipeline: {{on: push, service: all, environment: {environment}, stages: [{{steps: ['go ${{{{ artifacts.primary.tag }}}}']}}]}}"
    )
}

fn api(tag: &str) -> String {
    format!("{{name: api, artifacts: {{primary: {{tag: {tag}}}}}}}")
}

#[test]
fn a_new_name_is_queued_behind_the_run_that_has_the_old_one() {
    let mut simulation = Simulation::deployed(&fixture("staging", &api("1")));
    simulation.commit(&fixture("staging", &api("2")));
    simulation.commit(&fixture("preview", &api("2")));
    let view = simulation.view(&target("api", "preview"));
    assert_eq!(view.state, TargetCondition::Queued);
    assert_eq!(view.active_run, Some(2));
}

#[test]
fn only_a_new_version_lifts_a_hold_after_a_rename_beside_a_broken_file() {
    for (tag, state, version) in [("bad", TargetCondition::Held, "1"), ("3", TargetCondition::Live, "3")] {
        let mut simulation = Simulation::deployed(&fixture("staging", &api("1")));
        simulation.commit(&fixture("staging", &api("bad")));
        simulation.settle();
        simulation.commit(&fixture("preview", "{name: api"));
        simulation.commit(&fixture("preview", &api(tag)));
        let started = simulation.runner.running().len();
        simulation.settle();
        let view = simulation.view(&target("api", "preview"));
        assert_eq!(view.state, state);
        assert_eq!(view.version.as_deref(), Some(version));
        assert_eq!(started, usize::from(state == TargetCondition::Live));
    }
}

#[test]
fn a_branch_with_an_environments_old_name_still_needs_its_approvals() {
    let gated = |environment: &str, more: &str, tag: &str| {
        let plain = format!("environment: {{name: {environment}}}");
        let with_approvals = format!("environment: {{name: {environment}, approvals: {{minimum: 1}}, {more}}}");
        fixture(environment, &api(tag)).replace(&plain, &with_approvals)
    };
    let mut simulation = Simulation::deployed(&gated("prod", "renamed_from: live", "1"));
    simulation.source.commit(&RefName::Branch("release".to_owned()), "dev", &gated("live", "", "2"));
    simulation.fetch();
    assert!(simulation.runner.started().is_empty());
    assert_eq!(simulation.awaited_approvals().len(), 2);
}
