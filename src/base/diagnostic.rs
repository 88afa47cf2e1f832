//! Problems in a user's files: where they are, what is wrong and what to do next.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::hint::Hint;

const LONGEST_SNIPPET: usize = 400;

/// A place in a file of the repository. Lines and columns count from 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Location {
    pub file: Arc<str>,
    pub line: usize,
    pub column: usize,
}

impl Location {
    pub fn start_of(file: &str) -> Self {
        Self { file: file.into(), line: 1, column: 1 }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
}

/// The kind of a problem. The names appear in JSON output, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    Syntax,
    Limit,
    UnknownKey,
    MissingKey,
    InvalidValue,
    Duplicate,
    Redefined,
    Cycle,
    Unsupported,
    NotAnEntity,
    Undefined,
    Expression,
    Path,
    Policy,
    Source,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    #[serde(flatten)]
    pub at: Location,
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    #[schemars(with = "Option<String>")]
    pub hint: Option<Hint>,
    /// The line of the file that `at` points into.
    pub snippet: Option<String>,
    /// Text to point at, for a problem somewhere inside a long value.
    #[serde(skip)]
    needle: Option<String>,
    #[serde(skip)]
    is_about_expression: bool,
}

impl Diagnostic {
    pub fn error(code: Code, at: &Location, message: impl Into<String>) -> Self {
        Self {
            at: at.clone(),
            severity: Severity::Error,
            code,
            message: message.into(),
            hint: None,
            snippet: None,
            needle: None,
            is_about_expression: false,
        }
    }

    pub fn warning(code: Code, at: &Location, message: impl Into<String>) -> Self {
        Self::error(code, at, message).into_warning()
    }

    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn hint(mut self, hint: impl Into<Hint>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Tells whether the hint came from [`Hint::did_you_mean`], so that the problem is most likely a typo.
    pub fn suggests_spelling(&self) -> bool {
        self.hint.as_ref().is_some_and(Hint::suggests_spelling)
    }

    /// Notes that all that is wrong is an expression where a plain value must be.
    pub fn about_expression(self) -> Self {
        Self { is_about_expression: true, ..self }
    }

    pub fn is_about_expression(&self) -> bool {
        self.is_about_expression
    }

    /// Narrows the location to the first `text` at or after it, once the source is attached.
    pub fn pointing_at(mut self, text: &str) -> Self {
        self.needle = text.lines().next().map(str::to_owned);
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Fills in the snippet from the lines of the file that the diagnostic is about.
    pub fn attach_source(&mut self, lines: &[String]) {
        if let Some(needle) = self.needle.take() {
            self.move_to(&needle, lines);
        }
        let line = lines.get(self.at.line.saturating_sub(1));
        self.snippet = line.map(|line| line.chars().take(LONGEST_SNIPPET).collect());
    }

    /// Moves the location to the first `needle` on its line or a later one. Without a match, the location stays.
    fn move_to(&mut self, needle: &str, lines: &[String]) {
        for (index, line) in lines.iter().enumerate().skip(self.at.line.saturating_sub(1)) {
            if let Some(offset) = line.find(needle) {
                self.at.line = index + 1;
                self.at.column = line[..offset].chars().count() + 1;
                return;
            }
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Code::Source => write!(f, "{}: {}", self.at.file, self.message),
            _ => write!(f, "{}: {}", self.at, self.message),
        }
    }
}

/// Returns the candidate that `name` is most likely a typo for. Of equally close candidates, the first wins.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lowercase = name.to_lowercase();
    let length = name.chars().count();
    let tolerance = (length / 3).clamp(1, 3);
    let mut best = None;
    let mut best_distance = tolerance + 1;
    for candidate in candidates {
        if candidate.chars().count().abs_diff(length) > tolerance {
            continue;
        }
        let distance = strsim::osa_distance(&lowercase, &candidate.to_lowercase());
        if distance < best_distance {
            best = Some(candidate);
            best_distance = distance;
        }
    }
    best
}

/// Tells whether `written` is `name` but for case, dashes and one typo.
///
/// This is stricter than [`nearest`], because a match stops deployments: `eu-east` is no typo for `eu-west`, nor
/// `shard-1` for `shard-2`.
pub fn is_typo_for(written: &str, name: &str) -> bool {
    let letters = |text: &str| text.to_lowercase().replace(['-', '_', ' '], "");
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
    let allowed_typos = if name.len() >= 3 { 1 } else { 0 };
    written.len().abs_diff(name.len()) <= 3
        && digits(written) == digits(name)
        && strsim::osa_distance(&letters(written), &letters(name)) <= allowed_typos
}
