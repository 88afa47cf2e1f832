//! A kind of step that only this file knows gets gates, locks, retries and rollback from the effects that it declares.
//!
//! The kind is registered for every unit test. It adds no key to a step, and its names are far from any other, so no
//! other test's suggestions or schema checks see it.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::Simulation;
use super::waves::fixture;
use crate::base::diagnostic::Location;
use crate::base::expr::Template;
use crate::engine::RunStatus;
use crate::model::entities::{Action, DeploymentType, Item, Part, SimpleTemplate};
use crate::model::step_kind::{self, AnyStepKind, DefaultSteps, OtherDeploymentType, Registration, StepKind};
use crate::model::step_kind::{Deploys, Effects, Gating, Occupancy, OnOutage, Reads, Renders, Undo, Upkeep};

const TAG: &str = "semaphore-flags";

inventory::submit! {
    Registration {
        tag: TAG,
        rank: 1000,
        load: step_kind::load::<FlagStep>,
        keys: &[],
        templates: || vec![&TEMPLATE],
        default_steps: Some(DefaultSteps {
            deployment_types: &[DeploymentType::Other(OtherDeploymentType(TAG))],
            is_fallback: false,
            steps: || vec![Part::whole(Action::Execute(flag_step("hoist the usual flags")))],
        }),
    }
}

static TEMPLATE: SimpleTemplate =
    SimpleTemplate { names: "hoistSemaphoreFlags", description: "Hoists flags", inputs: "signal!", read };

static UPKEEP: LazyLock<Upkeep> = LazyLock::new(|| {
    Upkeep::new(flag_step("hoist the old flags"), flag_step("fold the old flags"), flag_step("strike all flags"))
});

/// The simulation knows a step by its signal, and fails one that says `bad` or `flaky`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct FlagStep {
    signal: Template,
}

fn flag_step(signal: &str) -> AnyStepKind {
    AnyStepKind::new(FlagStep { signal: Template::parse(signal, Location::default()).unwrap() })
}

fn read(with: Item) -> Option<Action> {
    let signal = with.fields("a flag step's `with`", |fields| fields.require("signal")?.template())?;
    Some(Action::Execute(AnyStepKind::new(FlagStep { signal })))
}

impl StepKind for FlagStep {
    fn tag(&self) -> &'static str {
        TAG
    }

    fn effects(&self) -> Effects {
        Effects {
            changes_target: true,
            gating: Gating::WhenItChanges,
            is_repeatable: true,
            is_interruptible: false,
            explains_timeout: false,
            on_outage: OnOutage::RetryNewAttempt,
            occupancy: Occupancy::Slot,
            deploys: Deploys::Whole,
            undo: Undo::Restore(&UPKEEP),
        }
    }

    fn reads(&self) -> Reads {
        Reads { manifests: Renders::Nothing, infrastructure: false, workspace: false }
    }

    fn templates(&self) -> Vec<&Template> {
        vec![&self.signal]
    }

    fn files(&self) -> Vec<&Template> {
        Vec::new()
    }
}

/// Each push hoists the service's tag in `environment`. `keys` are more of the step's.
fn repository(tag: &str, environment: &str, keys: &str) -> String {
    let step = format!("{{uses: hoistSemaphoreFlags, with: {{signal: 'hoist ((artifacts.primary.tag))'}}, {keys}}}");
    let production = "\n#- prod.yaml\nenvironment: {name: prod, type: production}";
    fixture(
        tag,
        &format!("on: push, service: a, environment: {environment}, stages: [{{steps: [{step}]}}]{production}"),
    )
}

/// Commits a tag for `qa`, and tells what happens. The daemon restarts before each step, and so reads it from the store.
fn push_to_qa(simulation: &mut Simulation, tag: &str, keys: &str) -> String {
    simulation.waves_after(|simulation| simulation.commit(&repository(tag, "qa", keys)))
}

#[test]
fn it_waits_for_an_approval() {
    let mut simulation = Simulation::new(16);
    simulation.commit(&repository("1", "prod", ""));
    assert_eq!(simulation.waves(), " => asks");

    let approved = simulation.waves_after(|simulation| assert!(simulation.approve()));
    assert_eq!(approved, "hoist 1, fold the old flags => succeeded");
}

#[test]
fn it_waits_for_a_freeze_to_end() {
    let mut simulation = Simulation::deployed(&repository("1", "qa", ""));
    simulation.freeze("");
    assert_eq!(push_to_qa(&mut simulation, "2", ""), " => stuck");

    let thawed = simulation.waves_after(Simulation::unfreeze);
    assert_eq!(thawed, "hoist 2, fold the old flags => succeeded");
}

#[test]
fn it_holds_its_targets_lock() {
    let mut simulation = Simulation::new(16);
    simulation.commit(&repository("1", "qa", ""));
    simulation.commit(&repository("2", "qa", ""));
    assert_eq!(simulation.runner.texts_since(0), ["hoist 1"]);

    simulation.settle();
    assert_eq!(simulation.runner.texts_since(0), ["hoist 1", "fold the old flags", "hoist 2", "fold the old flags"]);
    assert_eq!(simulation.status(2), RunStatus::Succeeded);
}

#[test]
fn it_is_retried() {
    let mut simulation = Simulation::deployed(&repository("1", "qa", ""));
    assert_eq!(
        push_to_qa(&mut simulation, "flaky", "on-failure: {action: retry}"),
        "hoist flaky, +10s, hoist flaky, +10s, hoist flaky, fold the old flags => succeeded"
    );
}

#[test]
fn it_is_rolled_back_by_the_step_that_it_supplies() {
    let mut simulation = Simulation::deployed(&repository("1", "qa", ""));
    assert_eq!(push_to_qa(&mut simulation, "bad", ""), "hoist bad, hoist the old flags => rolled-back");
}

#[test]
fn it_deploys_a_stage_without_steps_for_the_deployment_type_that_it_claims() {
    let service = "\n#- ship.yaml\nservice: {name: ship, deployment_type: semaphore-flags}";
    let mut simulation = Simulation::new(16);
    simulation
        .commit(&fixture("1", &format!("on: push, service: ship, environment: qa, stages: [{{id: x}}]{service}")));
    assert_eq!(simulation.waves(), "hoist the usual flags, fold the old flags => succeeded");
}
