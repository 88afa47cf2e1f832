//! Reads a list of steps.

use std::collections::BTreeSet;

use super::fields::Fields;
use super::item::Item;
use super::order::{self, Member};
use super::script::{self, Options};
use super::step::Group;
use super::{Action, Name, Operation, PolicyStep, Step, all_of, approval, builtin, failure, strategy, waits};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Condition;

const DEEPEST_GROUP: usize = 20;
const OTHER_KINDS: [&str; 3] = ["clone", "run-test", "change-advisor"];
const KINDS: [&str; 12] = [
    "run",
    "plugin",
    "background",
    "group",
    "parallel",
    "approval",
    "policy",
    "wait",
    "barrier",
    "queue",
    "verify",
    "email",
];

pub(super) fn read_all(list: Item) -> Vec<Step> {
    let (steps, unknown) = read_list(list, false);
    check_depth(list, &steps, 0);
    order::report_unknown(list, "step", unknown, all_of(&steps).map(|step| step.id.as_str()));
    steps
}

/// A run is stored as JSON, which can be read back only to a depth.
fn check_depth(list: Item, steps: &[Step], depth: usize) {
    for step in steps.iter().filter(|step| !step.inner().is_empty()) {
        if depth == DEEPEST_GROUP {
            let problem =
                Diagnostic::error(Code::Limit, &step.at, format!("groups are nested more than {DEEPEST_GROUP} deep"));
            return list.report(problem.hint("move some steps out"));
        }
        check_depth(list, step.inner(), depth + 1);
    }
}

/// Also returns the `needs` that name no step in the list.
fn read_list(list: Item, is_parallel: bool) -> (Vec<Step>, Vec<Name>) {
    let numbered = list.items().into_iter().zip(1..);
    let read = numbered.filter_map(|(item, number)| read(item, &format!("step-{number}"), is_parallel));
    let members = Vec::from_iter(read.flatten());
    report_duplicates(list, "step id", members.iter().map(|member| (&member.value.id, &member.value.at)));
    let (sorted, unknown) = order::sort(list, members, is_parallel);
    let steps = sorted.into_iter().enumerate().map(|(index, (step, after))| Step {
        after: Some(after).filter(|after| *after != Vec::from_iter(index.checked_sub(1))),
        ..step
    });
    (steps.collect(), unknown)
}

pub(super) fn report_duplicates<'a>(list: Item, what: &str, ids: impl Iterator<Item = (&'a String, &'a Location)>) {
    let mut seen = BTreeSet::new();
    for (id, at) in ids.filter(|(id, _)| !seen.insert(*id)) {
        list.report(Name { text: id.clone(), at: at.clone() }.duplicate(what));
    }
}

fn member(step: Step, needs: Option<Vec<Name>>, inner_needs: Vec<Name>) -> Member<Step> {
    let ids = all_of(std::slice::from_ref(&step)).map(|step| step.id.clone()).collect();
    Member { value: step, ids, needs, inner_needs }
}

/// A strategy gives several steps.
fn read(item: Item, fallback_id: &str, is_parallel: bool) -> Option<Vec<Member<Step>>> {
    if !item.is_map() {
        let action = Action::Run(Options::default().script(item)?);
        return Some(vec![member(Step::new(fallback_id, fallback_id, item.at(), action), None, Vec::new())]);
    }
    item.fields("a step", |fields| {
        let identity = fields.identity(fallback_id);
        let (needs, mut inner_needs) = (order::needs(fields), Vec::new());
        let mut step = Step {
            condition: condition(fields),
            timeout: fields.get("timeout").and_then(Item::period),
            on_failure: fields.or_default("on-failure", failure::read),
            strategy: fields.get("strategy").and_then(strategy::read).map(Box::new),
            ..Step::new(&identity.id, &identity.name, item.at(), Action::Barrier(String::new()))
        };
        let delegate = super::runtime::delegate(fields);
        fields.unsupported(&["enforce"], "put a `policy` step after this one");
        let mut options = Options::default();
        let actions = read_actions(fields, &mut options, &mut inner_needs)?;
        step.env = options.env;
        let mut parts = parts(&step, actions);
        parts.iter_mut().for_each(|part| part.hand_to(&delegate));
        // The parts of a strategy stay in order, and are repeated together.
        if parts.len() > 1 && (is_parallel || step.strategy.is_some() || needs.is_some()) {
            parts.iter_mut().for_each(|part| (part.strategy, part.condition) = (None, None));
            let action = Action::Group(Group { steps: parts, pace: Default::default() });
            parts = vec![Step { action, timeout: None, on_failure: Vec::new(), ..step }];
        }
        Some(parts.into_iter().map(|part| member(part, needs.clone(), inner_needs.clone())).collect())
    })
}

