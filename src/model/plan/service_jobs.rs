//! What one commit plans for one service, in a form that is small enough to keep.

use std::sync::Arc;

use super::{PlanJob, Revision};
use crate::base::snapshot::Commit;
use crate::model::catalog::TargetId;
use crate::model::entities::Pipeline;

/// A service's jobs in all of a commit's pipelines. It holds neither the commit's catalog nor its files.
#[derive(Debug)]
pub struct ServiceJobs {
    pub commit: Arc<Commit>,
    jobs: Vec<PipelineJob>,
}

#[derive(Debug)]
pub struct PipelineJob {
    pub pipeline: Arc<Pipeline>,
    pub job: PlanJob,
}

impl ServiceJobs {
    pub fn of(revision: &Revision, service: &str) -> Self {
        let mut jobs = Vec::new();
        for plan in revision.healthy_plans() {
            for job in plan.jobs_of_service(service) {
                jobs.push(PipelineJob { pipeline: plan.pipeline.clone(), job: job.clone() });
            }
        }
        Self { commit: revision.commit.clone(), jobs }
    }

    pub fn find(&self, pipeline: &str, target: &TargetId) -> Option<&PipelineJob> {
        self.jobs
            .iter()
            .find(|found| found.pipeline.facts.identity.id == pipeline && found.job.target.as_ref() == Some(target))
    }
}
