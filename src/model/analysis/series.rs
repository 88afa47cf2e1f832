//! Judges one series of numbers: against its limits, and against its baseline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compare::compare;
use super::{Finding, Look, Verdict, figure};
use crate::model::entities::Direction;
use std::cmp::Reverse;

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
        let [current, baseline] =
            [&self.samples, &self.baseline].map(|all| Vec::from_iter(all.iter().flatten().copied()));
        let limits = self.against_limits(&current, look);
        let comparison = compare(&current, &baseline, &self.rule, look).filter(|_| !self.rule.has_only_limits);
        let found = limits.iter().chain(&comparison);
        if let Some(worst) = found
            .clone()
            .filter(|found| found.verdict > Some(Verdict::Passed))
            .min_by_key(|found| Reverse(found.verdict))
        {
            return worst.clone();
        }
        let missing = Some(look.done.saturating_sub(current.len()))
            .filter(|missing| *missing > 0)
            .map(|missing| format!("{missing} missing"));
        let detail = Vec::from_iter(found.map(|found| found.detail.clone()).chain(missing)).join(", and ");
        let gap = look.gaps([&self.samples, &self.baseline].map(|all| all.iter().map(Option::is_some)));
        let of_baseline =
            || format!("its baseline has {} of the {FEWEST_SAMPLES} samples that it needs", baseline.len());
        match gap {
            Some(gap) => Finding::new(Verdict::Inconclusive, gap),
            None if !look.is_last() => Finding { verdict: None, detail },
            None if comparison.is_some() || self.rule.has_only_limits => Finding::new(Verdict::Passed, detail),
            None if look.needs_baseline && current.len() < FEWEST_SAMPLES => {
                Finding::new(Verdict::Inconclusive, format!("a comparison needs {FEWEST_SAMPLES} samples"))
            }
            None if look.needs_baseline => Finding::new(Verdict::Inconclusive, of_baseline()),
            None if limits.is_some() => Finding::new(Verdict::Passed, detail),
            None => Finding { verdict: None, detail: "not compared".to_owned() },
        }
    }

    fn against_limits(&self, samples: &[f64], look: &Look) -> Option<Finding> {
        let Rule { min, max, tolerance, .. } = self.rule;
        let bounds = [("below", min), ("above", max)].map(|(side, bound)| Some(format!("{side} {}", figure(bound?))));
        let bounds = bounds.into_iter().flatten().reduce(|both, next| format!("{both} or {next}"))?;
        let is_beyond = |value: &&f64| min.is_some_and(|min| **value < min) || max.is_some_and(|max| **value > max);
        let beyond = Vec::from_iter(samples.iter().filter(is_beyond));
        // Of the samples that there can still be, so that missing ones do not count as good ones.
        let expected = samples.len() + look.rounds - look.done;
        let allowed = tolerance.unwrap_or(expected * look.sensitivity.tolerated_percent() / 100);
        let latest = beyond.last().map(|value| format!(" (the latest is {})", figure(**value))).unwrap_or_default();
        let detail =
            format!("{} of {} samples are {bounds}{latest}, and {allowed} may be", beyond.len(), samples.len());
        let verdict = if beyond.len() > allowed { Verdict::Failed } else { Verdict::Passed };
        Some(Finding::new(verdict, if beyond.is_empty() { format!("never {bounds}") } else { detail }))
    }
}
