//! Keeps which of one run's jobs are awake, and wakes those that a change within the run concerns.

use std::collections::BTreeSet;

use crate::engine::Run;
use crate::engine::scheduler::flows::{Flow, Flows, OtherRuns};
use crate::engine::scheduler::milestones::{JobMilestones, RunMilestones};
use crate::engine::scheduler::pass::PassKind;
use crate::engine::scheduler::pools::Pools;

/// Jobs are named by their indexes in the run.
#[derive(Debug)]
pub struct RunAgenda {
    awake: BTreeSet<usize>,
    /// Whether anything about the run may have changed, so that every job is to be woken.
    is_outdated: bool,
    flows: Flows,
    pools: Pools,
    /// Each job's milestones, as they last stood.
    jobs: Vec<JobMilestones>,
    run: RunMilestones,
    unfinished_jobs: usize,
    /// The pending jobs that may yet run after a failure. Whether they do depends on any other job.
    after_failure: BTreeSet<usize>,
    /// Whether a pending job's wait depends on other pending jobs, as when they take their locks together. Its visit
    /// sets what those wait for too, so a pass then has to move all the pending jobs or none.
    has_joint_wait: bool,
    /// Whether the pass under way has every pending job.
    is_pass_whole: bool,
    may_have_needless_gates: bool,
    has_barriers: bool,
    has_version_inputs: bool,
}

impl RunAgenda {
    pub fn new(run: &Run) -> Self {
        let mut pools = Pools::default();
        for job in 0..run.jobs.len() {
            pools.update(run, job);
        }
        Self {
            awake: BTreeSet::new(),
            is_outdated: true,
            flows: Flows::new(run),
            pools,
            jobs: run.jobs.iter().map(JobMilestones::of).collect(),
            run: RunMilestones::of(run),
            unfinished_jobs: run.jobs.iter().filter(|job| job.outcome().is_none()).count(),
            after_failure: BTreeSet::new(),
            has_joint_wait: false,
            is_pass_whole: false,
            may_have_needless_gates: true,
            has_barriers: run.nodes.iter().any(|node| !node.constraints.barriers.is_empty()),
            has_version_inputs: run.jobs.iter().any(|job| !job.work.spec.version_inputs.is_empty()),
        }
    }

    pub fn flows(&self) -> &Flows {
        &self.flows
    }

    pub fn pools(&self) -> &Pools {
        &self.pools
    }

    pub fn unfinished_jobs(&self) -> usize {
        self.unfinished_jobs
    }

    pub fn has_barriers(&self) -> bool {
        self.has_barriers
    }

    pub fn has_version_inputs(&self) -> bool {
        self.has_version_inputs
    }

    pub fn is_asleep(&self) -> bool {
        self.awake.is_empty() && !self.is_outdated
    }

    pub fn wake(&mut self, job: usize) {
        self.awake.insert(job);
    }

    pub fn wake_all(&mut self) {
        self.is_outdated = true;
    }

    /// Lists the jobs that may have been changed from outside a pass.
    pub fn jobs_to_update(&self) -> Vec<usize> {
        if self.is_outdated { (0..self.jobs.len()).collect() } else { self.awake.iter().copied().collect() }
    }

    /// Takes in a change to the run as a whole. Call this after [`Self::update_job`].
    pub fn update_run(&mut self, run: &Run, others: OtherRuns) {
        let milestones = RunMilestones::of(run);
        if !self.is_outdated && milestones == self.run {
            return;
        }
        self.is_outdated = false;
        self.run = milestones;
        self.flows.update_all(run, others);
        self.awake = (0..run.jobs.len()).collect();
        self.may_have_needless_gates = true;
    }

    pub fn has_reached_milestone(&self, run: &Run, job: usize) -> bool {
        self.jobs[job] != JobMilestones::of(&run.jobs[job])
    }

    /// Takes in whatever has changed in a job, and wakes the jobs that this concerns.
    pub fn update_job(&mut self, run: &Run, job: usize, others: OtherRuns) {
        self.awake.extend(self.pools.update(run, job));
        let new = JobMilestones::of(&run.jobs[job]);
        let old = std::mem::replace(&mut self.jobs[job], new);
        if new == old {
            return;
        }
        self.unfinished_jobs = self.unfinished_jobs + usize::from(old.has_ended()) - usize::from(new.has_ended());
        self.awake.insert(job);
        self.awake.extend(self.flows.update_job(run, job, others));
        self.awake.extend(std::mem::take(&mut self.after_failure));
        if self.has_joint_wait {
            self.is_outdated = true;
        }

        let is_unreached = |node: &usize| self.flows.before(*node).flow != Flow::Passed;
        let has_ended_early = new.has_ended() && run.jobs[job].work.nodes.iter().any(is_unreached);
        let has_stopped_failing = old.is_failing && !new.is_failing;
        self.may_have_needless_gates |= has_ended_early || has_stopped_failing || new.is_idle_gate;
    }

    /// Returns the jobs that a pass is to move, and puts them to sleep.
    pub fn take_awake(&mut self, run: &Run, kind: PassKind) -> Vec<usize> {
        let is_in_pass = |job: &usize| kind.includes(&run.jobs[*job]);
        if kind == PassKind::OtherJobs && self.awake.iter().any(is_in_pass) {
            if std::mem::take(&mut self.has_joint_wait) {
                self.awake.extend((0..run.jobs.len()).filter(is_in_pass));
                self.is_pass_whole = true;
            } else {
                self.is_pass_whole = self.awake.len() == run.jobs.len();
            }
        }
        self.awake.extract_if(.., is_in_pass).collect()
    }

    /// Notes that a pending job has to wait, and has read or changed other pending jobs to find that out. If this pass
    /// has left some of them out, the job stays awake, so that a whole pass follows.
    pub fn note_joint_wait(&mut self, job: usize) {
        self.has_joint_wait = true;
        if !self.is_pass_whole {
            self.awake.insert(job);
        }
    }

    pub fn note_wait_after_failure(&mut self, job: usize) {
        self.after_failure.insert(job);
    }

    /// Tells whether a gate may have become needless since the last call.
    pub fn take_needless_gates_check(&mut self) -> bool {
        std::mem::take(&mut self.may_have_needless_gates)
    }
}
