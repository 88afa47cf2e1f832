//! Steps: the things that a stage does, one after another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::item::Item;
use super::script::{Options, Script, script};
use super::{ApprovalStep, BuiltIn, Operation, approval, builtin};
use super::{FailureRule, Name, Variables, failure};
use crate::diagnostic::Location;
use crate::expr::{Condition, Template};
use crate::time::Period;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: String,
    pub name: String,
    /// Keys named `@` are left out of fingerprints.
    #[serde(rename = "@")]
    pub at: Location,
    #[serde(rename = "if")]
    pub condition: Option<Condition>,
    pub timeout: Option<Period>,
    pub on_failure: Vec<FailureRule>,
    pub env: Variables,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Run(Script),
    Approval(ApprovalStep),
    Policy(PolicyStep),
    BuiltIn(BuiltIn),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyStep {
    pub sets: Vec<String>,
    /// JSON to judge in place of the deployment.
    pub payload: Option<Template>,
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Run(_) => "run",
            Self::Approval(_) => "approval",
            Self::Policy(_) => "policy",
            Self::BuiltIn(_) => "built-in",
        }
    }

    /// Tells whether it only decides if the work may go on. Such a step changes nothing, takes no
    /// lock, is no part of a fingerprint, and is left out of a rollback.
    pub fn is_check(&self) -> bool {
        matches!(self, Self::Approval(_) | Self::Policy(_))
    }
}

impl Step {
    /// Lists every text in the step that may hold expressions, except its condition.
    pub fn templates(&self) -> Vec<&Template> {
        let own = match &self.action {
            Action::Run(script) => Some(&script.script),
            Action::Approval(approval) => approval.message.as_ref(),
            Action::Policy(policy) => policy.payload.as_ref(),
            Action::BuiltIn(step) => return self.env.values().chain(step.with.values().flatten()).collect(),
        };
        self.env.values().chain(own).collect()
    }

    pub fn built_in(&self) -> Option<&BuiltIn> {
        if let Action::BuiltIn(step) = &self.action { Some(step) } else { None }
    }

    pub fn may_change_things(&self) -> bool {
        !self.action.is_check() && self.built_in().is_none_or(|step| !step.uses.only_reads())
    }

    pub fn script(&self) -> Option<&str> {
        if let Action::Run(script) = &self.action { Some(script.script.source()) } else { None }
    }

    pub fn new(id: &str, name: &str, at: &Location, action: Action) -> Self {
        let (id, name, at) = (id.to_owned(), name.to_owned(), at.clone());
        Self { id, name, at, condition: None, timeout: None, on_failure: Vec::new(), env: Variables::new(), action }
    }
}

const OTHER_KINDS: [&str; 16] = [
    "build",
    "test",
    "agent",
    "iacm",
    "sto",
    "chaos",
    "idp",
    "background",
    "group",
    "parallel",
    "wait",
    "barrier",
    "queue",
    "clone",
    "run-test",
    "step",
];

pub(super) fn read_all(list: Item) -> Vec<Step> {
    let numbered = list.items().into_iter().zip(1..);
    let steps: Vec<Step> =
        numbered.filter_map(|(item, number)| read(item, &format!("step-{number}"))).flatten().collect();
    report_duplicates(list, "step id", steps.iter().map(|step| (&step.id, &step.at)));
    steps
}

pub(super) fn report_duplicates<'a>(list: Item, what: &str, ids: impl Iterator<Item = (&'a String, &'a Location)>) {
    let mut seen = BTreeSet::new();
    for (id, at) in ids.filter(|(id, _)| !seen.insert(*id)) {
        list.report(Name { text: id.clone(), at: at.clone() }.duplicate(what));
    }
}

fn read(item: Item, fallback_id: &str) -> Option<Vec<Step>> {
    if !item.is_map() {
        let action = Action::Run(script(item, None, BTreeMap::new())?);
        return Some(vec![Step::new(fallback_id, fallback_id, item.at(), action)]);
    }
    item.fields("a step", |fields| {
        let identity = fields.identity(fallback_id);
        let condition = condition(fields);
        let timeout = fields.get("timeout").and_then(Item::period);
        let on_failure = fields.or_default("on-failure", failure::read);
        fields.unsupported(
            &["strategy", "needs", "enforce", "delegate"],
            "remove it; steps run in order, on the daemon's machine",
        );
        let mut options = Options::default();
        let is_built_in = builtin::KEYS.iter().any(|key| item.peek(key).is_some());
        if is_built_in {
            fields.without_effect(&["env"])
        } else {
            options.read(fields)
        }
        if fields.unsupported(&OTHER_KINDS, "do this in a `run` step") {
            fields.ignore(&["with", "run"]);
            return None;
        }
        let step = |action| Step {
            condition: condition.clone(),
            timeout,
            on_failure: on_failure.clone(),
            ..Step::new(&identity.id, &identity.name, item.at(), action)
        };
        if is_built_in {
            return read_built_in(fields, step);
        }
        let action = if let Some(approval) = fields.present("approval") {
            Action::Approval(approval::step(approval)?)
        } else if let Some(policy) = fields.get("policy") {
            Action::Policy(read_policy(policy)?)
        } else {
            let run = fields.require("run")?;
            let source = match run.is_map() {
                false => run,
                true => run.fields("`run`", |fields| {
                    options.read(fields);
                    fields.require("script")
                })?,
            };
            Action::Run(script(source, options.shell, options.outputs)?)
        };
        Some(vec![Step { env: options.env, ..step(action) }])
    })
}

/// The first part of a strategy has the step's own id, and the others add to it what they do.
pub(super) fn read_built_in(fields: &mut Fields, step: impl Fn(Action) -> Step) -> Option<Vec<Step>> {
    let parts = builtin::read(fields)?;
    let steps = parts.into_iter().enumerate().map(|(position, part)| {
        let suffix = match part.uses {
            _ if position == 0 => "",
            Operation::CanaryDelete => "-delete",
            Operation::Swap => "-swap",
            _ => "-rollout",
        };
        let step = step(Action::BuiltIn(part));
        Step { id: format!("{}{suffix}", step.id), name: format!("{}{suffix}", step.name), ..step }
    });
    Some(steps.collect())
}

fn read_policy(item: Item) -> Option<PolicyStep> {
    item.fields("a policy step", |fields| {
        let payload = fields.get("payload").and_then(Item::template);
        let sets = fields.require("sets")?.each(|set| Some(super::unscoped(&set.name()?.text).to_owned()));
        Some(PolicyStep { sets, payload })
    })
}

/// Reads `if`, and `disabled: true` as a condition that never holds.
pub(super) fn condition(fields: &mut Fields) -> Option<Condition> {
    let condition = fields.any(&["if", "when"]).and_then(|item| match item.is_map() {
        true => item.fields("`when`", |fields| fields.require("condition")?.condition()),
        false => item.condition(),
    });
    match fields.get("disabled") {
        Some(item) if item.boolean() == Some(true) => Condition::parse("false", item.at().clone()).ok(),
        _ => condition,
    }
}
