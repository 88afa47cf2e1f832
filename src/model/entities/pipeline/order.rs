//! Puts a list of steps or stages in an order that their `needs` allow.
//!
//! A member with `needs` waits only for what it names. In a sequence, a member without `needs` waits for everything
//! before it.

use std::collections::{BTreeSet, HashMap};

use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::model::entities::Name;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;

/// A step, a stage or a group in a list.
pub(crate) struct Member<T> {
    pub value: T,
    /// The member's own id, then those of everything in it.
    pub ids: Vec<String>,
    pub needs: Option<Vec<Name>>,
    /// What the members of a group need from outside it. The whole group waits for that.
    pub inner_needs: Vec<Name>,
}

/// Each member, with the indexes of the earlier ones that it waits for.
type Sorted<T> = Vec<(T, Vec<usize>)>;

/// Reads the `needs` key.
pub(crate) fn needs(fields: &mut Fields) -> Option<Vec<Name>> {
    fields.any(&["needs", "depends-on"]).map(|list| list.each(Item::name))
}

/// A member's need for another member of the same list.
struct Dependency<'a> {
    /// The other member's index, as the list is written.
    on: usize,
    name: &'a Name,
}

/// Sorts a list's members, and reports cycles. Also returns the needs that name nothing in the list.
pub(crate) fn sort<T>(list: Item, members: Vec<Member<T>>, is_parallel: bool) -> (Sorted<T>, Vec<Name>) {
    let (dependencies, unknown) = resolve_needs(&members);
    let order = dependency_order(list, &members, &dependencies);
    let mut new_index = vec![0; members.len()];
    for (new, old) in order.iter().enumerate() {
        new_index[*old] = new;
    }

    let mut waits = Vec::new();
    // The members so far that no later one waits for. Waiting for these is waiting for everything so far.
    let mut frontier = BTreeSet::new();
    for (new, &old) in order.iter().enumerate() {
        let waits_for: BTreeSet<usize> = if members[old].needs.is_none() && !is_parallel {
            frontier.clone()
        } else {
            // Only a need that closes a cycle points forwards. It has been reported, and is dropped.
            dependencies[old].iter().map(|dependency| new_index[dependency.on]).filter(|needed| *needed < new).collect()
        };
        frontier.retain(|member| !waits_for.contains(member));
        frontier.insert(new);
        waits.push(waits_for.into_iter().collect());
    }

    let mut values: Vec<Option<T>> = members.into_iter().map(|member| Some(member.value)).collect();
    let sorted_values = order.iter().filter_map(|old| values[*old].take());
    (sorted_values.zip(waits).collect(), unknown)
}

/// Returns each member's dependencies, and the needs that name nothing in the list.
fn resolve_needs<T>(members: &[Member<T>]) -> (Vec<Vec<Dependency<'_>>>, Vec<Name>) {
    let mut index_by_id = HashMap::new();
    for (index, member) in members.iter().enumerate() {
        for inner_id in member.ids.iter().skip(1) {
            index_by_id.insert(inner_id, index);
        }
    }
    // A member's own id wins over the same id inside a group.
    for (index, member) in members.iter().enumerate() {
        if let Some(own_id) = member.ids.first() {
            index_by_id.insert(own_id, index);
        }
    }

    let mut by_member = Vec::new();
    let mut unknown = Vec::new();
    for member in members {
        let mut dependencies = Vec::new();
        for name in member.needs.iter().flatten().chain(&member.inner_needs) {
            match index_by_id.get(&name.text) {
                Some(&on) => dependencies.push(Dependency { on, name }),
                None => unknown.push(name.clone()),
            }
        }
        by_member.push(dependencies);
    }
    (by_member, unknown)
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    NotYet,
    InProgress,
    Done,
}

/// Keeps the written order, except that a member is moved to just before the first that needs it.
///
/// This is a depth-first search. It has a stack of its own, so that a long chain of needs cannot overflow the thread's.
fn dependency_order<T>(list: Item, members: &[Member<T>], dependencies: &[Vec<Dependency>]) -> Vec<usize> {
    let mut order = Vec::new();
    let mut visits = vec![Visit::NotYet; members.len()];
    for first in 0..members.len() {
        if visits[first] != Visit::NotYet {
            continue;
        }
        visits[first] = Visit::InProgress;
        let mut stack = vec![(first, dependencies[first].iter())];
        while let Some((index, remaining)) = stack.last_mut() {
            let Some(dependency) = remaining.next() else {
                visits[*index] = Visit::Done;
                order.push(*index);
                stack.pop();
                continue;
            };
            match visits[dependency.on] {
                Visit::Done => {}
                Visit::InProgress => {
                    let path: Vec<usize> = stack.iter().map(|(index, _)| *index).collect();
                    list.report(cycle_error(members, &path, dependency));
                }
                Visit::NotYet => {
                    visits[dependency.on] = Visit::InProgress;
                    stack.push((dependency.on, dependencies[dependency.on].iter()));
                }
            }
        }
    }
    order
}

/// Each member on `path` needs the next, and the last has the dependency `closing` on an earlier one.
fn cycle_error<T>(members: &[Member<T>], path: &[usize], closing: &Dependency) -> Diagnostic {
    let cycle = path.iter().copied().skip_while(|index| *index != closing.on).chain([closing.on]);
    let ids: Vec<String> = cycle.map(|index| format!("`{}`", members[index].ids[0])).collect();
    let message = format!("these wait for each other: {}", ids.join(" needs "));
    Diagnostic::error(Code::Cycle, &closing.name.at, message).hint("remove one of these `needs`")
}

/// Reports the needs that name none of `ids`. `what` is "step" or "stage".
pub(crate) fn report_unknown<'a>(list: Item, what: &str, unknown: Vec<Name>, ids: impl Iterator<Item = &'a str>) {
    if unknown.is_empty() {
        return;
    }
    let ids: Vec<&str> = ids.collect();
    for name in unknown {
        let message = format!("there is no {what} `{}` to wait for", name.text);
        let hint = Hint::choose_from(&name.text, ids.iter().copied());
        list.report(Diagnostic::error(Code::InvalidValue, &name.at, message).hint(hint));
    }
}
