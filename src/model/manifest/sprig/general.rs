//! Sprig's functions for defaults and conditions, for running other templates, and for YAML and JSON.

use serde_json::{Value, json};

use super::{Called, is_empty};
use crate::base::expr::text_of;
use crate::base::yaml;
use crate::model::manifest::gotemplate;

pub(super) fn call(name: &str, arguments: &[Value]) -> Called {
    let result = match (name, arguments) {
        ("default", [_, given, ..]) if !is_empty(given) => given.clone(),
        ("default", [fallback, ..]) => fallback.clone(),
        ("empty", [value]) => is_empty(value).into(),
        ("coalesce", values) => values.iter().find(|value| !is_empty(value)).cloned().unwrap_or_default(),
        ("ternary", [_, if_false, condition]) if is_empty(condition) => if_false.clone(),
        ("ternary", [if_true, _, _]) => if_true.clone(),
        ("required", [_, value]) if !value.is_null() && value != "" => value.clone(),
        ("required", [message, _]) => {
            gotemplate::note_refusal_of_unset_value();
            return Err(text_of(message));
        }
        ("fail", [message]) => return Err(text_of(message)),
        ("include", [name, data]) => gotemplate::run("include", &format!("{{{{ template {name} . }}}}"), data)?.into(),
        ("tpl", [text, data]) => gotemplate::run("tpl", &text_of(text), data)?.into(),
        ("kindIs", [kind, value]) => is_of_kind(value, kind).into(),
        ("toYaml", [value]) => yaml::emit(value).trim_end_matches('\n').into(),
        ("toJson", [value]) => value.to_string().into(),
        ("toPrettyJson", [value]) => format!("{value:#}").into(),
        ("fromJson", [text]) => text_of(text).parse().unwrap_or_else(|_| json!({})),
        _ => return Ok(None),
    };
    Ok(Some(result))
}

/// `kind` is the name of a kind in Go's `reflect`.
fn is_of_kind(value: &Value, kind: &Value) -> bool {
    match value {
        Value::Null => kind == "invalid",
        Value::Bool(_) => kind == "bool",
        Value::Number(_) => kind == "float64" || kind == "int" || kind == "int64",
        Value::String(_) => kind == "string",
        Value::Array(_) => kind == "slice",
        Value::Object(_) => kind == "map",
    }
}
