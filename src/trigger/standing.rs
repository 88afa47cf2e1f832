//! How each job of a plan stands: done, owed, held, blocked and so on.

use std::collections::HashMap;

use crate::catalog::Problem;
use crate::engine::{Hold, Mark, MarkKey, RunId, State};
use crate::engine::{Proof, Wait};
use crate::plan::{Fingerprint, Plan, PlanJob};
use crate::snapshot::RefName;

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// It has succeeded at this fingerprint.
    Done,
    /// Its fingerprint was noted without being deployed. It runs only if something after it must.
    Recorded,
    Owed,
    InRun(RunId),
    Held(Hold, RunId),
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
    /// One for each of the plan's jobs.
    pub standings: Vec<Standing>,
    pub marks: Vec<Option<&'a Mark>>,
    /// What each job that is done passes on to those after it.
    pub(super) proofs: Vec<Proof>,
    /// Whether gates that follow every target run even if no target does.
    pub(super) repeats_closing_gates: bool,
    /// For each node, the job that keeps it from passing, if one does.
    pub(super) obstacles: Vec<Option<usize>>,
}

impl<'a> Assessment<'a> {
    /// Assesses a plan as a push to `git_ref` would.
    pub fn for_push(plan: &'a Plan, git_ref: &RefName, state: &'a State) -> Self {
        Self::new(plan, git_ref, state, &plan.push_stages, |_, standing| standing)
    }

    /// `adjust` may change how each job with a target stands by itself, before the graph is considered.
    pub(super) fn new(
        plan: &'a Plan,
        git_ref: &RefName,
        state: &'a State,
        stages: &[String],
        adjust: impl Fn(&PlanJob, Standing) -> Standing,
    ) -> Self {
        let mut key = MarkKey { pipeline: plan.id().to_owned(), git_ref: git_ref.clone(), target: None };
        let runs =
            state.runs.values().filter(|run| !run.origin.trigger.is_upkeep() && run.origin.mark_key(None) == key);
        let unfinished = runs.flat_map(|run| run.jobs_with_ids()).filter(|(_, job)| job.outcome().is_none());
        // Later runs overwrite earlier ones here, and it is the last that decides how the target ends up.
        let in_runs: HashMap<_, _> = unfinished
            .filter_map(|(id, job)| Some((job.work.target.as_ref()?, (id.run, job.work.fingerprint))))
            .collect();

        let mark_of = |job: &PlanJob| {
            key.target.clone_from(&job.target);
            job.target.as_ref().and_then(|_| state.ledger.marks.get(&key))
        };
        let marks: Vec<Option<&Mark>> = plan.jobs.iter().map(mark_of).collect();
        let standings = plan.jobs.iter().zip(&marks).map(|(job, mark)| match (&job.content, &job.target) {
            (Err(problem), _) => Standing::Broken(problem.clone()),
            (Ok(content), _) if !content.recipe.stages.iter().any(|stage| stage.is_among(stages)) => Standing::Unchosen,
            (Ok(_), None) => Standing::Gate,
            (Ok(content), Some(target)) => {
                match adjust(
                    job,
                    match mark
                        .filter(|mark| !mark.hold.as_ref().is_some_and(|hold| hold.is_lifted(plan, &state.ledger)))
                    {
                        mark if job.promotion.is_some() => promotion_standing(mark, in_runs.get(target)),
                        mark => own_standing(content.fingerprint, mark, in_runs.get(target)),
                    },
                ) {
                    Standing::Owed | Standing::Recorded if state.ledger.paused(target).is_some() => Standing::Paused,
                    standing => standing,
                }
            }
        });
        let proofs = marks.iter().map(|mark| mark.map(|mark| mark.proof.clone()).unwrap_or_default()).collect();
        let mut assessment = Self {
            plan,
            standings: standings.collect(),
            marks,
            proofs,
            repeats_closing_gates: plan.fingerprint.is_some(),
            obstacles: Vec::new(),
        };
        assessment.owe_recorded_jobs_before_owed_ones();
        while assessment.block() {}
        assessment
    }

    pub fn owed(&self) -> impl Iterator<Item = usize> {
        (0..self.standings.len()).filter(|job| self.standings[*job] == Standing::Owed)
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
        self.plan.nodes[node].job.is_some_and(|job| self.standings[job] == Standing::Owed)
    }

    fn owe_recorded_jobs_before_owed_ones(&mut self) {
        while self.standings.contains(&Standing::Recorded) {
            let needed = self.with_ancestors(|node| self.is_owed(node));
            let is_needed = |job: &usize| {
                self.standings[*job] == Standing::Recorded
                    && self.plan.jobs[*job].nodes.iter().any(|node| needed[*node])
            };
            let jobs: Vec<usize> = (0..self.standings.len()).filter(is_needed).collect();
            if jobs.is_empty() {
                return;
            }
            jobs.into_iter().for_each(|job| self.standings[job] = Standing::Owed);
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
            let before = before.min_by_key(|job| matches!(self.standings[*job], Standing::InRun(_)));
            let own = node.job.and_then(|job| match (&self.standings[job], before) {
                (Standing::Owed, Some(obstacle)) => {
                    self.standings[job] = Standing::Blocked(obstacle);
                    blocked = true;
                    None
                }
                (Standing::Owed | Standing::Done | Standing::Gate | Standing::Unchosen, _) => None,
                (Standing::Blocked(obstacle), _) => Some(*obstacle),
                _ => Some(job),
            });
            self.obstacles.push(before.or(own));
        }
        blocked
    }
}

fn own_standing(wanted: Fingerprint, mark: Option<&Mark>, in_run: Option<&(RunId, Fingerprint)>) -> Standing {
    match (mark.filter(|mark| mark.fingerprint == wanted), in_run) {
        (_, Some((run, fingerprint))) if *fingerprint == wanted => Standing::InRun(*run),
        // Other work has begun. Once it has left its own mark, this fingerprint is owed again.
        (Some(_), Some((run, _))) => Standing::InRun(*run),
        (None, _) => Standing::Owed,
        (Some(Mark { run: None, .. }), None) => Standing::Recorded,
        (Some(Mark { hold: Some(hold), run: Some(run), .. }), None) => Standing::Held(hold.clone(), *run),
        (Some(_), None) => Standing::Done,
    }
}

fn promotion_standing(mark: Option<&Mark>, in_run: Option<&(RunId, Fingerprint)>) -> Standing {
    match (mark, in_run) {
        (_, Some((run, _))) => Standing::InRun(*run),
        (Some(Mark { hold: Some(hold), run: Some(run), .. }), None) => Standing::Held(hold.clone(), *run),
        _ => Standing::Promoted,
    }
}
