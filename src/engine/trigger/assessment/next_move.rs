//! Says what a person can do to move a stuck target on.

use std::collections::BTreeSet;

use super::{Assessment, TargetStatus, graph};
use crate::base::diagnostic::Hint;
use crate::engine::trigger::commands;
use crate::engine::{Doubt, Hold, Mark, RunId};
use crate::model::catalog::TargetId;

impl Assessment<'_> {
    /// Says what would move a job on, if it is stuck. `is_first_branch` tells whether the plan is from that branch.
    pub fn next_move(&self, job: usize, is_first_branch: bool) -> Option<Hint> {
        let target = self.plan.jobs[job].target.as_ref();
        let obstacle = match &self.statuses[job] {
            TargetStatus::Held(..) | TargetStatus::Barred(_) => {
                let held = HeldJob::new(self, job, target?);
                match held.obstacle_to_clear_first() {
                    Some(obstacle) => obstacle,
                    // `belay run` would deploy the first branch, and not this one.
                    None if held.run_to_retry.is_none() && !is_first_branch => return Some(held.edit().into()),
                    None => return Some(format!("{}, or run {}", held.edit(), held.command()).into()),
                }
            }
            TargetStatus::Blocked(obstacle) => *obstacle,
            TargetStatus::Paused => return Some(format!("run {}", commands::resume(target?)).into()),
            TargetStatus::NeedsVersion(_) => return Some(self.ways_to_give_version(job, target?).into()),
            TargetStatus::Unseen(_) => {
                let ledger = &self.state.ledger;
                let can_go_on = !ledger.looks.failure(target?)?.is_outage;
                let command = commands::run_command(ledger, self.plan, &self.plan.jobs[job], target?);
                return can_go_on.then(|| format!("mend that, or deploy it all the same with `{command}`").into());
            }
            TargetStatus::Broken(problem) => return problem.hint.clone(),
            _ => return None,
        };
        let next_move = self.next_move(obstacle, is_first_branch)?;
        Some(next_move.preceded_by(&format!("for {}: ", self.label(obstacle))))
    }

    /// Names the commands with which a person gives a target in doubt its version.
    pub fn ways_to_give_version(&self, job: usize, target: &TargetId) -> String {
        let ledger = &self.state.ledger;
        let planned = &self.plan.jobs[job];
        let first_stage = &self.plan.nodes[planned.nodes[0]];
        // A new version has to pass the service's earlier stages first.
        let run = if planned.promotion.is_some() {
            commands::force_promotion(target)
        } else if self.obstacles.before(first_stage).next().is_some() {
            let inputs = commands::required_inputs(ledger, std::slice::from_ref(planned));
            format!("`belay run {} --service {}{inputs}`", self.plan.id(), target.service)
        } else {
            format!("`{}`", commands::run_command(ledger, self.plan, planned, target))
        };
        if ledger.doubt(target) == Some(&Doubt::Vacant) {
            return format!("deploy it with {run}");
        }
        let adopt = commands::adopt_command(ledger, self.plan, planned, target);
        if ledger.doubt(target).is_some_and(Doubt::contradicts_git) {
            return format!("deploy it with {run}, or make it agree with Git and then run `{adopt}`");
        }
        format!("say what runs with `{adopt}`, or deploy it with {run}")
    }
}

/// A job that is held or barred, and the ways to deploy it all the same.
struct HeldJob<'a> {
    assessment: &'a Assessment<'a>,
    job: usize,
    target: &'a TargetId,
    /// The mark that has the hold. A job that is barred has no such mark.
    mark: Option<&'a Mark>,
    run_to_retry: Option<RunId>,
}

impl<'a> HeldJob<'a> {
    fn new(assessment: &'a Assessment<'a>, job: usize, target: &'a TargetId) -> Self {
        let mark = match assessment.statuses[job] {
            TargetStatus::Held(..) => assessment.marks[job],
            _ => None,
        };
        let run_to_retry = commands::run_to_retry(assessment.state, target, mark);
        Self { assessment, job, target, mark, run_to_retry }
    }

    /// Returns an earlier job that is stuck too, and so has to be dealt with before this one. Returns `None` if there
    /// is no such job, or if one `belay retry` would take up both.
    fn obstacle_to_clear_first(&self) -> Option<usize> {
        let plan = self.assessment.plan;
        let first_stage = &plan.nodes[plan.jobs[self.job].nodes[0]];
        let obstacle = self.assessment.obstacles.before(first_stage).next()?;
        if self.run_to_retry.is_some()
            && let Some(target) = &plan.jobs[obstacle].target
        {
            let earlier = Self::new(self.assessment, obstacle, target);
            if !earlier.is_paused() && earlier.run_to_retry == self.run_to_retry {
                return None;
            }
        }
        Some(obstacle)
    }

    /// Says what kind of commit would deploy the target.
    fn edit(&self) -> &'static str {
        let was_rolled_back = matches!(
            self.assessment.statuses[self.job],
            TargetStatus::Barred(_) | TargetStatus::Held(Hold::RolledBack | Hold::Barred, _)
        );
        let target_state = self.assessment.state.ledger.targets.get(self.target);
        let last_bar = target_state.and_then(|state| state.bars.last());
        if was_rolled_back && last_bar.is_some_and(|bar| bar.is_on_versions) {
            return "commit a new version";
        }
        "commit a change to it"
    }

    /// Names the commands that would deploy the target as it is.
    fn command(&self) -> String {
        let Assessment { plan, state, .. } = *self.assessment;
        let planned = &plan.jobs[self.job];
        let needs_new_run = self.run_to_retry.is_none() && planned.promotion.is_none() && !self.is_paused();
        let mut jobs = self.unfinished_targets_between_stages();
        if needs_new_run && !jobs.is_empty() {
            jobs.insert(self.job);
            return format!("`{}`", commands::run_together(&state.ledger, plan, &jobs));
        }
        commands::deploy_again(state, plan, planned, self.target, self.mark)
    }

    /// Lists the other targets that the job's later stages wait for, and that have yet to pass.
    fn unfinished_targets_between_stages(&self) -> BTreeSet<usize> {
        let plan = self.assessment.plan;
        let later_stages = &plan.jobs[self.job].nodes[1..];
        let is_unfinished_target = |other: &usize| {
            *other != self.job
                && plan.jobs[*other].target.is_some()
                && self.assessment.statuses[*other] != TargetStatus::Done
        };
        graph::jobs_before(plan, later_stages).into_iter().filter(is_unfinished_target).collect()
    }

    fn is_paused(&self) -> bool {
        self.assessment.state.ledger.paused(self.target).is_some()
    }
}
