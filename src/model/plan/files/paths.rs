//! Evaluates the paths that entities write, and reports those that are wrong.

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Scope, Template};
use crate::base::snapshot::PathError;
use crate::model::catalog::Problem;
use crate::model::plan::scope::trace;

/// Evaluates a path, which has to be the same in every run.
pub fn render_path(scope: &Scope, template: &Template) -> Result<String, Problem> {
    if let Some(input) = trace(scope, template).inputs.first() {
        let message = format!("a path cannot depend on the input `{input}`");
        let hint = "name the whole folder, and choose the file in a script";
        return Err(Diagnostic::error(Code::Path, template.at(), message).hint(hint).into());
    }
    scope.render(template).map_err(|error| error.diagnostic(template.at()).into())
}

pub fn bad_path(template: &Template, error: &PathError) -> Problem {
    Diagnostic::error(Code::Path, template.at(), error.to_string()).hint(error.hint()).into()
}

pub fn no_such_file(template: &Template, path: &str) -> Diagnostic {
    Diagnostic::error(Code::Path, template.at(), format!("`{path}` names no file in the repository"))
        .hint("paths start at the root of the watched folder; check the spelling, and that the file is committed")
}
