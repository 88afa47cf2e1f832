//! Converts between CEL's values and JSON.

use std::collections::HashMap;
use std::sync::Arc;

use cel::{ExecutionError, Value as CelValue};

use super::{Value, text_of};

pub fn to_text(value: &CelValue) -> Result<String, ExecutionError> {
    Ok(text_of(&to_json(value)?))
}

pub fn to_json(value: &CelValue) -> Result<Value, ExecutionError> {
    value.json().map_err(|_| ExecutionError::function_error("text", "the result has no form as text"))
}

/// Whole numbers become `int`. The crate's own conversion gives `uint`, for which `n + 1` fails.
pub fn from_json(value: &Value) -> CelValue {
    match value {
        Value::Null => CelValue::Null,
        Value::Bool(flag) => CelValue::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => CelValue::Int(integer),
            None => CelValue::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => text.clone().into(),
        Value::Array(items) => CelValue::List(Arc::new(items.iter().map(from_json).collect())),
        Value::Object(fields) => {
            let map: HashMap<String, CelValue> =
                fields.iter().map(|(key, value)| (key.clone(), from_json(value))).collect();
            map.into()
        }
    }
}
