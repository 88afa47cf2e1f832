//! Judges a release by samples of its health. docs/verification.md has the method and its figures.
//!
//! These types are stored, and are the API's answer, so they are added to and never changed.

mod compare;
mod error_lines;
#[cfg(test)]
mod figures;
mod logs;
mod look;
mod patterns;
mod ranks;
mod sensitivity;
mod series;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use error_lines::is_error;
pub use logs::Logs;
use look::Look;
use sensitivity::Thresholds;
pub use series::{FEWEST_SAMPLES, Rule, Series};

use crate::base::time::{Period, Time};
use crate::model::entities::Sensitivity;

const MOST_DETAILS: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verification {
    /// The step's id.
    pub step: String,
    pub began: Time,
    pub interval: Period,
    /// How many samples the window has room for, and how many times it has asked so far.
    pub rounds: usize,
    pub done: usize,
    pub sensitivity: Sensitivity,
    #[serde(flatten)]
    pub finding: Finding,
    pub sources: Vec<Evidence>,
}

/// What one health source has given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    pub name: String,
    /// `prometheus`, `http`, `logs` or `script`.
    pub kind: String,
    /// A hash of what it measures. Samples are compared only with those that were taken in the same way.
    pub definition: String,
    pub against: Against,
    /// Whether it is inconclusive without a baseline, whatever its limits say.
    pub needs_baseline: bool,
    /// Why it last gave nothing.
    pub problem: Option<String>,
    pub series: Vec<Series>,
    pub logs: Option<Logs>,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Against {
    /// Its limits alone.
    #[default]
    Threshold,
    /// The stable release, at the same time.
    Stable,
    Previous,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Null until it is decided.
    pub verdict: Option<Verdict>,
    pub detail: String,
}

/// Of several, the last counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "VerificationVerdict")]
pub enum Verdict {
    Passed,
    Inconclusive,
    Failed,
}

impl Finding {
    fn new(verdict: Verdict, detail: impl Into<String>) -> Self {
        Self { verdict: Some(verdict), detail: detail.into() }
    }

    fn undecided(detail: impl Into<String>) -> Self {
        Self { verdict: None, detail: detail.into() }
    }

    /// Combines named findings into one with the worst verdict. If that is a bad one, only its details are shown.
    fn worst<'a>(named: impl Iterator<Item = (&'a String, &'a Self)> + Clone) -> Self {
        let verdict = named.clone().filter_map(|(_, finding)| finding.verdict).max();
        let is_bad = verdict > Some(Verdict::Passed);
        let mut details = Vec::new();
        for (name, finding) in named {
            if finding.detail.is_empty() || (is_bad && finding.verdict != verdict) {
                continue;
            }
            details.push(if name.is_empty() { finding.detail.clone() } else { format!("{name}: {}", finding.detail) });
        }
        details.truncate(MOST_DETAILS);
        Self { verdict, detail: details.join("; ") }
    }
}

impl Verification {
    /// Judges the samples so far.
    ///
    /// There is a verdict once the window is over, or sooner if no more samples can change it.
    pub fn judge(&mut self) {
        // All the series share one chance of a false alarm. A source without series, such as logs, counts as one.
        let series_count: usize = self.sources.iter().map(|source| source.series.len().max(1)).sum();
        let alpha = Thresholds::of(self.sensitivity).alpha / series_count as f64;
        for source in &mut self.sources {
            source.judge(&Look {
                done: self.done,
                rounds: self.rounds,
                sensitivity: self.sensitivity,
                alpha,
                needs_baseline: source.needs_baseline,
                is_paired: source.against == Against::Stable,
            });
        }
        self.finding = Finding::worst(self.sources.iter().map(|source| (&source.name, &source.finding)));

        // One source that is silent must not keep another from finding a reason to roll back.
        let has_undecided_source = self.sources.iter().any(|source| source.finding.verdict.is_none());
        if has_undecided_source && self.finding.verdict != Some(Verdict::Failed) {
            self.finding.verdict = None;
        }
    }
}

impl Evidence {
    fn judge(&mut self, look: &Look) {
        for series in &mut self.series {
            series.finding = series.judge(look);
        }
        self.finding = match &mut self.logs {
            Some(logs) => logs.judge(look),
            None if self.series.is_empty() => Series::default().judge(look),
            None => Finding::worst(self.series.iter().map(|series| (&series.name, &series.finding))),
        };

        let may_still_fail = !look.is_last() && self.series.iter().any(|series| series.finding.verdict.is_none());
        match self.finding.verdict {
            Some(Verdict::Inconclusive) if may_still_fail => self.finding.verdict = None,
            Some(Verdict::Inconclusive | Verdict::Failed) => {
                if let Some(problem) = &self.problem {
                    self.finding.detail += &format!(" ({problem})");
                }
            }
            None if look.is_last() => {
                let detail = format!(
                    "it has no `max` or `min`, and no baseline of {FEWEST_SAMPLES} samples to be compared with"
                );
                self.finding = Finding::new(Verdict::Inconclusive, detail);
            }
            Some(Verdict::Passed) | None => {}
        }
    }
}

/// Writes a number with three significant digits.
pub fn figure(value: f64) -> String {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    match rounded.abs() {
        0.0 => "0".to_owned(),
        1e-6..1e9 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}
