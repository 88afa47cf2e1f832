//! Conditions on plain data from outside, such as a Kubernetes object, in which any field may be absent.

use serde_json::Map;

use super::{Condition, ExprError, Expression, Value};

impl Condition {
    /// Evaluates it with each entry of `data` as a name. It can read no secret.
    pub fn holds_for(&self, data: &Map<String, Value>) -> Result<bool, ExprError> {
        let source = self.template().source().trim();
        let value = match self.template().expressions().next() {
            Some(expression) => evaluate(expression, data).map_err(|error| error.within(source))?,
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

fn evaluate(expression: &Expression, data: &Map<String, Value>) -> Result<Value, ExprError> {
    if let Some(program) = &expression.program {
        return program.run(data, None);
    }
    let path = &expression.references[0].path;
    let mut found = data.get(&path[0]);
    for name in &path[1..] {
        found = found.and_then(|value| value.get(name));
    }
    found.cloned().ok_or_else(|| ExprError::absent(&path.join(".")))
}
