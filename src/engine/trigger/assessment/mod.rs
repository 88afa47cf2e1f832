//! How each job of a plan stands: done, owed, held, blocked and so on.

use std::collections::{BTreeSet, HashMap};

use super::propose::origin;
use crate::base::snapshot::RefName;
use crate::engine::{Contents, Hold, Mark, MarkKey, Origin, Proof, RunId, State, Trigger, Wait, expected_inputs};
use crate::model::catalog::Problem;
use crate::model::plan::{Fingerprint, Plan, PlanJob};

#[derive(Clone, Debug, PartialEq)]
pub enum TargetStatus {
    /// It has succeeded at this fingerprint.
    Done,
    /// Its fingerprint was noted without being deployed. It runs only if something after it must.
    Recorded,
    Owed,
    InRun(RunId),
    Held(Hold, RunId),
    /// It would deploy what has been rolled back by hand, as the text says.
    Barred(String),
    Paused,
    Broken(Problem),
    /// It would be owed, but the job given, which comes before it, has not succeeded.
    Blocked(usize),
    /// It has not succeeded at this fingerprint, and the run that was asked for leaves it out.
    LeftOut,
    /// It gets only what another environment has proved, and never the tip.
    Promoted,
    /// A schedule leaves it out.
    Frozen(Wait),
    /// A stage without a target, which runs whenever the work around it does.
    Gate,
    /// The run is of other stages only, and does not wait for it.
    Unchosen,
}

pub struct Assessment<'a> {
    pub plan: &'a Plan,
    pub(super) state: &'a State,
    /// One for each of the plan's jobs.
    pub standings: Vec<TargetStatus>,
    pub marks: Vec<Option<&'a Mark>>,
    /// What each job that is done passes on to those after it.
    pub(super) proofs: Vec<Proof>,
    /// The jobs that are owed only because outputs which they read have changed.
    pub(super) with_new_outputs: BTreeSet<usize>,
    /// Whether gates that follow every target run even if no target does.
    pub(super) repeats_closing_gates: bool,
    /// For each node, the job that keeps it from passing, if one does.
    pub(super) obstacles: Vec<Option<usize>>,
}

impl<'a> Assessment<'a> {
    /// Assesses a plan as a push to `git_ref` would.
    pub fn for_push(plan: &'a Plan, git_ref: &RefName, state: &'a State) -> Self {
        let mut assessment = Self::job_by_job(plan, git_ref, state, &plan.push_stages, |_, standing| standing);
        assessment.owe_readers_of_new_outputs();
        assessment.consider_graph(Some(&origin(plan, git_ref, Trigger::Push)));
        assessment
    }

    /// Assesses a plan for a firing. `adjust` may change how each job with a target stands by itself.
    pub(super) fn for_firing(
        plan: &'a Plan,
        origin: &Origin,
        state: &'a State,
        adjust: impl Fn(&PlanJob, TargetStatus) -> TargetStatus,
    ) -> Self {
        let mut assessment = Self::job_by_job(plan, &origin.git_ref, state, &origin.stages, adjust);
        assessment.consider_graph((!origin.trigger.is_by_hand()).then_some(origin));
        assessment
    }

    /// Assesses a plan for work to which bars do not apply, or have been applied already.
    pub(super) fn new(
        plan: &'a Plan,
        git_ref: &RefName,
        state: &'a State,
        stages: &[String],
        adjust: impl Fn(&PlanJob, TargetStatus) -> TargetStatus,
    ) -> Self {
        let mut assessment = Self::job_by_job(plan, git_ref, state, stages, adjust);
        assessment.consider_graph(None);
        assessment
    }

