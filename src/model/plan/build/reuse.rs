//! Takes over the jobs that a commit has not touched from the previous plan, so that a commit costs what it changed.

use std::collections::HashMap;

use crate::base::snapshot::ObjectId;
use crate::model::catalog::{Catalog, Edit, TargetId};
use crate::model::plan::files::job_files::{FileSet, reads_anything};
use crate::model::plan::graph::jobs::JobOutline;
use crate::model::plan::{JobContent, Plan};

/// A pipeline's plan at the commit before, with what has been edited since.
pub struct PreviousPlan<'a> {
    plan: &'a Plan,
    edit: &'a Edit,
    has_same_loose_files: bool,
    /// Whether the edit touches each set of files that jobs share, by the set's digest.
    touched: HashMap<ObjectId, bool>,
}

impl<'a> PreviousPlan<'a> {
    /// `plan` is of the catalog `old`, after which `new` was loaded. Returns `None` if nothing can be reused.
    pub fn new(plan: &'a Plan, old: &Catalog, new: &'a Catalog) -> Option<Self> {
        let edit = new.edit.as_ref()?;
        Some(Self { plan, edit, has_same_loose_files: old.loose == new.loose, touched: HashMap::new() })
    }

    pub fn has_triggers(&self, triggers: &[usize]) -> bool {
        self.plan.triggers == triggers
    }

    /// Returns the content that the job at `index` had, if that still holds. Jobs without a target are never reused.
    pub fn reuse(&mut self, index: usize, job: &JobOutline) -> Option<JobContent> {
        let target = job.target.as_ref()?;
        let previous = self.plan.jobs.get(index)?;
        let content = previous.content.as_ref().ok()?;
        if previous.target.as_ref() != Some(target) || self.is_stale(target, content) {
            return None;
        }
        Some(content.clone())
    }

    fn is_stale(&mut self, target: &TargetId, content: &JobContent) -> bool {
        let JobContent { spec, files, .. } = content;
        self.edit.services.contains(&target.service)
            || self.edit.touches(files.named.files.values().chain(&files.entities))
            || self.is_touched(&files.watched)
            || (!self.has_same_loose_files && reads_anything(spec))
            || !spec.file_hashes.is_empty()
            || spec.observe.as_ref().is_some_and(|script| !script.file_hashes.is_empty())
    }

    fn is_touched(&mut self, set: &FileSet) -> bool {
        *self.touched.entry(set.digest).or_insert_with(|| self.edit.touches(set.files.values()))
    }
}
