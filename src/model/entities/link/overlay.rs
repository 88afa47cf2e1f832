//! Lays a part of a stage or step over a template's body, as Harness's `templateInputs` does.

use crate::base::yaml::Node;
use crate::model::entities::Problems;
use crate::model::entities::read::item::Item;

/// Lays `part` over `base`. Maps are merged by key, lists of stages or steps by id, and anything else is replaced.
pub(super) fn apply(base: &mut Node, part: &Node, problems: &Problems) {
    if part.is_map() && base.is_map() {
        for pair in part.pairs() {
            apply(base.entry(&pair.key), &pair.value, problems);
        }
    } else if can_merge_by_id(base, part) {
        for item in part.items() {
            apply_item(base, item, problems);
        }
    } else {
        // An overlay repeats `<+input>` for a value that it leaves open.
        let is_left_open = part.text() == Some("<+input>") && base.has_expression();
        if !is_left_open {
            base.clone_from(part);
        }
    }
}

fn can_merge_by_id(base: &Node, part: &Node) -> bool {
    let is_identifiable = |item: &Node| item.id().is_some() || item.has(&["parallel", "group"]);
    part.is_list()
        && base.is_list()
        && part.items().iter().all(is_identifiable)
        && base.items().iter().any(is_identifiable)
}

/// Lays one item of a list over the item of `list` that has the same id.
fn apply_item(list: &mut Node, item: &Node, problems: &Problems) {
    let Some(id) = item.id() else {
        // A parallel block has no id, so each of its members is looked for by itself.
        for body in item.children() {
            for members in body.children() {
                apply(list, members, problems);
            }
        }
        return;
    };
    match find_by_id(list, id) {
        Some(original) => apply(original, item, problems),
        None => {
            Item::new(item, problems).reject(format!("the template has no `{id}`"), "remove this, or correct its id");
        }
    }
}

/// Finds an item of a list, or a member at any depth of the blocks in the list that have no id.
fn find_by_id<'a>(list: &'a mut Node, id: &str) -> Option<&'a mut Node> {
    for item in list.items_mut() {
        if item.id() == Some(id) {
            return Some(item);
        }
        if item.id().is_some() {
            continue;
        }
        for body in item.pairs_mut() {
            for members in body.value.pairs_mut() {
                if let Some(found) = find_by_id(&mut members.value, id) {
                    return Some(found);
                }
            }
        }
    }
    None
}
