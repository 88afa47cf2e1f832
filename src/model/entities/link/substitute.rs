//! Replaces the names in expressions throughout a part of a pipeline.
//!
//! A name is handled as its parts: `inputs.region` is `["inputs", "region"]`.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::limits::MAX_SIZE;
use super::tree::each_stage;
use crate::base::expr::{Replacement, Value as Json, quote, rewrite, sole_name};
use crate::base::yaml::{Node, Value};
use crate::model::entities::Problems;
use crate::model::entities::read::item::{Item, same_key};

/// The keys whose text is one expression, with or without its braces.
const CONDITION_KEYS: [&str; 6] = ["if", "condition", "assertion", "approve", "reject", "expression"];
/// The keys below which all keys are the user's own.
const DATA_KEYS: [&str; 5] = ["env", "variables", "headers", "body", "matrix"];
const MAX_TEXT_LENGTH: usize = 4 << 20;

/// What to put in place of a name.
pub(super) enum Found<'a> {
    Node(&'a Node),
    /// Another name, as source text.
    Name(String),
}

/// How many of a name's leading parts to replace, and with what. `None` leaves the name as it is.
pub(super) type Answer<'a> = Option<(usize, Found<'a>)>;

/// Looks up a name.
pub(super) type Lookup<'a> = &'a dyn Fn(&[&str]) -> Answer<'a>;

pub(super) fn json(node: &Node) -> Json {
    Item::new(node, &Problems::default()).json()
}

/// Replaces the names that `lookup` knows. A value that is only a name is replaced whole, so it may become a list or a
/// map.
pub(super) fn substitute(node: &mut Node, lookup: Lookup) {
    // A few names can stand for a lot, so what is put in is counted. Past the limit, names are left for the pipeline's
    // reader to refuse.
    let room = Cell::new(MAX_SIZE / 4);
    let limited = |name: &[&str]| {
        let (length, found) = lookup(name)?;
        if let Found::Node(node) = found {
            room.set(room.get().checked_sub(node.weight())?);
        }
        Some((length, found))
    };
    visit(node, Context::Setting, &limited);
}

/// What a node is the value of.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    /// One of the [`CONDITION_KEYS`].
    Condition,
    /// One of the [`DATA_KEYS`].
    DataRoot,
    /// Any other key that belay defines.
    Setting,
    /// A key of the user's own. A variable named `if` is no condition.
    Data,
}

impl Context {
    fn of_value(self, key: &str) -> Self {
        if matches!(self, Self::DataRoot | Self::Data) {
            Self::Data
        } else if DATA_KEYS.contains(&key) {
            Self::DataRoot
        } else if CONDITION_KEYS.iter().any(|known| same_key(known, key)) {
            Self::Condition
        } else {
            Self::Setting
        }
    }

    fn of_item(self) -> Self {
        if self == Self::Data { Self::Data } else { Self::Setting }
    }
}

fn visit<'a>(node: &mut Node, context: Context, lookup: &dyn Fn(&[&str]) -> Answer<'a>) {
    match &mut node.value {
        Value::Null => {}
        Value::Scalar { .. } => visit_scalar(node, context, lookup),
        Value::List(items) => {
            for mut item in std::mem::take(items) {
                let was_text = item.text().is_some();
                visit(&mut item, context.of_item(), lookup);
                // A name that stands for a list is spliced in.
                if was_text && item.is_list() {
                    items.extend_from_slice(item.items());
                } else {
                    items.push(item);
                }
            }
        }
        Value::Map(_) => visit_map(node, context, lookup),
    }
}

fn visit_scalar<'a>(node: &mut Node, context: Context, lookup: &dyn Fn(&[&str]) -> Answer<'a>) {
    let Value::Scalar { text, plain, .. } = &mut node.value else { return };
    let is_condition = context == Context::Condition;
    if !is_condition {
        if !text.contains(['$', '<']) {
            return;
        }
        if let Some(whole) = whole_replacement(text, lookup) {
            node.clone_from(whole);
            return;
        }
    }
    let rewritten = rewrite(text, is_condition, &|name| match lookup(name)? {
        (length, Found::Node(node)) => Some((length, Replacement::Value(json(node)))),
        (length, Found::Name(name)) => Some((length, Replacement::Name(name))),
    });
    if rewritten != *text && rewritten.len() <= MAX_TEXT_LENGTH {
        *text = rewritten;
        *plain = false;
    }
}

