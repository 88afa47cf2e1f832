//! Decides when the record is next written: soon after each change, but seldom during a large rollout.

use std::time::{Duration, Instant};

/// A rollout counts as large from this many unfinished jobs on, and then until no step is running.
pub const MANY_JOBS: usize = 20;

/// The times that the recorder keeps to.
#[derive(Clone, Copy)]
pub struct Timing {
    /// How long a change waits for others. It lets the step that the change belongs to start undisturbed.
    pub shortest_gap: Duration,
    /// During a large rollout, and while writes fail, the gap between pushes doubles up to this.
    pub longest_gap: Duration,
    /// After a failure, the gap is at least this, however urgent the write.
    pub retry_gap: Duration,
    /// How long a deployment waits for its intent to be recorded, and a start or a stop for the record to answer.
    pub patience: Duration,
    /// How long the answer to a request waits. Those who send webhooks give up after ten seconds.
    pub patience_of_answers: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            shortest_gap: Duration::from_millis(250),
            longest_gap: Duration::from_secs(20),
            retry_gap: Duration::from_secs(1),
            patience: Duration::from_secs(10),
            patience_of_answers: Duration::from_secs(5),
        }
    }
}

/// How much the daemon has to do.
#[derive(Clone, Copy)]
pub enum Load {
    /// No step is running.
    Idle,
    FewJobs,
    ManyJobs,
}

/// The gap between pushes. It is timed by `Instant`, so a clock that is set has no effect on it.
pub struct Pacing {
    timing: Timing,
    gap: Duration,
    /// When the last order was answered.
    last_report: Option<Instant>,
    has_failed: bool,
    is_in_large_rollout: bool,
    /// When the first change that has not been handed over was made.
    first_change: Option<Instant>,
}

impl Pacing {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            gap: timing.shortest_gap,
            last_report: None,
            has_failed: false,
            is_in_large_rollout: false,
            first_change: None,
        }
    }

    pub fn note_change(&mut self, now: Instant) {
        self.first_change.get_or_insert(now);
    }

    pub fn note_load(&mut self, load: Load) {
        match load {
            Load::ManyJobs => self.is_in_large_rollout = true,
            Load::FewJobs => {}
            Load::Idle => self.is_in_large_rollout = false,
        }
        if !self.is_in_large_rollout && !self.has_failed {
            self.gap = self.timing.shortest_gap;
        }
    }

    pub fn is_in_large_rollout(&self) -> bool {
        self.is_in_large_rollout
    }

    pub fn note_order(&mut self) {
        self.first_change = None;
    }

    pub fn note_success(&mut self, now: Instant) {
        self.gap = if self.is_in_large_rollout { self.doubled_gap() } else { self.timing.shortest_gap };
        self.last_report = Some(now);
        self.has_failed = false;
    }

    pub fn note_failure(&mut self, now: Instant) {
        self.gap = self.doubled_gap().max(self.timing.retry_gap);
        self.last_report = Some(now);
        self.has_failed = true;
    }

    fn doubled_gap(&self) -> Duration {
        (2 * self.gap).min(self.timing.longest_gap)
    }

    /// Returns the earliest time for an order that something waits for. `None` is now.
    pub fn earliest_if_urgent(&self) -> Option<Instant> {
        let last = self.last_report?;
        self.has_failed.then_some(last + self.timing.retry_gap)
    }

    /// Returns the earliest time for any other order. `None` is now.
    pub fn earliest(&self) -> Option<Instant> {
        let after_change = self.first_change.map(|change| change + self.timing.shortest_gap);
        self.last_report.map(|last| last + self.gap).max(after_change)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a change every 100 ms for four minutes. Returns the pacing, and how many pushes there were.
    fn after_four_minutes(start: Instant, load: Load) -> (Pacing, usize) {
        let mut pacing = Pacing::new(Timing::default());
        pacing.note_load(load);
        let mut pushes = 0;
        for now in (0..2400).map(|tenth| start + Duration::from_millis(100 * tenth)) {
            pacing.note_change(now);
            pacing.note_load(Load::FewJobs);
            if pacing.earliest().is_some_and(|earliest| earliest <= now) {
                pacing.note_order();
                pacing.note_success(now);
                pushes += 1;
            }
        }
        (pacing, pushes)
    }

    #[test]
    fn a_large_rollout_makes_few_pushes_and_its_end_is_pushed_at_once() {
        let start = Instant::now();
        let end = start + Duration::from_secs(240);
        let (mut pacing, pushes) = after_four_minutes(start, Load::ManyJobs);
        assert_eq!(pushes, 17);
        assert!(pacing.earliest() > Some(end));

        pacing.note_load(Load::Idle);
        assert!(pacing.earliest() <= Some(end));
    }

    #[test]
    fn small_deployments_are_pushed_soon_however_many_follow_each_other() {
        let (_, pushes) = after_four_minutes(Instant::now(), Load::FewJobs);
        assert_eq!(pushes, 600);
    }
}
