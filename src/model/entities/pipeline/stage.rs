//! Stages: steps that run once for each target.

use super::{inputs, runtime};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Condition, Template};
use crate::base::time::Period;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::script::Options;
use crate::model::entities::step::{approval, builtin, failure, steps, waits};
use crate::model::entities::{Action, FailureRule, Inputs, Part, Pods, Runtime, Step, Variables, all_of};
use crate::model::step_kind::{self, AnyStepKind, Deploys};

/// What a stage does. Its targets are the pipeline's business, and not part of any fingerprint.
#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    pub id: String,
    pub name: String,
    pub at: Location,
    pub common: Common,
    /// False for a stage that takes its target's lock without deploying to it.
    pub release: bool,
    pub steps: Vec<Step>,
    pub rollback: Vec<Step>,
    /// What it publishes when it ends, beside what its steps have.
    pub outputs: Variables,
    /// The ids of the groups that it is in, outermost first.
    pub within: Vec<String>,
}

impl Stage {
    pub fn has_generated_id(&self) -> bool {
        self.id.strip_prefix("stage-").is_some_and(|number| number.parse::<u32>().is_ok())
    }

    /// Lists its steps at every depth, without those of its rollback.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        all_of(&self.steps)
    }

    pub fn may_follow_failure(&self) -> bool {
        self.common.condition.as_ref().is_some_and(Condition::may_follow_failure)
    }

    /// Tells whether a run that is to have only these stages has this one.
    pub fn is_among(&self, chosen: &[String]) -> bool {
        chosen.is_empty() || self.within.iter().chain([&self.id, &self.name]).any(|id| chosen.contains(id))
    }

    /// Tells whether any of its steps may change a target.
    pub fn deploys(&self) -> bool {
        self.release && self.steps.iter().any(Step::may_change_things)
    }

    pub fn is_gated(&self) -> bool {
        self.steps.iter().any(|step| step.is_gated(self.release))
    }

    /// Returns it with only the steps that a rollback asks again, if it has any.
    pub fn only_vetoes(&self) -> Option<Self> {
        let vetoes = self.all_steps().filter(|step| step.action.is_veto() && step.is_asked_again());
        let steps = Vec::from_iter(vetoes.map(|step| Step { after: None, ..step.clone() }));
        (!steps.is_empty()).then(|| Self { steps, outputs: Variables::new(), ..self.clone() })
    }

    /// Tells whether it deploys with steps whose kind can restore, prune and remove what they apply.
    pub fn is_restorable(&self) -> bool {
        self.release && self.all_steps().any(Step::is_restorable)
    }

    /// Makes a stage of one step, for what belay does of its own accord.
    pub fn implied(name: &str, kind: AnyStepKind) -> Self {
        let at = Location::default();
        let steps = vec![Step::new(name, name, &at, Action::Execute(kind))];
        let (id, name) = (name.to_owned(), name.to_owned());
        let (common, rollback, outputs, within) = Default::default();
        Self { id, name, at, common, release: true, steps, rollback, outputs, within }
    }
}

/// The keys that pipelines and stages share.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Common {
    pub condition: Option<Condition>,
    pub timeout: Option<Period>,
    pub on_failure: Vec<FailureRule>,
    pub inputs: Inputs,
    pub env: Variables,
    pub runtime: Option<Runtime>,
    /// The tags of the delegate that runs the steps.
    pub delegate: Vec<Template>,
}

impl Common {
    pub fn pods(&self) -> Option<&Pods> {
        if let Some(Runtime::Kubernetes(pods)) = &self.runtime { Some(pods) } else { None }
    }

    /// Lists the texts that say where its steps run.
    pub fn placement(&self) -> impl Iterator<Item = &Template> {
        self.delegate.iter().chain(self.pods().into_iter().flat_map(Pods::templates))
    }
}

