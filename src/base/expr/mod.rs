//! Expressions: CEL in `${{ }}` and JEXL in `<+ >`.
//!
//! Both spellings are translated to one CEL program, which is why they give the same values.
//! Nested expressions are joined as source before anything is evaluated, so a value is never
//! read as code.
//!
//! A [`Template`] is text with expressions in it. `scan` finds each expression and writes it as CEL, and `program`
//! compiles that. A [`Scope`] holds the names that expressions read, and either evaluates a template or checks it.

mod ast;
mod builtins;
mod calls;
mod coerce;
mod compare;
mod condition;
mod convert;
mod cost;
mod embedded;
mod error;
mod evaluate;
mod jexl;
mod json;
mod program;
mod references;
mod rewrite;
mod scan;
mod scope;
mod secrets;
mod template;
#[cfg(test)]
mod tests;
mod trace;

pub use condition::Condition;
pub use embedded::{Embedded, Piece, Spelling};
pub use error::ExprError;
pub use evaluate::Evaluated;
pub use json::{parse_json, text_of};
pub use references::Reference;
pub use rewrite::{Replacement, quote, rewrite, sole_name, term};
pub use scope::{Datum, Scope};
pub use secrets::{HIDDEN, SEALED, SecretUnavailable, SecretUse, Secrets};
pub use template::{Expression, Part, Template};
pub use trace::Trace;

pub type Value = serde_json::Value;

/// The name that `success()`, `failure()` and `always()` become fields of.
///
/// Hints never list a name that starts with `_`.
pub const FLOW: &str = "_flow";
/// The name in which `hashFiles()` looks up its result.
pub const FILE_HASHES: &str = "_files";
