//! Times how long each observation about an object, such as "this pod is pending", has held without a break.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The kubelet waits no longer than this between two tries.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

/// The streaks of one object, by name.
#[derive(Default)]
pub(super) struct Streaks {
    earlier: HashMap<String, Streak>,
    current: HashMap<String, Streak>,
}

/// A run of readings that all made the same observation.
pub(super) struct Streak {
    began: Instant,
    excused_until: Instant,
    last_seen: Instant,
}

impl Streaks {
    /// Starts a new reading of the object. A streak ends with the first reading that does not note it.
    pub fn next_reading(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }

    /// Continues the streak called `what`, or starts it.
    pub fn note(&mut self, what: &str, now: Instant) -> &mut Streak {
        let new = Streak { began: now, excused_until: now, last_seen: now };
        let streak = self.current.entry(what.to_owned()).or_insert(self.earlier.remove(what).unwrap_or(new));
        streak.last_seen = now;
        streak
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_empty()
    }
}

impl Streak {
    /// Says that there has been a good reason for the streak up to now.
    pub fn excuse(&mut self) {
        self.excused_until = self.last_seen;
    }

    /// Returns how long the streak has held since it was last excused.
    pub fn length(&self) -> Duration {
        self.last_seen - self.excused_until
    }

    /// Tells whether a trouble has outlasted its grace.
    ///
    /// Kubernetes doubles its pause after each failed try. So when the cause has gone, the trouble may still show for
    /// as long again as it was excused.
    pub fn has_outlasted(&self, grace: Duration) -> bool {
        self.length() >= grace + LONGEST_BACK_OFF.min(self.excused_until - self.began)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads once a second, and returns the first second at which a grace of 15 seconds has run out.
    fn fails_at(is_seen: impl Fn(u64) -> bool, is_excused: impl Fn(u64) -> bool) -> Option<u64> {
        let start = Instant::now();
        let mut streaks = Streaks::default();
        (0..2000).find(|second| {
            streaks.next_reading();
            if !is_seen(*second) {
                return false;
            }
            let streak = streaks.note("trouble", start + Duration::from_secs(*second));
            if is_excused(*second) {
                streak.excuse();
            }
            streak.has_outlasted(Duration::from_secs(15))
        })
    }

    #[test]
    fn a_grace_starts_anew_after_a_break() {
        assert_eq!(fails_at(|_| true, |_| false), Some(15));
        assert_eq!(fails_at(|second| second != 10, |_| false), Some(26));
    }

    #[test]
    fn an_excused_trouble_is_given_time_for_the_next_try() {
        assert_eq!(fails_at(|_| true, |_| true), None);
        assert_eq!(fails_at(|_| true, |second| second <= 35), Some(35 + 35 + 15));
        assert_eq!(fails_at(|_| true, |second| second <= 1000), Some(1000 + 300 + 15));
    }
}
