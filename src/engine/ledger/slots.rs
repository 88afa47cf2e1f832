//! Limits how many scripts run at once, and shares those slots between runs.
//!
//! A job that has begun goes on first: it holds a lock, its target may be half deployed, and its timeouts are running.
//! Otherwise a free slot goes to the run that has the fewest. So a run of thousands of targets keeps another service
//! waiting only until one of its jobs ends, and a long loop only until one of its scripts does.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{JobId, RunId};

/// Counts the attempts that weigh on the daemon's machine, and keeps the line of jobs that wait to start one.
#[derive(Clone, Debug, Default)]
pub struct Slots {
    occupied: usize,
    capacity: usize,
    /// Each run that has asked for a slot, or has one.
    shares: BTreeMap<RunId, Share>,
    /// How many slots have been given out so far.
    given: u64,
    /// Whether a [`Claim::Iteration`] was left in line when the last slot was given out.
    has_loop_given_way: bool,
}

#[derive(Clone, Debug, Default)]
struct Share {
    occupied: usize,
    /// What [`Slots::given`] was when the run last got a slot, or 0 if it never has.
    last_given: u64,
    /// The jobs that wait, by their indexes, in the order in which they are served.
    line: BTreeSet<(Claim, usize)>,
}

/// What a deployment wants a slot for. Within a run, the earlier variants go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// The next step of a job that holds its lock.
    NextStep,
    /// A step in a loop, whose job stands still until it starts.
    Iteration,
    /// A step in a loop, whose job has another script running.
    ExtraIteration,
    /// A custom approval's script, in a job that has yet to take its lock.
    Poll,
    /// The start of a job.
    NewJob,
}

impl Slots {
    pub fn occupied(&self) -> usize {
        self.occupied
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    /// Tells whether nothing at all may start, as while the daemon starts or stops.
    ///
    /// That is all that holds up a rollback, or belay's other work on a target. Those make no claim, and may go beyond
    /// the capacity.
    pub fn is_closed(&self) -> bool {
        self.capacity == 0
    }

    /// Tells whether a deployment may start a script now. If not, the job is put in line.
    pub fn claim(&mut self, job: JobId, claim: Claim) -> bool {
        self.share(job.run).line.insert((claim, job.index));
        let is_next = self.next_in_line() == Some(job);
        if is_next {
            self.share(job.run).line.remove(&(claim, job.index));
        }
        is_next
    }

    pub fn withdraw_claims(&mut self, job: JobId) {
        let Some(share) = self.shares.get_mut(&job.run) else { return };
        for claim in [Claim::NextStep, Claim::Iteration, Claim::ExtraIteration, Claim::Poll, Claim::NewJob] {
            share.line.remove(&(claim, job.index));
        }
    }

    /// Tells whether a job lacks nothing but a slot to take its lock.
    pub fn is_waiting_to_begin(&self, job: JobId) -> bool {
        self.shares.get(&job.run).is_some_and(|share| share.line.contains(&(Claim::NewJob, job.index)))
    }

    /// Returns the job that is to have a free slot, if one is free and wanted.
    ///
    /// Urgent claims go first. Then the run with the fewest slots wins, then the one that has gone longest without
    /// getting one, and last the oldest.
    pub fn next_in_line(&self) -> Option<JobId> {
        if self.occupied >= self.capacity {
            return None;
        }
        let first_of_each_run = self.shares.iter().filter_map(|(run, share)| {
            let (claim, index) = *share.line.first()?;
            let rank = (!self.is_urgent(claim), share.occupied, share.last_given);
            Some((rank, JobId { run: *run, index }))
        });
        first_of_each_run.min().map(|(_, job)| job)
    }

    /// A loop lets one script of other work go ahead, and no more. Otherwise a commit to hundreds of services would
    /// begin them all, and each loop would wait for all the others between its iterations, until its stage timed out.
    fn is_urgent(&self, claim: Claim) -> bool {
        match claim {
            Claim::NextStep => true,
            Claim::Iteration => self.has_loop_given_way,
            Claim::ExtraIteration | Claim::Poll | Claim::NewJob => false,
        }
    }

    pub fn occupy(&mut self, run: RunId) {
        self.has_loop_given_way = self.shares.values().any(Share::has_waiting_loop);
        self.occupied += 1;
        self.given += 1;
        let given = self.given;
        let share = self.share(run);
        share.occupied += 1;
        share.last_given = given;
    }

    pub fn vacate(&mut self, run: RunId) {
        self.occupied -= 1;
        self.share(run).occupied -= 1;
    }

    pub fn vacate_all(&mut self) {
        self.occupied = 0;
        self.shares.clear();
    }

    pub fn forget_run(&mut self, run: RunId) {
        self.shares.remove(&run);
    }

    fn share(&mut self, run: RunId) -> &mut Share {
        self.shares.entry(run).or_default()
    }
}

impl Share {
    fn has_waiting_loop(&self) -> bool {
        self.line.range((Claim::Iteration, 0)..=(Claim::Iteration, usize::MAX)).next().is_some()
    }
}
