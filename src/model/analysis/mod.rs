//! Judges a release by samples of its health. docs/verification.md has the method and its figures.
//!
//! These types are stored, and are the API's answer, so they are added to and never changed.

mod compare;
#[cfg(test)]
mod figures;
mod patterns;
mod ranks;
mod series;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use patterns::{Logs, is_error};
pub use series::{FEWEST_SAMPLES, Rule, Series};

use crate::base::time::{Period, Time};
use crate::model::entities::Sensitivity;

/// Comparisons are made only this often in a window, and share one chance of a false alarm.
const LOOKS: usize = 10;
/// A service that dies takes its metrics with it, so a window must have a sample among its last few.
const LAST_ROUNDS: usize = 3;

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

/// Where a window stands, for one of its series.
#[derive(Clone, Copy)]
struct Look {
    done: usize,
    rounds: usize,
    sensitivity: Sensitivity,
    /// The chance of a false alarm that this series may have in the whole window.
    alpha: f64,
    needs_baseline: bool,
    /// Whether that baseline is measured in the same rounds.
    is_paired: bool,
}

impl Look {
    fn is_last(&self) -> bool {
        self.done >= self.rounds
    }

    fn is_due(&self) -> bool {
        self.done * LOOKS / self.rounds > self.done.saturating_sub(1) * LOOKS / self.rounds
    }

    /// Takes which rounds have a sample, of the new release and of its baseline.
    fn gaps(&self, [own, baseline]: [impl DoubleEndedIterator<Item = bool> + Clone; 2]) -> Option<String> {
        let of_stable = || (self.is_paired && self.needs_baseline).then(|| self.gap(baseline)).flatten();
        self.gap(own).or_else(|| of_stable().map(|gap| format!("for the stable release, {gap}")))
    }

    /// Says why a series cannot pass, once that is sure: it lacks half the window, or the end of it.
    fn gap(&self, present: impl DoubleEndedIterator<Item = bool> + Clone) -> Option<String> {
        let have = present.clone().filter(|is_there| *is_there).count();
        let has_ended =
            self.is_last() && !present.rev().take(self.rounds.div_ceil(5).min(LAST_ROUNDS)).any(|is_there| is_there);
        match have {
            0 if self.done * 2 > self.rounds => Some("it has given no data".to_owned()),
            _ if self.done.saturating_sub(have) * 2 > self.rounds => {
                Some(format!("it has given only {have} of {} samples", self.done))
            }
            _ => has_ended.then(|| "its data stopped before the end".to_owned()),
        }
    }
}

impl Sensitivity {
    fn alpha(self) -> f64 {
        [0.001, 0.005, 0.025][self as usize]
    }

    fn min_share(self) -> f64 {
        [0.6, 0.35, 0.2][self as usize]
    }

    fn fewest_restarts(self) -> f64 {
        [3.0, 2.0, 1.0][self as usize]
    }

    fn tolerated_percent(self) -> usize {
        [20, 10, 0][self as usize]
    }
}

impl Finding {
    fn new(verdict: Verdict, detail: impl Into<String>) -> Self {
        Self { verdict: Some(verdict), detail: detail.into() }
    }

    /// Picks the worst of several, each with its name.
    fn worst<'a>(all: impl Iterator<Item = (&'a String, &'a Self)> + Clone) -> Self {
        let verdict = all.clone().map(|(_, finding)| finding.verdict).max().flatten();
        let shown = all.filter(|(_, finding)| verdict <= Some(Verdict::Passed) || finding.verdict == verdict);
        let named =
            shown.filter(|(_, finding)| !finding.detail.is_empty()).map(|(name, finding)| match name.as_str() {
                "" => finding.detail.clone(),
                name => format!("{name}: {}", finding.detail),
            });
        Self { verdict, detail: Vec::from_iter(named.take(5)).join("; ") }
    }
}

impl Verification {
    /// Judges the samples so far. It has a verdict once the window is over, or sooner if no more samples can change that.
    pub fn judge(&mut self) {
        let tests = self.sources.iter().map(|source| source.series.len().max(1)).sum::<usize>();
        let (done, rounds, sensitivity) = (self.done, self.rounds, self.sensitivity);
        let look = Look {
            done,
            rounds,
            sensitivity,
            alpha: sensitivity.alpha() / tests as f64,
            needs_baseline: false,
            is_paired: false,
        };
        self.sources.iter_mut().for_each(|source| {
            source.judge(&Look {
                needs_baseline: source.needs_baseline,
                is_paired: source.against == Against::Stable,
                ..look
            })
        });
        self.finding = Finding::worst(self.sources.iter().map(|source| (&source.name, &source.finding)));
        // One source that is silent must not keep another from finding a reason to roll back.
        if self.finding.verdict != Some(Verdict::Failed)
            && self.sources.iter().any(|source| source.finding.verdict.is_none())
        {
            self.finding.verdict = None;
        }
    }
}

impl Evidence {
    fn judge(&mut self, look: &Look) {
        self.series.iter_mut().for_each(|series| series.finding = series.judge(look));
        let is_open = !look.is_last() && self.series.iter().any(|series| series.finding.verdict.is_none());
        self.finding = match &mut self.logs {
            Some(logs) => logs.judge(look),
            None if self.series.is_empty() => Series::default().judge(look),
            None => Finding::worst(self.series.iter().map(|series| (&series.name, &series.finding))),
        };
        match (self.finding.verdict, &self.problem) {
            (Some(Verdict::Inconclusive), _) if is_open => self.finding.verdict = None,
            (Some(Verdict::Inconclusive | Verdict::Failed), Some(problem)) => {
                self.finding.detail += &format!(" ({problem})")
            }
            (None, _) if look.is_last() => {
                let detail = format!(
                    "it has no `max` or `min`, and no baseline of {FEWEST_SAMPLES} samples to be compared with"
                );
                self.finding = Finding::new(Verdict::Inconclusive, detail);
            }
            _ => {}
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
