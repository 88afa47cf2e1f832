//! Compiles and runs CEL, and converts between its values and JSON.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use ::cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use ::cel::{Context, Env, ExecutionError, IdedExpr, ResolveResult, Value as CelValue};

use super::cost::{self, Meter};
use super::{ExprError, Reference, Value, references, text_of};

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.add_extension(::cel::extensions::strings).expect("the strings extension fits the standard library");
    Arc::new(env)
});

#[derive(Debug)]
pub(super) struct Program(IdedExpr);

impl Program {
    pub fn compile(source: &str) -> Result<(Self, Vec<Reference>), ExprError> {
        if source.is_empty() {
            return Err(ExprError::new("this expression is empty").hint("write a name such as `service.name`"));
        }
        on_large_stack(|| {
            let parsed = ENV.parser().enable_ident_escape_syntax(true).parse(source);
            let mut expr = parsed.map_err(|errors| {
                let detail = errors.errors.first().map_or("", |error| error.msg.as_str());
                let detail =
                    detail.trim_start_matches("Syntax error: ").split(" expecting ").next().unwrap_or_default();
                ExprError::new(format!("this is not a valid expression: {detail}"))
                    .hint("check its operators and brackets; text needs quotes, as in `env.name == 'staging'`")
            })?;
            let references = references::collect(&mut expr)?;
            compare_text_by_value(&mut expr);
            cost::instrument(&mut expr);
            Ok((Self(expr), references))
        })
    }

    pub fn run(&self, data: &serde_json::Map<String, Value>) -> Result<Value, ExprError> {
        on_large_stack(|| {
            let meter = Meter::default();
            let mut context = Context::with_env(ENV.clone());
            meter
                .install(&mut context)
                .and_then(|()| context.add_function("text", |value: CelValue| text(&value).map(CelValue::from)))
                .and_then(|()| context.add_function(BY_VALUE, by_value))
                .map_err(|error| ExprError::new(error.to_string()))?;
            for (name, value) in data {
                context.add_variable_from_value(name.as_str(), from_json(value));
            }
            let result = context.resolve(&self.0);
            if meter.is_spent() {
                return Err(ExprError::new("this expression is too costly").hint("do work on large values in a script"));
            }
            result.and_then(|value| to_json(&value)).map_err(explain)
        })
    }
}

/// The parser and the interpreter recurse, and a stack overflow cannot be caught.
fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, ExprError> + Send) -> Result<T, ExprError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(32 << 20).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| ExprError::new(format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or_else(|_| Err(ExprError::new("the interpreter failed on this expression")))
    })
}

fn explain(error: ExecutionError) -> ExprError {
    let convert = "variables and outputs are text: convert with int(), double() or string()";
    match error {
        ExecutionError::NoSuchKey(key) => ExprError::new(format!("`{key}` is not set"))
            .hint("test for it with has(), or write `a.?b.orValue('default')`"),
        ExecutionError::NoSuchOverload(_)
        | ExecutionError::UnsupportedBinaryOperator(..)
        | ExecutionError::ValuesNotComparable(..) => ExprError::new(brief(&error)).hint(convert),
        other => ExprError::new(brief(&other)),
    }
}

fn brief(error: &ExecutionError) -> String {
    error.to_string().chars().take(200).collect()
}

/// Replaces `expr` with `function(expr)`.
pub(super) fn wrap(expr: &mut IdedExpr, function: &str) {
    let args = vec![std::mem::take(expr)];
    expr.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}

const BY_VALUE: &str = "@by_value";

/// Variables are text, so `WORKERS > 4` would be an error and `DEBUG == true` always false.
/// Text that is compared with a literal number or boolean is read as one first.
fn compare_text_by_value(expr: &mut IdedExpr) {
    use operators::{EQUALS, GREATER, GREATER_EQUALS, LESS, LESS_EQUALS, NOT_EQUALS};
    references::children(expr).into_iter().for_each(compare_text_by_value);
    let Expr::Call(call) = &mut expr.expr else { return };
    let is_scalar = |arg: &IdedExpr| {
        matches!(arg.expr, Expr::Literal(LiteralValue::Int(_) | LiteralValue::Double(_) | LiteralValue::Boolean(_)))
    };
    let compares = [EQUALS, NOT_EQUALS, LESS, LESS_EQUALS, GREATER, GREATER_EQUALS].contains(&call.func_name.as_str());
    if compares && call.args.iter().any(is_scalar) {
        call.args.iter_mut().filter(|arg| !is_scalar(arg)).for_each(|arg| wrap(arg, BY_VALUE));
    }
}

fn by_value(value: CelValue) -> ResolveResult {
    let CelValue::String(text) = &value else { return Ok(value) };
    Ok(match serde_json::from_str(text) {
        Ok(scalar @ (Value::Number(_) | Value::Bool(_))) => from_json(&scalar),
        _ => value,
    })
}

pub(super) fn text(value: &CelValue) -> Result<String, ExecutionError> {
    to_json(value).map(|json| text_of(&json))
}

fn to_json(value: &CelValue) -> Result<Value, ExecutionError> {
    value.json().map_err(|_| ExecutionError::function_error("text", "the result has no form as text"))
}

/// Whole numbers become `int`, where the crate's own conversion gives `uint` and `n + 1` fails.
fn from_json(value: &Value) -> CelValue {
    match value {
        Value::Null => CelValue::Null,
        Value::Bool(flag) => CelValue::Bool(*flag),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| CelValue::Float(number.as_f64().unwrap_or(f64::NAN)), CelValue::Int)
        }
        Value::String(text) => text.clone().into(),
        Value::Array(items) => CelValue::List(Arc::new(items.iter().map(from_json).collect())),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), from_json(value))).collect::<HashMap<_, _>>().into()
        }
    }
}
