//! Compares samples with their baseline. A change must be both significant and large.

use super::ranks::{p_of_higher, p_of_more_events};
use super::series::{FEWEST_SAMPLES, Rule};
use super::{Finding, Look, Verdict, figure};
use crate::model::entities::Direction;

/// The share of the chance of a false alarm that the last look at the whole window may spend.
const FINAL_SHARE: f64 = 0.7;
/// Each look tests all the samples so far, and the latest quarter of the window.
const OTHER_TESTS: f64 = (2 * super::LOOKS - 1) as f64;

/// Gives `None` if there are too few samples. Before the last look a change must be twice as large.
pub(super) fn compare(current: &[f64], baseline: &[f64], rule: &Rule, look: &Look) -> Option<Finding> {
    if current.len().min(baseline.len()) < FEWEST_SAMPLES {
        return None;
    }
    let signs: &[f64] = match rule.worse {
        Direction::Higher => &[1.0],
        Direction::Lower => &[-1.0],
        Direction::Both => &[1.0, -1.0],
    };
    let (alpha, quarter) = (look.alpha / signs.len() as f64, (look.rounds / 4).max(FEWEST_SAMPLES));
    let latest = &current[current.len().saturating_sub(quarter)..];
    let early = alpha * (1.0 - FINAL_SHARE) / OTHER_TESTS;
    let whole = if look.is_last() { (current, alpha * FINAL_SHARE, 1.0) } else { (current, early, 2.0) };
    let share = rule.min_share.unwrap_or(look.sensitivity.min_share());
    let is_large = |(new, old): (f64, f64), times: f64| {
        new > old && new - old >= times * rule.min_change && new - old >= times * share * new.abs().min(old.abs())
    };
    let mut finding = Finding::new(Verdict::Passed, contrast(current, baseline));
    for (samples, alpha, times) in [whole, (latest, early, 2.0)].into_iter().filter(|_| look.is_due()) {
        for sign in signs {
            let [new, old] = [samples, baseline].map(|values| Vec::from_iter(values.iter().map(|value| value * sign)));
            let p = p_of_higher(&new, &old);
            // Ranks cannot tell ten times as bad from a little worse, so a slow series would never end a window early.
            let extremes = (new.iter().copied().fold(f64::MAX, f64::min), highest(&old));
            let is_apart = new.len().min(old.len()) >= quarter && is_large(extremes, times - 1.0);
            if !(p < alpha || is_apart) || !is_large(typical(&new, &old), times) {
                continue;
            }
            let detail = format!(
                "{}{}",
                if samples.len() < current.len() { "lately " } else { "" },
                contrast(samples, baseline)
            );
            if !may_be_a_few_events(&new, &old, rule, look.rounds, alpha) {
                return Some(Finding::new(Verdict::Failed, format!("{detail}, p = {p:.1e}")));
            } else if look.is_last() && new.last() > Some(&0.0) {
                finding = Finding::new(
                    Verdict::Inconclusive,
                    format!("{detail}, which may be one event; `min_change` says how much matters"),
                );
            }
        }
    }
    Some(finding)
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::MIN, f64::max)
}

/// Against a baseline of zeros any change is large, and a rate shows one failed request as many samples. So there,
/// it takes many separate rises, one that lasts, or a size that something else says is large.
fn may_be_a_few_events(new: &[f64], old: &[f64], rule: &Rule, rounds: usize, alpha: f64) -> bool {
    let is_quiet = 2 * old.iter().filter(|value| **value == 0.0).count() >= old.len();
    let lasts = 4 * new.iter().filter(|value| **value > 0.0).count() >= 3 * rounds;
    let scales = [rule.min_change, rule.max.unwrap_or_default() / 10.0, 10.0 * highest(old)];
    let is_large = scales.into_iter().any(|scale| scale > 0.0 && typical(new, old).0 >= scale);
    is_quiet && !lasts && !is_large && p_of_more_events(new, old) >= alpha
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
