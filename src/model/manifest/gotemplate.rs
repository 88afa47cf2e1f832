//! Runs manifests as Go templates.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use gtmpl_ng::{Context, Limits, Template};
use serde_json::Value;

use super::{Read, sprig};
use crate::base::diagnostic::{Code, Diagnostic, Location};

const DEEPEST_INCLUDE: usize = 16;
const LONGEST_RENDER: Duration = Duration::from_secs(10);
/// What Go prints for a value that is not set, by itself and through `printf`.
const MISSING: [&str; 2] = ["<no value>", "(<nil>)"];

thread_local! {
    /// The interpreter takes plain functions, so `include` finds the definitions here.
    static DEFINITIONS: RefCell<Vec<(String, String)>> = const { RefCell::new(Vec::new()) };
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A service's files, by name. What any of them defines, all of them can use.
pub struct GoTemplates(pub Vec<(String, String)>);

impl GoTemplates {
    pub fn render(&self, file: &str, text: &str, data: &Value) -> Read<String> {
        let rendered = crate::base::stack::on_large_stack(|| {
            DEFINITIONS.set(self.0.iter().filter(|(_, text)| text.contains("define")).cloned().collect());
            run(file, text, data)
        });
        let rendered = rendered.flatten().map_err(|message| located(&message, file))?;
        match rendered
            .lines()
            .find(|line| MISSING.iter().any(|sign| line.contains(sign)) && !line.trim_start().starts_with('#'))
        {
            None => Ok(rendered),
            Some(line) => {
                // The rest of the line may hold a secret.
                let key = line.split_once(':').map_or("", |(key, _)| key).trim();
                let number = text.lines().position(|line| line.trim().starts_with(key) && line.contains("{{"));
                let at = Location { line: number.unwrap_or(0) + 1, ..Location::start_of(file) };
                let what = if key.is_empty() { "this template".to_owned() } else { format!("`{key}`") };
                let problem = Diagnostic::error(Code::Undefined, &at, format!("{what} reads a value that is not set"));
                Err(problem.hint("set it in a values file, or write `| default`").into())
            }
        }
    }
}

/// Renders a text with every definition in reach.
pub(super) fn run(name: &str, text: &str, data: &Value) -> Result<String, String> {
    if DEPTH.get() > DEEPEST_INCLUDE {
        return Err(format!("`include` and `tpl` are nested more than {DEEPEST_INCLUDE} deep"));
    }
    let mut template = Template::with_limits(Limits::DEFAULT.with_deadline(LONGEST_RENDER));
    template.name = name.to_owned();
    template.add_funcs(sprig::FUNCTIONS);
    for (file, text) in DEFINITIONS.with_borrow(Clone::clone).into_iter().filter(|(file, _)| file != name) {
        template.add_template(file, text).map_err(|error| error.to_string())?;
    }
    template.parse(text).map_err(|error| error.to_string())?;
    DEPTH.set(DEPTH.get() + 1);
    let rendered = template.render(&Context::from(sprig::to_go(data)));
    DEPTH.set(DEPTH.get() - 1);
    rendered.map_err(|error| error.to_string())
}

/// Reads `template: FILE:LINE:COLUMN:LENGTH:MESSAGE`.
fn located(message: &str, file: &str) -> Diagnostic {
    let parts = message.strip_prefix("template: ").map(|rest| Vec::from_iter(rest.splitn(5, ':')));
    let (at, message) = match parts.as_deref() {
        Some([file, line, _, _, message]) if let Ok(line) = line.parse() => {
            (Location { line, ..Location::start_of(file) }, *message)
        }
        _ => (Location::start_of(file), message),
    };
    let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
    let hint = match message.contains("is not set") {
        true => "set it in a values file, or write `| default`",
        false => "with values files, manifests are Go templates; write a literal `{{` as {{ \"{{\" }}",
    };
    Diagnostic::error(Code::Syntax, &at, format!("the Go template fails: {message}")).hint(hint)
}
