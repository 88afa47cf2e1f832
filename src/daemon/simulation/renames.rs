//! Renames that meet a run under way, or a broken file.

use super::{Simulation, target};
use crate::base::snapshot::RefName;
use crate::daemon::queries::TargetCondition;
use crate::daemon::writer::{Acted, Action, FreezeRequest};
use crate::model::catalog::TargetFilter;
use crate::system::rejection::Rejection;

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

fn freeze(simulation: &mut Simulation, scope: TargetFilter) -> Result<Acted, Rejection> {
    simulation.act_as("ops", Action::Freeze(FreezeRequest { scope, reason: None, duration: None }))
}

fn of_environments(names: &[&str]) -> TargetFilter {
    TargetFilter { environments: names.iter().map(|name| (*name).to_owned()).collect(), ..TargetFilter::default() }
}

#[test]
fn a_freeze_on_an_old_name_is_refused_with_the_new_one() {
    let stated = fixture("preview", &api("1")).replace("{name: preview}", "{name: preview, renamed_from: staging}");
    let inferred = fixture("preview", &api("1"));
    let assert_refused = |simulation: &mut Simulation| {
        let refusal = freeze(simulation, of_environments(&["staging"])).unwrap_err();
        assert!(refusal.message.contains("`preview`"), "{}", refusal.message);
        assert_eq!(simulation.state().ledger.manual_freezes.iter().count(), 0);
    };

    let mut simulation = Simulation::deployed(&fixture("staging", &api("1")));
    simulation.push(&stated);
    assert_refused(&mut simulation);

    // The old name stays known while it has objects in a cluster,
    let with_objects = |fixture: &str| {
        let rolling = fixture.replace("steps: ['go ${{ artifacts.primary.tag }}']", "name: roll");
        rolling.replace("{name: api,", "{name: api, manifests: [k8s],") + "\n#- k8s/app.yaml\n"
    };
    let mut simulation = Simulation::deployed(&with_objects(&fixture("staging", &api("1"))));
    simulation.push(&with_objects(&inferred));
    assert_refused(&mut simulation);

    // while a run has yet to finish with it,
    let mut simulation = Simulation::deployed(&fixture("staging", &api("1")));
    simulation.commit(&fixture("staging", &api("2")));
    simulation.commit(&inferred);
    assert_refused(&mut simulation);

    // and while another branch has it.
    let mut simulation = Simulation::deployed(&fixture("staging", &api("1")));
    simulation.source.commit(&RefName::Branch("release".to_owned()), "dev", &fixture("staging", &api("1")));
    simulation.push(&inferred);
    assert_refused(&mut simulation);
    freeze(&mut simulation, of_environments(&["staging", "preview"])).unwrap();
    assert_eq!(simulation.push(&fixture("preview", &api("2"))), "");
}

#[test]
fn a_freeze_on_a_services_old_name_is_refused_too() {
    let mut simulation = Simulation::deployed(&fixture("staging", &api("1")));
    simulation.push(&fixture("staging", &api("1").replace("name: api", "name: shop, renamed_from: api")));
    let scope = TargetFilter { services: vec!["api".to_owned()], ..TargetFilter::default() };
    assert_eq!(freeze(&mut simulation, scope).unwrap_err().message, "the service `api` is now called `shop`");
}

#[test]
fn a_freeze_on_a_name_that_has_left_git_without_a_successor_says_so() {
    let mut simulation = Simulation::deployed(&fixture("staging", &api("1")));
    simulation.push(&fixture("preview", &api("1").replace("name: api", "name: web")));
    let notes = freeze(&mut simulation, of_environments(&["staging"])).unwrap().notes;
    assert!(notes[1].text.contains("freeze its new name too"), "{}", notes[1].text);
}
