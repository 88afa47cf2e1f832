//! Replaces names throughout a part of a pipeline.

use std::collections::BTreeMap;

use super::each_stage;
use crate::base::expr::{Replacement, Value as Json, quote, rewrite, sole_name};
use crate::base::yaml::{Node, Value};
use crate::model::entities::Problems;
use crate::model::entities::item::{Item, same_key};

/// The keys whose text is one expression, with or without its braces.
const CONDITIONS: [&str; 6] = ["if", "condition", "assertion", "approve", "reject", "expression"];
/// The keys below which names are the user's own.
const DATA: [&str; 5] = ["env", "variables", "headers", "body", "matrix"];
const LONGEST_TEXT: usize = 4 << 20;

pub(super) enum Found<'a> {
    Node(&'a Node),
    Name(String),
}

/// Takes a name, and returns how many of its parts it replaces, and with what.
pub(super) type Lookup<'a> = &'a dyn Fn(&[&str]) -> Answer<'a>;
type Answer<'a> = Option<(usize, Found<'a>)>;

pub(super) fn json(node: &Node) -> Json {
    Item::new(node, &Problems::default()).json()
}

/// A value that is just one of the names is replaced whole, so it may become a list or a map.
pub(super) fn substitute(node: &mut Node, lookup: Lookup) {
    // A few names can stand for much, so what is put in is counted, and the rest is left for the reader to refuse.
    let room = std::cell::Cell::new(super::HEAVIEST / 4);
    let counted = |name: &[&str]| {
        let found = lookup(name)?;
        let weight = if let Found::Node(node) = found.1 { node.weight() } else { 0 };
        room.set(room.get().checked_sub(weight)?);
        Some(found)
    };
    visit(node, Some(""), &counted);
}

/// `key` is `None` inside data.
fn visit<'a>(node: &mut Node, key: Option<&str>, lookup: &dyn Fn(&[&str]) -> Answer<'a>) {
    let is_condition = key.is_some_and(|key| CONDITIONS.iter().any(|known| same_key(known, key)));
    let own_loop = key.and(node.get("strategy")).filter(|strategy| strategy.is_map()).cloned();
    match &mut node.value {
        Value::Null => {}
        Value::Scalar { text, .. } if !is_condition && !text.contains(['$', '<']) => {}
        Value::Scalar { text, plain, .. } => {
            let whole = sole_name(text)
                .filter(|_| !is_condition)
                .and_then(|name| lookup(&name).filter(|(used, _)| *used == name.len()));
            if let Some((_, Found::Node(found))) = whole {
                return node.clone_from(found);
            }
            let new = rewrite(text, is_condition, &|name| {
                lookup(name).map(|(used, found)| match found {
                    Found::Node(node) => (used, Replacement::Value(json(node))),
                    Found::Name(name) => (used, Replacement::Name(name)),
                })
            });
            if new != *text && new.len() <= LONGEST_TEXT {
                (*text, *plain) = (new, false);
            }
        }
        Value::List(items) => {
            for mut item in std::mem::take(items) {
                let was_text = item.text().is_some();
                visit(&mut item, key.map(|_| ""), lookup);
                if was_text && item.is_list() { items.extend_from_slice(item.items()) } else { items.push(item) }
            }
        }
        Value::Map(pairs) => {
            // A loop of its own gives these names other values.
            let is_shadowed = |name: &[&str]| match (&own_loop, loop_name(name)) {
                (Some(own), Some((_, ["matrix", axis, ..]))) => own.get("matrix").is_some_and(|axes| axes.has(&[axis])),
                (Some(_), Some(_)) => true,
                _ => false,
            };
            let unshadowed = |name: &[&str]| if is_shadowed(name) { None } else { lookup(name) };
            for pair in pairs {
                let inner = key.filter(|key| !DATA.contains(key)).map(|_| pair.key.as_str());
                let is_loop = pair.key == "strategy" && !pair.value.has(&["while"]);
                visit(&mut pair.value, inner, if is_loop { lookup } else { &unshadowed });
            }
        }
    }
}

/// Returns a loop's name in its shortest spelling, and how many parts that leaves out.
pub(super) fn loop_name<'a>(name: &'a [&'a str]) -> Option<(usize, &'a [&'a str])> {
    match name {
        ["stage" | "step" | "strategy", "matrix", ..] => Some((1, &name[1..])),
        ["matrix" | "strategy", ..] => Some((0, name)),
        _ => None,
    }
}

/// Splits a name that starts with `stages.ID` into the number of those parts, the id and the rest.
pub(super) fn stage_name<'a>(name: &'a [&'a str]) -> Option<(usize, &'a str, &'a [&'a str])> {
    match name {
        ["stages", id, rest @ ..] => Some((2, id, rest)),
        ["pipeline", "stages", id, rest @ ..] => Some((3, id, rest)),
        _ => None,
    }
}

/// Gives the stages in a copied group ids of their own, and has their references to each other follow.
pub(super) fn rename_stages(group: &mut Node, id: impl Fn(&str) -> String, name: impl Fn(&str) -> String) {
    let mut renamed = BTreeMap::new();
    each_stage(group, &mut |stage| {
        let Some(old) = stage.id().map(str::to_owned) else { return };
        stage.set("name", stage.saying(name(stage.text_at(&["name"]).unwrap_or(&old))));
        stage.set("id", stage.saying(id(&old)));
        renamed.insert(old.clone(), id(&old));
    });
    each_stage(group, &mut |stage| {
        for need in stage.items_of("needs") {
            need.text().and_then(|old| renamed.get(old)).inspect(|new| *need = need.saying(*new));
        }
    });
    substitute(group, &|name| {
        let (used, old, _) = stage_name(name)?;
        Some((used, Found::Name(format!("stages[{}]", quote(renamed.get(old)?)))))
    });
}
