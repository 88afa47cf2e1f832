//! The thresholds that each sensitivity stands for.

use crate::model::entities::Sensitivity;

pub(super) struct Thresholds {
    /// The chance of a false alarm in a whole window.
    pub alpha: f64,
    /// The least change that counts, as a share of the baseline.
    pub min_share: f64,
    /// How many restarts fail a release, beyond those that its baseline excuses.
    pub fewest_restarts: f64,
    /// The share of samples that may be beyond a limit.
    pub tolerated_percent: usize,
}

impl Thresholds {
    pub fn of(sensitivity: Sensitivity) -> Self {
        match sensitivity {
            Sensitivity::Low => Self { alpha: 0.001, min_share: 0.6, fewest_restarts: 3.0, tolerated_percent: 20 },
            Sensitivity::Medium => Self { alpha: 0.005, min_share: 0.35, fewest_restarts: 2.0, tolerated_percent: 10 },
            Sensitivity::High => Self { alpha: 0.025, min_share: 0.2, fewest_restarts: 1.0, tolerated_percent: 0 },
        }
    }
}
