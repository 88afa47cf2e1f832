//! The `custom` approval, which runs a script again and again until its outputs approve or reject.

use std::time::Duration;

use super::script::{self, Options};
use crate::base::expr::{Condition, Value, quote, term};
use crate::base::time::Period;
use crate::model::entities::read::conditions;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Action, Script};

const DEFAULT_INTERVAL: Period = Period(Duration::from_secs(60));
const DEFAULT_SCRIPT_TIMEOUT: Period = Period(Duration::from_secs(600));

#[derive(Clone, Debug, PartialEq)]
pub struct Poll {
    pub script: Script,
    pub interval: Period,
    pub script_timeout: Period,
    /// The limit for the whole wait, unless the step has its own `timeout`.
    pub timeout: Option<Period>,
    pub approve: Condition,
    pub reject: Option<Condition>,
}

/// Reads the `with` of a custom approval.
pub(crate) fn read(item: Item, options: &mut Options) -> Option<Action> {
    item.fields("a custom approval", |fields| {
        options.read(fields);
        let interval = fields.any(&["retry", "interval", "retryInterval"]).and_then(Item::period);
        let script_timeout = fields.get("script-timeout").and_then(Item::period);
        let timeout = fields.get("timeout").and_then(Item::period);
        let reject = fields.any(&["reject", "rejectionCriteria"]).and_then(read_criteria).flatten();
        let approve = fields.require_any(&["approve", "approvalCriteria"]).and_then(read_approval_criteria);
        let script = script::read(fields.require_any(&["run", "script"])?, options)?;
        Some(Action::Poll(Box::new(Poll {
            script,
            interval: interval.unwrap_or(DEFAULT_INTERVAL),
            script_timeout: script_timeout.unwrap_or(DEFAULT_SCRIPT_TIMEOUT),
            timeout,
            approve: approve?,
            reject,
        })))
    })
}

fn read_approval_criteria(item: Item) -> Option<Condition> {
    match read_criteria(item)? {
        Some(condition) => Some(condition),
        None => item.invalid("this approves nothing", "write a condition such as `output.STATE == 'ok'`"),
    }
}

/// Reads an expression, or `{match-any-condition, conditions}`. Returns `Some(None)` for criteria that are empty.
fn read_criteria(item: Item) -> Option<Option<Condition>> {
    if item.is("") {
        return Some(None);
    }
    if !item.is_map() {
        return item.condition().map(Some);
    }
    item.fields("approval criteria", |fields| {
        fields.ignore(&["type"]);
        if let Some(inner) = fields.any(&["expression", "spec"]) {
            return read_criteria(inner);
        }
        let operator = if fields.flag("match-any-condition") { " || " } else { " && " };
        let tests = fields.list(&["conditions"], read_test);
        if tests.is_empty() {
            return Some(None);
        }
        Some(item.condition_of(&tests.join(operator)))
    })
}

/// Reads `{key, operator, value}`, or `{KEY: {eq: value}}`, and returns it as an expression.
fn read_test(item: Item) -> Option<String> {
    if item.peek("key").is_some() && item.peek("operator").is_some() {
        return conditions::read(item, |key| Some(output_expression(key)));
    }
    let mut comparisons = Vec::new();
    for (key, comparison) in item.entries() {
        comparisons.push(read_comparison(&output_expression(&key.text), comparison)?);
    }
    if comparisons.is_empty() { None } else { Some(comparisons.join(" && ")) }
}

/// Writes an expression for one of the script's outputs, which is empty text if the script has not published it.
fn output_expression(key: &str) -> String {
    format!("output[?{}].orValue('')", quote(key))
}

/// Reads values, `{eq: values}` or `{not: comparison}`, and returns an expression that compares `subject` with them.
fn read_comparison(subject: &str, item: Item) -> Option<String> {
    if !item.is_map() {
        return Some(is_among(subject, item));
    }
    item.fields("a comparison", |fields| {
        if let Some(negated) = fields.get("not") {
            return Some(format!("!({})", read_comparison(subject, negated)?));
        }
        Some(is_among(subject, fields.require_any(&["eq", "in"])?))
    })
}

fn is_among(subject: &str, values: Item) -> String {
    let list = Value::from(values.each(Item::text));
    format!("{subject} in {}", term(&list))
}
