//! Reads and changes JSON values whose shape nobody has checked. A value of the wrong type reads as empty.

use serde_json::{Map, Value};

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Sets a field, making maps on the way. It leaves alone a value of the wrong type, which the API server will name.
pub fn put(value: &mut Value, path: &[&str], new: Value) {
    let Some((first, rest)) = path.split_first() else {
        *value = new;
        return;
    };
    if value.is_null() {
        *value = Value::Object(Map::new());
    }
    if let Value::Object(entries) = value {
        put(entries.entry(*first).or_insert(Value::Null), rest, new);
    }
}

/// Removes a field from a value, if that is a map.
pub(super) fn remove(value: &mut Value, key: &str) -> Option<Value> {
    value.as_object_mut()?.remove(key)
}

/// Lays `stronger` over `base` as Helm merges values: maps by key, and anything else whole.
pub fn merge(base: &mut Value, stronger: Value) {
    match (base, stronger) {
        (Value::Object(base), Value::Object(stronger)) => {
            for (key, inner) in stronger {
                merge(base.entry(key).or_insert(Value::Null), inner);
            }
        }
        (base, stronger) => *base = stronger,
    }
}

/// Returns a value without its scalars. Two renders with one shape have the same keys and items.
pub fn shape(value: &Value) -> Value {
    match value {
        Value::Object(entries) => entries.iter().map(|(key, inner)| (key.clone(), shape(inner))).collect(),
        Value::Array(items) => items.iter().map(shape).collect(),
        _ => Value::Null,
    }
}
