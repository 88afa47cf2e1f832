//! Works out the status of each job of a plan: done, owed, held, blocked and so on.
//!
//! Each job first gets a status by itself, from its mark and the unfinished runs. Pauses and bars are applied next,
//! and last the graph: an owed job is blocked by an earlier job that has not succeeded.
//!
//! Jobs and nodes are named by their indexes in the plan.

mod explain;
mod graph;
mod next_move;
mod obstacles;
mod pauses_and_bars;
mod proposal;
mod status;
mod upstream_outputs;

use std::collections::BTreeSet;

use super::context::default_origin;
use crate::base::snapshot::RefName;
use crate::engine::{Contents, Hold, Mark, MarkKey, Origin, Proof, Proposal, State, Trigger, expected_inputs};
use crate::model::plan::{Plan, PlanJob};
use obstacles::Obstacles;
pub use status::TargetStatus;
use status::UnfinishedJobs;
use upstream_outputs::UpstreamOutputs;

/// How a plan compares with what has been deployed. `statuses`, `marks` and `proofs` have an item for each job.
pub struct Assessment<'a> {
    pub plan: &'a Plan,
    state: &'a State,
    pub statuses: Vec<TargetStatus>,
    pub marks: Vec<Option<&'a Mark>>,
    /// What each job that is done passes on to the jobs after it.
    proofs: Vec<Proof>,
    /// The jobs that are owed only because outputs which they read have changed.
    with_new_outputs: BTreeSet<usize>,
    /// Whether closing gates, which have no target after them, run even if no target does.
    pub(super) repeats_closing_gates: bool,
    obstacles: Obstacles,
}

impl<'a> Assessment<'a> {
    /// Assesses a plan as a push to `git_ref` would.
    pub fn for_push(plan: &'a Plan, git_ref: &RefName, state: &'a State) -> Self {
        let mut assessment = Self::job_by_job(plan, git_ref, state, &plan.push_stages, |_, status| status);
        assessment.owe_readers_of_new_outputs();
        assessment.finish(Some(&default_origin(plan, git_ref, Trigger::Push)));
        assessment
    }

    /// Assesses a plan for a firing.
    ///
    /// `adjust` is given each job that has a target, is not broken and is in the chosen stages, with the status that
    /// its mark and the unfinished runs give it. It returns the status to use, which is how a firing makes a job owed.
    pub(super) fn for_firing(
        plan: &'a Plan,
        origin: &Origin,
        state: &'a State,
        adjust: impl Fn(&PlanJob, TargetStatus) -> TargetStatus,
    ) -> Self {
        let mut assessment = Self::job_by_job(plan, &origin.git_ref, state, &origin.stages, adjust);
        // A person may deploy what is barred.
        let bars_apply_to = if origin.trigger.is_by_hand() { None } else { Some(origin) };
        assessment.finish(bars_apply_to);
        assessment
    }

    /// Assesses a plan for work to which bars do not apply, or have been applied already.
    pub(super) fn without_bars(
        plan: &'a Plan,
        git_ref: &RefName,
        state: &'a State,
        stages: &[String],
        adjust: impl Fn(&PlanJob, TargetStatus) -> TargetStatus,
    ) -> Self {
        let mut assessment = Self::job_by_job(plan, git_ref, state, stages, adjust);
        assessment.finish(None);
        assessment
    }

    /// Lists the jobs that should run.
    pub fn owed(&self) -> impl Iterator<Item = usize> {
        (0..self.statuses.len()).filter(|job| self.statuses[*job] == TargetStatus::Owed)
    }

    /// Returns the run that does what is owed, or `None` if nothing can run.
    pub fn propose(&self, origin: Origin) -> Option<Proposal> {
        proposal::build(self, origin)
    }

    /// Works out what a job would deploy if a push started it now. Returns `None` if the job makes no release.
    pub fn expected_contents(&self, job: usize, git_ref: &RefName) -> Option<Contents> {
        let planned = &self.plan.jobs[job];
        let spec = &planned.content.as_ref().ok()?.spec;
        let target = planned.target.as_ref()?;
        if !spec.deploys() {
            return None;
        }
        let origin = default_origin(self.plan, git_ref, Trigger::Push);
        let inputs = expected_inputs(spec, &origin, self.state.ledger.presumed_release(target));
        Some(Contents::expected(spec, &origin, &inputs, &self.upstream_outputs().available_to(job)))
    }

    /// Replaces what a job that is done passes on to the jobs after it.
    pub(super) fn set_proof(&mut self, job: usize, proof: Proof) {
        self.proofs[job] = proof;
    }

    /// Makes the jobs that are done pass nothing on.
    pub(super) fn clear_proofs(&mut self) {
        self.proofs.fill_with(Proof::default);
    }