    fn job_by_job(
        plan: &'a Plan,
        git_ref: &RefName,
        state: &'a State,
        stages: &[String],
        adjust: impl Fn(&PlanJob, TargetStatus) -> TargetStatus,
    ) -> Self {
        let mut key = MarkKey { pipeline: plan.id().to_owned(), git_ref: git_ref.clone(), target: None };
        let runs =
            state.runs.values().filter(|run| !run.origin.trigger.is_upkeep() && run.origin.mark_key(None) == key);
        let unfinished = runs.flat_map(|run| run.jobs_with_ids()).filter(|(_, job)| job.outcome().is_none());
        // Later runs overwrite earlier ones here, and it is the last that decides how the target ends up.
        let mut in_runs = HashMap::new();
        for (id, job) in unfinished {
            let Some(target) = &job.work.target else { continue };
            let may_give_way = state.runs[&id.run].origin.trigger == Trigger::Push && job.may_give_way();
            in_runs.insert(target, Unfinished { run: id.run, fingerprint: job.work.fingerprint, may_give_way });
        }

        let mark_of = |job: &PlanJob| {
            key.target.clone_from(&job.target);
            job.target.as_ref().and_then(|_| state.ledger.marks.get(&key))
        };
        let marks: Vec<Option<&Mark>> = plan.jobs.iter().map(mark_of).collect();
        let standings = plan.jobs.iter().zip(&marks).map(|(job, mark)| match (&job.content, &job.target) {
            (Err(problem), _) => TargetStatus::Broken(problem.clone()),
            (Ok(content), _) if !content.spec.stages.iter().any(|stage| stage.is_among(stages)) => {
                TargetStatus::Unchosen
            }
            (Ok(_), None) => TargetStatus::Gate,
            (Ok(content), Some(target)) => {
                let is_lifted =
                    |mark: &Mark| mark.hold.as_ref().is_some_and(|hold| hold.is_lifted(plan, &state.ledger));
                let mark = mark.filter(|mark| !is_lifted(mark));
                let standing = match job.promotion {
                    Some(_) => promotion_standing(mark, in_runs.get(target)),
                    None => own_standing(content.fingerprint, mark, in_runs.get(target)),
                };
                adjust(job, standing)
            }
        });
        Self {
            plan,
            state,
            standings: standings.collect(),
            proofs: plan.jobs.iter().zip(&marks).map(|(job, mark)| own_proof(job, *mark)).collect(),
            marks,
            with_new_outputs: BTreeSet::new(),
            repeats_closing_gates: plan.fingerprint.is_some(),
            obstacles: Vec::new(),
        }
    }

    /// Bars apply only if `trigger` is given.
    fn consider_graph(&mut self, trigger: Option<&Origin>) {
        for job in 0..self.standings.len() {
            let (Some(target), Ok(content)) = (&self.plan.jobs[job].target, &self.plan.jobs[job].content) else {
                continue;
            };
            if !matches!(self.standings[job], TargetStatus::Owed | TargetStatus::Recorded) {
                continue;
            }
            if let Some(run) = self.state.ledger.run_on_predecessor(target) {
                self.standings[job] = TargetStatus::InRun(run);
            } else if self.state.ledger.paused(target).is_some() {
                self.standings[job] = TargetStatus::Paused;
            } else if let Some(origin) = trigger
                && self.state.ledger.has_bars(target)
                && let Some(bar) =
                    self.state.ledger.bar_on(target, &content.spec, origin, &self.outputs_before(job), &self.plan.tree)
            {
                self.standings[job] = TargetStatus::Barred(bar.explain());
            }
        }
        self.owe_recorded_jobs_before_owed_ones();
        while self.block() {}
    }

    /// Works out what a job would deploy if a push started it now; `None` if it makes no release.
    pub fn expected_contents(&self, job: usize, git_ref: &RefName) -> Option<Contents> {
        let planned = &self.plan.jobs[job];
        let spec = &planned.content.as_ref().ok()?.spec;
        let origin = origin(self.plan, git_ref, Trigger::Push);
        let inputs = expected_inputs(spec, &origin, self.state.ledger.good(planned.target.as_ref()?));
        spec.deploys().then(|| Contents::expected(spec, &origin, &inputs, &self.outputs_before(job)))
    }

    pub fn owed(&self) -> impl Iterator<Item = usize> {
        (0..self.standings.len()).filter(|job| self.standings[*job] == TargetStatus::Owed)
    }

    /// Marks the nodes for which `wanted` holds, and every node before them.
    pub(super) fn with_ancestors(&self, wanted: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut marked = vec![false; self.plan.nodes.len()];
        for (index, node) in self.plan.nodes.iter().enumerate().rev() {
            if marked[index] || wanted(index) {
                marked[index] = true;
                node.after.iter().for_each(|earlier| marked[*earlier] = true);
            }
        }
        marked
    }

