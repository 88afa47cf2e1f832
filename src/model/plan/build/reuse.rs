//! Takes over the jobs that a commit has not touched from another commit's plan, so that a commit costs what it changed.
//!
//! A job follows from its pipeline, the push triggers, what the pipeline selects for its stages, and what it reads of
//! the catalog. It is taken over only if all four are the same.

use std::sync::Arc;

use crate::model::catalog::{CatalogDiff, Reads};
use crate::model::entities::{Environment, Infrastructure, Pipeline, Service};
use crate::model::plan::graph::Node;
use crate::model::plan::graph::jobs::JobOutline;
use crate::model::plan::{JobContent, Plan};

/// What one job was planned from.
#[derive(Debug)]
pub struct JobSources {
    stages: Box<[StageSources]>,
    reads: Reads,
}

impl JobSources {
    /// Returns `None` for a job without a target, which is planned at every commit.
    pub fn new(nodes: &[&Node], reads: Reads) -> Option<Self> {
        let stages = nodes.iter().map(|node| StageSources::of(node)).collect::<Option<_>>()?;
        Some(Self { stages, reads })
    }
}

/// What the pipeline selects for one stage of a job. An entity keeps its address for as long as its file is unchanged.
#[derive(Debug)]
struct StageSources {
    stage: usize,
    service: Arc<Service>,
    environment: Arc<Environment>,
    infrastructure: Arc<Infrastructure>,
}

impl StageSources {
    fn of(node: &Node) -> Option<Self> {
        let (_, infrastructure) = node.target.infrastructure?;
        Some(Self {
            stage: node.stage?,
            service: node.target.service?.service.clone().ok()?,
            environment: node.target.environment?.environment.clone().ok()?,
            infrastructure: infrastructure.clone().ok()?,
        })
    }

    fn are_those_of(&self, node: &Node) -> bool {
        let Some(other) = Self::of(node) else { return false };
        self.stage == other.stage
            && Arc::ptr_eq(&self.service, &other.service)
            && Arc::ptr_eq(&self.environment, &other.environment)
            && Arc::ptr_eq(&self.infrastructure, &other.infrastructure)
    }
}

/// A pipeline's plan at another commit, with how the catalog has changed since.
#[derive(Clone, Copy)]
pub struct PreviousPlan<'a> {
    pub plan: &'a Plan,
    pub diff: &'a CatalogDiff<'a>,
}

impl PreviousPlan<'_> {
    /// Tells whether the plan is of this pipeline, under these of its push triggers.
    pub fn is_of(self, pipeline: &Arc<Pipeline>, triggers: &[usize]) -> bool {
        self.plan.triggers == triggers && self.diff.is_same_pipeline(&self.plan.pipeline, pipeline)
    }

    /// Returns the content that a job had, if that still holds. Most often the job is still at the same `index`.
    pub fn reuse(self, index: usize, job: &JobOutline, nodes: &[Node]) -> Option<JobContent> {
        let previous = match self.plan.jobs.get(index) {
            Some(previous) if previous.target == job.target => previous,
            _ => self.plan.job_for(job.target.as_ref()?)?,
        };
        let content = previous.content.as_ref().ok()?;
        let sources = content.sources.as_ref()?;
        let has_same_stages = sources.stages.len() == job.nodes.len()
            && sources.stages.iter().zip(&job.nodes).all(|(stage, node)| stage.are_those_of(&nodes[*node]));
        if !has_same_stages || self.diff.affects(&sources.reads) {
            return None;
        }
        Some(content.clone())
    }
}
