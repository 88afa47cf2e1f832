//! Steps that only wait: `wait`, `barrier` and `queue`, and `concurrency`, which is a queue too.

use crate::base::expr::Template;
use crate::model::entities::Action;
use crate::model::entities::read::item::Item;

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub key: Template,
    /// Whether it is held until the run ends, rather than the stage.
    pub is_for_run: bool,
    /// How many may hold it at once.
    pub limit: usize,
    /// Whether the older work that holds it, or waits for it, is cancelled.
    pub cancels: bool,
}

pub(crate) fn wait(item: Item) -> Option<Action> {
    let duration = if item.is_map() { item.fields("a wait", |fields| fields.require("duration"))? } else { item };
    let template = duration.template()?;
    template.as_literal().map(|_| duration.delay());
    Some(Action::Wait(template))
}

pub(crate) fn barrier(item: Item) -> Option<Action> {
    let name = if item.is_map() { item.fields("a barrier", |fields| fields.require("name"))? } else { item };
    Some(Action::Barrier(name.name()?.text))
}

pub(crate) fn queue(item: Item) -> Option<Action> {
    let (key, is_for_run) = match item.is_map() {
        false => (item, None),
        true => item.fields("a queue", |fields| {
            let scope =
                fields.get("scope").and_then(|scope| scope.choice("scope", &[("stage", false), ("pipeline", true)]));
            Some((fields.require("key")?, scope))
        })?,
    };
    Some(Action::Queue(Queue { key: key.template()?, is_for_run: is_for_run == Some(true), limit: 1, cancels: false }))
}

/// `own` is the group of one that names none.
pub(crate) fn concurrency(item: Item, own: &str, is_for_run: bool) -> Option<Queue> {
    if !item.is_map() {
        return Some(Queue { key: item.template()?, is_for_run, limit: 1, cancels: false });
    }
    item.fields("`concurrency`", |fields| {
        let limit = fields.get("limit").and_then(Item::count).unwrap_or(1).max(1);
        let cancels = fields.get("cancel-in-progress").and_then(Item::boolean).unwrap_or(false);
        let key = fields.get("group").map_or_else(|| Template::parse(own, item.at().clone()).ok(), Item::template)?;
        Some(Queue { key, is_for_run, limit, cancels })
    })
}
