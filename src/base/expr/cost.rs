//! Bounds the work of one evaluation.
//!
//! The interpreter has no limit of its own, so each value that a program makes or reads is
//! passed through a function that charges its size to a budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ::cel::common::ast::{Expr, operators};
use ::cel::extractors::Arguments;
use ::cel::{Context, ExecutionError, IdedExpr, ResolveResult, Value};

use super::cel::{from_json, to_json, wrap};
use super::functions;
use super::references::{children, path_of};

/// Roughly, bytes touched.
const BUDGET: usize = 16 << 20;
const PER_VALUE: usize = 64;
const CHARGE: &str = "@charge";

#[derive(Clone, Default)]
pub(super) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub fn install(&self, context: &mut Context) -> Result<(), ::cel::DeclarationError> {
        let meter = self.clone();
        context.add_function(CHARGE, move |value: Value| meter.charge(size(&value)).map(|()| value))?;
        let meter = self.clone();
        context.add_function("@replace", move |Arguments(args): Arguments| meter.replace(&args))?;
        let meter = self.clone();
        context.add_function(functions::CALL, move |Arguments(args): Arguments| meter.call(&args))?;
        let meter = self.clone();
        context.add_function("@join", move |Arguments(args): Arguments| meter.join(&args))
    }

    pub fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) > BUDGET
    }

    fn charge(&self, cost: usize) -> Result<(), ExecutionError> {
        self.0.fetch_add(cost.min(BUDGET + 1), Ordering::Relaxed);
        if self.is_spent() { Err(ExecutionError::function_error(CHARGE, "over budget")) } else { Ok(()) }
    }

    fn call(&self, args: &[Value]) -> ResolveResult {
        let args = args.iter().map(to_json).collect::<Result<Vec<_>, _>>()?;
        let name = args.first().and_then(|name| name.as_str()).unwrap_or_default();
        let result = functions::apply(name, args.get(1..).unwrap_or_default(), &|cost| self.charge(cost).is_ok());
        result.map(|value| from_json(&value)).map_err(|why| ExecutionError::function_error(name, why))
    }

    // These two can return the product of their arguments' sizes, so they pay before they build.

    fn replace(&self, args: &[Value]) -> ResolveResult {
        let [Value::String(text), Value::String(from), Value::String(to)] = args else {
            return Err(ExecutionError::function_error("replace", "write text.replace(old, new)"));
        };
        self.charge(text.matches(from.as_str()).count().saturating_mul(to.len()))?;
        Ok(text.replace(from.as_str(), to).into())
    }

    fn join(&self, args: &[Value]) -> ResolveResult {
        let (items, separator) = match args {
            [Value::List(items)] => (items, ""),
            [Value::List(items), Value::String(separator)] => (items, separator.as_str()),
            _ => return Err(ExecutionError::function_error("join", "write list.join(separator)")),
        };
        self.charge(items.len().saturating_mul(separator.len()))?;
        let texts: Result<Vec<String>, _> = items.iter().map(super::cel::text).collect();
        Ok(texts?.join(separator).into())
    }
}

fn size(value: &Value) -> usize {
    PER_VALUE
        + match value {
            Value::String(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::List(items) => items.iter().map(size).sum(),
            Value::Map(map) => map.map.values().map(size).sum(),
            _ => 0,
        }
}

/// Rewrites a program so that it pays for what it does.
pub(super) fn instrument(expr: &mut IdedExpr) {
    if let Some((path, optional)) = path_of(expr) {
        // A loop's accumulator is paid for item by item.
        if !optional && !path[0].starts_with('@') {
            wrap(expr, CHARGE);
        }
        return;
    }
    children(expr).into_iter().for_each(instrument);
    let charged = match &mut expr.expr {
        Expr::Call(call) => {
            if matches!(call.func_name.as_str(), "replace" | "join") {
                call.func_name.insert(0, '@');
                call.args.splice(0..0, call.target.take().map(|target| *target));
            }
            let accumulates =
                call.args.iter().any(|arg| matches!(&arg.expr, Expr::Ident(name) if name.starts_with('@')));
            !accumulates && ![operators::OPT_INDEX, operators::OPT_SELECT].contains(&call.func_name.as_str())
        }
        Expr::Comprehension(fold) => {
            wrap(&mut fold.loop_cond, CHARGE);
            true
        }
        Expr::List(_) | Expr::Map(_) => true,
        _ => false,
    };
    if charged {
        wrap(expr, CHARGE);
    }
}
