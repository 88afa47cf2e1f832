//! Says what would move a target on. Each command that is named here is accepted as things stand.

use std::collections::BTreeSet;

use super::{Assessment, TargetStatus};
use crate::engine::{Hold, Ledger, Mark, RunId, State};
use crate::model::catalog::TargetId;
use crate::model::plan::{Plan, PlanJob};

impl Assessment<'_> {
    /// Says what would move a job on, if it is stuck. `is_first_branch` tells whether the plan is from that branch.
    pub fn next_move(&self, job: usize, is_first_branch: bool) -> Option<String> {
        let planned = &self.plan.jobs[job];
        let move_of_obstacle =
            |obstacle| Some(format!("for {}: {}", self.label(obstacle), self.next_move(obstacle, is_first_branch)?));
        match (&self.standings[job], &planned.target) {
            (TargetStatus::Held(..) | TargetStatus::Barred(_), Some(target)) => {
                let mark = if let TargetStatus::Held(..) = self.standings[job] { self.marks[job] } else { None };
                let retry = run_to_retry(self.state, target, mark);
                // One retry takes up both, if they were held by the same run.
                if let Some(obstacle) = self.obstacle_before(job)
                    && (retry.is_none() || self.run_to_retry(obstacle) != retry)
                {
                    return move_of_obstacle(obstacle);
                }
                let edit =
                    if self.is_version_barred(job, target) { "commit a new version" } else { "commit a change to it" };
                // `belay run` would deploy the first branch, and not this one.
                if retry.is_none() && !is_first_branch {
                    return Some(edit.to_owned());
                }
                let between = self.unfinished_between(job);
                let is_for_run =
                    retry.is_none() && planned.promotion.is_none() && self.state.ledger.paused(target).is_none();
                let command = if is_for_run && !between.is_empty() {
                    format!("`{}`", self.run_together(job, between))
                } else {
                    deploy_again(self.state, self.plan, planned, target, mark)
                };
                Some(format!("{edit}, or run {command}"))
            }
            (TargetStatus::Paused, Some(target)) => Some(format!("run {}", resume(target))),
            (TargetStatus::Broken(problem), _) => problem.hint.clone(),
            (TargetStatus::Blocked(obstacle), _) => move_of_obstacle(*obstacle),
            _ => None,
        }
    }

    fn is_version_barred(&self, job: usize, target: &TargetId) -> bool {
        let state = self.state.ledger.targets.get(target);
        matches!(self.standings[job], TargetStatus::Barred(_) | TargetStatus::Held(Hold::RolledBack | Hold::Barred, _))
            && state.and_then(|state| state.bars.last()).is_some_and(|bar| bar.is_on_versions)
    }

    fn run_to_retry(&self, job: usize) -> Option<RunId> {
        let TargetStatus::Held(..) = self.standings[job] else { return None };
        let target = self.plan.jobs[job].target.as_ref()?;
        if self.state.ledger.paused(target).is_some() {
            return None;
        }
        run_to_retry(self.state, target, self.marks[job])
    }

    /// Lists the other targets that a job's later stages wait for, and that have yet to pass.
    fn unfinished_between(&self, job: usize) -> BTreeSet<usize> {
        let mut seen = BTreeSet::new();
        let mut pending = Vec::from_iter(self.plan.jobs[job].nodes.iter().skip(1).copied());
        while let Some(node) = pending.pop() {
            pending.extend(self.plan.nodes[node].after.iter().filter(|earlier| seen.insert(**earlier)));
        }
        let is_unfinished = |other: &usize| {
            *other != job && self.plan.jobs[*other].target.is_some() && self.standings[*other] != TargetStatus::Done
        };
        seen.into_iter().filter_map(|node| self.plan.nodes[node].job).filter(is_unfinished).collect()
    }

    /// Returns the `belay run` that deploys a job with others, which may be of any service.
    fn run_together(&self, job: usize, mut jobs: BTreeSet<usize>) -> String {
        jobs.insert(job);
        let targets = jobs.iter().flat_map(|job| &self.plan.jobs[*job].target);
        let flags = BTreeSet::from_iter(targets.map(|target| format!(" --env {}", target.environment)));
        let inputs = BTreeSet::from_iter(
            jobs.iter().map(|job| required_inputs(&self.state.ledger, std::slice::from_ref(&self.plan.jobs[*job]))),
        );
        format!("belay run {}{}", self.plan.id(), String::from_iter(flags.into_iter().chain(inputs)))
    }

    fn obstacle_before(&self, job: usize) -> Option<usize> {
        let first = &self.plan.nodes[self.plan.jobs[job].nodes[0]];
        first.after.iter().find_map(|earlier| self.obstacles[*earlier])
    }
}

/// Names the commands with which a person deploys what is held or barred. `mark` is the one with the hold.
pub(super) fn deploy_again(
    state: &State,
    plan: &Plan,
    job: &PlanJob,
    target: &TargetId,
    mark: Option<&Mark>,
) -> String {
    let ledger = &state.ledger;
    let is_promotion = job.promotion.is_some();
    let was_rolled_back = mark.is_some_and(|mark| mark.hold == Some(Hold::RolledBack));
    // A retry would promote the files of that time, and the source may have proved newer ones since.
    let retry = if is_promotion && was_rolled_back { None } else { run_to_retry(state, target, mark) };
    let command = match retry {
        Some(run) => format!("`belay retry {run}`"),
        None if is_promotion => force_promotion(target),
        None => format!("`{}`", run_command(ledger, plan, job, target)),
    };
    if ledger.paused(target).is_some() { format!("{} and then {command}", resume(target)) } else { command }
}

/// Returns the run that left a hold, if a retry of it would take the target.
fn run_to_retry(state: &State, target: &TargetId, mark: Option<&Mark>) -> Option<RunId> {
    // The target had another name in the run of an inherited mark.
    let run = mark.filter(|mark| !mark.is_inherited)?.run.filter(|run| *run > 0)?;
    let has_later_release = state.ledger.good(target).is_some_and(|good| good.run > run);
    let is_in_run = state.jobs().any(|(_, job)| job.outcome().is_none() && job.work.target.as_ref() == Some(target));
    if has_later_release || is_in_run || state.runs.contains_key(&run) { None } else { Some(run) }
}

/// Returns the `belay run` that deploys one target, with a place for each input that it needs.
pub fn run_command(ledger: &Ledger, plan: &Plan, job: &PlanJob, target: &TargetId) -> String {
    let inputs = required_inputs(ledger, std::slice::from_ref(job));
    format!(
        "belay run {} --service {} --env {}{}{inputs}",
        plan.id(),
        target.service,
        target.environment,
        target.infra_flag()
    )
}

/// Lists, as flags, the inputs that a run of these jobs would have no value for.
pub fn required_inputs(ledger: &Ledger, jobs: &[PlanJob]) -> String {
    let mut names = BTreeSet::new();
    for job in jobs {
        let Ok(content) = &job.content else { continue };
        let live = job.target.as_ref().and_then(|target| ledger.good(target));
        let is_kept =
            |name: &&String| live.is_some_and(|live| live.pins.values().any(|pin| pin.inputs.contains_key(*name)));
        names.extend(content.spec.required_inputs().filter(|name| !is_kept(name)));
    }
    names.into_iter().map(|name| format!(" --input {name}=VALUE")).collect()
}

fn resume(target: &TargetId) -> String {
    format!("`belay resume {}`", target.arguments())
}

pub(super) fn force_promotion(target: &TargetId) -> String {
    format!("`belay promote {} --to {}{} --force`", target.service, target.environment, target.infra_flag())
}