fn read_actions(fields: &mut Fields, options: &mut Options, needs: &mut Vec<Name>) -> Option<Vec<Action>> {
    let item = fields.item;
    if builtin::KEYS.iter().any(|key| item.peek(key).is_some()) {
        fields.without_effect(&["env"]);
        return builtin::read(fields);
    }
    options.read(fields);
    if fields.unsupported(&OTHER_KINDS, "do this in a `run` step") {
        fields.ignore(&["with", "run"]);
        return None;
    }
    let mut bodies = Vec::from_iter(KINDS.into_iter().filter_map(|kind| Some((kind, fields.present(kind)?))));
    if let [(first, _), (second, body), ..] = bodies[..] {
        return body.invalid(format!("this step has both `{first}` and `{second}`"), "make a step of each");
    }
    let (kind, body) = bodies.pop().or_else(|| Some(("run", fields.require("run")?)))?;
    Some(vec![match kind {
        "run" => Action::Run(script::read(body, options)?),
        "plugin" => Action::Run(script::read_plugin(body, options)?),
        "background" => Action::Background(script::read(body, options)?),
        "approval" => approval::step(body, options)?,
        "policy" => read_policy(body)?,
        "wait" => waits::wait(body)?,
        "verify" => super::verify::read(body)?,
        "email" => super::email::read(body)?,
        "barrier" => waits::barrier(body)?,
        "queue" => waits::queue(body)?,
        _ => body.fields("a group of steps", |fields| {
            let (pace, list) = (strategy::pace(fields), fields.require("steps")?);
            if list.items().is_empty() {
                list.invalid::<()>("this group has no steps", "add one, or remove the group");
            }
            let (mut steps, unknown) = read_list(list, kind == "parallel");
            let delegate = super::runtime::delegate(fields);
            steps.iter_mut().for_each(|step| step.hand_to(&delegate));
            *needs = unknown;
            Some(Action::Group(Group { steps, pace }))
        })?,
    }])
}

/// The first part of a strategy has the step's own id, and the others add to it what they do.
pub(super) fn parts(step: &Step, actions: Vec<Action>) -> Vec<Step> {
    let parts = actions.into_iter().enumerate().map(|(position, action)| {
        let suffix = match &action {
            Action::BuiltIn(part) if position > 0 => match part.uses {
                Operation::CanaryDelete => "-delete",
                Operation::Swap => "-swap",
                _ => "-rollout",
            },
            _ => "",
        };
        Step { id: format!("{}{suffix}", step.id), name: format!("{}{suffix}", step.name), action, ..step.clone() }
    });
    parts.collect()
}

pub(super) fn read_policy(item: Item) -> Option<Action> {
    item.fields("a policy step", |fields| {
        fields.ignore(&["type", "timeout"]);
        let payload = fields.get("payload").and_then(Item::template);
        let sets = fields.any(&["sets", "policySets", "name"]).or_else(|| fields.require("sets"))?;
        let sets = sets.each(|set| Some(super::unscoped(&set.name()?.text).to_owned()));
        Some(Action::Policy(PolicyStep { sets, payload }))
    })
}

/// Reads `if`, and `disabled: true` as a condition that never holds.
pub(super) fn condition(fields: &mut Fields) -> Option<Condition> {
    let condition = fields.get("if").and_then(Item::condition);
    match fields.get("disabled") {
        Some(item) if item.boolean() == Some(true) => Condition::parse("false", item.at().clone()).ok(),
        _ => condition,
    }
}
