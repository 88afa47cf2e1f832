//! Bounds the work of one evaluation.
//!
//! The interpreter has no limit of its own, so each value that a program makes or reads is
//! passed through a function that charges its size to a budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cel::common::ast::{CallExpr, Expr};
use cel::extractors::Arguments;
use cel::{Context, DeclarationError, ExecutionError, IdedExpr, ResolveResult, Value};

use super::ast::{self, children, wrap};
use super::builtins;
use super::convert::{from_json, to_json, to_text};

/// Roughly, bytes touched.
const BUDGET: usize = 16 << 20;
pub(super) const COST_PER_VALUE: usize = 64;

const CHARGE: &str = "@charge";
const REPLACE: &str = "@replace";
const JOIN: &str = "@join";

/// What one evaluation has spent. Clones share the count.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<AtomicUsize>);

impl Meter {
    /// Declares the functions that charge this meter.
    pub fn add_functions(&self, context: &mut Context) -> Result<(), DeclarationError> {
        let meter = self.clone();
        context.add_function(CHARGE, move |value: Value| meter.charge_for(value))?;
        let meter = self.clone();
        context.add_function(REPLACE, move |Arguments(args): Arguments| meter.replace(&args))?;
        let meter = self.clone();
        context.add_function(builtins::CALL, move |Arguments(args): Arguments| meter.call_builtin(&args))?;
        let meter = self.clone();
        context.add_function(JOIN, move |Arguments(args): Arguments| meter.join(&args))
    }

    pub fn is_spent(&self) -> bool {
        self.0.load(Ordering::Relaxed) > BUDGET
    }

    fn charge(&self, cost: usize) -> Result<(), ExecutionError> {
        self.0.fetch_add(cost.min(BUDGET + 1), Ordering::Relaxed);
        if self.is_spent() {
            return Err(ExecutionError::function_error(CHARGE, "over budget"));
        }
        Ok(())
    }

    fn charge_for(&self, value: Value) -> ResolveResult {
        self.charge(size(&value))?;
        Ok(value)
    }

    /// The first argument names the function.
    fn call_builtin(&self, args: &[Value]) -> ResolveResult {
        let args = args.iter().map(to_json).collect::<Result<Vec<_>, _>>()?;
        let name = args.first().and_then(|name| name.as_str()).unwrap_or_default();
        let can_pay = |cost| self.charge(cost).is_ok();
        match builtins::call(name, args.get(1..).unwrap_or_default(), &can_pay) {
            Ok(value) => Ok(from_json(&value)),
            Err(error) => Err(ExecutionError::function_error(name, error)),
        }
    }

    // `replace` and `join` can return the product of their arguments' sizes, so they pay before they build.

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
        let texts = items.iter().map(to_text).collect::<Result<Vec<_>, _>>()?;
        Ok(texts.join(separator).into())
    }
}

fn size(value: &Value) -> usize {
    let content = match value {
        Value::String(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.map.values().map(size).sum(),
        _ => 0,
    };
    COST_PER_VALUE + content
}

/// Rewrites a program so that it pays for what it does.
pub(super) fn instrument(expr: &mut IdedExpr) {
    if let Some(name) = ast::as_name(expr) {
        // A loop's accumulator is paid for item by item.
        if !name.optional && !ast::is_accumulator(&name.path[0]) {
            wrap(expr, CHARGE);
        }
        return;
    }
    for child in children(expr) {
        instrument(child);
    }
    let is_charged = match &mut expr.expr {
        Expr::Call(call) => {
            use_metered_version(call);
            !ast::reads_accumulator(call) && !ast::is_optional_access(call)
        }
        Expr::Comprehension(fold) => {
            // This charges each pass of the loop.
            wrap(&mut fold.loop_cond, CHARGE);
            true
        }
        Expr::List(_) | Expr::Map(_) => true,
        _ => false,
    };
    if is_charged {
        wrap(expr, CHARGE);
    }
}

/// Turns `text.replace(a, b)` into `@replace(text, a, b)`, and `join` likewise.
fn use_metered_version(call: &mut CallExpr) {
    let metered = match call.func_name.as_str() {
        "replace" => REPLACE,
        "join" => JOIN,
        _ => return,
    };
    call.func_name = metered.to_owned();
    if let Some(target) = call.target.take() {
        call.args.insert(0, *target);
    }
}
