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
    pub fn of_each_pipeline(tip: &Revision, successors: &[(PipelineTarget, PipelineTarget)]) -> Vec<Self> {
        let mut pipelines = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (old, new) in successors {
            // A target that moves out of a pipeline which stays does not take that pipeline's triggers with it.
            if old.pipeline == new.pipeline || !tip.plans.contains_key(&old.pipeline) {
                let targets = pipelines.entry((old.pipeline.clone(), new.pipeline.clone())).or_default();
                targets.insert(old.target.clone(), new.target.clone());
            }
        }
        let named = |((old_pipeline, new_pipeline), targets)| Self { old_pipeline, new_pipeline, targets };
        pipelines.into_iter().map(named).collect()
    }

    pub fn apply_to(&self, targets: &mut BTreeSet<TargetId>) {
        *targets = targets.iter().map(|target| self.targets.get(target).unwrap_or(target).clone()).collect();
    }
}
