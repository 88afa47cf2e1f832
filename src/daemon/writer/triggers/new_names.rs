//! What one commit has renamed in a pipeline, as the events that wait for it need to know.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::PipelineTarget;
use crate::model::catalog::TargetId;
use crate::model::plan::Revision;

/// One pipeline's old and new id, and the old and new names of its targets.
pub(super) struct NewNames {
    /// The same as `new_pipeline` if only targets were renamed.
    pub old_pipeline: String,
    pub new_pipeline: String,
    targets: BTreeMap<TargetId, TargetId>,
}

impl NewNames {
    /// Groups a commit's renamed targets, each given as its old and its new name, by pipeline.
    pub fn of_each_pipeline(tip: &Revision, successors: &[(PipelineTarget, PipelineTarget)]) -> Vec<Self> {
        let mut by_pipeline_ids = BTreeMap::new();
        for (old, new) in successors {
            // A target that moves out of a pipeline which stays does not take that pipeline's triggers with it.
            let has_moved_out = old.pipeline != new.pipeline && tip.plans.contains_key(&old.pipeline);
            if has_moved_out {
                continue;
            }
            let names = by_pipeline_ids.entry((&old.pipeline, &new.pipeline)).or_insert_with(|| Self {
                old_pipeline: old.pipeline.clone(),
                new_pipeline: new.pipeline.clone(),
                targets: BTreeMap::new(),
            });
            names.targets.insert(old.target.clone(), new.target.clone());
        }
        by_pipeline_ids.into_values().collect()
    }

    /// Replaces each renamed target with its new name.
    pub fn apply_to(&self, targets: &mut BTreeSet<TargetId>) {
        *targets = targets.iter().map(|target| self.targets.get(target).unwrap_or(target).clone()).collect();
    }
}
