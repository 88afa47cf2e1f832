//! Puts off the work that reads every target, while a large run keeps ending jobs.
//!
//! After a job has ended, the writer compares the targets with Git again and lists those to watch for drift. Doing that
//! for each of a run's jobs would take time by the square of their number. So it is done once for all the jobs that end
//! within a delay, which is in proportion to how many are left. That makes a few dozen rounds for a run of any size.

use std::time::Duration;

use crate::base::time::Time;
use crate::engine::{RunId, State};

/// A run with fewer unfinished jobs than this puts nothing off.
const MANY_JOBS: usize = 64;
const DELAY_FOR_EACH_JOB: Duration = Duration::from_millis(1);
const LONGEST_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Backlog {
    /// When the work is to be done, if any has been put off.
    due: Option<Time>,
}

/// Returns how long what follows from a change to one of a run's jobs may wait, or `None` if it may not.
pub(super) fn delay_for(state: &State, run: RunId) -> Option<Duration> {
    let unfinished = state.unfinished_jobs(run);
    if unfinished < MANY_JOBS {
        return None;
    }
    Some(LONGEST_DELAY.min(DELAY_FOR_EACH_JOB * u32::try_from(unfinished).unwrap_or(u32::MAX)))
}

impl Backlog {
    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn put_off(&mut self, until: Time) {
        self.due = Some(self.due.map_or(until, |due| due.min(until)));
    }

    /// Tells whether there is work to do now. Once nothing runs, no more jobs will end, so it waits no longer.
    pub fn is_due(&self, state: &State, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now || !state.is_busy())
    }

    pub fn clear(&mut self) {
        self.due = None;
    }
}
