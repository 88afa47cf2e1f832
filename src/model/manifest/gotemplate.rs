//! Runs manifests as Go templates.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use gtmpl_ng::{Context, Limits, Template};
use serde_json::Value;

use super::{Read, sprig};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::stack::on_large_stack;

const DEEPEST_INCLUDE: usize = 16;
const LONGEST_RENDER: Duration = Duration::from_secs(10);
/// What Go prints for a value that is not set, by itself and through `printf`.
const UNSET_VALUES: [&str; 2] = ["<no value>", "(<nil>)"];
const SET_THE_VALUE: &str = "set it in a values file, or write `| default`";
const ESCAPE_THE_BRACES: &str = "with values files, manifests are Go templates; write a literal `{{` as {{ \"{{\" }}";

thread_local! {
    /// The interpreter takes plain functions, so `include` finds the definitions here.
    static DEFINITIONS: RefCell<Vec<(String, String)>> = const { RefCell::new(Vec::new()) };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The interpreter takes only text as a function's error, so the kind of error is kept here.
    static HAS_REFUSED_UNSET_VALUE: Cell<bool> = const { Cell::new(false) };
}

/// Notes that a function is about to end the render because a value is not set.
pub(super) fn note_refusal_of_unset_value() {
    HAS_REFUSED_UNSET_VALUE.set(true);
}

/// A service's files, by name. What any of them defines, all of them can use.
pub struct GoTemplates(pub Vec<(String, String)>);

impl GoTemplates {
    /// Renders one file. Printing a value that is not set is an error, as it would deploy `<no value>`.
    pub fn render(&self, file: &str, text: &str, data: &Value) -> Read<String> {
        let rendered = on_large_stack(|| {
            DEFINITIONS.set(self.0.iter().filter(|(_, text)| text.contains("define")).cloned().collect());
            HAS_REFUSED_UNSET_VALUE.set(false);
            run(file, text, data).map_err(|message| {
                let hint = if HAS_REFUSED_UNSET_VALUE.get() { SET_THE_VALUE } else { ESCAPE_THE_BRACES };
                Box::new(explain_failure(&message, file).hint(hint))
            })
        });
        let rendered =
            rendered.map_err(|error| explain_failure(&error.to_string(), file).hint(ESCAPE_THE_BRACES))??;
        if let Some(line) = rendered.lines().find(|line| has_unset_value(line)) {
            return Err(explain_unset_value(line, file, text).into());
        }
        Ok(rendered)
    }
}

/// Renders a text with every definition in reach.
///
/// An error is text, because `include` and `tpl` call this, and the interpreter takes only text from its functions.
pub(super) fn run(name: &str, text: &str, data: &Value) -> Result<String, String> {
    if DEPTH.get() > DEEPEST_INCLUDE {
        return Err(format!("`include` and `tpl` are nested more than {DEEPEST_INCLUDE} deep"));
    }
    let mut template = Template::with_limits(Limits::DEFAULT.with_deadline(LONGEST_RENDER));
    template.name = name.to_owned();
    template.add_funcs(sprig::FUNCTIONS);
    for (file, text) in DEFINITIONS.with_borrow(Clone::clone) {
        if file != name {
            template.add_template(file, text).map_err(|error| error.to_string())?;
        }
    }
    template.parse(text).map_err(|error| error.to_string())?;
    DEPTH.set(DEPTH.get() + 1);
    let rendered = template.render(&Context::from(sprig::to_go(data)));
    DEPTH.set(DEPTH.get() - 1);
    rendered.map_err(|error| error.to_string())
}

fn has_unset_value(line: &str) -> bool {
    let is_comment = line.trim_start().starts_with('#');
    !is_comment && UNSET_VALUES.iter().any(|sign| line.contains(sign))
}

/// Names the key of a rendered line, and guesses which line of the template printed it.
fn explain_unset_value(rendered_line: &str, file: &str, template: &str) -> Diagnostic {
    // The rest of the line may hold a secret.
    let key = rendered_line.split_once(':').map_or("", |(key, _)| key).trim();
    let index = template.lines().position(|line| line.trim().starts_with(key) && line.contains("{{"));
    let at = Location { line: index.unwrap_or(0) + 1, ..Location::start_of(file) };
    let what = if key.is_empty() { "this template".to_owned() } else { format!("`{key}`") };
    Diagnostic::error(Code::Undefined, &at, format!("{what} reads a value that is not set")).hint(SET_THE_VALUE)
}

fn explain_failure(message: &str, file: &str) -> Diagnostic {
    let (at, message) = split_location(message).unwrap_or_else(|| (Location::start_of(file), message));
    let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
    Diagnostic::error(Code::Syntax, &at, format!("the Go template fails: {message}"))
}

/// Reads the interpreter's `template: FILE:LINE:COLUMN:LENGTH:MESSAGE`. It gives the place in no other form.
fn split_location(message: &str) -> Option<(Location, &str)> {
    let parts: Vec<&str> = message.strip_prefix("template: ")?.splitn(5, ':').collect();
    let [file, line, _, _, message] = parts[..] else { return None };
    Some((Location { line: line.parse().ok()?, ..Location::start_of(file) }, message))
}
