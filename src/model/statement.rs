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
    /// An error that the reader's own request has caused in the pipeline that it asks for.
    Mistake(Box<Diagnostic>),
    /// A target's name, and all that is said of that target.
    About(TargetId, Statement),
    /// Clauses that stand by themselves, with semicolons between them.
    List(Vec<Statement>),
}

impl Statement {
    const SEPARATOR: &str = "; ";

    /// Names a target, and says nothing of it.
    pub fn naming(target: &TargetId) -> Self {
        Self::concerning(target, target.to_string().into())
    }

    /// Says something of a target. `predicate` follows the target's name, as "is paused" does.
    pub fn about(target: &TargetId, predicate: impl Into<Self>) -> Self {
        Self::concerning(target, Self::from(format!("{target} ")).followed_by(predicate))
    }

    /// Marks a clause that starts with a target's name as being about that target.
    pub fn concerning(target: &TargetId, clause: Self) -> Self {
        Self { text: clause.text.clone(), parts: vec![Part::About(target.clone(), clause)] }
    }

    pub fn quoting(problem: &Diagnostic) -> Self {
        Self { text: problem.to_string(), parts: vec![Part::Problem(problem.clone().into())] }
    }

    pub fn quoting_mistake(problem: &Diagnostic) -> Self {
        Self { text: problem.to_string(), parts: vec![Part::Mistake(problem.clone().into())] }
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

    /// Tells whether the first word is a name or a path, whose case must be kept.
    pub fn starts_with_name(&self) -> bool {
        match self.parts.first() {
            Some(Part::About(..) | Part::Problem(_) | Part::Mistake(_)) => true,
            Some(Part::List(clauses)) => clauses.first().is_some_and(Self::starts_with_name),
            Some(Part::Words(_)) | None => false,
        }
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
