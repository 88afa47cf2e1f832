//! Comparisons in which one side is text.
//!
//! Variables and outputs are text, so by CEL's own rules `WORKERS > 4` would be an error and
//! `DEBUG == true` always false. Here such text is read as the type that it is compared with.

use std::sync::Arc;

use cel::common::ast::Expr;
use cel::common::ast::operators::{EQUALS, GREATER, GREATER_EQUALS, LESS, LESS_EQUALS, NOT_EQUALS};
use cel::{ExecutionError, IdedExpr, ResolveResult, Value};

use super::ast::{children, string_literal};
use super::convert::from_json;
use super::parse_json;

pub(super) const COMPARE: &str = "@compare";

/// Turns each comparison into a call of [`compare`], with the operator as its first argument.
pub(super) fn rewrite(expr: &mut IdedExpr) {
    for child in children(expr) {
        rewrite(child);
    }
    let Expr::Call(call) = &mut expr.expr else { return };
    if matches!(call.func_name.as_str(), EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS) {
        call.args.insert(0, IdedExpr { id: expr.id, expr: string_literal(&call.func_name) });
        call.func_name = COMPARE.to_owned();
    }
}

pub(super) fn compare(operator: Arc<String>, left: Value, right: Value) -> ResolveResult {
    let is_equality = matches!(operator.as_str(), EQUALS | NOT_EQUALS);
    // Two texts that are integers are ordered as numbers, so `'10' > '9'`. They are equal only as text.
    let (left, right) = match both_as_integers(&left, &right) {
        Some(integers) if !is_equality => integers,
        _ => (read_like(&left, &right)?, read_like(&right, &left)?),
    };
    let holds = match operator.as_str() {
        EQUALS => left == right,
        NOT_EQUALS => left != right,
        ordering_operator => {
            let Some(order) = left.partial_cmp(&right) else {
                return Err(ExecutionError::ValuesNotComparable(left, right));
            };
            match ordering_operator {
                LESS => order.is_lt(),
                LESS_EQUALS => order.is_le(),
                GREATER => order.is_gt(),
                _ => order.is_ge(),
            }
        }
    };
    Ok(Value::Bool(holds))
}

fn both_as_integers(left: &Value, right: &Value) -> Option<(Value, Value)> {
    let (Value::String(left), Value::String(right)) = (left, right) else { return None };
    Some((Value::Int(left.parse().ok()?), Value::Int(right.parse().ok()?)))
}

/// Reads text as a boolean or a number, if `other` is one. Any other value is left as it is.
fn read_like(value: &Value, other: &Value) -> ResolveResult {
    let Value::String(text) = value else { return Ok(value.clone()) };
    match other {
        Value::Bool(_) => {
            if let Ok(flag) = text.to_ascii_lowercase().parse() {
                return Ok(Value::Bool(flag));
            }
        }
        Value::Int(_) | Value::UInt(_) | Value::Float(_) => {
            if let Ok(json) = parse_json(text)
                && json.is_number()
            {
                return Ok(from_json(&json));
            }
            // The version `1.10` must not equal the number 1.1.
            if text.parse::<f64>().is_ok() {
                let message = format!("`{text}` would change if read as a number; compare it with text in quotes");
                return Err(ExecutionError::function_error("compare", message));
            }
        }
        _ => {}
    }
    Ok(value.clone())
}