pub(crate) fn common(fields: &mut Fields) -> Common {
    fields.without_effect(&[
        "platform",
        "cache",
        "volumes",
        "workspace",
        "shared-paths",
        "build-intelligence",
        "runs-on",
    ]);
    // Every stage starts in a copy of the commit, so asking for that, or for no clone, changes nothing.
    if let Some(clone) = fields.get("clone").filter(|clone| clone.is_map()) {
        clone.fields("`clone`", |fields| {
            fields.ignore(&["enabled", "disabled"]);
            fields.without_effect(&["depth", "connector", "tags", "insecure", "trace", "strategy", "sparse-checkout"]);
            fields.unsupported(&["repo", "ref", "lfs", "submodules", "clonedir"], "run `git clone` in a step");
            Some(())
        });
    }
    let mut env = fields.or_default("variables", Item::variables);
    env.extend(fields.or_default("env", Item::variables));
    Common {
        condition: steps::condition(fields),
        timeout: fields.get("timeout").and_then(Item::period),
        on_failure: fields.or_default("on-failure", failure::read),
        inputs: fields.or_default("inputs", inputs::read),
        env,
        runtime: fields.get("runtime").and_then(runtime::read),
        delegate: runtime::delegate(fields),
    }
}

pub(crate) fn read_fields(fields: &mut Fields, fallback_id: &str, within: &[String]) -> Stage {
    let (identity, common, at) = (fields.identity(fallback_id), common(fields), fields.item.at());
    fields.unsupported(&["services"], "start them in `background` steps");
    let is_dynamic = fields.unsupported(&["dynamic"], "commit the stages, or loop over an output");
    let step = |id: &str, at: &Location, action| Step::new(id, id, at, action);
    let queue = fields.get("concurrency").and_then(|item| {
        let queue = waits::concurrency(item, "${{ pipeline.id }} ${{ stage.id }}", false)?;
        Some(step("concurrency", item.at(), Action::Queue(queue)))
    });
    let approval = fields.present("approval").map(|item| {
        let mut options = Options::default();
        let action = approval::step(item, &mut options)?;
        Some(Step { env: options.env, ..step("approval", item.at(), action) })
    });
    let deploy = |parts| Part::into_steps(parts, &step("deploy", at, Action::Barrier(String::new())));
    let mut own = match fields.get("steps") {
        Some(empty) if empty.items().is_empty() => {
            empty.invalid("this stage has no steps", "add one, such as `- run: ./deploy.sh`").unwrap_or_default()
        }
        Some(list) => steps::read_all(list),
        None if fields.item.peek("template").is_some() => deploy(builtin::read(fields).unwrap_or_default()),
        None if approval.is_some() || is_dynamic => Vec::new(),
        // Planning replaces these if another kind claims the service.
        None => deploy(step_kind::fallback_steps()),
    };
    for first in approval.flatten().into_iter().chain(queue) {
        for after in own.iter_mut().filter_map(|step| step.after.as_mut()) {
            *after = if after.is_empty() { vec![0] } else { after.iter().map(|place| place + 1).collect() };
        }
        own.insert(0, first);
    }
    let rollback = fields.or_default("rollback", steps::read_all);
    check_rollback(fields.item, &rollback);
    Stage {
        id: identity.id,
        name: identity.name,
        at: at.clone(),
        common,
        release: fields.get("release").and_then(Item::boolean).unwrap_or(true),
        steps: own,
        rollback,
        outputs: fields.any(&["outputs", "exports"]).map(Item::variables).unwrap_or_default(),
        within: within.to_vec(),
    }
}

fn check_rollback(stage: Item, steps: &[Step]) {
    for step in all_of(steps).filter(|step| step.inner().is_empty()) {
        let (message, hint) = match step.deploys() {
            _ if step.action.is_check() => {
                ("a rollback waits for no approval, policy, barrier or queue", "remove this step")
            }
            Deploys::Whole | Deploys::WholeBesideLive | Deploys::Trial => (
                "this step would deploy the failed release again",
                "use `k8sRollingRollbackStep`, or remove `rollback`: belay rolls back by itself",
            ),
            Deploys::Nothing | Deploys::Part => continue,
        };
        stage.report(Diagnostic::error(Code::InvalidValue, &step.at, message).hint(hint));
    }
}
