//! Walks and merges the YAML of pipelines, stages and steps.

use crate::base::yaml::{Node, Pair};
use crate::model::entities::read::item::same_key;

/// Tells whether a pipeline, stage or other entity declares an input of exactly this name.
pub(super) fn declares(owner: &Node, input: &str) -> bool {
    owner.get("inputs").is_some_and(|inputs| inputs.exactly(input).is_some())
}

/// Returns the members of a `group` or `parallel` block. `list` is `stages` or `steps`.
pub(super) fn members<'a>(node: &'a mut Node, list: &str) -> &'a mut [Node] {
    let key = if node.has(&["group"]) { "group" } else { "parallel" };
    match node.get_mut(key) {
        Some(body) => body.items_of(list),
        None => &mut [],
    }
}

/// Visits each stage below `owner`, which is a pipeline or a group. A group is visited before its members.
pub(super) fn each_stage(owner: &mut Node, visit: &mut impl FnMut(&mut Node)) {
    let stages = if owner.has(&["stages"]) { owner.items_of("stages") } else { members(owner, "stages") };
    for stage in stages {
        visit(stage);
        each_stage(stage, visit);
    }
}

/// Copies some of a map's keys into a new map.
pub(super) fn copy_keys(node: &Node, keys: &[&str]) -> Node {
    Node::map(keys.iter().map(|key| (*key, node.get(key).cloned())), &node.at)
}

/// Moves some of a map's keys into a new map.
pub(super) fn take_keys(node: &mut Node, keys: &[&str]) -> Node {
    let mut taken = Node::map([], &node.at);
    for key in keys {
        taken.set(key, node.take(key));
    }
    taken
}

/// Gives `inner` the keys of `outer` that it lacks.
///
/// Where both have a key, `inner` wins, except that conditions, failure rules and variables are combined.
pub(super) fn inherit(inner: &mut Node, outer: &Node) {
    for pair in outer.pairs() {
        match inner.get_mut(&pair.key) {
            Some(own) => combine(own, pair),
            None => inner.set(&pair.key, pair.value.clone()),
        }
    }
}

fn combine(own: &mut Node, outer: &Pair) {
    let key_is = |key: &str| same_key(key, &outer.key);
    if key_is("if") {
        let outer_condition = outer.value.text().unwrap_or_default();
        let own_condition = own.text().unwrap_or_default();
        *own = own.with_text(format!("({outer_condition}) && ({own_condition})"));
    } else if key_is("on-failure") {
        *own = Node::list([own.items(), outer.value.items()].concat(), &own.at);
    } else if key_is("env") || key_is("variables") || key_is("inputs") {
        let missing: Vec<&Pair> = outer.value.pairs().iter().filter(|pair| own.exactly(&pair.key).is_none()).collect();
        for pair in missing {
            own.set(&pair.key, pair.value.clone());
        }
    }
}
