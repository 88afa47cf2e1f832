//! Takes over the jobs that a commit has not touched from the plan before, so that it costs what it changed.

use std::collections::HashMap;

use crate::base::snapshot::ObjectId;
use crate::model::catalog::{Catalog, Edit, TargetId};
use crate::model::plan::files::job_files::{FileSet, reads_anything};
use crate::model::plan::{Content, Plan};

pub struct Earlier<'a> {
    plan: &'a Plan,
    edit: &'a Edit,
    has_same_loose_files: bool,
    /// For each set of files that jobs share, by its digest.
    touched: HashMap<ObjectId, bool>,
}

impl<'a> Earlier<'a> {
    /// `plan` is of the catalog `old`, after which `new` was loaded.
    pub fn new(plan: &'a Plan, old: &Catalog, new: &'a Catalog) -> Option<Self> {
        Some(Self {
            plan,
            edit: new.edit.as_ref()?,
            has_same_loose_files: old.loose == new.loose,
            touched: HashMap::new(),
        })
    }

    pub fn has_triggers(&self, triggers: &[usize]) -> bool {
        self.plan.triggers == triggers
    }

    pub fn content(&mut self, index: usize, target: &TargetId) -> Option<Content> {
        let job = self.plan.jobs.get(index).filter(|job| job.target.as_ref() == Some(target))?;
        let (content, edit) = (job.content.as_ref().ok()?, self.edit);
        let (spec, footprint) = (&content.spec, &content.footprint);
        let mut is_touched =
            |set: &FileSet| *self.touched.entry(set.digest).or_insert_with(|| edit.touches(set.files.values()));
        let is_stale = edit.services.contains(&target.service)
            || edit.touches(footprint.named.files.values().chain(&footprint.entities))
            || is_touched(&footprint.watched)
            || !self.has_same_loose_files && reads_anything(spec)
            || !spec.file_hashes.is_empty();
        (!is_stale).then(|| content.clone())
    }
}
