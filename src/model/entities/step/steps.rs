//! Reads a list of steps.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::action::Group;
use super::script::Options;
use super::{approval, builtin, email, failure, previous_step, strategy, waits};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Condition;
use crate::model::entities::pipeline::order::{self, Member};
use crate::model::entities::pipeline::runtime;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::unscoped;
use crate::model::entities::{Action, Name, Pace, PolicyStep, Step, all_of};
use crate::model::step_kind::{self, StepKey};

const DEEPEST_GROUP: usize = 20;
/// Harness's kinds of step that belay lacks.
const UNSUPPORTED_KEYS: [&str; 3] = ["clone", "run-test", "change-advisor"];
/// The key that is implied for a step that is only text, as in `- ./deploy.sh`.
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

    /// Makes an entry for [`Self::into_steps`]. Its action is a placeholder, which each part replaces.
    pub(crate) fn blank_entry(id: &str, name: &str, at: &Location) -> Step {
        Step::new(id, name, at, Action::Barrier(String::new()))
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

/// Lists the keys that the registered kinds bring, each with its kind's rank.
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

/// Reads a stage's `steps` or `rollback`.
pub(crate) fn read_all(list: Item) -> Vec<Step> {
    let StepList { steps, unknown_needs } = read_list(list, Order::Sequential);
    check_depth(list, &steps, 0);
    order::report_unknown(list, "step", unknown_needs, all_of(&steps).map(|step| step.id.as_str()));
    steps
}

/// Refuses groups that are nested too deep. A run is stored as JSON, which can be read back only to a certain depth.
fn check_depth(list: Item, steps: &[Step], depth: usize) {
    for group in steps.iter().filter(|step| !step.inner().is_empty()) {
        if depth == DEEPEST_GROUP {
            let message = format!("groups are nested more than {DEEPEST_GROUP} deep");
            list.report(Diagnostic::error(Code::Limit, &group.at, message).hint("move some steps out"));
            return;
        }
        check_depth(list, group.inner(), depth + 1);
    }
}

/// What the steps of a list wait for when they have no `needs`.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    Sequential,
    Parallel,
}

struct StepList {
    /// Each step comes after those that it waits for.
    steps: Vec<Step>,
    /// The `needs` that name no step of this list. They may name a step of a list around it.
    unknown_needs: Vec<Name>,
}

fn read_list(list: Item, order: Order) -> StepList {
    let mut members = Vec::new();
    for (index, item) in list.items().into_iter().enumerate() {
        if let Some(of_entry) = read_entry(item, &format!("step-{}", index + 1), order) {
            members.extend(of_entry);
        }
    }
    report_duplicates(list, "step id", members.iter().map(|member| (&member.value.id, &member.value.at)));

    let (sorted, unknown_needs) = order::sort(list, members, order == Order::Parallel);
    let mut steps = Vec::with_capacity(sorted.len());
    for (index, (mut step, after)) in sorted.into_iter().enumerate() {
        step.after = if after == previous_step(index) { None } else { Some(after) };
        steps.push(step);
    }
    StepList { steps, unknown_needs }
}

/// Reports each id that is the same as an earlier one.
pub(crate) fn report_duplicates<'a>(list: Item, what: &str, ids: impl Iterator<Item = (&'a String, &'a Location)>) {
    let mut seen = BTreeSet::new();
    for (id, at) in ids {
        if !seen.insert(id) {
            list.report(Name { text: id.clone(), at: at.clone() }.duplicate(what));
        }
    }
}

fn member(step: Step, needs: Option<Vec<Name>>, inner_needs: Vec<Name>) -> Member<Step> {
    let ids = all_of(std::slice::from_ref(&step)).map(|step| step.id.clone()).collect();
    Member { value: step, ids, needs, inner_needs }
}

