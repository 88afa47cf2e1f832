//! A sentence that knows which targets it speaks of, and which problems it quotes.

use std::fmt;
use std::ops::Deref;

use crate::base::diagnostic::Diagnostic;
use crate::model::catalog::TargetId;

/// A sentence for a reader who is not known yet, and who may see only some targets and files.
///
/// Any text converts to a statement. To keep what a statement knows, add to it with [`Statement::followed_by`], and not
/// with `format!`.
#[derive(Clone, Debug, Default)]
pub struct Statement {
    /// What a reader who sees everything gets.
    text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Words(String),
    Problem(Box<Diagnostic>),
    /// A target's name, and all that is said of that target.
    About(TargetId, Statement),
    /// Clauses that stand by themselves, with [`Statement::SEPARATOR`] between them.
    List(Vec<Statement>),
}

impl Statement {
    pub const SEPARATOR: &str = "; ";

    /// Names a target, and says nothing of it.
    pub fn naming(target: &TargetId) -> Self {
        let name = Self::from(target.to_string());
        Self { text: name.text.clone(), parts: vec![Part::About(target.clone(), name)] }
    }

    /// Says something of a target. `predicate` follows the target's name, as "is paused" does.
    pub fn about(target: &TargetId, predicate: impl Into<Self>) -> Self {
        let clause = Self::from(format!("{target} ")).followed_by(predicate);
        Self { text: clause.text.clone(), parts: vec![Part::About(target.clone(), clause)] }
    }

    pub fn quoting(problem: &Diagnostic) -> Self {
        Self { text: problem.to_string(), parts: vec![Part::Problem(problem.clone().into())] }
    }

    pub fn list(clauses: Vec<Self>) -> Self {
        let texts: Vec<&str> = clauses.iter().map(|clause| clause.text.as_str()).collect();
        Self { text: texts.join(Self::SEPARATOR), parts: vec![Part::List(clauses)] }
    }

    pub fn followed_by(mut self, more: impl Into<Self>) -> Self {
        let more = more.into();
        self.text.push_str(&more.text);
        self.parts.extend(more.parts);
        self
    }

    pub fn preceded_by(self, words: impl Into<String>) -> Self {
        Self::from(words.into()).followed_by(self)
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }
}

impl<T: Into<String>> From<T> for Statement {
    fn from(words: T) -> Self {
        let text = words.into();
        Self { parts: vec![Part::Words(text.clone())], text }
    }
}

impl Deref for Statement {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
