//! Compares samples with their baseline. A change must be both significant and large.

use super::look::{LOOKS, Look};
use super::ranks::{p_of_higher, p_of_more_events};
use super::sensitivity::Thresholds;
use super::series::{FEWEST_SAMPLES, Rule};
use super::{Finding, Verdict, figure};
use crate::model::entities::Direction;

/// The share of the chance of a false alarm that the final test, of the whole window, may spend.
const FINAL_SHARE: f64 = 0.7;
/// The tests that share the rest. Each look tests all the samples so far, and the latest quarter of the window.
const OTHER_TESTS: f64 = (2 * LOOKS - 1) as f64;

/// How much a test demands before it calls a change a regression.
#[derive(Clone, Copy)]
struct Strictness {
    /// The p-value must be below this.
    alpha: f64,
    /// The change must be this many times the least that counts.
    size_factor: f64,
}

enum Change {
    /// Too small, or not significant.
    Negligible,
    /// A rise from zero that one or two events could explain.
    FewEvents {
        is_ongoing: bool,
    },
    Regression {
        p_value: f64,
    },
}

/// Returns `None` if either side has too few samples.
pub(super) fn compare(current: &[f64], baseline: &[f64], rule: &Rule, look: &Look) -> Option<Finding> {
    if current.len().min(baseline.len()) < FEWEST_SAMPLES {
        return None;
    }
    let mut finding = Finding::new(Verdict::Passed, contrast(current, baseline));
    if !look.is_comparison_due() {
        return Some(finding);
    }

    // Samples are multiplied by each sign in turn, so that higher is always worse.
    let signs: &[f64] = match rule.worse {
        Direction::Higher => &[1.0],
        Direction::Lower => &[-1.0],
        Direction::Both => &[1.0, -1.0],
    };
    let alpha = look.alpha / signs.len() as f64;
    // In any test but the final one, a change must be twice as large.
    let early = Strictness { alpha: alpha * (1.0 - FINAL_SHARE) / OTHER_TESTS, size_factor: 2.0 };
    let for_all = if look.is_last() { Strictness { alpha: alpha * FINAL_SHARE, size_factor: 1.0 } } else { early };
    let latest = &current[current.len().saturating_sub(quarter_of_window(look))..];

    for (samples, strictness) in [(current, for_all), (latest, early)] {
        let describe = || {
            let when = if samples.len() < current.len() { "lately " } else { "" };
            format!("{when}{}", contrast(samples, baseline))
        };
        for &sign in signs {
            match test_for_rise(&scaled(samples, sign), &scaled(baseline, sign), strictness, rule, look) {
                Change::Regression { p_value } => {
                    return Some(Finding::new(Verdict::Failed, format!("{}, p = {p_value:.1e}", describe())));
                }
                Change::FewEvents { is_ongoing: true } if look.is_last() => {
                    let detail = format!("{}, which may be one event; `min_change` says how much matters", describe());
                    finding = Finding::new(Verdict::Inconclusive, detail);
                }
                Change::FewEvents { .. } | Change::Negligible => {}
            }
        }
    }
    Some(finding)
}

fn test_for_rise(current: &[f64], baseline: &[f64], strictness: Strictness, rule: &Rule, look: &Look) -> Change {
    let min_share = rule.min_share.unwrap_or(Thresholds::of(look.sensitivity).min_share);
    let is_large_rise = |Levels { current, baseline }, size_factor: f64| {
        let rise = current - baseline;
        current > baseline
            && rise >= size_factor * rule.min_change
            && rise >= size_factor * min_share * current.abs().min(baseline.abs())
    };

    let p_value = p_of_higher(current, baseline);
    // Ranks cannot tell ten times as bad from a little worse, so by ranks alone a slow series would never end a window
    // early. It is therefore enough that every sample lies well above the whole baseline.
    let nearest = Levels { current: lowest(current), baseline: highest(baseline) };
    let is_far_apart = current.len().min(baseline.len()) >= quarter_of_window(look)
        && is_large_rise(nearest, strictness.size_factor - 1.0);
    let is_significant = p_value < strictness.alpha || is_far_apart;

    if !is_significant || !is_large_rise(Levels::typical(current, baseline), strictness.size_factor) {
        return Change::Negligible;
    }
    if may_be_a_few_events(current, baseline, rule, look.rounds, strictness.alpha) {
        return Change::FewEvents { is_ongoing: current.last().is_some_and(|sample| *sample > 0.0) };
    }
    Change::Regression { p_value }
}

/// Against a baseline of zeros any change is large, and a rate shows one failed request as many samples. So there, a
/// regression takes many separate rises, a rise that lasts, or a size that something else says is large.
fn may_be_a_few_events(current: &[f64], baseline: &[f64], rule: &Rule, rounds: usize, alpha: f64) -> bool {
    let zeros_in_baseline = baseline.iter().filter(|sample| **sample == 0.0).count();
    let is_baseline_quiet = 2 * zeros_in_baseline >= baseline.len();

    let raised_rounds = current.iter().filter(|sample| **sample > 0.0).count();
    let lasts = 4 * raised_rounds >= 3 * rounds;

    let level = Levels::typical(current, baseline).current;
    let large_levels = [rule.min_change, rule.max.unwrap_or_default() / 10.0, 10.0 * highest(baseline)];
    let is_large = large_levels.into_iter().any(|large| large > 0.0 && level >= large);

    is_baseline_quiet && !lasts && !is_large && p_of_more_events(current, baseline) >= alpha
}

/// Writes `150 against 100 (1.50x)`.
fn contrast(current: &[f64], baseline: &[f64]) -> String {
    let Levels { current, baseline } = Levels::typical(current, baseline);
    let mut text = format!("{} against {}", figure(current), figure(baseline));
    if baseline > 0.0 && current > 0.0 {
        text += &format!(" ({:.2}x)", current / baseline);
    }
    text
}

/// One number for each side.
struct Levels {
    current: f64,
    baseline: f64,
}

impl Levels {
    /// Takes each side's mean without its highest and lowest tenth, unless that leaves nothing of a rare event.
    fn typical(current: &[f64], baseline: &[f64]) -> Self {
        let trimmed = Self {
            current: trimmed_mean(current, current.len() / 10),
            baseline: trimmed_mean(baseline, baseline.len() / 10),
        };
        if trimmed.current == 0.0 && trimmed.baseline == 0.0 {
            return Self { current: trimmed_mean(current, 0), baseline: trimmed_mean(baseline, 0) };
        }
        trimmed
    }
}

/// Returns the mean without the `cut` highest and the `cut` lowest samples.
fn trimmed_mean(samples: &[f64], cut: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let kept = &sorted[cut..sorted.len() - cut];
    kept.iter().map(|sample| sample / kept.len() as f64).sum()
}

fn quarter_of_window(look: &Look) -> usize {
    (look.rounds / 4).max(FEWEST_SAMPLES)
}

fn scaled(samples: &[f64], factor: f64) -> Vec<f64> {
    samples.iter().map(|sample| sample * factor).collect()
}

fn lowest(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(f64::MAX, f64::min)
}

fn highest(samples: &[f64]) -> f64 {
    samples.iter().copied().fold(f64::MIN, f64::max)
}
