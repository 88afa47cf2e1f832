//! Stages: steps that run once for each target.

use super::{inputs, runtime};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Condition, Template};
use crate::base::time::Period;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::script::Options;
use crate::model::entities::step::waits::{self, QueueScope};
use crate::model::entities::step::{approval, builtin, failure, steps};
use crate::model::entities::{Action, FailureRule, Inputs, Part, Pods, Runtime, Step, Variables, all_of};
use crate::model::step_kind::{self, AnyStepKind, Deploys};

/// What a stage does. Which targets it runs for is kept in the pipeline, and is no part of any fingerprint.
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
    /// What the stage publishes when it ends, beside the outputs of its steps.
    pub outputs: Variables,
    /// The ids of the groups that the stage is in, outermost first.
    pub within: Vec<String>,
}

impl Stage {
    /// Tells whether the id only says the stage's position, as `stage-2` does.
    pub fn has_generated_id(&self) -> bool {
        self.id.strip_prefix("stage-").is_some_and(|number| number.parse::<u32>().is_ok())
    }

    /// Lists the steps at every depth, without those of the rollback.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        all_of(&self.steps)
    }

    pub fn may_follow_failure(&self) -> bool {
        self.common.condition.as_ref().is_some_and(Condition::may_follow_failure)
    }

    /// Tells whether a run of only the `chosen` stages and groups has this stage. An empty list chooses every stage.
    pub fn is_among(&self, chosen: &[String]) -> bool {
        chosen.is_empty() || self.within.iter().chain([&self.id, &self.name]).any(|id| chosen.contains(id))
    }

    /// Tells whether the stage makes a release, with a step that may change its target.
    pub fn deploys(&self) -> bool {
        self.release && self.steps.iter().any(Step::may_change_things)
    }

    /// Tells whether any step waits for the environment's approvals and freezes.
    pub fn is_gated(&self) -> bool {
        self.steps.iter().any(|step| step.is_gated(self.release))
    }

    /// Returns a copy with only the approvals and policies that a rollback asks again, or `None` if there are none.
    pub fn only_vetoes(&self) -> Option<Self> {
        let vetoes = self.all_steps().filter(|step| step.action.is_veto() && step.is_asked_again());
        let steps: Vec<Step> = vetoes.map(|step| Step { after: None, ..step.clone() }).collect();
        if steps.is_empty() {
            return None;
        }
        Some(Self { steps, outputs: Variables::new(), ..self.clone() })
    }

    /// Tells whether the stage deploys with steps whose kind can restore, prune and remove what they apply.
    pub fn is_restorable(&self) -> bool {
        self.release && self.all_steps().any(Step::is_restorable)
    }

    /// Makes a stage of one step, for what belay does of its own accord, such as pruning.
    pub fn implied(name: &str, kind: AnyStepKind) -> Self {
        let at = Location::default();
        let step = Step::new(name, name, &at, Action::Execute(kind));
        Self {
            id: name.to_owned(),
            name: name.to_owned(),
            at,
            common: Common::default(),
            release: true,
            steps: vec![step],
            rollback: Vec::new(),
            outputs: Variables::new(),
            within: Vec::new(),
        }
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

    /// Lists the texts that say where the steps run.
    pub fn placement(&self) -> impl Iterator<Item = &Template> {
        self.delegate.iter().chain(self.pods().into_iter().flat_map(Pods::templates))
    }
}

