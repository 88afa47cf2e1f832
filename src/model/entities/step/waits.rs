//! Steps that only wait: `wait`, `barrier` and `queue`, and `concurrency`, which is a queue too.

use crate::base::expr::Template;
use crate::model::entities::Action;
use crate::model::entities::read::item::Item;

/// A named resource that only so many runs or stages may hold at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub key: Template,
    /// Whether the resource is held until the run ends, rather than until the stage ends.
    pub is_for_run: bool,
    /// How many may hold the resource at once.
    pub limit: usize,
    /// Whether older work that holds the resource, or waits for it, is cancelled.
    pub cancels: bool,
}

/// How long a place in a queue is held.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum QueueScope {
    Stage,
    Run,
}

const SCOPES: [(&str, QueueScope); 2] = [("stage", QueueScope::Stage), ("pipeline", QueueScope::Run)];

impl Queue {
    fn one_at_a_time(key: Template, scope: QueueScope) -> Self {
        Self { key, is_for_run: scope == QueueScope::Run, limit: 1, cancels: false }
    }
}

/// Reads a duration, or `{duration}`.
pub(crate) fn wait(item: Item) -> Option<Action> {
    let duration = if item.is_map() { item.fields("a wait", |fields| fields.require("duration"))? } else { item };
    let template = duration.template()?;
    if template.as_literal().is_some() {
        // This only reports a bad duration early. The engine parses the text when the step starts.
        duration.delay();
    }
    Some(Action::Wait(template))
}

/// Reads a name, or `{name}`.
pub(crate) fn barrier(item: Item) -> Option<Action> {
    let name = if item.is_map() { item.fields("a barrier", |fields| fields.require("name"))? } else { item };
    Some(Action::Barrier(name.name()?.text))
}

/// Reads a key, or `{key, scope}`.
pub(crate) fn queue(item: Item) -> Option<Action> {
    let mut scope = None;
    let mut key = item;
    if item.is_map() {
        key = item.fields("a queue", |fields| {
            scope = fields.get("scope").and_then(|scope| scope.choice("scope", &SCOPES));
            fields.require("key")
        })?;
    }
    Some(Action::Queue(Queue::one_at_a_time(key.template()?, scope.unwrap_or(QueueScope::Stage))))
}

/// Reads a group's name, or `{group, limit, cancel-in-progress}`.
pub(crate) fn concurrency(item: Item, default_group: &str, scope: QueueScope) -> Option<Queue> {
    if !item.is_map() {
        return Some(Queue::one_at_a_time(item.template()?, scope));
    }
    item.fields("`concurrency`", |fields| {
        let limit = fields.get("limit").and_then(Item::count).unwrap_or(1).max(1);
        let cancels = fields.flag("cancel-in-progress");
        let key = match fields.get("group") {
            Some(group) => group.template()?,
            None => item.template_of(default_group)?,
        };
        Some(Queue { limit, cancels, ..Queue::one_at_a_time(key, scope) })
    })
}
