//! What belay says of an object that is not ready.

use std::fmt;
use std::ops::Deref;

/// A sentence about an object's status. Any text of belay's own converts to this.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusText {
    text: String,
    summary: String,
}

impl StatusText {
    /// `text` is the whole sentence, with whatever it quotes.
    pub(super) fn new(summary: impl Into<String>, text: String) -> Self {
        Self { text, summary: summary.into() }
    }

    /// Returns what belay has found, without the controller's own words, which may differ at each reading.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// Says which part of the object this is about.
    pub(super) fn about(self, part: &str) -> Self {
        Self { text: format!("{part}: {}", self.text), summary: format!("{part}: {}", self.summary) }
    }
}

impl<T: Into<String>> From<T> for StatusText {
    fn from(text: T) -> Self {
        let text = text.into();
        Self { summary: text.clone(), text }
    }
}

impl Deref for StatusText {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for StatusText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
