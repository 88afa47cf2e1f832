//! Puts a list of steps or stages in an order that their `needs` allow.
//!
//! One with `needs` waits for those alone. In a sequence, one without waits for all before it.

use std::collections::{BTreeSet, HashMap};

use super::Name;
use super::fields::Fields;
use super::item::Item;
use crate::base::diagnostic::{Code, Diagnostic, suggest};

pub(super) struct Member<T> {
    pub value: T,
    /// Its own id, then those of everything in it.
    pub ids: Vec<String>,
    pub needs: Option<Vec<Name>>,
    /// What the members of a group need from outside it. The whole group waits for that.
    pub inner_needs: Vec<Name>,
}

/// Each member, with the places of the earlier ones that it waits for.
type Sorted<T> = Vec<(T, Vec<usize>)>;

pub(super) fn needs(fields: &mut Fields) -> Option<Vec<Name>> {
    fields.any(&["needs", "depends-on"]).map(|list| list.each(Item::name))
}

/// Also returns the needs that name nothing in the list.
pub(super) fn sort<T>(list: Item, members: Vec<Member<T>>, is_parallel: bool) -> (Sorted<T>, Vec<Name>) {
    let mut places: HashMap<&str, usize> = HashMap::new();
    for skipped in [1, 0] {
        for (index, member) in members.iter().enumerate() {
            let ids = member.ids.iter().skip(skipped).take(if skipped == 0 { 1 } else { usize::MAX });
            places.extend(ids.map(|id| (id.as_str(), index)));
        }
    }
    let (mut edges, mut unknown) = (Vec::new(), Vec::new());
    for member in &members {
        let names = || member.needs.iter().flatten().chain(&member.inner_needs);
        unknown.extend(names().filter(|name| !places.contains_key(name.text.as_str())).cloned());
        edges.push(Vec::from_iter(names().filter_map(|name| Some((*places.get(name.text.as_str())?, name.clone())))));
    }
    let order = in_order(list, &edges, |index| &members[index].ids[0]);
    let mut position = vec![0; members.len()];
    order.iter().enumerate().for_each(|(new, old)| position[*old] = new);

    let mut members = Vec::from_iter(members.into_iter().map(Some));
    let (mut sorted, mut tails) = (Vec::new(), BTreeSet::new());
    for (old, member) in order.into_iter().filter_map(|old| Some((old, members[old].take()?))) {
        let mut after = BTreeSet::from_iter(edges[old].iter().map(|(needed, _)| position[*needed]));
        after.retain(|needed| *needed < sorted.len());
        if member.needs.is_none() && !is_parallel {
            after.clone_from(&tails);
        }
        tails.retain(|tail| !after.contains(tail));
        tails.insert(sorted.len());
        sorted.push((member.value, Vec::from_iter(after)));
    }
    (sorted, unknown)
}

/// Keeps the written order, but for moving what is needed to just before the first that needs it.
fn in_order<'a>(list: Item, edges: &[Vec<(usize, Name)>], id: impl Fn(usize) -> &'a String) -> Vec<usize> {
    let (mut order, mut is_seen, mut is_placed) = (Vec::new(), vec![false; edges.len()], vec![false; edges.len()]);
    for first in 0..edges.len() {
        let mut path =
            Vec::from_iter((!std::mem::replace(&mut is_seen[first], true)).then(|| (first, edges[first].iter())));
        while let Some((index, rest)) = path.last_mut() {
            match rest.next() {
                None => {
                    is_placed[*index] = true;
                    order.extend(path.pop().map(|(index, _)| index));
                }
                Some((needed, _)) if is_placed[*needed] => {}
                Some((needed, name)) if is_seen[*needed] => {
                    let circle = path.iter().map(|(index, _)| *index).skip_while(|index| index != needed);
                    let circle = Vec::from_iter(circle.chain([*needed]).map(|index| format!("`{}`", id(index))));
                    let message = format!("these wait for each other: {}", circle.join(" needs "));
                    list.report(Diagnostic::error(Code::Cycle, &name.at, message).hint("remove one of these `needs`"));
                }
                Some((needed, _)) => {
                    is_seen[*needed] = true;
                    path.push((*needed, edges[*needed].iter()));
                }
            }
        }
    }
    order
}

pub(super) fn report_unknown<'a>(list: Item, what: &str, unknown: Vec<Name>, ids: impl Iterator<Item = &'a str>) {
    let ids = Vec::from_iter(ids.filter(|_| !unknown.is_empty()));
    for name in unknown {
        let problem =
            Diagnostic::error(Code::InvalidValue, &name.at, format!("there is no {what} `{}` to wait for", name.text));
        list.report(problem.hint(suggest(&name.text, ids.iter().copied())));
    }
}
