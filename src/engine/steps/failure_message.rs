//! What is said of a step that has failed.

use std::fmt;

/// Why a step has failed. Displayed, it follows the step's name: "the step `migrate` exited with status 1".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FailureMessage {
    /// What the step did, such as "exited with status 1". Any text converts to this.
    Conduct(String),
    /// A reason that is a sentence by itself, such as "a pod keeps crashing". It is displayed after "failed: ".
    Cause(String),
}

impl FailureMessage {
    /// Returns the words for a place that says already that the step has failed.
    pub fn detail(&self) -> &str {
        let (Self::Conduct(detail) | Self::Cause(detail)) = self;
        detail
    }

    pub fn detail_mut(&mut self) -> &mut String {
        let (Self::Conduct(detail) | Self::Cause(detail)) = self;
        detail
    }
}

impl<T: Into<String>> From<T> for FailureMessage {
    fn from(conduct: T) -> Self {
        Self::Conduct(conduct.into())
    }
}

impl fmt::Display for FailureMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conduct(conduct) => f.write_str(conduct),
            Self::Cause(cause) => write!(f, "failed: {cause}"),
        }
    }
}
