//! Keeps the jobs in the order in which their deadlines fall due.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::Time;
use crate::engine::{Job, JobId, Wait};

#[derive(Debug, Default)]
pub struct Timers {
    by_job: BTreeMap<JobId, Time>,
    by_time: BTreeSet<(Time, JobId)>,
}

impl Timers {
    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// Lists the jobs that have a deadline at `now` or before.
    pub fn due(&self, now: Time) -> BTreeSet<JobId> {
        self.by_time.iter().take_while(|(time, _)| *time <= now).map(|(_, job)| *job).collect()
    }

    /// Notes the first deadline of a job's steps, or of its wait.
    pub fn update(&mut self, id: JobId, job: &Job) {
        let of_steps = job.open_records().filter_map(|(_, record)| record.due());
        let deadline = of_steps.chain(job.waiting.as_ref().and_then(Wait::until)).min();
        if self.by_job.get(&id).copied() == deadline {
            return;
        }
        if let Some(old) = self.by_job.remove(&id) {
            self.by_time.remove(&(old, id));
        }
        if let Some(deadline) = deadline {
            self.by_job.insert(id, deadline);
            self.by_time.insert((deadline, id));
        }
    }
}
