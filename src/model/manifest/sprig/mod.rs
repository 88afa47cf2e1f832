//! The usual Sprig and Helm functions, for Go templates.
//!
//! Those that read a clock or make random values are left out, as a release must render the same every time. Each
//! group of functions has a file, and works on JSON values.

mod collections;
mod general;
mod numbers;
mod strings;

use gtmpl_ng::{Func, FuncError, Value as Go};
use serde_json::{Value, json};

/// The interpreter does not tell a function its name, so each name gets a function that passes it on.
macro_rules! functions {
    ($($name:ident)*) => { &[$((stringify!($name), |arguments| call(stringify!($name), arguments))),*] };
}

pub(super) const FUNCTIONS: &[(&str, Func)] = functions! {
    default empty coalesce ternary required fail include tpl kindIs
    quote squote upper lower title trim trimAll trimPrefix trimSuffix trunc replace contains hasPrefix hasSuffix
    indent nindent repeat cat join splitList toString regexMatch regexReplaceAll semverCompare
    int int64 atoi float64 add add1 sub mul div mod max min until
    list first last has append concat uniq compact sortAlpha
    dict get hasKey keys pick omit dig merge mergeOverwrite deepCopy
    toYaml toJson toPrettyJson fromJson b64enc b64dec sha256sum
};

/// What a group makes of a call. It is `Ok(None)` if the group has no such function for these arguments.
type Called = Result<Option<Value>, String>;

fn call(name: &str, arguments: &[Go]) -> Result<Go, FuncError> {
    let arguments: Vec<Value> = arguments.iter().map(from_go).collect();
    for group in [general::call, strings::call, numbers::call, collections::call] {
        if let Some(result) = group(name, &arguments).map_err(FuncError::Generic)? {
            return Ok(to_go(&result));
        }
    }
    Err(FuncError::Generic(format!("`{name}` cannot take {} argument(s)", arguments.len())))
}

pub(super) fn to_go(value: &Value) -> Go {
    match value {
        Value::Null => Go::Nil,
        Value::Bool(flag) => Go::Bool(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => integer.into(),
            None => number.as_f64().unwrap_or(0.0).into(),
        },
        Value::String(text) => Go::String(text.clone()),
        Value::Array(items) => Go::Array(items.iter().map(to_go).collect()),
        Value::Object(entries) => Go::Map(entries.iter().map(|(key, inner)| (key.clone(), to_go(inner))).collect()),
    }
}

fn from_go(value: &Go) -> Value {
    match value {
        Go::Bool(flag) => (*flag).into(),
        Go::Number(number) => match number.as_i64() {
            Some(integer) => integer.into(),
            None => number.as_f64().into(),
        },
        Go::String(text) => text.as_str().into(),
        Go::Array(items) => items.iter().map(from_go).collect(),
        Go::Map(entries) | Go::Object(entries) => {
            entries.iter().map(|(key, inner)| (key.clone(), from_go(inner))).collect()
        }
        Go::Nil | Go::NoValue | Go::Function(_) => Value::Null,
    }
}

/// Tells whether a value is what Go calls the zero of its type.
fn is_empty(value: &Value) -> bool {
    [json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}
