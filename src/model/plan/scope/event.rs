//! The names that a trigger's `if`, `inputs` and `select` can read.

use super::run::{RunFacts, add_run};
use crate::base::expr::{Datum, Scope, Value};
use crate::base::snapshot::{Commit, RefName};
use crate::model::entities::Rule;
use crate::model::plan::InputValues;

/// Builds the scope of a trigger. Without an event, the scope has the right names and no values.
pub fn event_scope(event: Option<(&Value, &RefName, &Commit)>) -> Scope {
    let mut scope = Scope::default();
    let inputs = InputValues::new();
    let facts = event.map(|(event, git_ref, commit)| RunFacts {
        trigger: event["type"].as_str().unwrap_or("push"),
        event,
        ..RunFacts::of_push(git_ref, commit, &inputs)
    });
    add_run(&mut scope, facts);
    let headers = facts.map_or(Datum::Later, |facts| Datum::Outside(facts.event["headers"].clone()));
    scope.set_within("trigger", "headers", headers.clone());
    scope.set_within("trigger", "header", headers);
    scope
}

/// Tells whether a trigger's `if` lets a push through. A condition that cannot be evaluated does not hold.
pub fn takes_push(rule: &Rule, git_ref: &RefName, commit: &Commit) -> bool {
    let Some(condition) = &rule.condition else { return true };
    event_scope(Some((&Value::Null, git_ref, commit))).holds(condition) == Ok(true)
}