    pub(super) fn is_owed(&self, node: usize) -> bool {
        self.plan.nodes[node].job.is_some_and(|job| self.standings[job] == TargetStatus::Owed)
    }

    fn owe_recorded_jobs_before_owed_ones(&mut self) {
        while self.standings.contains(&TargetStatus::Recorded) {
            let needed = self.with_ancestors(|node| self.is_owed(node));
            let is_needed = |job: &usize| {
                self.standings[*job] == TargetStatus::Recorded
                    && self.plan.jobs[*job].nodes.iter().any(|node| needed[*node])
            };
            let jobs: Vec<usize> = (0..self.standings.len()).filter(is_needed).collect();
            if jobs.is_empty() {
                return;
            }
            jobs.into_iter().for_each(|job| self.standings[job] = TargetStatus::Owed);
        }
    }

    /// Blocks the owed jobs that have an obstacle before any of their stages. Returns whether
    /// there were any, as a job's earlier stages may have been taken as passable by then.
    fn block(&mut self) -> bool {
        let mut blocked = false;
        self.obstacles.clear();
        for node in &self.plan.nodes {
            // What is held or broken explains more than what is merely under way.
            let before = node.after.iter().filter_map(|earlier| self.obstacles[*earlier]);
            let before = before.min_by_key(|job| matches!(self.standings[*job], TargetStatus::InRun(_)));
            let own = node.job.and_then(|job| match (&self.standings[job], before) {
                (TargetStatus::Owed, Some(obstacle)) => {
                    self.standings[job] = TargetStatus::Blocked(obstacle);
                    blocked = true;
                    None
                }
                (TargetStatus::Owed | TargetStatus::Done | TargetStatus::Gate | TargetStatus::Unchosen, _) => None,
                (TargetStatus::Blocked(obstacle), _) => Some(*obstacle),
                _ => Some(job),
            });
            self.obstacles.push(before.or(own));
        }
        blocked
    }
}

/// Leaves out the copies that a job keeps of other stages' outputs, which may be out of date.
fn own_proof(job: &PlanJob, mark: Option<&Mark>) -> Proof {
    let mut proof = mark.map(|mark| mark.proof.clone()).unwrap_or_default();
    if let Ok(content) = &job.content {
        proof.outputs.retain(|stage, _| content.spec.has_stage(stage));
    }
    proof
}

/// The last job that has yet to finish with a target.
struct Unfinished {
    run: RunId,
    fingerprint: Fingerprint,
    /// Whether it is a push's rollout, which newer work may replace.
    may_give_way: bool,
}

fn own_standing(wanted: Fingerprint, mark: Option<&Mark>, in_run: Option<&Unfinished>) -> TargetStatus {
    match (mark.filter(|mark| mark.fingerprint == wanted), in_run) {
        (_, Some(job)) if job.fingerprint == wanted => TargetStatus::InRun(job.run),
        // A revert must not wait for the rollout that it reverts. If the mark is newer, it has been tried already.
        (Some(mark), Some(job)) if job.may_give_way && mark.age < job.run => TargetStatus::Owed,
        // Other work has begun. Once it has left its own mark, this fingerprint is owed again.
        (Some(_), Some(job)) => TargetStatus::InRun(job.run),
        (None, _) => TargetStatus::Owed,
        (Some(Mark { run: None, .. }), None) => TargetStatus::Recorded,
        (Some(Mark { hold: Some(hold), run: Some(run), .. }), None) => TargetStatus::Held(hold.clone(), *run),
        (Some(_), None) => TargetStatus::Done,
    }
}

fn promotion_standing(mark: Option<&Mark>, in_run: Option<&Unfinished>) -> TargetStatus {
    match (mark, in_run) {
        (_, Some(job)) => TargetStatus::InRun(job.run),
        (Some(Mark { hold: Some(hold), run: Some(run), .. }), None) => TargetStatus::Held(hold.clone(), *run),
        _ => TargetStatus::Promoted,
    }
}
