//! Reads and builds nodes of CEL's syntax tree, for the passes that rewrite it.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedEntryExpr, LiteralValue, operators};

/// Builds a call of a global function.
pub fn call(function: &str, args: Vec<IdedExpr>) -> Expr {
    Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args })
}

/// Replaces `expr` with `function(expr)`.
pub fn wrap(expr: &mut IdedExpr, function: &str) {
    let argument = std::mem::take(expr);
    expr.expr = call(function, vec![argument]);
}

pub fn string_literal(text: &str) -> Expr {
    Expr::Literal(LiteralValue::String(text.to_owned().into()))
}

pub fn as_string_literal(expr: &IdedExpr) -> Option<&str> {
    match &expr.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

pub fn as_identifier(expr: &IdedExpr) -> Option<&str> {
    match &expr.expr {
        Expr::Ident(name) => Some(name),
        _ => None,
    }
}

/// Tells whether a name is the variable in which a macro, such as `map` or `all`, builds up its result.
pub fn is_accumulator(name: &str) -> bool {
    name.starts_with('@')
}

pub fn reads_accumulator(call: &CallExpr) -> bool {
    call.args.iter().filter_map(as_identifier).any(is_accumulator)
}

/// Tells whether a call is `a.?b` or `a[?'b']`.
pub fn is_optional_access(call: &CallExpr) -> bool {
    matches!(call.func_name.as_str(), operators::OPT_SELECT | operators::OPT_INDEX)
}

/// A chain of field accesses, such as `a.b['c']`.
pub struct Name {
    /// Never empty.
    pub path: Vec<String>,
    /// Whether it is under `has()` or has a `.?`, and so may be absent.
    pub optional: bool,
}

/// Returns the name that `expr` spells, if it is nothing but a name.
pub fn as_name(expr: &IdedExpr) -> Option<Name> {
    match &expr.expr {
        Expr::Ident(root) => Some(Name { path: vec![root.clone()], optional: false }),
        Expr::Select(select) => {
            let mut name = as_name(&select.operand)?;
            name.path.push(select.field.clone());
            name.optional |= select.test;
            Some(name)
        }
        Expr::Call(call) if call.func_name == operators::INDEX || is_optional_access(call) => {
            let [operand, key] = call.args.as_slice() else { return None };
            let key = as_string_literal(key)?;
            let mut name = as_name(operand)?;
            name.path.push(key.to_owned());
            name.optional |= is_optional_access(call);
            Some(name)
        }
        _ => None,
    }
}

/// Lists the operands of `expr`. A loop's range comes first.
pub fn children(expr: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut expr.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(fold) => {
            let fold = &mut **fold;
            vec![&mut fold.iter_range, &mut fold.accu_init, &mut fold.loop_cond, &mut fold.loop_step, &mut fold.result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Select(select) => vec![&mut *select.operand],
        Expr::Map(map) => keys_and_values(&mut map.entries),
        Expr::Struct(message) => keys_and_values(&mut message.entries),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

fn keys_and_values(entries: &mut [IdedEntryExpr]) -> Vec<&mut IdedExpr> {
    let mut operands = Vec::new();
    for entry in entries {
        match &mut entry.expr {
            EntryExpr::MapEntry(entry) => operands.extend([&mut entry.key, &mut entry.value]),
            EntryExpr::StructField(field) => operands.push(&mut field.value),
        }
    }
    operands
}
