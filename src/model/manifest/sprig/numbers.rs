//! Sprig's arithmetic and conversions to numbers.

use serde_json::Value;

use super::Called;
use crate::base::expr::text_of;

const LONGEST_RANGE: i64 = 10_000;

pub(super) fn call(name: &str, arguments: &[Value]) -> Called {
    let numbers: Vec<i64> = arguments.iter().map(to_integer).collect();
    let result = match (name, numbers.as_slice()) {
        ("float64", [_]) => return Ok(Some(text_of(&arguments[0]).parse::<f64>().unwrap_or(0.0).into())),
        ("until", [end]) if *end <= LONGEST_RANGE => return Ok(Some((0..*end).collect())),
        ("until", [_]) => None,
        ("int" | "int64" | "atoi", [number]) => Some(*number),
        ("add1", [number]) => number.checked_add(1),
        ("add", all) => all.iter().try_fold(0i64, |sum, number| sum.checked_add(*number)),
        ("mul", all) => all.iter().try_fold(1i64, |product, number| product.checked_mul(*number)),
        ("sub", [a, b]) => a.checked_sub(*b),
        ("div", [a, b]) => a.checked_div(*b),
        ("mod", [a, b]) => a.checked_rem(*b),
        ("max", all @ [_, ..]) => all.iter().max().copied(),
        ("min", all @ [_, ..]) => all.iter().min().copied(),
        _ => return Ok(None),
    };
    match result {
        Some(number) => Ok(Some(number.into())),
        None => Err(format!("`{name}` divides by zero, or its result is too large")),
    }
}

/// Drops a fraction, and takes whatever is no number for zero.
pub(super) fn to_integer(value: &Value) -> i64 {
    match value {
        Value::Bool(flag) => i64::from(*flag),
        Value::Number(number) => number.as_i64().unwrap_or_else(|| number.as_f64().unwrap_or(0.0) as i64),
        Value::String(text) => text.parse().unwrap_or_else(|_| text.trim().parse::<f64>().unwrap_or(0.0) as i64),
        Value::Null | Value::Array(_) | Value::Object(_) => 0,
    }
}
