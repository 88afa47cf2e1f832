//! The `custom` approval, which runs a script until what that publishes says yes or no.

use std::time::Duration;

use super::script::{self, Options};
use crate::base::expr::{Condition, Value, quote, term};
use crate::base::time::Period;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Action, Script};

#[derive(Clone, Debug, PartialEq)]
pub struct Poll {
    pub script: Script,
    pub interval: Period,
    pub script_timeout: Period,
    /// For the whole wait, where the step has none.
    pub timeout: Option<Period>,
    pub approve: Condition,
    pub reject: Option<Condition>,
}

pub(crate) fn read(item: Item, options: &mut Options) -> Option<Action> {
    item.fields("a custom approval", |fields| {
        options.read(fields);
        let mut period = |keys| fields.any(keys).and_then(Item::period);
        let interval = period(&["retry", "interval", "retryInterval"]).unwrap_or(Period(Duration::from_secs(60)));
        let script_timeout = period(&["script-timeout"]).unwrap_or(Period(Duration::from_secs(600)));
        let timeout = period(&["timeout"]);
        let reject = fields.any(&["reject", "rejectionCriteria"]).and_then(criteria).flatten();
        let approve =
            fields.any(&["approve", "approvalCriteria"]).or_else(|| fields.require("approve")).and_then(|item| {
                criteria(item)?.or_else(|| {
                    item.invalid("this approves nothing", "write a condition such as `output.STATE == 'ok'`")
                })
            });
        let script = script::read(fields.any(&["run", "script"]).or_else(|| fields.require("run"))?, options)?;
        Some(Action::Poll(Poll { script, interval, script_timeout, timeout, approve: approve?, reject }.into()))
    })
}

/// Reads an expression, or `{match-any-condition, conditions}`. The inner `None` is for one that is empty.
fn criteria(item: Item) -> Option<Option<Condition>> {
    if !item.is_map() {
        return if item.is("") { Some(None) } else { item.condition().map(Some) };
    }
    item.fields("approval criteria", |fields| {
        fields.ignore(&["type"]);
        if let Some(inner) = fields.any(&["expression", "spec"]) {
            return criteria(inner);
        }
        let is_any = fields.get("match-any-condition").and_then(Item::boolean) == Some(true);
        let tests = fields.or_default("conditions", |list| list.each(test));
        Some(
            (!tests.is_empty()).then(|| item.condition_of(&tests.join(if is_any { " || " } else { " && " }))).flatten(),
        )
    })
}

/// Reads `{key, operator, value}`, or `{KEY: {eq: value}}`.
fn test(item: Item) -> Option<String> {
    let output = |key: &str| format!("output[?{}].orValue('')", quote(key));
    if item.peek("key").is_some() && item.peek("operator").is_some() {
        return crate::model::entities::read::conditions::read(item, |key| Some(output(key)));
    }
    let tests = item.entries().into_iter().map(|(key, test)| comparison(&output(&key.text), test));
    Some(tests.collect::<Option<Vec<_>>>()?.join(" && ")).filter(|text| !text.is_empty())
}

fn comparison(subject: &str, test: Item) -> Option<String> {
    let among = |values: Item| format!("{subject} in {}", term(&Value::from(values.each(Item::text))));
    if !test.is_map() {
        return Some(among(test));
    }
    test.fields("a comparison", |fields| match fields.get("not") {
        Some(inner) => Some(format!("!({})", comparison(subject, inner)?)),
        None => fields.any(&["eq", "in"]).or_else(|| fields.require("eq")).map(among),
    })
}