/// Returns the node that `text` stands for, if the text is one name and nothing else.
fn whole_replacement<'a>(text: &str, lookup: &dyn Fn(&[&str]) -> Answer<'a>) -> Option<&'a Node> {
    let name = sole_name(text)?;
    match lookup(&name)? {
        (length, Found::Node(node)) if length == name.len() => Some(node),
        _ => None,
    }
}

fn visit_map<'a>(node: &mut Node, context: Context, lookup: &dyn Fn(&[&str]) -> Answer<'a>) {
    let own_loop = match node.get("strategy") {
        Some(strategy) if context != Context::Data && strategy.is_map() => Some(strategy.clone()),
        _ => None,
    };
    let inside_loop = |name: &[&str]| match &own_loop {
        Some(strategy) if is_defined_by(strategy, name) => None,
        _ => lookup(name),
    };
    for pair in node.pairs_mut() {
        // A loop's values are worked out outside the loop. The condition of a `while` is inside it.
        let is_outside_loop = pair.key == "strategy" && !pair.value.has(&["while"]);
        let lookup = if is_outside_loop { lookup } else { &inside_loop };
        visit(&mut pair.value, context.of_value(&pair.key), lookup);
    }
}

/// Tells whether a loop gives a name a value of its own, which hides that of any loop around it.
fn is_defined_by(strategy: &Node, name: &[&str]) -> bool {
    match loop_name(name) {
        Some((_, ["matrix", axis, ..])) => strategy.get("matrix").is_some_and(|axes| axes.has(&[axis])),
        Some(_) => true,
        None => false,
    }
}

/// Returns how many leading parts a loop's name can do without, and the name without them.
///
/// For example, `stage.matrix.region` is `matrix.region`.
pub(super) fn loop_name<'a>(name: &'a [&'a str]) -> Option<(usize, &'a [&'a str])> {
    match name {
        ["stage" | "step" | "strategy", "matrix", ..] => Some((1, &name[1..])),
        ["matrix" | "strategy", ..] => Some((0, name)),
        _ => None,
    }
}

/// A name that starts with `stages.ID` or `pipeline.stages.ID`.
pub(super) struct StageReference<'a> {
    /// The number of parts up to and including the id.
    pub length: usize,
    pub id: &'a str,
    pub rest: &'a [&'a str],
}

impl<'a> StageReference<'a> {
    pub fn parse(name: &'a [&'a str]) -> Option<Self> {
        match name {
            ["stages", id, rest @ ..] => Some(Self { length: 2, id, rest }),
            ["pipeline", "stages", id, rest @ ..] => Some(Self { length: 3, id, rest }),
            _ => None,
        }
    }
}

/// Gives the stages in a copied group ids and names of their own, and updates their references to each other.
pub(super) fn rename_stages(group: &mut Node, new_id: impl Fn(&str) -> String, new_name: impl Fn(&str) -> String) {
    let mut new_ids = BTreeMap::new();
    each_stage(group, &mut |stage| {
        let Some(old_id) = stage.id().map(str::to_owned) else { return };
        let id = new_id(&old_id);
        let name = new_name(stage.text_at(&["name"]).unwrap_or(&old_id));
        stage.set("name", stage.with_text(name));
        stage.set("id", stage.with_text(&id));
        new_ids.insert(old_id, id);
    });
    each_stage(group, &mut |stage| {
        for need in stage.items_of("needs") {
            if let Some(id) = need.text().and_then(|old_id| new_ids.get(old_id)) {
                *need = need.with_text(id);
            }
        }
    });
    substitute(group, &|name| {
        let stage = StageReference::parse(name)?;
        let id = new_ids.get(stage.id)?;
        Some((stage.length, Found::Name(format!("stages[{}]", quote(id)))))
    });
}
