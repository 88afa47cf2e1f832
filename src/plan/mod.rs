//! Expands pipelines into graphs of stages, and works out what each target's deployment means.
//!
//! A plan depends on one snapshot alone. It knows nothing of what has run.

mod build;
mod check;
mod diff;
mod footprint;
mod layout;
mod meaning;
mod picks;
mod recipe;
mod revision;
mod scope;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use diff::{Change, entity_changes};
pub use meaning::Fingerprint;
pub use recipe::{Outputs, Recipe, Values};
pub use revision::Revision;
pub use scope::Facts;

use crate::catalog::{Problem, TargetId};
use crate::spec::Pipeline;

#[derive(Debug)]
pub struct Plan {
    pub pipeline: Arc<Pipeline>,
    /// Each node comes after the nodes that it waits for.
    pub nodes: Vec<PlanNode>,
    pub jobs: Vec<PlanJob>,
    /// Whether a push to the revision's ref fires it.
    pub on_push: bool,
    /// What the stages without targets mean. A change to them lifts a hold that one of them caused.
    pub gates: Fingerprint,
    /// What a pipeline without targets compares from push to push; `None` if it has targets.
    pub fingerprint: Option<Fingerprint>,
}

/// One stage for one target, or a point where several meet.
#[derive(Debug)]
pub struct PlanNode {
    pub after: Vec<usize>,
    /// `None` at a meeting point.
    pub job: Option<usize>,
}

/// All of a pipeline's stages on one target, or one stage without a target: a gate.
#[derive(Debug)]
pub struct PlanJob {
    pub target: Option<TargetId>,
    /// One for each stage of the recipe.
    pub nodes: Vec<usize>,
    pub content: Result<Content, Problem>,
}

#[derive(Debug)]
pub struct Content {
    pub recipe: Arc<Recipe>,
    pub fingerprint: Fingerprint,
    footprint: footprint::Footprint,
}

impl Plan {
    pub fn id(&self) -> &str {
        &self.pipeline.facts.identity.id
    }

    pub fn job_for(&self, target: &TargetId) -> Option<&PlanJob> {
        self.jobs.iter().find(|job| job.target.as_ref() == Some(target))
    }
}
