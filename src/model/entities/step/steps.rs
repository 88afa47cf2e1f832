//! Reads a list of steps.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::action::Group;
use super::script::Options;
use super::{approval, builtin, failure, strategy, waits};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Condition;
use crate::model::entities::pipeline::order::{self, Member};
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Action, Name, PolicyStep, Step, all_of};
use crate::model::step_kind::{self, StepKey};

const DEEPEST_GROUP: usize = 20;
const OTHER_KINDS: [&str; 3] = ["clone", "run-test", "change-advisor"];
/// The key that a step without any has, as in `- ./deploy.sh`.
const RUN: &str = "run";
/// The keys of the steps that only steer a run.
const STEERING_KEYS: [&str; 7] = ["group", "parallel", "approval", "policy", "wait", "barrier", "queue"];
/// Where those steps, and `email`, are listed among the kinds.
pub(crate) const STEERING_RANK: u32 = 40;
pub(crate) const EMAIL_RANK: u32 = 60;

/// One of the steps that a single entry in a file stands for. A strategy has several.
pub struct Part {
    /// What is added to the entry's id and name, as `-swap`. The first part has the entry's own.
    pub suffix: &'static str,
    pub action: Action,
}

impl Part {
    pub fn whole(action: Action) -> Self {
        Self { suffix: "", action }
    }

    /// Makes a step of each part, with everything but its action from `entry`.
    pub fn into_steps(parts: Vec<Self>, entry: &Step) -> Vec<Step> {
        let mut steps = Vec::new();
        for (position, Self { suffix, action }) in parts.into_iter().enumerate() {
            let suffix = if position == 0 { "" } else { suffix };
            let id = format!("{}{suffix}", entry.id);
            let name = format!("{}{suffix}", entry.name);
            steps.push(Step { id, name, action, ..entry.clone() });
        }
        steps
    }
}

fn keys_of_kinds() -> impl Iterator<Item = (u32, &'static StepKey)> {
    step_kind::registered().iter().flat_map(|kind| kind.keys.iter().map(|key| (kind.rank, key)))
}

/// Lists the keys that say what a step does, in the order in which messages name them.
fn action_keys() -> &'static [&'static str] {
    static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let mut ranked = vec![(EMAIL_RANK, "email")];
        ranked.extend(STEERING_KEYS.map(|key| (STEERING_RANK, key)));
        ranked.extend(keys_of_kinds().map(|(rank, own)| (rank, own.key)));
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, key)| key).collect()
    });
    &KEYS
}

pub(crate) fn read_all(list: Item) -> Vec<Step> {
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

pub(crate) fn report_duplicates<'a>(list: Item, what: &str, ids: impl Iterator<Item = (&'a String, &'a Location)>) {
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
        let action = read_body(RUN, item, &mut Options::default(), &mut Vec::new())?;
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
        let delegate = crate::model::entities::pipeline::runtime::delegate(fields);
        fields.unsupported(&["enforce"], "put a `policy` step after this one");
        let mut options = Options::default();
        let actions = read_actions(fields, &mut options, &mut inner_needs)?;
        step.env = options.env;
        let mut parts = Part::into_steps(actions, &step);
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

fn read_actions(fields: &mut Fields, options: &mut Options, needs: &mut Vec<Name>) -> Option<Vec<Part>> {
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
    let mut bodies = Vec::from_iter(action_keys().iter().filter_map(|key| Some((*key, fields.present(key)?))));
    if let [(first, _), (second, body), ..] = bodies[..] {
        return body.invalid(format!("this step has both `{first}` and `{second}`"), "make a step of each");
    }
    let (key, body) = bodies.pop().or_else(|| Some((RUN, fields.require(RUN)?)))?;
    Some(vec![Part::whole(read_body(key, body, options, needs)?)])
}

/// Reads the value of one of [`action_keys`]. A group leaves in `needs` those that name no step inside it.
fn read_body(key: &str, body: Item, options: &mut Options, needs: &mut Vec<Name>) -> Option<Action> {
    match key {
        "approval" => approval::step(body, options),
        "policy" => read_policy(body),
        "wait" => waits::wait(body),
        "email" => super::email::read(body),
        "barrier" => waits::barrier(body),
        "queue" => waits::queue(body),
        "group" | "parallel" => body.fields("a group of steps", |fields| {
            let pace = strategy::pace(fields);
            let list = fields.require("steps")?;
            if list.items().is_empty() {
                list.invalid::<()>("this group has no steps", "add one, or remove the group");
            }
            let (mut steps, unknown) = read_list(list, key == "parallel");
            let delegate = crate::model::entities::pipeline::runtime::delegate(fields);
            for step in &mut steps {
                step.hand_to(&delegate);
            }
            *needs = unknown;
            Some(Action::Group(Group { steps, pace }))
        }),
        _ => {
            let (_, own) = keys_of_kinds().find(|(_, own)| own.key == key)?;
            (own.read)(body, options).map(Action::Execute)
        }
    }
}

pub(crate) fn read_policy(item: Item) -> Option<Action> {
    item.fields("a policy step", |fields| {
        fields.ignore(&["type", "timeout"]);
        let payload = fields.get("payload").and_then(Item::template);
        let sets = fields.any(&["sets", "policySets", "name"]).or_else(|| fields.require("sets"))?;
        let sets = sets.each(|set| Some(crate::model::entities::unscoped(&set.name()?.text).to_owned()));
        Some(Action::Policy(PolicyStep { sets, payload }))
    })
}

/// Reads `if`, and `disabled: true` as a condition that never holds.
pub(crate) fn condition(fields: &mut Fields) -> Option<Condition> {
    let condition = fields.get("if").and_then(Item::condition);
    match fields.get("disabled") {
        Some(item) if item.boolean() == Some(true) => Condition::parse("false", item.at().clone()).ok(),
        _ => condition,
    }
}
