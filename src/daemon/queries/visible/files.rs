//! Decides which files' problems a limited token may read. A problem quotes its file, so this errs towards hiding.

use std::collections::BTreeSet;
use std::path::Path;

use super::Visible;
use super::names::Names;
use crate::base::snapshot::{Entry, Objects};
use crate::model::catalog::Key;
use crate::model::entities::Kind;
use crate::model::plan::Revision;

impl Visible<'_> {
    /// A file is readable if all that it defines is within reach, and it names nothing that is not.
    pub(super) fn may_read_file(&self, tip: &Revision, file: &str, names: &Names) -> bool {
        let mut defines_something = false;
        for (key, slot) in tip.catalog.slots() {
            if *slot.at.file != *file {
                continue;
            }
            if !self.is_wholly_within_reach(tip, key) {
                return false;
            }
            defines_something = true;
        }
        if !defines_something && !self.is_payload_of_a_visible_target(tip, file) {
            return false;
        }
        let Some(Entry::File(entry)) = tip.catalog.tree.get(Path::new(file)) else { return false };
        let Ok(bytes) = self.world.store.read(entry.id) else { return false };
        !names.occur_in_file(file) && !names.occur_in_file(&String::from_utf8_lossy(&bytes))
    }

    fn is_wholly_within_reach(&self, tip: &Revision, key: &Key) -> bool {
        match key.kind {
            Kind::Environment => self.reaches(&key.id),
            Kind::Infrastructure | Kind::Overrides => key.within.as_ref().is_some_and(|id| self.reaches(id)),
            Kind::Service => {
                let planned = tip.healthy_plans().flat_map(|plan| &plan.jobs).flat_map(|job| &job.target);
                let mut targets = planned.chain(self.world.state.ledger.targets.keys());
                targets.any(|target| target.service == key.id && self.sees(target))
            }
            Kind::Pipeline => {
                let environments = self.environments_of_pipeline(tip, &key.id);
                !environments.is_empty() && environments.iter().all(|id| self.reaches(id))
            }
            _ => false,
        }
    }

    /// A broken pipeline is judged by where it has deployed.
    fn environments_of_pipeline<'a>(&'a self, tip: &'a Revision, pipeline: &str) -> BTreeSet<&'a str> {
        let mut environments = BTreeSet::new();
        if let Some(Ok(plan)) = tip.plans.get(pipeline) {
            for job in &plan.jobs {
                environments.extend(job.target.as_ref().map(|target| target.environment.as_str()));
                environments.extend(job.content.as_ref().ok().and_then(|content| super::environment(&content.spec)));
            }
            return environments;
        }
        for mark in self.world.state.ledger.marks.keys().filter(|mark| mark.pipeline == pipeline) {
            environments.extend(mark.target.as_ref().map(|target| target.environment.as_str()));
        }
        environments
    }

    /// Tells whether the file is a manifest or the like, whose error breaks a target within reach.
    fn is_payload_of_a_visible_target(&self, tip: &Revision, file: &str) -> bool {
        if tip.catalog.is_entity_file(Path::new(file)) {
            return false;
        }
        tip.healthy_plans().flat_map(|plan| &plan.jobs).any(|job| {
            job.target.as_ref().is_some_and(|target| self.sees(target))
                && job.content.as_ref().is_err_and(|problem| *problem.at.file == *file)
        })
    }
}
