//! Tells a custom resource's progress from a message that only changes.
//!
//! A new message may say that a restore has reached 40%, or that the same request has failed again under a new id.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::model::manifest::{array, text};

/// How long new messages count as progress while nothing else changes.
const TRUST_IN_MESSAGES: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(super) struct ProgressFilter {
    /// Each combination of phase, counts and conditions that the resource has shown.
    stages: HashSet<String>,
    last_new_stage: Option<Instant>,
}

impl ProgressFilter {
    /// Tells whether a state that has not been seen before is progress. `summary` is that state without the
    /// controller's own words.
    pub fn counts(&mut self, live: &Value, summary: &str, now: Instant) -> bool {
        let mut stage = summary.to_owned();
        for condition in array(&live["status"]["conditions"]) {
            for field in ["type", "status", "reason"] {
                stage.push(' ');
                stage.push_str(text(&condition[field]));
            }
        }
        if self.stages.insert(stage) {
            self.last_new_stage = Some(now);
        }
        self.last_new_stage.is_some_and(|since| now - since < TRUST_IN_MESSAGES)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::manifest::health::{self, Health};

    #[test]
    fn a_message_alone_counts_for_half_an_hour_and_a_new_reason_starts_that_again() {
        let start = Instant::now();
        let mut progress_filter = ProgressFilter::default();
        let mut counts = |minute: u64, reason: &str| {
            let message = format!("request {minute} was refused");
            let condition = json!({"type": "Ready", "status": "False", "reason": reason, "message": message});
            let live = json!({"apiVersion": "shop.example/v1", "kind": "Db", "status": {"conditions": [condition]}});
            let Health::Progressing(state) = health::judge(&live, None) else { panic!("it is waited for") };
            assert!(state.ends_with(&message), "{state}");
            progress_filter.counts(&live, state.summary(), start + Duration::from_secs(60 * minute))
        };
        assert!(counts(0, "Creating"));
        assert!(counts(29, "Creating"));
        assert!(!counts(31, "Creating"));
        assert!(counts(32, "Restoring"));
        assert!(!counts(63, "Creating"));
    }
}
