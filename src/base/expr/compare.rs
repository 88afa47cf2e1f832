//! Comparisons in which one side is text.
//!
//! Variables and outputs are text, so by CEL's own rules `WORKERS > 4` would be an error and
//! `DEBUG == true` always false. Here such text is read as what it is compared with.

use std::cmp::Ordering;
use std::sync::Arc;

use ::cel::common::ast::operators::{EQUALS, GREATER, GREATER_EQUALS, LESS, LESS_EQUALS, NOT_EQUALS};
use ::cel::common::ast::{Expr, LiteralValue};
use ::cel::{ExecutionError, IdedExpr, ResolveResult, Value};

use super::cel::from_json;
use super::references::children;

pub(super) const FUNCTION: &str = "@compare";

pub(super) fn rewrite(expr: &mut IdedExpr) {
    children(expr).into_iter().for_each(rewrite);
    let Expr::Call(call) = &mut expr.expr else { return };
    if [EQUALS, NOT_EQUALS, LESS, LESS_EQUALS, GREATER, GREATER_EQUALS].contains(&call.func_name.as_str()) {
        let operator = std::mem::replace(&mut call.func_name, FUNCTION.to_owned());
        call.args.insert(0, IdedExpr { id: expr.id, expr: Expr::Literal(LiteralValue::String(operator.into())) });
    }
}

pub(super) fn apply(operator: Arc<String>, left: Value, right: Value) -> ResolveResult {
    let is_equality = [EQUALS, NOT_EQUALS].contains(&operator.as_str());
    let (left, right) = match (&left, &right) {
        (Value::String(a), Value::String(b)) if !is_equality && let (Ok(a), Ok(b)) = (a.parse(), b.parse()) => {
            (Value::Int(a), Value::Int(b))
        }
        _ => (read_like(&left, &right)?, read_like(&right, &left)?),
    };
    if is_equality {
        return Ok(Value::Bool((left == right) == (*operator == EQUALS)));
    }
    let order = left.partial_cmp(&right).ok_or(ExecutionError::ValuesNotComparable(left, right))?;
    let holds = match operator.as_str() {
        LESS => Ordering::is_lt,
        LESS_EQUALS => Ordering::is_le,
        GREATER => Ordering::is_gt,
        _ => Ordering::is_ge,
    };
    Ok(Value::Bool(holds(order)))
}

fn read_like(value: &Value, other: &Value) -> ResolveResult {
    let Value::String(text) = value else { return Ok(value.clone()) };
    match (other, super::parse_json(text), text.to_ascii_lowercase().parse()) {
        (Value::Bool(_), _, Ok(flag)) => Ok(Value::Bool(flag)),
        (Value::Int(_) | Value::UInt(_) | Value::Float(_), Ok(number), _) if number.is_number() => {
            Ok(from_json(&number))
        }
        (Value::Int(_) | Value::UInt(_) | Value::Float(_), ..) if text.parse::<f64>().is_ok() => {
            Err(ExecutionError::function_error(
                "compare",
                format!("`{text}` would change if read as a number; compare it with text in quotes"),
            ))
        }
        _ => Ok(value.clone()),
    }
}
