//! One line of the doctor's report.

use serde::Serialize;

/// What was found about one thing that the daemon needs.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Check {
    /// `state`, `repository`, `tool`, `secret`, `cluster` or `delegate`.
    pub area: &'static str,
    pub subject: String,
    pub result: Grade,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
}

impl Check {
    pub(super) fn ok(area: &'static str, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { area, subject: subject.into(), result: Grade::Ok, detail: detail.into() }
    }

    pub(super) fn warning(area: &'static str, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { area, subject: subject.into(), result: Grade::Warning, detail: detail.into() }
    }

    pub(super) fn failed(area: &'static str, subject: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { area, subject: subject.into(), result: Grade::Failed, detail: detail.into() }
    }
}
