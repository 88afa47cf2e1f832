//! Judges one series of numbers: against its limits, and against its baseline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compare::compare;
use super::look::Look;
use super::sensitivity::Thresholds;
use super::{Finding, Verdict, figure};
use crate::model::entities::Direction;

/// Fewer samples on either side than this are not compared.
pub const FEWEST_SAMPLES: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Series {
    /// Empty for the only one of its source.
    pub name: String,
    #[serde(flatten)]
    pub rule: Rule,
    /// One for each round; null where the source gave nothing.
    pub samples: Vec<Option<f64>>,
    pub baseline: Vec<Option<f64>>,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// How many samples may be beyond those; by default, the sensitivity's share.
    pub tolerance: Option<usize>,
    pub worse: Direction,
    /// The least change that counts, as a share of the baseline; by default, the sensitivity's.
    pub min_share: Option<f64>,
    /// The least change that counts, in the series' own unit.
    pub min_change: f64,
    /// Whether it is never compared with a baseline.
    pub has_only_limits: bool,
}

impl Series {
    /// A finding has no verdict while the window is open, nor if there is nothing to hold the samples against.
    pub(super) fn judge(&self, look: &Look) -> Finding {
        let current: Vec<f64> = self.samples.iter().flatten().copied().collect();
        let baseline: Vec<f64> = self.baseline.iter().flatten().copied().collect();
        let against_limits = self.rule.check_limits(&current, look);
        let against_baseline =
            if self.rule.has_only_limits { None } else { compare(&current, &baseline, &self.rule, look) };

        let findings: Vec<&Finding> = against_limits.iter().chain(&against_baseline).collect();
        for verdict in [Verdict::Failed, Verdict::Inconclusive] {
            if let Some(&finding) = findings.iter().find(|finding| finding.verdict == Some(verdict)) {
                return finding.clone();
            }
        }
        if let Some(gap) = look.find_gap(&self.samples, &self.baseline, Option::is_some) {
            return Finding::new(Verdict::Inconclusive, gap);
        }

        let mut details: Vec<String> = findings.iter().map(|finding| finding.detail.clone()).collect();
        let missing = look.done.saturating_sub(current.len());
        if missing > 0 {
            details.push(format!("{missing} missing"));
        }
        let detail = details.join(", and ");

        if !look.is_last() {
            Finding::undecided(detail)
        } else if against_baseline.is_some() || self.rule.has_only_limits {
            Finding::new(Verdict::Passed, detail)
        } else if look.needs_baseline && current.len() < FEWEST_SAMPLES {
            Finding::new(Verdict::Inconclusive, format!("a comparison needs {FEWEST_SAMPLES} samples"))
        } else if look.needs_baseline {
            let detail = format!("its baseline has {} of the {FEWEST_SAMPLES} samples that it needs", baseline.len());
            Finding::new(Verdict::Inconclusive, detail)
        } else if against_limits.is_some() {
            Finding::new(Verdict::Passed, detail)
        } else {
            Finding::undecided("not compared")
        }
    }
}

impl Rule {
    /// Returns `None` if the rule has neither `min` nor `max`.
    fn check_limits(&self, samples: &[f64], look: &Look) -> Option<Finding> {
        let out_of_bounds = match (self.min, self.max) {
            (None, None) => return None,
            (Some(min), None) => format!("below {}", figure(min)),
            (None, Some(max)) => format!("above {}", figure(max)),
            (Some(min), Some(max)) => format!("below {} or above {}", figure(min), figure(max)),
        };
        let breaches: Vec<f64> = samples.iter().copied().filter(|sample| self.is_breached_by(*sample)).collect();
        let Some(&latest) = breaches.last() else {
            return Some(Finding::new(Verdict::Passed, format!("never {out_of_bounds}")));
        };

        // The share is of the samples that there can still be, so that missing samples do not count as good ones.
        let possible_samples = samples.len() + look.rounds - look.done;
        let tolerated_percent = Thresholds::of(look.sensitivity).tolerated_percent;
        let allowed = self.tolerance.unwrap_or(possible_samples * tolerated_percent / 100);
        let verdict = if breaches.len() > allowed { Verdict::Failed } else { Verdict::Passed };
        let detail = format!(
            "{} of {} samples are {out_of_bounds} (the latest is {}), and {allowed} may be",
            breaches.len(),
            samples.len(),
            figure(latest)
        );
        Some(Finding::new(verdict, detail))
    }

    fn is_breached_by(&self, sample: f64) -> bool {
        self.min.is_some_and(|min| sample < min) || self.max.is_some_and(|max| sample > max)
    }
}
