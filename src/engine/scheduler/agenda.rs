//! Keeps which jobs are awake, so that an event costs only the jobs that it concerns.
//!
//! A pass moves the jobs that are awake. A job that can go no further sleeps until one of these wakes it:
//! - an event for it, its run or its target, new gate rules, or the start or end of a freeze;
//! - its own deadline, or its turn for a slot;
//! - a milestone of a job on the same target, or of one that it waits for in its run;
//! - a job on the same target that leaves the line for a slot.
//!
//! To wake a job needlessly only costs time. To leave one asleep that could move would leave a deployment stuck, so in
//! tests, `full_walk` looks for such a job after every event. None of this is stored: a state that is loaded has every
//! job awake.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::Time;
use crate::engine::scheduler::flows::OtherRuns;
use crate::engine::scheduler::run_agenda::RunAgenda;
use crate::engine::scheduler::target_index::TargetIndex;
use crate::engine::scheduler::timers::Timers;
use crate::engine::{JobId, Ledger, Marks, Run, RunId};
use crate::model::catalog::TargetId;

#[derive(Debug, Default)]
pub struct Agenda {
    runs: BTreeMap<RunId, RunAgenda>,
    /// The runs that may have a job awake.
    awake_runs: BTreeSet<RunId>,
    runs_by_pipeline: BTreeMap<String, BTreeSet<RunId>>,
    targets: TargetIndex,
    timers: Timers,
    /// The jobs with an attempt that has been asked to give way.
    asked_to_give_way: BTreeSet<JobId>,
    /// What [`Ledger::freeze_ends`] returned at the last event.
    freeze_ends: Vec<Option<Time>>,
}

impl Agenda {
    /// Returns an agenda with every job awake.
    pub fn of(runs: &BTreeMap<RunId, Run>) -> Self {
        let mut agenda = Self::default();
        for run in runs.values() {
            agenda.add_run(run);
        }
        agenda
    }

    pub fn add_run(&mut self, run: &Run) {
        self.runs.insert(run.id, RunAgenda::new(run));
        self.awake_runs.insert(run.id);
        self.runs_by_pipeline.entry(run.origin.pipeline.clone()).or_default().insert(run.id);
        self.targets.add_run(run);
        for (id, job) in run.jobs_with_ids() {
            self.timers.update(id, job);
            if let Some(target) = &job.work.target {
                self.wake_target(target);
            }
        }
    }

    pub fn remove_run(&mut self, run: &Run) {
        self.runs.remove(&run.id);
        self.awake_runs.remove(&run.id);
        self.targets.remove_run(run);
        if let Some(runs) = self.runs_by_pipeline.get_mut(&run.origin.pipeline) {
            runs.remove(&run.id);
            if runs.is_empty() {
                self.runs_by_pipeline.remove(&run.origin.pipeline);
            }
        }
    }

    /// Returns the part for an unfinished run. Panics if there is none.
    pub fn run(&self, id: RunId) -> &RunAgenda {
        &self.runs[&id]
    }

    /// Returns that part for changing, and has the next pass look at it.
    pub fn run_mut(&mut self, id: RunId) -> &mut RunAgenda {
        self.awake_runs.insert(id);
        self.runs.get_mut(&id).expect("every unfinished run is on the agenda")
    }

    pub fn runs_of(&self, pipeline: &str) -> impl DoubleEndedIterator<Item = RunId> + use<'_> {
        self.runs_by_pipeline.get(pipeline).into_iter().flatten().copied()
    }

    pub fn timers(&self) -> &Timers {
        &self.timers
    }

    pub fn targets(&self) -> &TargetIndex {
        &self.targets
    }

    pub fn asked_to_give_way(&self) -> impl Iterator<Item = JobId> {
        self.asked_to_give_way.iter().copied()
    }

    pub fn runs_without_unfinished_jobs(&self) -> Vec<RunId> {
        self.runs.iter().filter(|(_, run)| run.unfinished_jobs() == 0).map(|(id, _)| *id).collect()
    }

    pub fn wake(&mut self, job: JobId) {
        self.run_mut(job.run).wake(job.index);
    }

    pub fn wake_run(&mut self, run: RunId) {
        self.run_mut(run).wake_all();
    }

    pub fn wake_target(&mut self, target: &TargetId) {
        let jobs: Vec<JobId> = self.targets.unfinished_jobs(target).collect();
        for job in jobs {
            self.wake(job);
        }
        let runs: Vec<RunId> = self.targets.awaiting_runs(target).collect();
        for run in runs {
            self.wake_run(run);
        }
    }

    pub fn wake_all(&mut self) {
        for (id, run) in &mut self.runs {
            run.wake_all();
            self.awake_runs.insert(*id);
        }
    }

    /// Wakes the jobs that the passing of time concerns.
    pub fn wake_for_time(&mut self, now: Time, ledger: &Ledger) {
        if self.runs.is_empty() {
            return;
        }
        for job in self.timers.due(now) {
            self.wake(job);
        }
        let freeze_ends = ledger.freeze_ends(now);
        if freeze_ends != self.freeze_ends {
            self.freeze_ends = freeze_ends;
            self.wake_all();
        }
    }

    /// Takes in what has been done to the jobs that are awake. Returns the runs that have any such job, oldest first.
    pub fn catch_up(&mut self, runs: &BTreeMap<RunId, Run>, marks: &Marks) -> Vec<RunId> {
        self.awake_runs.retain(|id| !self.runs[id].is_asleep());
        for id in self.awake_runs.clone() {
            let jobs = self.runs[&id].jobs_to_update();
            self.update(&runs[&id], &jobs, marks);
        }
        self.awake_runs.iter().copied().collect()
    }

    /// Takes in whatever has changed in some jobs and their run, and wakes the jobs that this concerns.
    pub fn update(&mut self, run: &Run, jobs: &[usize], marks: &Marks) {
        for &index in jobs {
            let id = JobId { run: run.id, index };
            let job = &run.jobs[index];
            self.timers.update(id, job);
            if job.attempts().any(|(_, record)| record.successor.is_some()) {
                self.asked_to_give_way.insert(id);
            } else {
                self.asked_to_give_way.remove(&id);
            }
            if let Some(target) = &job.work.target
                && self.runs[&run.id].has_reached_milestone(run, index)
            {
                self.targets.update_job(id, job);
                self.wake_target(target);
            }
        }

        self.awake_runs.insert(run.id);
        let Some(agenda) = self.runs.get_mut(&run.id) else { return };
        let others = OtherRuns { marks, targets: &self.targets };
        for &index in jobs {
            agenda.update_job(run, index, others);
        }
        agenda.update_run(run, others);
    }
}
