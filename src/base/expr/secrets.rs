//! `secrets.ID`, `secrets.getValue("id")` and `secrets.file("id")`.
//!
//! They become calls, so a secret is fetched only when a step that needs it starts.

use ::cel::IdedExpr;
use ::cel::common::ast::{CallExpr, Expr, LiteralValue, operators};

use super::references::children;

pub(super) const VALUE: &str = "@secret";
pub(super) const FILE: &str = "@secret_file";
/// What stands for a secret wherever one is recorded or shown.
pub const HIDDEN: &str = "***";

/// Starts a masked output, whose ciphertext follows. No text from outside can hold it.
pub const SEALED: char = '\0';

pub trait Secrets: Send + Sync + std::fmt::Debug {
    fn value(&self, id: &str) -> Result<String, String>;

    /// Returns the path of a private file that holds the secret while the step runs.
    fn file(&self, id: &str) -> Result<String, String>;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretUse {
    /// `None` if it is worked out when the step starts.
    pub id: Option<String>,
    pub as_file: bool,
}

pub(super) fn rewrite(expr: &mut IdedExpr, uses: &mut Vec<SecretUse>) {
    let is_root = |expr: &IdedExpr| matches!(&expr.expr, Expr::Ident(name) if name == "secrets");
    let call = match &expr.expr {
        Expr::Select(select) if is_root(&select.operand) && !select.test => Some((
            VALUE,
            IdedExpr { id: expr.id, expr: Expr::Literal(LiteralValue::String(select.field.clone().into())) },
        )),
        Expr::Call(call) => match (call.func_name.as_str(), call.target.as_deref(), call.args.as_slice()) {
            (operators::INDEX, None, [root, id]) | ("getValue", Some(root), [id]) if is_root(root) => {
                Some((VALUE, id.clone()))
            }
            ("file", Some(root), [id]) if is_root(root) => Some((FILE, id.clone())),
            _ => None,
        },
        _ => None,
    };
    if let Some((function, id)) = call {
        let literal =
            if let Expr::Literal(LiteralValue::String(text)) = &id.expr { Some(text.inner().to_owned()) } else { None };
        uses.push(SecretUse { id: literal, as_file: function == FILE });
        expr.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args: vec![id] });
    }
    children(expr).into_iter().for_each(|child| rewrite(child, uses));
}
