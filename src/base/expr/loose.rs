//! JEXL's looser types, where CEL's would give an error and there is only one thing to mean.

use ::cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use ::cel::{IdedExpr, ResolveResult, Value};

use super::cel::{from_json, text, wrap};
use super::references::{children, path_of};

pub(super) const FLAG: &str = "@flag";
pub(super) const NUMBER: &str = "@number";
pub(super) const ADD: &str = "@add";

/// Makes `a.b == null` hold where data from outside has no `b`. Any other name that is absent is a
/// mistake, and stays an error. It comes before the names are collected.
pub(super) fn allow_absence(expr: &mut IdedExpr) {
    children(expr).into_iter().for_each(allow_absence);
    let Expr::Call(CallExpr { func_name, args, .. }) = &expr.expr else { return };
    let [left, right] = &args[..] else { return };
    let ((Expr::Select(field), Expr::Literal(LiteralValue::Null))
    | (Expr::Literal(LiteralValue::Null), Expr::Select(field))) = (&left.expr, &right.expr)
    else {
        return;
    };
    let is_event = |path: &[String]| matches!(path, [root, part, ..] if root == "trigger" && ["payload", "headers"].contains(&part.as_str()));
    let is_data = path_of(&field.operand).is_none_or(|(path, _)| is_event(&path));
    if is_data && [operators::EQUALS, operators::NOT_EQUALS].contains(&func_name.as_str()) {
        let (mut has, if_absent) = (field.clone(), func_name == operators::EQUALS);
        has.test = true;
        let [has, absent] = [Expr::Select(has), Expr::Literal(LiteralValue::Boolean(if_absent.into()))]
            .map(|part| IdedExpr { id: expr.id, expr: part });
        let args = vec![has, std::mem::take(expr), absent];
        expr.expr = Expr::Call(CallExpr { func_name: operators::CONDITIONAL.to_owned(), target: None, args });
    }
}

pub(super) fn rewrite(expr: &mut IdedExpr) {
    children(expr).into_iter().for_each(rewrite);
    let Expr::Call(call) = &mut expr.expr else { return };
    // The macros keep their results in names of their own.
    if call.args.iter().any(|arg| matches!(&arg.expr, Expr::Ident(name) if name.starts_with('@'))) {
        return;
    }
    let (function, count) = match call.func_name.as_str() {
        operators::LOGICAL_NOT | operators::CONDITIONAL => (FLAG, 1),
        operators::LOGICAL_AND | operators::LOGICAL_OR => (FLAG, 2),
        operators::SUBSTRACT | operators::MULTIPLY | operators::DIVIDE | operators::MODULO => (NUMBER, 2),
        operators::ADD => return ADD.clone_into(&mut call.func_name),
        _ => return,
    };
    call.args.iter_mut().take(count).for_each(|arg| wrap(arg, function));
}

pub(super) fn flag(value: Value) -> ResolveResult {
    let read = if let Value::String(text) = &value { text.to_ascii_lowercase().parse().ok() } else { None };
    Ok(read.map_or(value, Value::Bool))
}

pub(super) fn number(value: Value) -> ResolveResult {
    let read = if let Value::String(text) = &value { super::parse_json(text).ok() } else { None };
    Ok(read.filter(|json| json.is_number()).map_or(value, |json| from_json(&json)))
}

pub(super) fn add(left: Value, right: Value) -> ResolveResult {
    match (&left, &right) {
        (Value::String(words), Value::Int(_) | Value::Float(_) | Value::Bool(_))
        | (Value::Int(_) | Value::Float(_) | Value::Bool(_), Value::String(words))
// Text that is a number could as well be meant to add, so that stays an error.
 if words.parse::<f64>().is_err() => {
            Ok((text(&left)? + &text(&right)?).into())
        }
        _ => left + right,
    }
}
