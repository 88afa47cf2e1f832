//! Decides which files' problems a limited token may read. A problem quotes its file, so this errs towards hiding.

use std::collections::BTreeSet;
use std::path::Path;

use super::hidden_names::HiddenNames;
use super::reach::{Reach, environment_of_spec};
use crate::base::snapshot::{Entry, Objects};
use crate::engine::Ledger;
use crate::model::catalog::Key;
use crate::model::entities::Kind;
use crate::model::plan::Revision;

/// One token's access to the files at one tip.
pub(super) struct FileAccess<'a> {
    pub tip: &'a Revision,
    pub objects: &'a dyn Objects,
    pub ledger: &'a Ledger,
    pub reach: Reach<'a>,
    pub hidden_names: &'a HiddenNames,
}

impl FileAccess<'_> {
    /// A file is readable if all that it defines is within reach, and it names nothing that is not.
    pub fn may_read(&self, file: &str) -> bool {
        let mut defines_something = false;
        for (key, slot) in self.tip.catalog.slots() {
            if *slot.at.file != *file {
                continue;
            }
            if !self.is_wholly_within_reach(key) {
                return false;
            }
            defines_something = true;
        }
        if !defines_something && !self.breaks_a_visible_target(file) {
            return false;
        }
        let Some(Entry::File(entry)) = self.tip.catalog.tree.get(Path::new(file)) else { return false };
        let Ok(bytes) = self.objects.read(entry.id) else { return false };
        !self.hidden_names.occur_in_file(file) && !self.hidden_names.occur_in_file(&String::from_utf8_lossy(&bytes))
    }

    fn is_wholly_within_reach(&self, key: &Key) -> bool {
        match key.kind {
            Kind::Environment => self.reach.includes(&key.id),
            Kind::Infrastructure | Kind::Overrides => key.within.as_ref().is_some_and(|id| self.reach.includes(id)),
            Kind::Service => self.has_visible_target(&key.id),
            Kind::Pipeline => {
                let environments = self.environments_of_pipeline(&key.id);
                !environments.is_empty() && environments.iter().all(|id| self.reach.includes(id))
            }
            _ => false,
        }
    }

    fn has_visible_target(&self, service: &str) -> bool {
        let planned = self.tip.healthy_plans().flat_map(|plan| &plan.jobs).flat_map(|job| &job.target);
        let mut targets = planned.chain(self.ledger.targets.keys());
        targets.any(|target| target.service == service && self.reach.sees(target))
    }

    /// Lists where a pipeline deploys. A broken pipeline is judged by where it has deployed.
    fn environments_of_pipeline(&self, pipeline: &str) -> BTreeSet<&str> {
        let Some(Ok(plan)) = self.tip.plans.get(pipeline) else {
            let marks = self.ledger.marks.keys().filter(|mark| mark.pipeline == pipeline);
            return marks.flat_map(|mark| &mark.target).map(|target| target.environment.as_str()).collect();
        };
        let mut environments = BTreeSet::new();
        for job in &plan.jobs {
            if let Some(target) = &job.target {
                environments.insert(target.environment.as_str());
            }
            if let Ok(content) = &job.content
                && let Some(environment) = environment_of_spec(&content.spec)
            {
                environments.insert(environment);
            }
        }
        environments
    }

    /// Tells whether the file is a manifest or the like, whose error breaks a target within reach.
    fn breaks_a_visible_target(&self, file: &str) -> bool {
        if self.tip.catalog.is_entity_file(Path::new(file)) {
            return false;
        }
        for job in self.tip.healthy_plans().flat_map(|plan| &plan.jobs) {
            if let Some(target) = &job.target
                && self.reach.sees(target)
                && let Err(problem) = &job.content
                && *problem.at.file == *file
            {
                return true;
            }
        }
        false
    }
}
