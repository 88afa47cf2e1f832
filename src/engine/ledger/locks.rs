//! One job at a time may change a target.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::engine::JobId;
use crate::model::catalog::TargetId;

/// Who holds each target, and who is next. It is not stored, but rebuilt from the jobs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Locks {
    holders: HashMap<TargetId, JobId>,
    /// For each target that is locked or awaits a successor, the deployments that have passed their gates.
    contenders: BTreeMap<TargetId, BTreeSet<JobId>>,
}

impl Locks {
    pub fn holder(&self, target: &TargetId) -> Option<JobId> {
        self.holders.get(target).copied()
    }

    pub fn acquire(&mut self, target: TargetId, job: JobId) {
        self.holders.insert(target, job);
    }

    pub fn release(&mut self, target: &TargetId) {
        self.holders.remove(target);
    }

    /// Returns the newest of a target's contenders.
    pub fn contender(&self, target: &TargetId) -> Option<JobId> {
        self.contenders.get(target)?.last().copied()
    }

    pub fn add_contender(&mut self, target: TargetId, job: JobId) {
        self.contenders.entry(target).or_default().insert(job);
    }

    pub fn remove_contender(&mut self, target: &TargetId, job: JobId) {
        let Some(jobs) = self.contenders.get_mut(target) else { return };
        jobs.remove(&job);
        if jobs.is_empty() {
            self.contenders.remove(target);
        }
    }

    /// Lists the jobs whose target another job is ready to deploy to.
    pub fn contested_holders(&self) -> Vec<JobId> {
        self.contenders.keys().filter_map(|target| self.holder(target)).collect()
    }
}
