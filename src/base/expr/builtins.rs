//! Implements JEXL's operators, Harness's functions and Java's methods, where CEL has none like them.

use regex::{Regex, RegexBuilder};

use super::cost::COST_PER_VALUE;
use super::{Value, parse_json, text_of};
use crate::base::text::count;

/// The one CEL function behind every builtin. Its first argument is the builtin's name.
pub(super) const CALL: &str = "@call";

/// The builtins that an expression may call by these very names.
pub(super) const NAMES: [&str; 13] = [
    "contains",
    "equals",
    "equalsIgnoreCase",
    "isEmpty",
    "empty",
    "concat",
    "toString",
    "replaceAll",
    "replaceFirst",
    "matchesWhole",
    "splitAt",
    "fromJSON",
    "toJSON",
];

/// What compiling a pattern is charged, in the budget's bytes.
const PATTERN_COST: usize = 16 << 10;
const LARGEST_COMPILED_PATTERN: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum BuiltinError {
    #[error("over budget")]
    OverBudget,
    #[error("`{0}` is not a valid pattern")]
    InvalidPattern(String),
    #[error("this is not JSON: {0}")]
    InvalidJson(#[from] serde_json::Error),
    #[error("the JSON has no `{0}`")]
    NoSuchPath(String),
    #[error("it does not take {}", count(*.0, "value"))]
    WrongArgumentCount(usize),
}

/// Charges a cost, and tells whether the budget still holds. It is asked before anything large is made.
type CanPay<'a> = &'a dyn Fn(usize) -> bool;

/// Calls a builtin. Most read their arguments as text, whatever their type.
pub(super) fn call(name: &str, args: &[Value], can_pay: CanPay) -> Result<Value, BuiltinError> {
    if let Some(positive) = negated_operator(name) {
        let holds = call(positive, args, can_pay)?;
        return Ok(Value::Bool(holds == false));
    }
    let texts: Vec<String> = args.iter().map(text_of).collect();
    let result = match (name, texts.as_slice()) {
        ("_like", [text, pattern]) => match &args[1] {
            Value::Array(items) => is_among(text, items).into(),
            Value::Object(map) => map.contains_key(text).into(),
            _ => matches_whole(text, pattern, can_pay)?.into(),
        },
        ("contains", [text, part]) => match &args[0] {
            Value::Array(items) => is_among(part, items).into(),
            _ => text.contains(part).into(),
        },
        ("matchesWhole", [text, pattern]) => matches_whole(text, pattern, can_pay)?.into(),
        ("_starts", [text, start]) => text.starts_with(start).into(),
        ("_ends", [text, end]) => text.ends_with(end).into(),
        ("equals", [left, right]) => (left == right).into(),
        ("equalsIgnoreCase", [left, right]) => (left.to_lowercase() == right.to_lowercase()).into(),
        ("isEmpty" | "empty", [_]) => is_empty(&args[0]).into(),
        ("concat", [left, right]) => format!("{left}{right}").into(),
        ("toString", [text]) => text.clone().into(),
        ("replaceAll", [text, pattern, new]) => replace(text, pattern, new, None, can_pay)?.into(),
        ("replaceFirst", [text, pattern, new]) => replace(text, pattern, new, Some(1), can_pay)?.into(),
        ("splitAt", [text, separator]) => split(text, separator, can_pay)?,
        ("regex.extract", [pattern, text]) => {
            let found = compile(pattern, can_pay)?.find(text);
            found.map_or("", |found| found.as_str()).into()
        }
        ("toJSON", [_]) => args[0].to_string().into(),
        ("fromJSON", [json]) => parse_json(json)?,
        ("json.select", [path, json]) => select(path, json)?,
        _ => return Err(BuiltinError::WrongArgumentCount(args.len())),
    };
    Ok(result)
}

fn negated_operator(name: &str) -> Option<&'static str> {
    match name {
        "_unlike" => Some("_like"),
        "_not_starts" => Some("_starts"),
        "_not_ends" => Some("_ends"),
        _ => None,
    }
}

fn is_among(text: &str, items: &[Value]) -> bool {
    items.iter().any(|item| text_of(item) == text)
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn pay(cost: usize, can_pay: CanPay) -> Result<(), BuiltinError> {
    if can_pay(cost) { Ok(()) } else { Err(BuiltinError::OverBudget) }
}

fn compile(pattern: &str, can_pay: CanPay) -> Result<Regex, BuiltinError> {
    pay(PATTERN_COST, can_pay)?;
    let compiled = RegexBuilder::new(pattern).size_limit(LARGEST_COMPILED_PATTERN).build();
    compiled.map_err(|_| BuiltinError::InvalidPattern(pattern.to_owned()))
}

fn matches_whole(text: &str, pattern: &str, can_pay: CanPay) -> Result<bool, BuiltinError> {
    Ok(compile(&format!("^(?:{pattern})$"), can_pay)?.is_match(text))
}

/// Replaces the first `limit` matches, or all of them.
fn replace(
    text: &str,
    pattern: &str,
    replacement: &str,
    limit: Option<usize>,
    can_pay: CanPay,
) -> Result<String, BuiltinError> {
    let pattern = compile(pattern, can_pay)?;
    let inserted = pattern.find_iter(text).count().saturating_mul(replacement.len());
    let copied_from_groups = replacement.matches('$').count().saturating_mul(text.len());
    pay(inserted.saturating_add(copied_from_groups), can_pay)?;
    // Java reads `$1a` as the first group and a letter. The regex crate needs `${1}a` for that.
    let replacement = compile(r"\$(\d+)", can_pay)?.replace_all(replacement, "$${$1}");
    Ok(pattern.replacen(text, limit.unwrap_or(0), replacement).into_owned())
}

fn split(text: &str, separator: &str, can_pay: CanPay) -> Result<Value, BuiltinError> {
    // A lone `.` or `|` is more likely meant as itself than as a pattern.
    let pattern = if separator.chars().count() == 1 { regex::escape(separator) } else { separator.to_owned() };
    let pattern = compile(&pattern, can_pay)?;
    pay(pattern.find_iter(text).count().saturating_mul(COST_PER_VALUE), can_pay)?;
    Ok(pattern.split(text).collect())
}

/// Follows a simple JSONPath, such as `$.a['b'][0]`.
fn select(path: &str, json: &str) -> Result<Value, BuiltinError> {
    let keys = path.trim_start_matches('$').split(['.', '[', ']', '\'']).filter(|key| !key.is_empty());
    let mut pointer = String::new();
    for key in keys {
        pointer.push('/');
        pointer.push_str(&key.replace('~', "~0").replace('/', "~1"));
    }
    match parse_json(json)?.pointer_mut(&pointer) {
        Some(value) => Ok(value.take()),
        None => Err(BuiltinError::NoSuchPath(path.to_owned())),
    }
}
