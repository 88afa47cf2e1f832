//! Conditions, such as a step's `if`.

use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::{ExprError, Expression, FLOW, Part, Template, Value, scan};
use crate::base::diagnostic::Location;

/// An `if`: one expression, whose braces may be left out or cover only part of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Condition(Template);

impl Condition {
    pub fn parse(source: &str, at: Location) -> Result<Self, ExprError> {
        let scanned = scan::condition(source).map_err(|error| error.within(source))?;
        let expression = Expression::compile(source.trim(), &scanned.cel)?;
        Ok(Self(Template::from_parts(source, vec![Part::Expression(expression)], at)))
    }

    pub fn template(&self) -> &Template {
        &self.0
    }

    /// Tells whether the condition names `failure()` or `always()`. Any other is as if it began with `success() &&`.
    pub fn may_follow_failure(&self) -> bool {
        self.statuses().any(|status| status != "success")
    }

    /// Tells whether the condition names `success()` or `always()`, as `success() || failure()` does.
    pub fn may_follow_success(&self) -> bool {
        self.statuses().any(|status| status != "failure")
    }

    /// Lists the status functions that the condition calls.
    fn statuses(&self) -> impl Iterator<Item = &str> {
        self.0.references().filter_map(|reference| match reference.path.as_slice() {
            [root, status] if root == FLOW => Some(status.as_str()),
            _ => None,
        })
    }

    /// Evaluates the condition on plain data from outside, such as a Kubernetes object.
    ///
    /// Each entry of `data` is a name, and any field may be absent. No secret can be read.
    pub fn holds_for(&self, data: &Map<String, Value>) -> Result<bool, ExprError> {
        let source = self.0.source().trim();
        let value = match self.0.expressions().next() {
            Some(expression) => evaluate_on_data(expression, data).map_err(|error| error.within(source))?,
            None => Value::Null,
        };
        match value {
            Value::Bool(holds) => Ok(holds),
            Value::String(text) if let Ok(holds) = text.to_ascii_lowercase().parse() => Ok(holds),
            _ => Err(ExprError::new("a condition must be true or false")
                .hint("compare the value with something, as in `status.phase == 'Ready'`")
                .within(source)),
        }
    }
}

fn evaluate_on_data(expression: &Expression, data: &Map<String, Value>) -> Result<Value, ExprError> {
    if let Some(program) = &expression.program {
        return program.run(data, None);
    }
    let path = &expression.references[0].path;
    let absent = || ExprError::absent(&path.join("."));
    let mut value = data.get(&path[0]).ok_or_else(absent)?;
    for field in &path[1..] {
        value = value.get(field).ok_or_else(absent)?;
    }
    Ok(value.clone())
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.0.into()
    }
}

impl TryFrom<String> for Condition {
    type Error = ExprError;

    fn try_from(source: String) -> Result<Self, ExprError> {
        Self::parse(&source, Location::default())
    }
}