/// Reads the keys that pipelines and stages share.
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
    if let Some(clone) = fields.get("clone")
        && clone.is_map()
    {
        check_clone(clone);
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

/// Every stage starts in a copy of the commit, so asking for that, or for no clone, changes nothing.
fn check_clone(clone: Item) {
    clone.fields("`clone`", |fields| {
        fields.ignore(&["enabled", "disabled"]);
        fields.without_effect(&["depth", "connector", "tags", "insecure", "trace", "strategy", "sparse-checkout"]);
        fields.unsupported(&["repo", "ref", "lfs", "submodules", "clonedir"], "run `git clone` in a step");
        Some(())
    });
}

/// Reads a stage. Its `concurrency` and its `approval` become steps, in that order, before its own.
pub(crate) fn read_fields(fields: &mut Fields, fallback_id: &str, within: &[String]) -> Stage {
    let identity = fields.identity(fallback_id);
    let common = common(fields);
    let at = fields.item.at();
    fields.unsupported(&["services"], "start them in `background` steps");
    let is_dynamic = fields.unsupported(&["dynamic"], "commit the stages, or loop over an output");
    let queue_step = fields.get("concurrency").and_then(read_queue_step);
    let approval = fields.present("approval");
    let approval_step = approval.and_then(read_approval_step);

    let mut steps = match fields.get("steps") {
        Some(list) if list.items().is_empty() => {
            list.reject("this stage has no steps", "add one, such as `- run: ./deploy.sh`");
            Vec::new()
        }
        Some(list) => steps::read_all(list),
        None if fields.item.peek("template").is_some() => deploy_steps(builtin::read(fields).unwrap_or_default(), at),
        None if approval.is_some() || is_dynamic => Vec::new(),
        // Planning replaces these if another kind claims the service.
        None => deploy_steps(step_kind::fallback_steps(), at),
    };
    if let Some(step) = approval_step {
        prepend(&mut steps, step);
    }
    if let Some(step) = queue_step {
        prepend(&mut steps, step);
    }

    let rollback = fields.or_default("rollback", steps::read_all);
    check_rollback(fields.item, &rollback);
    Stage {
        id: identity.id,
        name: identity.name,
        at: at.clone(),
        common,
        release: fields.get("release").and_then(Item::boolean).unwrap_or(true),
        steps,
        rollback,
        outputs: fields.any(&["outputs", "exports"]).map(Item::variables).unwrap_or_default(),
        within: within.to_vec(),
    }
}

fn read_queue_step(item: Item) -> Option<Step> {
    let queue = waits::concurrency(item, "${{ pipeline.id }} ${{ stage.id }}", QueueScope::Stage)?;
    Some(Step::new("concurrency", "concurrency", item.at(), Action::Queue(queue)))
}

fn read_approval_step(item: Item) -> Option<Step> {
    let mut options = Options::default();
    let action = approval::step(item, &mut options)?;
    Some(Step { env: options.env, ..Step::new("approval", "approval", item.at(), action) })
}

/// Makes the steps of a stage that lists none.
fn deploy_steps(parts: Vec<Part>, at: &Location) -> Vec<Step> {
    Part::into_steps(parts, &Part::blank_entry("deploy", "deploy", at))
}

/// Puts a step first, and makes the steps that waited for nothing wait for it.
fn prepend(steps: &mut Vec<Step>, first: Step) {
    for after in steps.iter_mut().filter_map(|step| step.after.as_mut()) {
        for index in after.iter_mut() {
            *index += 1;
        }
        if after.is_empty() {
            after.push(0);
        }
    }
    steps.insert(0, first);
}

/// Refuses the steps that have no place in a rollback.
fn check_rollback(stage: Item, steps: &[Step]) {
    for step in all_of(steps).filter(|step| step.inner().is_empty()) {
        let refuse = |message, hint| stage.report(Diagnostic::error(Code::InvalidValue, &step.at, message).hint(hint));
        if step.action.is_check() {
            refuse("a rollback waits for no approval, policy, barrier or queue", "remove this step");
            continue;
        }
        match step.deploys() {
            Deploys::Whole | Deploys::WholeBesideLive | Deploys::Trial => refuse(
                "this step would deploy the failed release again",
                "use `k8sRollingRollbackStep`, or remove `rollback`: belay rolls back by itself",
            ),
            Deploys::Nothing | Deploys::Part => {}
        }
    }
}
