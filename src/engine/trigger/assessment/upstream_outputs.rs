//! Compares the outputs that a target read from earlier targets' stages with what those stages publish now.
//!
//! Such outputs are part of what the target deploys, so it is owed when they change.

use super::{TargetStatus, graph};
use crate::engine::{Hold, Ledger, Mark, Proof};
use crate::model::plan::{DeploymentSpec, OF_TARGET, Outputs, Plan, STAGE_OUTPUTS};

/// What the jobs of a plan last read and published. `marks` and `proofs` have an item for each job.
pub(super) struct UpstreamOutputs<'a> {
    pub plan: &'a Plan,
    pub marks: &'a [Option<&'a Mark>],
    pub proofs: &'a [Proof],
}

/// A job that read other stages when it last ran. Only such a job keeps their outputs in its mark.
struct Reader<'a> {
    mark: &'a Mark,
    spec: &'a DeploymentSpec,
}

impl UpstreamOutputs<'_> {
    /// Gathers what the jobs before `job` last published.
    pub fn available_to(&self, job: usize) -> Outputs {
        self.published_by(&self.producers_for(job))
    }

    /// Tells whether an earlier job has run since `job` did, and changed an output that `job` reads.
    pub fn have_changed_for(&self, job: usize, statuses: &[TargetStatus]) -> bool {
        let Some(Reader { mark, spec }) = self.reader(job) else { return false };
        let mut producers = self.producers_for(job);
        producers.retain(|producer| statuses[*producer] == TargetStatus::Done);
        let has_run_since = |producer: &usize| self.marks[*producer].is_some_and(|theirs| theirs.run > mark.run);
        if !producers.iter().any(has_run_since) {
            return false;
        }

        let current = self.published_by(&producers);
        // Release 0.1 did not note which stages had targets, so that is taken from today's outputs.
        let mut last_read = Outputs::new();
        for (stage, steps) in &current {
            let has_target = steps.get(STAGE_OUTPUTS).is_some_and(|own| own.contains_key(OF_TARGET));
            if has_target {
                let mut old_steps = mark.proof.outputs.get(stage).cloned().unwrap_or_default();
                old_steps.entry(STAGE_OUTPUTS.to_owned()).or_default().insert(OF_TARGET.to_owned(), String::new());
                last_read.insert(stage.clone(), old_steps);
            }
        }
        spec.outputs_read(&current) != spec.outputs_read(&last_read)
    }

    /// Tells whether `job` is live with outputs of a release that has since been rolled back by hand.
    pub fn were_rolled_back_for(&self, job: usize, ledger: &Ledger) -> bool {
        let Some(Reader { mark, spec }) = self.reader(job) else { return false };
        if mark.hold.is_some() {
            return false;
        }
        let last_read = &mark.proof.outputs;
        let mut current = last_read.clone();
        for producer in self.producers_for(job) {
            if self.marks[producer].is_some_and(|theirs| theirs.hold == Some(Hold::RolledBack))
                && let Some(target) = &self.plan.jobs[producer].target
                && let Some(restored) = ledger.good(target)
            {
                for (stage, steps) in &restored.outputs {
                    if restored.spec.has_stage(stage) {
                        current.insert(stage.clone(), steps.clone());
                    }
                }
            }
        }
        current != *last_read && spec.outputs_read(&current) != spec.outputs_read(last_read)
    }

    /// Returns `None` if the job has no mark, is broken, or read no other stage when it last ran.
    fn reader(&self, job: usize) -> Option<Reader<'_>> {
        let mark = self.marks[job]?;
        let spec = &self.plan.jobs[job].content.as_ref().ok()?.spec;
        let has_read_other_stages = mark.proof.outputs.keys().any(|stage| !spec.has_stage(stage));
        has_read_other_stages.then_some(Reader { mark, spec })
    }

    fn published_by(&self, jobs: &[usize]) -> Outputs {
        jobs.iter().flat_map(|job| self.proofs[*job].outputs.clone()).collect()
    }

    /// Lists the jobs before `job`, once for each of their stages. Those of its own service come last, so that their
    /// outputs win. `scheduler/earlier_outputs.rs` must order them alike, as this is compared with what a job has read.
    fn producers_for(&self, job: usize) -> Vec<usize> {
        let mut producers = graph::jobs_before(self.plan, &self.plan.jobs[job].nodes);
        producers.retain(|producer| *producer != job);
        producers.sort_by_key(|producer| self.service_of(*producer) == self.service_of(job));
        producers
    }

    fn service_of(&self, job: usize) -> Option<&str> {
        self.plan.jobs[job].target.as_ref().map(|target| target.service.as_str())
    }
}
