//! Fits a service's `observe` script into a deployment's spec, so that it sees what the deployment's scripts see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::diagnostic::Location;
use crate::base::time::Period;
use crate::model::entities::{
    Action, Common, Connector, Container, Decision, FailureAction, FailureKind, FailureRule, Observe, Retry, Stage,
    Step, Variables,
};
use crate::model::plan::DeploymentSpec;
use crate::model::running_version::ExpectedVersion;
use crate::model::step_kind::{self, VersionCheck};

const STEP_ID: &str = "observe";
const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// An `observe` script, with what it names in the commit that it is from.
///
/// It may run for a release that is older, and whose spec therefore lacks those things.
#[derive(Clone, Debug, PartialEq)]
pub struct ObserveScript {
    pub written: Arc<Observe>,
    /// The ciphertext of each of the repository's secrets that it may read.
    pub secrets: BTreeMap<String, String>,
    /// The repository's variables that it reads.
    pub shared: Variables,
    /// The value of each `hashFiles()`.
    pub file_hashes: BTreeMap<String, String>,
    /// The connector of its container.
    pub connectors: BTreeMap<String, Connector>,
}

impl ObserveScript {
    /// Returns a copy of a deployment's spec that has one stage with one step: this script.
    ///
    /// The step fails unless the script prints `expected`, and is tried again for as long as the target may settle.
    pub fn spec_for(&self, deployment: &DeploymentSpec, expected: ExpectedVersion) -> DeploymentSpec {
        let mut spec = deployment.clone();
        spec.stages = vec![self.stage_for(deployment, expected).into()];
        spec.secrets.extend(self.secrets.clone());
        spec.connectors.extend(self.connectors.clone());
        // A value that the deployment has read stays as it was deployed.
        spec.shared = self.shared.clone().into_iter().chain(spec.shared).collect();
        spec.file_hashes = self.file_hashes.clone().into_iter().chain(spec.file_hashes).collect();
        spec
    }

    fn stage_for(&self, deployment: &DeploymentSpec, expected: ExpectedVersion) -> Stage {
        let (stage, delegate) = match placement(deployment) {
            Some((stage, step)) => (stage, step.delegate.clone()),
            None => (&*deployment.stages[0], Vec::new()),
        };
        let mut script = self.written.script.clone();
        script.container = script.container.or_else(|| common_container(stage));
        let mut env = common_variables(stage);
        env.extend(self.written.env.clone());

        let action = Action::Execute(step_kind::version_check(VersionCheck { script, expected }));
        let step = Step {
            env,
            delegate,
            timeout: Some(self.written.timeout),
            on_failure: vec![retry_while_settling(self.written.settle.0)],
            // A step that is in no file publishes no outputs, so it cannot overwrite those of the stage's own steps.
            ..Step::new(STEP_ID, STEP_ID, &Location::default(), action)
        };
        Stage {
            id: stage.id.clone(),
            name: stage.name.clone(),
            at: stage.at.clone(),
            common: Common { condition: None, timeout: None, on_failure: Vec::new(), ..stage.common.clone() },
            release: false,
            steps: vec![step],
            rollback: Vec::new(),
            outputs: Variables::new(),
            within: stage.within.clone(),
        }
    }

    /// Tells whether the script would run on a delegate, for a release of this spec.
    pub fn is_delegated_for(deployment: &DeploymentSpec) -> bool {
        placement(deployment).is_some_and(|(stage, step)| !deployment.delegate(stage, step).is_empty())
    }
}

/// Returns the step in whose place the script runs: the first that deploys through a delegate, or else the first.
///
/// A step before the delegated one may only prepare, on a machine that does not reach the target.
fn placement(spec: &DeploymentSpec) -> Option<(&Stage, &Step)> {
    let mut first = None;
    for stage in spec.stages.iter().filter(|stage| stage.deploys()) {
        for step in stage.all_steps().filter(|step| step.kind().is_some() && step.may_change_things()) {
            if !spec.delegate(stage, step).is_empty() {
                return Some((stage, step));
            }
            first.get_or_insert((&**stage, step));
        }
    }
    first
}

/// Lists a stage's scripts. A plugin's image and settings are of no use to another script.
fn scripts(stage: &Stage) -> impl Iterator<Item = &Step> {
    stage.all_steps().filter(|step| {
        let script = step.kind().and_then(|kind| kind.script());
        script.is_some_and(|script| script.with.is_none() && !script.script.source().is_empty())
    })
}

/// Returns the container that all of a stage's scripts run in, if there is one.
fn common_container(stage: &Stage) -> Option<Box<Container>> {
    let mut containers = scripts(stage).map(|step| step.action.script()?.container.as_ref());
    let first = containers.next()??;
    let is_common = containers.all(|other| other.is_some_and(|other| other.image.source() == first.image.source()));
    is_common.then(|| first.clone())
}

/// Returns the variables that all of a stage's scripts set alike.
fn common_variables(stage: &Stage) -> Variables {
    // In a group or a loop, a variable may read names that exist only there.
    let is_plain = |step: &Step| step.strategy.is_none() && step.inner().is_empty();
    if !stage.steps.iter().all(is_plain) {
        return Variables::new();
    }
    let mut steps = scripts(stage);
    let mut common = steps.next().map(|first| first.env.clone()).unwrap_or_default();
    for step in steps {
        common.retain(|name, value| step.env.get(name).is_some_and(|other| other.source() == value.source()));
    }
    common
}

/// Makes a rule whose pauses double, and add up to `settle`.
fn retry_while_settling(settle: Duration) -> FailureRule {
    let mut intervals = Vec::new();
    let mut left = settle;
    let mut next = FIRST_PAUSE;
    while !left.is_zero() {
        let pause = next.min(left);
        intervals.push(Period(pause));
        left -= pause;
        next *= 2;
    }
    let then = FailureAction::Decided(Decision::StageRollback);
    let retry = Retry { attempts: intervals.len() as u32, intervals, doubles: false, is_of_group: false, then };
    FailureRule { errors: vec![FailureKind::All], action: FailureAction::Retry(retry.into()) }
}
