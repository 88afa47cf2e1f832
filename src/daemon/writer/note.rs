//! One line of the answer to an action.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::engine::{RunId, Wait};
use crate::model::plan::Change;
use crate::model::statement::Statement;

/// A line that says what an action did. Any text converts to a note, and in JSON a note is only its line.
#[derive(Debug)]
pub struct Note {
    pub text: Statement,
    pub kind: NoteKind,
}

#[derive(Debug)]
pub enum NoteKind {
    Outcome,
    /// It says what a run waits for.
    Wait(RunId, Wait),
    /// An item in a list under the note before it, such as an object that is deleted.
    Detail,
    /// A detail that gives the old and new values of this field.
    ChangedField(String),
}

impl Note {
    pub fn wait(text: String, run: RunId, wait: &Wait) -> Self {
        Self { text: text.into(), kind: NoteKind::Wait(run, wait.clone()) }
    }

    pub fn detail(text: String) -> Self {
        Self { text: text.into(), kind: NoteKind::Detail }
    }

    pub fn change(change: &Change) -> Self {
        let kind = match change {
            Change::Field { field, .. } => NoteKind::ChangedField(field.clone()),
            _ => NoteKind::Detail,
        };
        Self { text: change.to_string().into(), kind }
    }

    pub fn is_detail(&self) -> bool {
        matches!(self.kind, NoteKind::Detail | NoteKind::ChangedField(_))
    }
}

impl From<String> for Note {
    fn from(text: String) -> Self {
        Statement::from(text).into()
    }
}

impl From<Statement> for Note {
    fn from(text: Statement) -> Self {
        Self { text, kind: NoteKind::Outcome }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indent = if self.is_detail() { "  " } else { "" };
        write!(f, "{indent}{}", self.text)
    }
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A client only prints the lines, so it takes each as it is, with its indentation.
impl<'de> Deserialize<'de> for Note {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}
