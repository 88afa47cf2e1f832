//! `secrets.ID`, `secrets.getValue("id")` and `secrets.file("id")`.
//!
//! They become calls, so a secret is fetched only when a step that needs it starts.

use std::sync::{Arc, OnceLock};

use cel::common::ast::{Expr, operators};
use cel::{Context, DeclarationError, ExecutionError, IdedExpr, Value};

use super::ast::{self, children};

const FETCH_VALUE: &str = "@secret";
const FETCH_FILE: &str = "@secret_file";

/// What stands for a secret wherever one is recorded or shown.
pub const HIDDEN: &str = "***";

/// Starts a masked output, whose ciphertext follows. No text from outside can hold it.
pub const SEALED: char = '\0';

/// Why a secret is unavailable. Each implementation of [`Secrets`] has its own causes. No message holds a secret.
pub type SecretUnavailable = Box<dyn std::error::Error + Send + Sync>;

/// Where a running step gets its secrets.
pub trait Secrets: Send + Sync + std::fmt::Debug {
    fn value(&self, id: &str) -> Result<String, SecretUnavailable>;

    /// Returns the path of a private file that holds the secret while the step runs.
    fn file(&self, id: &str) -> Result<String, SecretUnavailable>;
}

/// A secret that an expression reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretUse {
    /// `None` if the id is worked out when the step starts.
    pub id: Option<String>,
    pub as_file: bool,
}

/// Turns each access to a secret into a call, and lists it in `uses`.
pub(super) fn rewrite(expr: &mut IdedExpr, uses: &mut Vec<SecretUse>) {
    if let Some(Access { id, as_file }) = as_access(expr) {
        uses.push(SecretUse { id: ast::as_string_literal(&id).map(str::to_owned), as_file });
        let function = if as_file { FETCH_FILE } else { FETCH_VALUE };
        expr.expr = ast::call(function, vec![id]);
    }
    for child in children(expr) {
        rewrite(child, uses);
    }
}

struct Access {
    /// The expression that gives the secret's id.
    id: IdedExpr,
    as_file: bool,
}

fn as_access(expr: &IdedExpr) -> Option<Access> {
    let is_secrets = |expr: &IdedExpr| ast::as_identifier(expr) == Some("secrets");
    match &expr.expr {
        Expr::Select(select) if is_secrets(&select.operand) && !select.test => {
            let id = IdedExpr { id: expr.id, expr: ast::string_literal(&select.field) };
            Some(Access { id, as_file: false })
        }
        Expr::Call(call) => match (call.func_name.as_str(), call.target.as_deref(), call.args.as_slice()) {
            (operators::INDEX, None, [root, id]) | ("getValue", Some(root), [id]) if is_secrets(root) => {
                Some(Access { id: id.clone(), as_file: false })
            }
            ("file", Some(root), [id]) if is_secrets(root) => Some(Access { id: id.clone(), as_file: true }),
            _ => None,
        },
        _ => None,
    }
}

/// Lets a program fetch secrets from `source`. The reason for the first fetch that fails is left in `failure`.
pub(super) fn add_functions(
    context: &mut Context,
    source: &Arc<dyn Secrets>,
    failure: &Arc<OnceLock<SecretUnavailable>>,
) -> Result<(), DeclarationError> {
    for function in [FETCH_VALUE, FETCH_FILE] {
        let source = source.clone();
        let failure = failure.clone();
        context.add_function(function, move |id: Arc<String>| {
            let fetched = if function == FETCH_FILE { source.file(&id) } else { source.value(&id) };
            match fetched {
                Ok(secret) => Ok(Value::from(secret)),
                Err(reason) => Err(ExecutionError::function_error(function, failure.get_or_init(|| reason))),
            }
        })?;
    }
    Ok(())
}
