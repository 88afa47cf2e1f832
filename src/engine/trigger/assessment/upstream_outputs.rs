//! Outputs that a target reads from other targets' stages are part of what it deploys, so it is owed when they change.

use std::collections::BTreeSet;

use super::{Assessment, TargetStatus};
use crate::engine::{Hold, Mark};
use crate::model::plan::{Content, OF_TARGET, OWN, Outputs};

impl Assessment<'_> {
    pub(super) fn owe_readers_of_new_outputs(&mut self) {
        for job in 0..self.standings.len() {
            let is_settled = matches!(
                self.standings[job],
                TargetStatus::Done
                    | TargetStatus::Held(Hold::Failed | Hold::Rejected | Hold::Cancelled | Hold::Barred, _)
            );
            if !is_settled || self.plan.jobs[job].promotion.is_some() {
                continue;
            }
            if self.has_read_old_outputs(job) || self.has_read_undone_outputs(job) {
                self.standings[job] = TargetStatus::Owed;
                self.with_new_outputs.insert(job);
            }
        }
    }

    /// Returns a job's mark and plan, if it has read other stages. Only such a job is given their outputs.
    fn reader(&self, job: usize) -> Option<(&Mark, &Content)> {
        let mark = self.marks[job]?;
        let content = self.plan.jobs[job].content.as_ref().ok()?;
        mark.proof.outputs.keys().any(|stage| !content.spec.has_stage(stage)).then_some((mark, content))
    }

    /// Tells whether a job is live with outputs of a release that has since been rolled back by hand.
    fn has_read_undone_outputs(&self, job: usize) -> bool {
        let Some((mark, content)) = self.reader(job).filter(|(mark, _)| mark.hold.is_none()) else { return false };
        let mut now = mark.proof.outputs.clone();
        for producer in self.jobs_before(job) {
            if self.marks[producer].is_some_and(|theirs| theirs.hold == Some(Hold::RolledBack))
                && let Some(target) = &self.plan.jobs[producer].target
                && let Some(restored) = self.state.ledger.good(target)
            {
                now.extend(restored.outputs.clone().into_iter().filter(|(stage, _)| restored.spec.has_stage(stage)));
            }
        }
        now != mark.proof.outputs && content.spec.outputs_read(&now) != content.spec.outputs_read(&mark.proof.outputs)
    }

    fn has_read_old_outputs(&self, job: usize) -> bool {
        let Some((mark, content)) = self.reader(job) else { return false };
        let mut producers = self.jobs_before(job);
        producers.retain(|producer| self.standings[*producer] == TargetStatus::Done);
        if !producers.iter().any(|producer| self.marks[*producer].is_some_and(|theirs| theirs.run > mark.run)) {
            return false;
        }
        let now = self.outputs_of(&producers);
        // Release 0.1 did not note which stages had targets, so that is taken from today's outputs.
        let mut then = Outputs::new();
        for (stage, steps) in &now {
            if steps.get(OWN).is_some_and(|own| own.contains_key(OF_TARGET)) {
                let mut steps = mark.proof.outputs.get(stage).cloned().unwrap_or_default();
                steps.entry(OWN.to_owned()).or_default().insert(OF_TARGET.to_owned(), String::new());
                then.insert(stage.clone(), steps);
            }
        }
        content.spec.outputs_read(&now) != content.spec.outputs_read(&then)
    }

    /// Gathers what the jobs before one last published.
    pub(super) fn outputs_before(&self, job: usize) -> Outputs {
        self.outputs_of(&self.jobs_before(job))
    }

    fn outputs_of(&self, jobs: &[usize]) -> Outputs {
        jobs.iter().flat_map(|job| self.proofs[*job].outputs.clone()).collect()
    }

    /// Lists the jobs before one. Its own service's come last, as their outputs win.
    fn jobs_before(&self, job: usize) -> Vec<usize> {
        let own = &self.plan.jobs[job];
        let mut nodes = BTreeSet::new();
        let mut pending = own.nodes.clone();
        while let Some(node) = pending.pop() {
            pending.extend(self.plan.nodes[node].after.iter().filter(|earlier| nodes.insert(**earlier)));
        }
        let jobs = nodes.into_iter().filter_map(|node| self.plan.nodes[node].job);
        let mut jobs = Vec::from_iter(jobs.filter(|other| *other != job));
        let service = |job: usize| self.plan.jobs[job].target.as_ref().map(|target| &target.service);
        jobs.sort_by_key(|other| service(*other) == service(job));
        jobs
    }
}
