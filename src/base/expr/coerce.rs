//! JEXL's looser types, where CEL's would give an error and there is only one thing to mean.

use cel::common::ast::{Expr, LiteralValue, SelectExpr, operators};
use cel::{IdedExpr, ResolveResult, Value};

use super::ast::{self, children};
use super::convert::{from_json, to_text};
use super::parse_json;

pub(super) const TO_BOOL: &str = "@flag";
pub(super) const TO_NUMBER: &str = "@number";
pub(super) const ADD: &str = "@add";

/// Makes `a.b == null` hold where data from outside has no `b`, by writing `has(a.b) ? a.b == null : true`.
///
/// Any other name that is absent is a mistake, and stays an error. This pass runs before the names are collected.
pub(super) fn allow_absence(expr: &mut IdedExpr) {
    for child in children(expr) {
        allow_absence(child);
    }
    let Expr::Call(call) = &expr.expr else { return };
    let holds_if_absent = match call.func_name.as_str() {
        operators::EQUALS => true,
        operators::NOT_EQUALS => false,
        _ => return,
    };
    let Some(field) = field_compared_with_null(&call.args) else { return };
    if !is_outside_data(&field.operand) {
        return;
    }
    let is_present = IdedExpr { id: expr.id, expr: Expr::Select(SelectExpr { test: true, ..field.clone() }) };
    let if_absent = IdedExpr { id: expr.id, expr: Expr::Literal(LiteralValue::Boolean(holds_if_absent.into())) };
    let comparison = std::mem::take(expr);
    expr.expr = ast::call(operators::CONDITIONAL, vec![is_present, comparison, if_absent]);
}

fn field_compared_with_null(operands: &[IdedExpr]) -> Option<&SelectExpr> {
    let [left, right] = operands else { return None };
    match (&left.expr, &right.expr) {
        (Expr::Select(field), Expr::Literal(LiteralValue::Null)) => Some(field),
        (Expr::Literal(LiteralValue::Null), Expr::Select(field)) => Some(field),
        _ => None,
    }
}

/// Tells whether `expr` is part of a webhook's request, or is computed, as by `fromJSON()`.
fn is_outside_data(expr: &IdedExpr) -> bool {
    let Some(name) = ast::as_name(expr) else { return true };
    let [root, part, ..] = name.path.as_slice() else { return false };
    root == "trigger" && matches!(part.as_str(), "payload" | "headers")
}

/// Passes the operands of logic through [`to_bool`], and those of arithmetic through [`to_number`].
/// `+` becomes [`add`].
pub(super) fn rewrite(expr: &mut IdedExpr) {
    for child in children(expr) {
        rewrite(child);
    }
    let Expr::Call(call) = &mut expr.expr else { return };
    if ast::reads_accumulator(call) {
        return;
    }
    let (conversion, operand_count) = match call.func_name.as_str() {
        operators::LOGICAL_NOT | operators::CONDITIONAL => (TO_BOOL, 1),
        operators::LOGICAL_AND | operators::LOGICAL_OR => (TO_BOOL, 2),
        operators::SUBSTRACT | operators::MULTIPLY | operators::DIVIDE | operators::MODULO => (TO_NUMBER, 2),
        operators::ADD => {
            call.func_name = ADD.to_owned();
            return;
        }
        _ => return,
    };
    for operand in call.args.iter_mut().take(operand_count) {
        ast::wrap(operand, conversion);
    }
}

/// Reads the text `true` or `false`, in any case, as a boolean. Any other value is left as it is.
pub(super) fn to_bool(value: Value) -> ResolveResult {
    if let Value::String(text) = &value
        && let Ok(flag) = text.to_ascii_lowercase().parse()
    {
        return Ok(Value::Bool(flag));
    }
    Ok(value)
}

/// Reads text that is a number as that number. Any other value is left as it is.
pub(super) fn to_number(value: Value) -> ResolveResult {
    if let Value::String(text) = &value
        && let Ok(json) = parse_json(text)
        && json.is_number()
    {
        return Ok(from_json(&json));
    }
    Ok(value)
}

/// CEL's `+`, which also joins text with a number or a boolean: `'api_' + 2` is `api_2`.
pub(super) fn add(left: Value, right: Value) -> ResolveResult {
    let is_scalar = |value: &Value| matches!(value, Value::Int(_) | Value::Float(_) | Value::Bool(_));
    // `'8' + 1` could mean 9 as well as `81`, so text that is a number stays an error.
    let is_words = |value: &Value| matches!(value, Value::String(text) if text.parse::<f64>().is_err());
    if (is_scalar(&right) && is_words(&left)) || (is_scalar(&left) && is_words(&right)) {
        let joined = to_text(&left)? + &to_text(&right)?;
        return Ok(joined.into());
    }
    left + right
}
