//! Compiles and runs CEL, and converts between its values and JSON.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use ::cel::common::ast::{CallExpr, Expr};
use ::cel::{Context, Env, ExecutionError, IdedExpr, Value as CelValue};

use super::cost::{self, Meter};
use super::{ExprError, Reference, SecretUse, Secrets, Value, compare, functions, loose, references, secrets, text_of};

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.add_extension(::cel::extensions::strings).expect("the strings extension fits the standard library");
    Arc::new(env)
});

#[derive(Debug)]
pub(super) struct Program(IdedExpr);

impl Program {
    pub fn compile(source: &str) -> Result<(Self, Vec<Reference>, Vec<SecretUse>), ExprError> {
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
            let mut secrets = Vec::new();
            secrets::rewrite(&mut expr, &mut secrets);
            functions::rewrite(&mut expr)?;
            loose::allow_absence(&mut expr);
            let references = references::collect(&mut expr)?;
            loose::rewrite(&mut expr);
            compare::rewrite(&mut expr);
            cost::instrument(&mut expr);
            Ok((Self(expr), references, secrets))
        })
    }

    pub fn run(
        &self,
        data: &serde_json::Map<String, Value>,
        secrets: Option<&Arc<dyn Secrets>>,
    ) -> Result<Value, ExprError> {
        on_large_stack(|| {
            let meter = Meter::default();
            let failure = Arc::default();
            let mut context = Context::with_env(ENV.clone());
            meter
                .install(&mut context)
                .and_then(|()| context.add_function("text", |value: CelValue| text(&value).map(CelValue::from)))
                .and_then(|()| context.add_function(compare::FUNCTION, compare::apply))
                .and_then(|()| context.add_function(loose::FLAG, loose::flag))
                .and_then(|()| context.add_function(loose::NUMBER, loose::number))
                .and_then(|()| context.add_function(loose::ADD, loose::add))
                .and_then(|()| secrets.map_or(Ok(()), |source| add_secrets(&mut context, source, &failure)))
                .map_err(|error| ExprError::new(error.to_string()))?;
            for (name, value) in data {
                context.add_variable_from_value(name.as_str(), from_json(value));
            }
            let result = context.resolve(&self.0);
            if meter.is_spent() {
                return Err(ExprError::new("this expression is too costly").hint("do work on large values in a script"));
            }
            result.and_then(|value| to_json(&value)).map_err(|error| match failure.get() {
                Some(why) => ExprError { about_secret: true, ..ExprError::new(why) },
                None => explain(error),
            })
        })
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, ExprError> + Send) -> Result<T, ExprError> {
    crate::base::stack::on_large_stack(work).map_err(ExprError::new).flatten()
}

/// Lets a program call for secrets. Why one could not be had is left in `failure`.
fn add_secrets(
    context: &mut Context,
    source: &Arc<dyn Secrets>,
    failure: &Arc<OnceLock<String>>,
) -> Result<(), ::cel::DeclarationError> {
    [secrets::VALUE, secrets::FILE].into_iter().try_for_each(|function| {
        let (source, failure) = (source.clone(), failure.clone());
        context.add_function(function, move |id: Arc<String>| {
            let found = if function == secrets::FILE { source.file(&id) } else { source.value(&id) };
            found
                .map(CelValue::from)
                .map_err(|why| ExecutionError::function_error(function, failure.get_or_init(|| why)))
        })
    })
}

fn explain(error: ExecutionError) -> ExprError {
    let convert = "convert with int(), double() or string(); variables and outputs are text";
    match error {
        ExecutionError::NoSuchKey(key) => {
            ExprError::absent(&key).hint("test for it with has(), or write `a.?b.orValue('default')`")
        }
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

pub(super) fn text(value: &CelValue) -> Result<String, ExecutionError> {
    to_json(value).map(|json| text_of(&json))
}

pub(super) fn to_json(value: &CelValue) -> Result<Value, ExecutionError> {
    value.json().map_err(|_| ExecutionError::function_error("text", "the result has no form as text"))
}

/// Whole numbers become `int`, where the crate's own conversion gives `uint` and `n + 1` fails.
pub(super) fn from_json(value: &Value) -> CelValue {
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
