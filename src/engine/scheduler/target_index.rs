//! Finds the work that a change to a target concerns, across runs.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use crate::engine::{Job, JobId, NodeKind, Run, RunId};
use crate::model::catalog::TargetId;
use crate::model::plan::Fingerprint;

#[derive(Debug, Default)]
pub struct TargetIndex {
    unfinished_jobs: HashMap<TargetId, BTreeSet<JobId>>,
    unfinished_promotions: HashMap<Fingerprint, BTreeSet<JobId>>,
    /// The runs that wait for another run's promotion to the target.
    awaiting_runs: HashMap<TargetId, BTreeSet<RunId>>,
}

impl TargetIndex {
    pub fn unfinished_jobs(&self, target: &TargetId) -> impl Iterator<Item = JobId> {
        self.unfinished_jobs.get(target).into_iter().flatten().copied()
    }

    pub fn awaiting_runs(&self, target: &TargetId) -> impl Iterator<Item = RunId> {
        self.awaiting_runs.get(target).into_iter().flatten().copied()
    }

    pub fn is_promoting(&self, fingerprint: Fingerprint) -> bool {
        self.unfinished_promotions.contains_key(&fingerprint)
    }

    pub fn has_promotions(&self) -> bool {
        !self.unfinished_promotions.is_empty()
    }

    pub fn add_run(&mut self, run: &Run) {
        for (id, job) in run.jobs_with_ids() {
            self.update_job(id, job);
        }
        for target in awaited_targets(run) {
            self.awaiting_runs.entry(target.clone()).or_default().insert(run.id);
        }
    }

    /// Forgets a run whose jobs have all been noted as ended.
    pub fn remove_run(&mut self, run: &Run) {
        for target in awaited_targets(run) {
            remove(&mut self.awaiting_runs, target, &run.id);
        }
        // One large run must not leave its memory behind.
        if self.unfinished_jobs.is_empty() {
            self.unfinished_jobs.shrink_to_fit();
            self.unfinished_promotions.shrink_to_fit();
        }
    }

    /// Lists a job while it is unfinished. One that has ended may come back, to be rolled back.
    pub fn update_job(&mut self, id: JobId, job: &Job) {
        let Some(target) = &job.work.target else { return };
        if job.outcome().is_some() {
            remove(&mut self.unfinished_jobs, target, &id);
            remove(&mut self.unfinished_promotions, &job.work.fingerprint, &id);
            return;
        }
        self.unfinished_jobs.entry(target.clone()).or_default().insert(id);
        if job.work.promotion.is_some() {
            self.unfinished_promotions.entry(job.work.fingerprint).or_default().insert(id);
        }
    }
}

fn awaited_targets(run: &Run) -> impl Iterator<Item = &TargetId> {
    run.nodes.iter().filter_map(|node| match &node.kind {
        NodeKind::Awaited { target, .. } => Some(target),
        _ => None,
    })
}

/// Removes a value, and its key if that has no other.
fn remove<K: Eq + Hash, V: Ord>(sets: &mut HashMap<K, BTreeSet<V>>, key: &K, value: &V) {
    let Some(set) = sets.get_mut(key) else { return };
    set.remove(value);
    if set.is_empty() {
        sets.remove(key);
    }
}