    /// Gives each job the status that it has by itself, whatever comes before it. The caller must then call
    /// [`Self::finish`].
    fn job_by_job(
        plan: &'a Plan,
        git_ref: &RefName,
        state: &'a State,
        stages: &[String],
        adjust: impl Fn(&PlanJob, TargetStatus) -> TargetStatus,
    ) -> Self {
        let mut key = MarkKey { pipeline: plan.id().to_owned(), git_ref: git_ref.clone(), target: None };
        let unfinished = UnfinishedJobs::of_pipeline(state, &key);
        let mut statuses = Vec::with_capacity(plan.jobs.len());
        let mut marks = Vec::with_capacity(plan.jobs.len());
        let mut proofs = Vec::with_capacity(plan.jobs.len());
        for job in &plan.jobs {
            key.target.clone_from(&job.target);
            let mark = if job.target.is_some() { state.ledger.marks.get(&key) } else { None };
            let status = match (&job.content, &job.target) {
                (Err(problem), _) => TargetStatus::Broken(problem.clone()),
                (Ok(content), _) if !content.spec.stages.iter().any(|stage| stage.is_among(stages)) => {
                    TargetStatus::Unchosen
                }
                (Ok(_), None) => TargetStatus::Gate,
                (Ok(content), Some(target)) => {
                    // A mark whose hold has been lifted counts for nothing, so the target is owed again.
                    let hold = mark.and_then(|mark| mark.hold.as_ref());
                    let is_lifted = hold.is_some_and(|hold| hold.is_lifted(plan, &state.ledger));
                    let valid_mark = if is_lifted { None } else { mark };
                    let own_status = match job.promotion {
                        Some(_) => TargetStatus::of_promotion(valid_mark, unfinished.get(target)),
                        None => TargetStatus::of_deployment(content.fingerprint, valid_mark, unfinished.get(target)),
                    };
                    adjust(job, own_status)
                }
            };
            statuses.push(status);
            marks.push(mark);
            proofs.push(own_proof(job, mark));
        }
        Self {
            plan,
            state,
            statuses,
            marks,
            proofs,
            with_new_outputs: BTreeSet::new(),
            repeats_closing_gates: !plan.has_targets(),
            obstacles: Obstacles::default(),
        }
    }

    fn upstream_outputs(&self) -> UpstreamOutputs<'_> {
        UpstreamOutputs { plan: self.plan, marks: &self.marks, proofs: &self.proofs }
    }

    /// Makes a target owed again if outputs that it reads from other targets' stages have changed.
    fn owe_readers_of_new_outputs(&mut self) {
        for job in 0..self.statuses.len() {
            let is_settled = matches!(
                self.statuses[job],
                TargetStatus::Done
                    | TargetStatus::Held(
                        Hold::Failed | Hold::Rejected | Hold::Cancelled | Hold::CutOff | Hold::Barred,
                        _
                    )
            );
            if !is_settled || self.plan.jobs[job].promotion.is_some() {
                continue;
            }
            let outputs = self.upstream_outputs();
            if outputs.have_changed_for(job, &self.statuses) || outputs.were_rolled_back_for(job, &self.state.ledger) {
                self.statuses[job] = TargetStatus::Owed;
                self.with_new_outputs.insert(job);
            }
        }
    }

    /// Applies pauses, bars and the plan's graph to the jobs' own statuses. Without an origin, bars do not apply.
    fn finish(&mut self, bars_apply_to: Option<&Origin>) {
        for job in 0..self.statuses.len() {
            if matches!(self.statuses[job], TargetStatus::Owed | TargetStatus::Recorded)
                && let Some(status) = pauses_and_bars::restriction_on(self, job, bars_apply_to)
            {
                self.statuses[job] = status;
            }
        }
        self.owe_recorded_jobs_before_owed_ones();
        self.obstacles = Obstacles::block_owed_jobs(self.plan, &mut self.statuses);
    }

    /// Makes each job owed that was only recorded, and comes before an owed job.
    ///
    /// A recorded fingerprint was never deployed, so it has proved nothing. For example, staging has to run before
    /// production can.
    fn owe_recorded_jobs_before_owed_ones(&mut self) {
        while self.statuses.contains(&TargetStatus::Recorded) {
            let is_needed = graph::with_ancestors(self.plan, |node| self.is_node_owed(node));
            let mut has_changed = false;
            for (job, status) in self.plan.jobs.iter().zip(&mut self.statuses) {
                if *status == TargetStatus::Recorded && job.nodes.iter().any(|node| is_needed[*node]) {
                    *status = TargetStatus::Owed;
                    has_changed = true;
                }
            }
            if !has_changed {
                return;
            }
        }
    }

    fn is_node_owed(&self, node: usize) -> bool {
        self.plan.nodes[node].job.is_some_and(|job| self.statuses[job] == TargetStatus::Owed)
    }
}

/// Returns a mark's proof with only the outputs of the job's own stages. The mark also has copies of what the job read
/// from other stages, and those may be out of date.
fn own_proof(job: &PlanJob, mark: Option<&Mark>) -> Proof {
    let mut proof = mark.map(|mark| mark.proof.clone()).unwrap_or_default();
    if let Ok(content) = &job.content {
        proof.outputs.retain(|stage, _| content.spec.has_stage(stage));
    }
    proof
}
