//! Compiles CEL, applies belay's rewrites to it, and runs it.

use std::sync::{Arc, LazyLock, OnceLock};

use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr, Value as CelValue};
use serde_json::Map;

use super::convert::{from_json, to_json, to_text};
use super::cost::{self, Meter};
use super::{ExprError, Reference, SecretUse, Secrets, Value, calls, coerce, compare, references, secrets};

const LONGEST_MESSAGE: usize = 200;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.add_extension(cel::extensions::strings).expect("the strings extension fits the standard library");
    Arc::new(env)
});

#[derive(Debug)]
pub(super) struct Program(IdedExpr);

/// A program, with the names and secrets that it reads.
pub(super) struct Compiled {
    pub program: Program,
    pub references: Vec<Reference>,
    pub secrets: Vec<SecretUse>,
}

impl Program {
    pub fn compile(source: &str) -> Result<Compiled, ExprError> {
        if source.is_empty() {
            return Err(ExprError::new("this expression is empty").hint("write a name such as `service.name`"));
        }
        on_large_stack(|| {
            let mut expr = parse(source)?;
            // These passes change which names the expression reads, so they come before the names are collected.
            let mut secrets = Vec::new();
            secrets::rewrite(&mut expr, &mut secrets);
            calls::rewrite(&mut expr)?;
            coerce::allow_absence(&mut expr);
            let references = references::collect(&mut expr)?;

            coerce::rewrite(&mut expr);
            compare::rewrite(&mut expr);
            cost::instrument(&mut expr);
            Ok(Compiled { program: Self(expr), references, secrets })
        })
    }

    /// Evaluates the program with each entry of `data` as a name.
    pub fn run(&self, data: &Map<String, Value>, secrets: Option<&Arc<dyn Secrets>>) -> Result<Value, ExprError> {
        on_large_stack(|| {
            let undeclared = |error: DeclarationError| ExprError::new(error.to_string());
            let meter = Meter::default();
            let secret_failure = Arc::new(OnceLock::new());
            let mut context = Context::with_env(ENV.clone());
            add_functions(&mut context, &meter).map_err(undeclared)?;
            if let Some(source) = secrets {
                secrets::add_functions(&mut context, source, &secret_failure).map_err(undeclared)?;
            }
            for (name, value) in data {
                context.add_variable_from_value(name.as_str(), from_json(value));
            }

            let result = context.resolve(&self.0);
            if meter.is_spent() {
                return Err(ExprError::new("this expression is too costly").hint("do work on large values in a script"));
            }
            result.and_then(|value| to_json(&value)).map_err(|error| match secret_failure.get() {
                Some(reason) => ExprError::secret_unavailable(reason),
                None => explain(&error),
            })
        })
    }
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T, ExprError> + Send) -> Result<T, ExprError> {
    crate::base::stack::on_large_stack(work).map_err(|error| ExprError::new(error.to_string()))?
}

fn parse(source: &str) -> Result<IdedExpr, ExprError> {
    ENV.parser().enable_ident_escape_syntax(true).parse(source).map_err(|errors| {
        let message = errors.errors.first().map_or("", |error| error.msg.as_str());
        // The list of expected tokens is long, and helps nobody.
        let detail = message.trim_start_matches("Syntax error: ").split(" expecting ").next().unwrap_or_default();
        ExprError::new(format!("this is not a valid expression: {detail}"))
            .hint("check its operators and brackets; text needs quotes, as in `env.name == 'staging'`")
    })
}

/// Declares the functions that the rewriting passes have put calls to.
fn add_functions(context: &mut Context, meter: &Meter) -> Result<(), DeclarationError> {
    meter.add_functions(context)?;
    context.add_function("text", |value: CelValue| to_text(&value).map(CelValue::from))?;
    context.add_function(compare::COMPARE, compare::compare)?;
    context.add_function(coerce::TO_BOOL, coerce::to_bool)?;
    context.add_function(coerce::TO_NUMBER, coerce::to_number)?;
    context.add_function(coerce::ADD, coerce::add)
}

fn explain(error: &ExecutionError) -> ExprError {
    let shortened = || ExprError::new(error.to_string().chars().take(LONGEST_MESSAGE).collect::<String>());
    match error {
        ExecutionError::NoSuchKey(key) => {
            ExprError::absent(key).hint("test for it with has(), or write `a.?b.orValue('default')`")
        }
        ExecutionError::NoSuchOverload(_)
        | ExecutionError::UnsupportedBinaryOperator(..)
        | ExecutionError::ValuesNotComparable(..) => {
            shortened().hint("convert with int(), double() or string(); variables and outputs are text")
        }
        _ => shortened(),
    }
}
