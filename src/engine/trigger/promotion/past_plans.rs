//! Finds the plan with which to promote a commit that is older than the tip.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::base::snapshot::ObjectId;
use crate::engine::trigger::Context;
use crate::model::catalog::TargetId;
use crate::model::plan::{Plan, Revision};

/// One pipeline's plans at earlier commits.
pub(super) struct PastPlans<'a> {
    context: Context<'a>,
    current: &'a Plan,
    /// Today's pipeline, planned at each commit whose own pipeline cannot be used. `None` if that planning failed.
    replanned: RefCell<HashMap<CommitKey, Option<Rc<Plan>>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct CommitKey {
    id: String,
    /// The commit's snapshot, which other repositories may change.
    tree: ObjectId,
}

impl<'a> PastPlans<'a> {
    pub fn new(context: Context<'a>, current: &'a Plan) -> Self {
        Self { context, current, replanned: RefCell::default() }
    }

    /// Calls `use_plan` with the pipeline's plan at `revision`. Returns `None` if it cannot be planned there.
    ///
    /// That is the pipeline as it was then. If it did not promote to `target` then, or had other approval and policy
    /// steps, it is the pipeline as it is now, with the other files of `revision`.
    pub fn with_plan<T>(&self, revision: &Revision, target: &TargetId, use_plan: impl FnOnce(&Plan) -> T) -> Option<T> {
        if let Some(Ok(plan)) = revision.plans.get(self.current.id())
            && plan.job_for(target).is_some_and(|job| job.promotion.is_some())
            && plan.has_checks_of(self.current)
        {
            return Some(use_plan(plan));
        }
        let plan = self.current_pipeline_at(revision)?;
        Some(use_plan(&plan))
    }

    fn current_pipeline_at(&self, revision: &Revision) -> Option<Rc<Plan>> {
        let key = CommitKey { id: revision.commit.id.clone(), tree: revision.commit.tree };
        let replan = || {
            let objects = self.context.history.objects();
            let plan = revision.plan_foreign(&self.current.pipeline, self.context.git_ref, objects);
            plan.ok().map(Rc::new)
        };
        self.replanned.borrow_mut().entry(key).or_insert_with(replan).clone()
    }
}
