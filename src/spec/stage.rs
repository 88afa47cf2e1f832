//! Stages: steps that run once for each target.

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::item::Item;
use super::{Action, BuiltIn, Operation, approval};
use super::{FailureRule, Inputs, Step, Variables, failure, inputs, step};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::expr::Condition;
use crate::time::Period;

/// What a stage does. Its targets are the pipeline's business, and not part of any fingerprint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub id: String,
    pub name: String,
    #[serde(rename = "@")]
    pub at: Location,
    #[serde(flatten)]
    pub common: Common,
    /// False for a stage that takes its target's lock without deploying to it.
    pub release: bool,
    pub steps: Vec<Step>,
    pub rollback: Vec<Step>,
}

impl Stage {
    pub fn has_generated_id(&self) -> bool {
        self.id.strip_prefix("stage-").is_some_and(|number| number.parse::<u32>().is_ok())
    }

    /// Tells whether any of its steps may change a target.
    pub fn deploys(&self) -> bool {
        self.release && self.steps.iter().any(Step::may_change_things)
    }

    /// Tells whether a built-in step of it may change a cluster.
    pub fn manages_cluster(&self) -> bool {
        self.release && self.steps.iter().filter_map(Step::built_in).any(|step| !step.uses.only_reads())
    }

    /// Makes a stage of one built-in step, for what belay does of its own accord.
    pub fn implied(name: &str, operation: Operation) -> Self {
        let at = Location::default();
        let steps = vec![Step::new(name, name, &at, Action::BuiltIn(BuiltIn::new(operation)))];
        let (id, name) = (name.to_owned(), name.to_owned());
        Self { id, name, at, common: Common::default(), release: true, steps, rollback: Vec::new() }
    }
}

/// The keys that pipelines and stages share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Common {
    #[serde(rename = "if")]
    pub condition: Option<Condition>,
    pub timeout: Option<Period>,
    pub on_failure: Vec<FailureRule>,
    pub inputs: Inputs,
    pub env: Variables,
}

pub(super) fn common(fields: &mut Fields) -> Common {
    fields.without_effect(&[
        "platform",
        "cache",
        "volumes",
        "workspace",
        "shared-paths",
        "build-intelligence",
        "runs-on",
    ]);
    fields.unsupported(&["delegate", "concurrency"], "remove it");
    if let Some(runtime) = fields.get("runtime") {
        let is_shell = runtime.is("shell")
            || runtime.peek("shell").is_some()
            || runtime.peek("type").is_some_and(|kind| kind.is("shell"));
        if !is_shell {
            runtime.unsupported::<()>("this runtime", "write `runtime: shell`; scripts run on the daemon's machine");
        }
    }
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
        condition: step::condition(fields),
        timeout: fields.get("timeout").and_then(Item::period),
        on_failure: fields.or_default("on-failure", failure::read),
        inputs: fields.or_default("inputs", inputs::read),
        env,
    }
}

pub(super) fn read_fields(fields: &mut Fields, fallback_id: &str) -> Stage {
    let identity = fields.identity(fallback_id);
    let common = common(fields);
    fields.unsupported(
        &["strategy", "needs", "exports", "outputs", "services"],
        "remove it; stages run in order, once for each target",
    );
    let other_kind =
        fields.unsupported(&["group", "parallel", "chain", "dynamic", "stage"], "write a stage with `steps`");
    let approval = fields.present("approval");
    let steps = fields.get("steps");
    let at = fields.item.at();
    let deploy = |action| Step::new("deploy", "deploy", at, action);
    let implied = match steps {
        None if fields.item.peek("template").is_some() => step::read_built_in(fields, deploy).unwrap_or_default(),
        None if !other_kind && approval.is_none() => vec![deploy(Action::BuiltIn(BuiltIn::new(Operation::Deploy)))],
        _ => Vec::new(),
    };
    if let Some(empty) = steps.filter(|steps| steps.items().is_empty()) {
        empty.invalid::<()>("this stage has no steps", "add one, such as `- run: ./deploy.sh`");
    }
    let approval = approval
        .and_then(|item| Some(Step::new("approval", "approval", item.at(), Action::Approval(approval::step(item)?))));
    let rollback = fields.or_default("rollback", step::read_all);
    for check in rollback.iter().filter(|step| step.action.is_check()) {
        fields.item.report(
            Diagnostic::error(Code::InvalidValue, &check.at, "a rollback waits for no approval or policy")
                .hint("remove this step"),
        );
    }
    let redeploys = |step: &&Step| step.built_in().is_some_and(|step| step.uses.deploys_all() || step.uses.is_canary());
    for step in rollback.iter().filter(redeploys) {
        let problem =
            Diagnostic::error(Code::InvalidValue, &step.at, "this step would deploy the failed release again");
        fields
            .item
            .report(problem.hint("use `k8sRollingRollbackStep`, or remove `rollback`: belay rolls back by itself"));
    }
    Stage {
        id: identity.id,
        name: identity.name,
        at: fields.item.at().clone(),
        common,
        release: fields.get("release").and_then(Item::boolean).unwrap_or(true),
        steps: approval.into_iter().chain(steps.map_or(implied, step::read_all)).collect(),
        rollback,
    }
}
