//! Finds the plan with which to promote a commit that is older than the tip.
//!
//! That is the pipeline as it was then. If it did not promote to the target then, or had other approval and policy
//! steps, it is the pipeline as it is now, with the other files of that commit.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::base::snapshot::{Commit, ObjectId};
use crate::engine::trigger::Context;
use crate::model::catalog::TargetId;
use crate::model::plan::{PipelineJob, Plan, PlanJob, Revision, ServiceJobs};

/// One pipeline's plans at earlier commits.
pub(super) struct PastPlans<'a> {
    context: Context<'a>,
    current: &'a Plan,
    /// Today's pipeline, planned at each commit whose own pipeline cannot be used. `None` if that planning failed.
    replanned: RefCell<HashMap<PlanKey, Option<Rc<Plan>>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct PlanKey {
    commit: String,
    /// The commit's snapshot, which other repositories may change.
    tree: ObjectId,
    only_service: Option<String>,
}

impl<'a> PastPlans<'a> {
    pub fn new(context: Context<'a>, current: &'a Plan) -> Self {
        Self { context, current, replanned: RefCell::default() }
    }

    /// Calls `use_job` with a target's job at the commit of `planned`, or with `None` if it has none there. Returns
    /// `None` if the pipeline cannot be planned there. Other services are not planned for this.
    pub fn with_job<T>(
        &self,
        planned: &ServiceJobs,
        target: &TargetId,
        use_job: impl FnOnce(Option<&PlanJob>) -> T,
    ) -> Option<T> {
        if let Some(PipelineJob { pipeline, job }) = planned.find(self.current.id(), target)
            && job.promotion.is_some()
            && self.current.has_checks_of(pipeline)
        {
            return Some(use_job(Some(job)));
        }
        let revision = self.context.history.revision_of_service(&planned.commit, &target.service)?;
        let plan = self.current_pipeline_at(&revision)?;
        Some(use_job(plan.job_for(target)))
    }

    /// Calls `use_plan` with the whole plan that promotes `commit` to `target`, which a run needs for its graph.
    /// Returns `None` if the pipeline cannot be planned there.
    pub fn with_plan<T>(&self, commit: &Commit, target: &TargetId, use_plan: impl FnOnce(&Plan) -> T) -> Option<T> {
        let revision = self.context.history.whole_revision(commit)?;
        if let Some(Ok(plan)) = revision.plans.get(self.current.id())
            && plan.job_for(target).is_some_and(|job| job.promotion.is_some())
            && self.current.has_checks_of(&plan.pipeline)
        {
            return Some(use_plan(plan));
        }
        let plan = self.current_pipeline_at(&revision)?;
        Some(use_plan(&plan))
    }

    fn current_pipeline_at(&self, revision: &Revision) -> Option<Rc<Plan>> {
        let key = PlanKey {
            commit: revision.commit.id.clone(),
            tree: revision.commit.tree,
            only_service: revision.only_service.clone(),
        };
        let replan = || {
            let objects = self.context.history.objects();
            let plan = revision.plan_foreign(&self.current.pipeline, self.context.git_ref, objects);
            plan.ok().map(Rc::new)
        };
        self.replanned.borrow_mut().entry(key).or_insert_with(replan).clone()
    }
}
