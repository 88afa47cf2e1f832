//! The names and functions that an expression uses, found without evaluating it.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, operators};

use super::ast::{self, Name, children};
use super::{ExprError, builtins};
use crate::base::diagnostic::Hint;

/// A name such as `artifacts.primary.tag`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub path: Vec<String>,
    /// Under `has()` or `.?`, so it may be absent.
    pub optional: bool,
    /// In a branch that is not always evaluated.
    pub conditional: bool,
}

/// The functions that an expression may call, apart from the builtins. Each has a cost that `cost` can bound.
const FUNCTIONS: [&str; 26] = [
    "size",
    "startsWith",
    "endsWith",
    "matches",
    "int",
    "uint",
    "double",
    "string",
    "bool",
    "text",
    "lowerAscii",
    "upperAscii",
    "trim",
    "replace",
    "split",
    "join",
    "substring",
    "charAt",
    "indexOf",
    "lastIndexOf",
    "orValue",
    "hasValue",
    "value",
    "duration",
    "timestamp",
    "dyn",
];

impl Reference {
    /// Reads `a.b.c`, when that is all there is to an expression.
    pub(super) fn plain(cel: &str) -> Option<Self> {
        let is_literal = matches!(cel, "true" | "false" | "null");
        if is_literal || cel.starts_with("secrets.") || !cel.split('.').all(is_identifier) {
            return None;
        }
        Some(Self { path: cel.split('.').map(str::to_owned).collect(), optional: false, conditional: false })
    }
}

fn is_identifier(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Lists the names that `expr` reads, and checks that every function that it calls exists.
pub(super) fn collect(expr: &mut IdedExpr) -> Result<Vec<Reference>, ExprError> {
    let mut collector = Collector::default();
    collector.visit(expr, false)?;
    let mut references = collector.references;

    // In `has(a.b) ? a.b.c : ''`, the test makes `a.b.c` optional too.
    let optional = references.iter().filter(|reference| reference.optional);
    let tested_paths: Vec<Vec<String>> = optional.map(|reference| reference.path.clone()).collect();
    for reference in &mut references {
        reference.optional |= tested_paths.iter().any(|tested| reference.path.starts_with(tested));
    }
    Ok(references)
}

#[derive(Default)]
struct Collector {
    references: Vec<Reference>,
    /// The variables of the loops that the walk is inside.
    loop_variables: Vec<String>,
}

impl Collector {
    /// `conditional` says that `expr` is in a branch that is not always evaluated.
    fn visit(&mut self, expr: &mut IdedExpr, conditional: bool) -> Result<(), ExprError> {
        if let Some(Name { path, optional }) = ast::as_name(expr) {
            if !self.loop_variables.contains(&path[0]) {
                self.references.push(Reference { path, optional, conditional });
            }
            return Ok(());
        }
        match &mut expr.expr {
            Expr::Call(call) => {
                check_function(call)?;
                let short_circuits = is_short_circuiting(call);
                for (index, operand) in children(expr).into_iter().enumerate() {
                    self.visit(operand, conditional || (short_circuits && index > 0))?;
                }
            }
            Expr::Comprehension(fold) => {
                // The loop's own variables are not in scope in its range.
                self.visit(&mut fold.iter_range, conditional)?;
                let outer_count = self.loop_variables.len();
                self.loop_variables.push(fold.iter_var.clone());
                self.loop_variables.push(fold.accu_var.clone());
                self.loop_variables.extend(fold.iter_var2.clone());
                for part in children(expr).into_iter().skip(1) {
                    self.visit(part, conditional)?;
                }
                self.loop_variables.truncate(outer_count);
            }
            _ => {
                for child in children(expr) {
                    self.visit(child, conditional)?;
                }
            }
        }
        Ok(())
    }
}

fn is_short_circuiting(call: &CallExpr) -> bool {
    matches!(call.func_name.as_str(), operators::CONDITIONAL | operators::LOGICAL_AND | operators::LOGICAL_OR)
}

fn check_function(call: &CallExpr) -> Result<(), ExprError> {
    let name = call.func_name.as_str();
    // Operators, and the calls that belay has put in, start with a sign.
    if !name.starts_with(char::is_alphabetic) || FUNCTIONS.contains(&name) {
        return Ok(());
    }
    let known = FUNCTIONS.into_iter().chain(builtins::NAMES);
    Err(ExprError::new(format!("unknown function `{name}`")).hint(Hint::choose_from(name, known)))
}