/// Reads one entry of a list. An entry that uses a deployment strategy gives several steps.
fn read_entry(item: Item, fallback_id: &str, order: Order) -> Option<Vec<Member<Step>>> {
    if !item.is_map() {
        let action = read_body(RUN, item, &mut Options::default(), &mut Vec::new())?;
        let step = Step::new(fallback_id, fallback_id, item.at(), action);
        return Some(vec![member(step, None, Vec::new())]);
    }
    item.fields("a step", |fields| {
        let identity = fields.identity(fallback_id);
        let needs = order::needs(fields);
        let mut entry = Step {
            condition: condition(fields),
            timeout: fields.get("timeout").and_then(Item::period),
            on_failure: fields.or_default("on-failure", failure::read),
            strategy: fields.get("strategy").and_then(strategy::read).map(Box::new),
            ..Part::blank_entry(&identity.id, &identity.name, item.at())
        };
        let delegate = runtime::delegate(fields);
        fields.unsupported(&["enforce"], "put a `policy` step after this one");

        let mut options = Options::default();
        let mut inner_needs = Vec::new();
        let parts = read_parts(fields, &mut options, &mut inner_needs)?;
        entry.env = options.env;
        let mut steps = Part::into_steps(parts, &entry);
        for step in &mut steps {
            step.inherit_delegate(&delegate);
        }

        // The parts of a deployment strategy must stay in order, and be repeated together.
        let could_come_apart = order == Order::Parallel || entry.strategy.is_some() || needs.is_some();
        if steps.len() > 1 && could_come_apart {
            steps = vec![group_parts(steps, entry)];
        }
        Some(steps.into_iter().map(|step| member(step, needs.clone(), inner_needs.clone())).collect())
    })
}

/// Puts an entry's steps in a group. The group has the loop and the condition, and each step keeps its timeout and its
/// `on-failure` rules.
fn group_parts(mut steps: Vec<Step>, entry: Step) -> Step {
    for step in &mut steps {
        step.strategy = None;
        step.condition = None;
    }
    let action = Action::Group(Group { steps, pace: Pace::default() });
    Step { action, timeout: None, on_failure: Vec::new(), ..entry }
}

/// Reads what an entry does: a built-in template, or exactly one of [`action_keys`].
fn read_parts(fields: &mut Fields, options: &mut Options, inner_needs: &mut Vec<Name>) -> Option<Vec<Part>> {
    if builtin::KEYS.iter().any(|key| fields.item.peek(key).is_some()) {
        fields.without_effect(&["env"]);
        return builtin::read(fields);
    }
    options.read(fields);
    if fields.unsupported(&UNSUPPORTED_KEYS, "do this in a `run` step") {
        fields.ignore(&["with", "run"]);
        return None;
    }
    let (key, body) = match fields.all_present(action_keys())[..] {
        [] => (RUN, fields.require(RUN)?),
        [only] => only,
        [(first, _), (second, body), ..] => {
            return body.invalid(format!("this step has both `{first}` and `{second}`"), "make a step of each");
        }
    };
    let action = read_body(key, body, options, inner_needs)?;
    Some(vec![Part::whole(action)])
}

/// Reads the value of one of [`action_keys`]. A group leaves in `inner_needs` the `needs` that name no step inside it.
fn read_body(key: &str, body: Item, options: &mut Options, inner_needs: &mut Vec<Name>) -> Option<Action> {
    match key {
        "approval" => approval::step(body, options),
        "policy" => read_policy(body),
        "wait" => waits::wait(body),
        "email" => email::read(body),
        "barrier" => waits::barrier(body),
        "queue" => waits::queue(body),
        "group" => read_group(body, Order::Sequential, inner_needs),
        "parallel" => read_group(body, Order::Parallel, inner_needs),
        _ => {
            let (_, of_kind) = keys_of_kinds().find(|(_, of_kind)| of_kind.key == key)?;
            (of_kind.read)(body, options).map(Action::Execute)
        }
    }
}

fn read_group(body: Item, order: Order, inner_needs: &mut Vec<Name>) -> Option<Action> {
    body.fields("a group of steps", |fields| {
        let pace = strategy::pace(fields);
        let list = fields.require("steps")?;
        if list.items().is_empty() {
            list.reject("this group has no steps", "add one, or remove the group");
        }
        let StepList { mut steps, unknown_needs } = read_list(list, order);
        let delegate = runtime::delegate(fields);
        for step in &mut steps {
            step.inherit_delegate(&delegate);
        }
        *inner_needs = unknown_needs;
        Some(Action::Group(Group { steps, pace }))
    })
}

pub(crate) fn read_policy(item: Item) -> Option<Action> {
    item.fields("a policy step", |fields| {
        fields.ignore(&["type", "timeout"]);
        let payload = fields.get("payload").and_then(Item::template);
        let sets = fields.require_any(&["sets", "policySets", "name"])?;
        let sets = sets.each(|set| Some(unscoped(&set.name()?.text).to_owned()));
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
