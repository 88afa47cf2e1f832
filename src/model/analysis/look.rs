//! Where a verification window stands when its samples are judged, and whether they have too many gaps.

use crate::model::entities::Sensitivity;

/// Comparisons are made only this often in a window, and share one chance of a false alarm.
pub(super) const LOOKS: usize = 10;
/// A service that dies takes its metrics with it, so a window must have a sample among its last few.
const LAST_ROUNDS: usize = 3;

/// One look at a series, in the sense of sequential testing: a judgement of the samples so far.
#[derive(Clone, Copy)]
pub(super) struct Look {
    /// How many of the window's `rounds` are over.
    pub done: usize,
    pub rounds: usize,
    pub sensitivity: Sensitivity,
    /// The chance of a false alarm that this series may have in the whole window.
    pub alpha: f64,
    pub needs_baseline: bool,
    /// Whether the baseline is measured in the same rounds, as the stable release is beside a canary.
    pub is_paired: bool,
}

impl Look {
    pub fn is_last(&self) -> bool {
        self.done >= self.rounds
    }

    /// Tells whether this round ends one of the window's [`LOOKS`] equal parts.
    pub fn is_comparison_due(&self) -> bool {
        let parts_after = |done: usize| done * LOOKS / self.rounds;
        parts_after(self.done) > parts_after(self.done.saturating_sub(1))
    }

    /// Says why missing samples keep a series from passing, once that is sure.
    ///
    /// Both slices have an item for each round, and `has_sample` tells which of those count.
    pub fn find_gap<T>(&self, current: &[T], baseline: &[T], has_sample: fn(&T) -> bool) -> Option<String> {
        if let Some(gap) = self.find_gap_in(current, has_sample) {
            return Some(gap);
        }
        if self.is_paired && self.needs_baseline {
            let gap = self.find_gap_in(baseline, has_sample)?;
            return Some(format!("for the stable release, {gap}"));
        }
        None
    }

    /// A series may lack neither more than half of the window, nor its end.
    fn find_gap_in<T>(&self, rounds: &[T], has_sample: fn(&T) -> bool) -> Option<String> {
        let present = rounds.iter().filter(|round| has_sample(round)).count();
        let missing = self.done.saturating_sub(present);
        if missing * 2 > self.rounds {
            return Some(match present {
                0 => "it has given no data".to_owned(),
                _ => format!("it has given only {present} of {} samples", self.done),
            });
        }
        let last_rounds = self.rounds.div_ceil(5).min(LAST_ROUNDS);
        if self.is_last() && !rounds.iter().rev().take(last_rounds).any(has_sample) {
            return Some("its data stopped before the end".to_owned());
        }
        None
    }
}
