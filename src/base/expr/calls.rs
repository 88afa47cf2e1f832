//! Rewrites calls of Harness's functions and Java's methods as calls of CEL's functions, or of belay's `builtins`.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators};

use super::ast::{self, children};
use super::{ExprError, FILE_HASHES, builtins};

pub(super) fn rewrite(expr: &mut IdedExpr) -> Result<(), ExprError> {
    if let Expr::Call(call) = &expr.expr
        && let Some(rewritten) = rewrite_call(call)?
    {
        expr.expr = rewritten;
    }
    for child in children(expr) {
        rewrite(child)?;
    }
    Ok(())
}

/// Returns `None` for a call that can stay as it is.
fn rewrite_call(call: &CallExpr) -> Result<Option<Expr>, ExprError> {
    if let Some(rewritten) = rewrite_jexl_operator(call) {
        return Ok(Some(rewritten));
    }
    let name = call.func_name.as_str();
    let namespace = call.target.as_deref().and_then(ast::as_identifier);
    let rewritten = match (namespace, name) {
        (Some("json"), "format") => builtin("toJSON", call.args.clone()),
        (Some("json"), "object") => builtin("fromJSON", call.args.clone()),
        (Some("json"), "select" | "list") => builtin("json.select", call.args.clone()),
        (Some("regex"), "extract") => builtin("regex.extract", call.args.clone()),
        (Some(namespace @ ("configFile" | "fileStore" | "expression" | "xml" | "sweepingOutputSecrets")), _) => {
            return Err(ExprError::unsupported(&format!("{namespace}.{name}()")));
        }
        (Some("exportedVariables"), "getValue") if call.args.len() == 1 => {
            ast::call(operators::INDEX, target_and_args(call))
        }
        (None, "hashFiles") => look_up_file_hash(&call.args)?,
        (_, "length") => ast::call("size", target_and_args(call)),
        (_, "lower" | "upper" | "startsWith" | "endsWith" | "trim" | "split") => return Ok(as_method_call(call)),
        _ if builtins::NAMES.contains(&name) => builtin(name, target_and_args(call)),
        _ => return Ok(None),
    };
    Ok(Some(rewritten))
}

/// The scanner writes `a =~ b` as `a in _like in b`. This turns that into the builtin `_like(a, b)`.
fn rewrite_jexl_operator(call: &CallExpr) -> Option<Expr> {
    let (left_and_operator, right) = operands_of_in(call)?;
    let Expr::Call(inner) = &left_and_operator.expr else { return None };
    let (left, operator) = operands_of_in(inner)?;
    let operator = ast::as_identifier(operator).filter(|name| name.starts_with('_'))?;
    Some(builtin(operator, vec![left.clone(), right.clone()]))
}

fn operands_of_in(call: &CallExpr) -> Option<(&IdedExpr, &IdedExpr)> {
    match call.args.as_slice() {
        [left, right] if call.func_name == operators::IN => Some((left, right)),
        _ => None,
    }
}

/// Turns `hashFiles('a', 'b')` into `_files['a\nb']`.
///
/// The plan works out the hash, so that the files count towards the fingerprint.
fn look_up_file_hash(args: &[IdedExpr]) -> Result<Expr, ExprError> {
    let Some(globs) = args.iter().map(ast::as_string_literal).collect::<Option<Vec<&str>>>() else {
        return Err(ExprError::new("`hashFiles` takes paths that are written out").hint("put each in quotes"));
    };
    let hashes = node(Expr::Ident(FILE_HASHES.to_owned()));
    let key = node(ast::string_literal(&globs.join("\n")));
    Ok(ast::call(operators::INDEX, vec![hashes, key]))
}

/// Turns `trim(a)` into `a.trim()`, which is the only form that CEL has.
fn as_method_call(call: &CallExpr) -> Option<Expr> {
    if call.target.is_some() {
        return None;
    }
    let (target, args) = call.args.split_first()?;
    let method = match call.func_name.as_str() {
        "lower" => "lowerAscii",
        "upper" => "upperAscii",
        same => same,
    };
    let target = Some(Box::new(target.clone()));
    Some(Expr::Call(CallExpr { func_name: method.to_owned(), target, args: args.to_vec() }))
}

fn builtin(name: &str, mut args: Vec<IdedExpr>) -> Expr {
    args.insert(0, node(ast::string_literal(name)));
    ast::call(builtins::CALL, args)
}

/// Lists `a` and `b` for both `a.f(b)` and `f(a, b)`.
fn target_and_args(call: &CallExpr) -> Vec<IdedExpr> {
    call.target.as_deref().into_iter().chain(&call.args).cloned().collect()
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
