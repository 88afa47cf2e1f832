//! One job at a time may change a target.

use std::collections::{BTreeMap, HashMap};

use crate::engine::JobId;
use crate::model::catalog::TargetId;

/// Who holds each target, and who is next. It is not stored, but rebuilt from the jobs.
#[derive(Debug, Default)]
pub struct Locks {
    holders: HashMap<TargetId, JobId>,
    /// For each target that is locked or awaits a successor, the newest deployment that has passed its gates.
    contenders: BTreeMap<TargetId, JobId>,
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

    pub fn contender(&self, target: &TargetId) -> Option<JobId> {
        self.contenders.get(target).copied()
    }

    pub fn set_contender(&mut self, target: TargetId, job: JobId) {
        self.contenders.insert(target, job);
    }

    pub fn clear_contenders(&mut self) {
        self.contenders.clear();
    }

    /// Lists the jobs whose target another job is ready to deploy to.
    pub fn contested_holders(&self) -> Vec<JobId> {
        self.contenders.keys().filter_map(|target| self.holder(target)).collect()
    }
}
