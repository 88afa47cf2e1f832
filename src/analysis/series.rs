//! Judges one series of numbers: against its limits, and against its baseline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ranks::p_of_higher;
use super::{Finding, Look, Verdict, figure};
use crate::spec::Direction;

/// Fewer samples on either side than this are not compared.
pub const FEWEST_SAMPLES: usize = 8;
/// The share of the chance of a false alarm that the last look at the whole window may spend.
const FINAL_SHARE: f64 = 0.7;
/// Each look tests all the samples so far, and the latest quarter of the window.
const OTHER_TESTS: f64 = (2 * super::LOOKS - 1) as f64;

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
}

pub(super) struct Comparison {
    pub is_worse: bool,
    pub detail: String,
}

impl Series {
    /// A finding has no verdict while the window is open, nor if there is nothing to hold the samples against.
    pub(super) fn judge(&self, look: &Look) -> Finding {
        let [current, baseline] =
            [&self.samples, &self.baseline].map(|all| Vec::from_iter(all.iter().flatten().copied()));
        let limits = self.against_limits(&current, look);
        let comparison = compare(&current, &baseline, &self.rule, look);
        let details = limits.iter().chain(&comparison);
        if let Some(worse) = details.clone().find(|found| found.is_worse) {
            return Finding::new(Verdict::Failed, &worse.detail);
        }
        let detail = Vec::from_iter(details.map(|found| found.detail.as_str())).join(", and ");
        let gap = look.gap(self.samples.iter().map(Option::is_some));
        let of_baseline =
            || format!("its baseline has {} of the {FEWEST_SAMPLES} samples that it needs", baseline.len());
        match gap {
            Some(gap) => Finding::new(Verdict::Inconclusive, gap),
            None if !look.is_last() => Finding { verdict: None, detail },
            None if comparison.is_some() => Finding::new(Verdict::Passed, detail),
            None if look.needs_baseline && current.len() < FEWEST_SAMPLES => {
                Finding::new(Verdict::Inconclusive, format!("a comparison needs {FEWEST_SAMPLES} samples"))
            }
            None if look.needs_baseline => Finding::new(Verdict::Inconclusive, of_baseline()),
            None if limits.is_some() => Finding::new(Verdict::Passed, detail),
            None => Finding { verdict: None, detail: "not compared".to_owned() },
        }
    }

    fn against_limits(&self, samples: &[f64], look: &Look) -> Option<Comparison> {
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
        Some(Comparison {
            is_worse: beyond.len() > allowed,
            detail: if beyond.is_empty() { format!("never {bounds}") } else { detail },
        })
    }
}

/// A change must be both significant and large. Before the last look it must be twice as large.
pub(super) fn compare(current: &[f64], baseline: &[f64], rule: &Rule, look: &Look) -> Option<Comparison> {
    if current.len().min(baseline.len()) < FEWEST_SAMPLES {
        return None;
    }
    let signs: &[f64] = match rule.worse {
        Direction::Higher => &[1.0],
        Direction::Lower => &[-1.0],
        Direction::Both => &[1.0, -1.0],
    };
    let alpha = look.alpha / signs.len() as f64;
    let quarter = (look.rounds / 4).max(FEWEST_SAMPLES);
    let latest = &current[current.len().saturating_sub(quarter)..];
    let early = alpha * (1.0 - FINAL_SHARE) / OTHER_TESTS;
    let whole = if look.is_last() { (current, alpha * FINAL_SHARE, 1.0) } else { (current, early, 2.0) };
    let share = rule.min_share.unwrap_or(look.sensitivity.min_share());
    let is_large = |(new, old): (f64, f64), times: f64| {
        new > old && new - old >= times * rule.min_change && new - old >= times * share * new.abs().min(old.abs())
    };
    for (samples, alpha, times) in [whole, (latest, early, 2.0)].into_iter().filter(|_| look.is_due()) {
        for sign in signs {
            let [new, old] = [samples, baseline].map(|values| Vec::from_iter(values.iter().map(|value| value * sign)));
            let p = p_of_higher(&new, &old);
            // Ranks cannot tell ten times as bad from a little worse, so a slow series would never end a window early.
            let (mildest, worst) =
                (new.iter().copied().fold(f64::MAX, f64::min), old.iter().copied().fold(f64::MIN, f64::max));
            let is_apart =
                new.len().min(old.len()) >= quarter && is_large((mildest, worst), if times > 1.0 { 1.0 } else { 0.0 });
            if (p < alpha || is_apart) && is_large(typical(&new, &old), times) {
                let lately = if samples.len() < current.len() { "lately " } else { "" };
                return Some(Comparison {
                    is_worse: true,
                    detail: format!("{lately}{}, p = {p:.1e}", contrast(samples, baseline)),
                });
            }
        }
    }
    Some(Comparison { is_worse: false, detail: contrast(current, baseline) })
}

fn contrast(current: &[f64], baseline: &[f64]) -> String {
    let (new, old) = typical(current, baseline);
    let ratio = if old > 0.0 && new > 0.0 { format!(" ({:.2}x)", new / old) } else { String::new() };
    format!("{} against {}{ratio}", figure(new), figure(old))
}

/// Takes each side's mean without its highest and lowest tenth, unless that leaves nothing of a rare event.
fn typical(current: &[f64], baseline: &[f64]) -> (f64, f64) {
    let means = |cut: fn(usize) -> usize| {
        let [new, old] = [current, baseline].map(|values| {
            let mut sorted = values.to_vec();
            sorted.sort_by(f64::total_cmp);
            let kept = &sorted[cut(values.len())..values.len() - cut(values.len())];
            kept.iter().map(|value| value / kept.len() as f64).sum::<f64>()
        });
        (new, old)
    };
    Some(means(|length| length / 10)).filter(|trimmed| *trimmed != (0.0, 0.0)).unwrap_or_else(|| means(|_| 0))
}
