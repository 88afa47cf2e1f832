//! A heal that waits for an approval, and the work that comes for its target meanwhile.

use super::{Simulation, target};
use crate::daemon::queries::TargetCondition;
use crate::engine::{Event, RunId, RunStatus};

const ASKS_FIRST: &str = "{approval: {}}, *it";
const PLANS_FIRST: &str = "plan, {approval: {}}, *it";

fn fixture(tag: &str, environment: &str, steps: &str) -> String {
    format!(
        "#- all.yaml
service: {{name: api, artifacts: {{primary: {{tag: '{tag}'}}}}}}
---
environment: {{name: {environment}}}
---
x-it: &it '${{{{ artifacts.primary.tag }}}}@${{{{ env.name }}}}'
pipeline: {{name: ship, on: push, service: api, environment: {environment}, stages: [{{steps: [{steps}]}}]}}"
    )
}

impl Simulation {
    /// Approves what one run waits for, and lists the scripts that this leads to.
    fn approve_run(&mut self, run: RunId) -> String {
        let awaited = self.awaited_approvals().into_iter().find(|awaited| awaited.run == run);
        let approval = awaited.unwrap_or_else(|| panic!("run {run} asks for no approval")).approve();
        self.scripts_after(|simulation| {
            simulation.act_as("ops", approval).unwrap();
        })
    }

    fn start_heal(&mut self) {
        self.transact([Event::Heal(target("api", "live"), "it has drifted".to_owned())]);
        self.settle();
    }
}

/// Deploys versions 1 and 2, and starts a heal as run 3.
fn with_waiting_heal(steps: &str) -> Simulation {
    let mut simulation = Simulation::deployed(&fixture("1", "live", steps));
    simulation.approve_run(1);
    simulation.push(&fixture("2", "live", steps));
    simulation.approve_run(2);
    simulation.start_heal();
    assert_eq!(simulation.status(3), RunStatus::Waiting);
    simulation.restart();
    simulation
}

#[test]
fn a_commit_supersedes_the_heal_once_it_is_ready_to_deploy() {
    let mut simulation = with_waiting_heal(ASKS_FIRST);
    simulation.push(&fixture("3", "live", ASKS_FIRST));
    assert_eq!(simulation.status(3), RunStatus::Waiting, "the commit may yet be rejected");
    assert_eq!(simulation.approve_run(4), "3@live");
    assert_eq!(simulation.status(3), RunStatus::Superseded);
    assert_eq!(simulation.view(&target("api", "live")).state, TargetCondition::Live);
}

#[test]
fn a_commit_supersedes_a_heal_that_has_run_the_steps_before_its_approval() {
    let mut simulation = with_waiting_heal(PLANS_FIRST);
    assert_eq!(simulation.push(&fixture("3", "live", PLANS_FIRST)), "plan");
    assert_eq!(simulation.status(3), RunStatus::Superseded);
    assert_eq!(simulation.approve_run(4), "3@live");
}

#[test]
fn a_commit_from_before_the_heal_supersedes_it_too() {
    let mut simulation = Simulation::deployed(&fixture("1", "live", ASKS_FIRST));
    simulation.approve_run(1);
    simulation.push(&fixture("2", "live", ASKS_FIRST));
    simulation.start_heal();
    assert_eq!(simulation.approve_run(2), "2@live");
    assert_eq!(simulation.status(3), RunStatus::Superseded);
}

#[test]
fn a_heal_that_is_running_a_script_is_not_cut_short() {
    let mut simulation = with_waiting_heal(PLANS_FIRST);
    assert!(simulation.approve());
    assert_eq!(simulation.push(&fixture("3", "live", PLANS_FIRST)), "plan");
    assert_eq!(simulation.status(3), RunStatus::Succeeded);
}

#[test]
fn a_rollback_by_hand_supersedes_the_heal() {
    let mut simulation = with_waiting_heal(ASKS_FIRST);
    simulation.roll_back(&target("api", "live")).unwrap();
    assert_eq!(simulation.status(3), RunStatus::Superseded);
    assert_eq!(simulation.approve_run(4), "1@live");
}

#[test]
fn a_rename_supersedes_the_heal() {
    let mut simulation = with_waiting_heal(ASKS_FIRST);
    simulation.push(&fixture("2", "production", ASKS_FIRST));
    assert_eq!(simulation.status(3), RunStatus::Superseded);
    assert_eq!(simulation.approve_run(4), "2@production");
}
