//! What stages that run side by side mean for each other: a group's pace and timeout, and barriers.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::Time;
use crate::engine::jobs::ending::Failure;
use crate::engine::scheduler::pass::Pass;
use crate::engine::{Awaits, Job, NodeKind, Outcome, Phase, Run, StageStatus, StepStatus};
use crate::model::entities::FailureKind;

/// How the stages of one pool stand.
#[derive(Default)]
pub(in crate::engine) struct PoolState {
    unfinished: BTreeSet<usize>,
    started: Option<Time>,
    /// The stage that has failed.
    failed: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Arrival {
    There,
    Coming,
    Never,
}

impl Run {
    /// Lists the nodes that have any ties, each with its job and stage.
    fn tied(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        self.nodes.iter().enumerate().filter(|(_, node)| !node.ties.is_empty()).filter_map(|(at, node)| {
            match node.kind {
                NodeKind::Stage { job, index } => Some((at, job, index)),
                _ => None,
            }
        })
    }

    pub(in crate::engine) fn pools(&self) -> BTreeMap<usize, PoolState> {
        let mut pools = BTreeMap::<usize, PoolState>::new();
        for (node, job, index) in self.tied() {
            let (job, stage) = (&self.jobs[job], &self.jobs[job].stages[index]);
            let has_failed = stage.status == StageStatus::Failed
                && matches!(
                    job.phase,
                    Phase::Undoing | Phase::Ended(Outcome::Failed | Outcome::RolledBack | Outcome::NeedsAttention)
                );
            for pool in &self.nodes[node].ties.pools {
                let state = pools.entry(pool.id).or_default();
                state.unfinished.extend((!stage.passed() && job.outcome().is_none()).then_some(pool.member));
                state.started = state.started.into_iter().chain(stage.started).min();
                state.failed =
                    state.failed.take().or_else(|| has_failed.then(|| job.work.spec.stages[index].name.clone()));
            }
        }
        pools
    }

    /// Lists the other jobs that a job might wait for while it holds its lock, besides those before it.
    pub(in crate::engine) fn companions(&self, job: usize) -> Vec<usize> {
        let own = self.jobs[job].work.nodes.iter().map(|node| &self.nodes[*node].ties);
        let meetings = BTreeSet::from_iter(own.clone().flat_map(|ties| &ties.barriers).map(|(_, meeting)| *meeting));
        let pools =
            Vec::from_iter(own.skip(1).flat_map(|ties| &ties.pools).filter(|pool| pool.pace.max_parallel.is_some()));
        if meetings.is_empty() && pools.is_empty() {
            return Vec::new();
        }
        let is_awaited = |node: usize| {
            let ties = &self.nodes[node].ties;
            ties.barriers.iter().any(|(_, meeting)| meetings.contains(meeting))
                || ties
                    .pools
                    .iter()
                    .any(|theirs| pools.iter().any(|ours| ours.id == theirs.id && ours.member > theirs.member))
        };
        self.tied().filter(|(node, ..)| is_awaited(*node)).map(|(_, job, _)| job).collect()
    }
}

/// A barrier that is skipped, or whose group or stage is, keeps nobody waiting.
fn arrival(job: &Job, stage: usize, path: &[usize]) -> Arrival {
    let run = &job.stages[stage];
    let nearest =
        run.steps.iter().rfind(|record| path.starts_with(&record.path) && record.status != StepStatus::Retried);
    let has_failed = nearest.is_some_and(|record| {
        record.follows_failure || matches!(record.status, StepStatus::Failed | StepStatus::Cancelled)
    });
    match nearest {
        Some(record) if matches!(record.awaits, Some(Awaits::Barrier(_))) => Arrival::There,
        Some(record)
            if !record.is_open()
                && !has_failed
                && (record.started.is_some() || job.stopping.is_none() && run.status != StageStatus::Failed) =>
        {
            Arrival::There
        }
        _ if run.passed() || job.has_passed() => Arrival::There,
        _ if job.outcome().is_some() || job.phase == Phase::Undoing || job.stopping.is_some() => Arrival::Never,
        _ => Arrival::Coming,
    }
}

impl Pass<'_> {
    /// Applies a node's pools to its stage. Returns whether that may be entered.
    pub fn keeps_pace(&mut self, node: usize, job: usize, stage: usize) -> bool {
        let (mut may_enter, mut limit) = (true, None);
        for pool in self.run.nodes[node].ties.pools.clone() {
            let Some(state) = self.pools.get(&pool.id) else { continue };
            // Members start in their order, so none waits for one that waits for it.
            may_enter &=
                pool.pace.max_parallel.is_none_or(|most| state.unfinished.range(..pool.member).nth(most - 1).is_none());
            let (failed, own) = (state.failed.clone().filter(|_| pool.pace.fail_fast), &mut self.run.jobs[job]);
            limit = limit
                .into_iter()
                .chain(pool.timeout.map(|timeout| state.started.unwrap_or(self.now).plus(timeout.0)))
                .min();
            let is_due =
                own.stages[stage].status == StageStatus::Running || own.stages[stage].status == StageStatus::Pending;
            if let Some(failed) = failed
                .filter(|_| is_due && own.stopping.is_none() && own.verdict.is_none() && own.phase != Phase::Undoing)
            {
                self.turn(job).fail(Failure::cancelled(format!("stopped, as the stage `{failed}` failed")));
                return false;
            }
        }
        if let Some(own) = self.run.jobs[job].stages.get_mut(stage).filter(|own| own.started.is_none()) {
            own.limit = limit;
        }
        may_enter
    }

    /// Lets go of the steps at each barrier that all have reached, and fails those at one that someone never will.
    pub fn open_barriers(&mut self) -> bool {
        let (mut meetings, mut waiting) = (BTreeMap::<usize, (Arrival, usize)>::new(), Vec::new());
        for (node, job, stage) in self.run.tied() {
            for (path, meeting) in &self.run.nodes[node].ties.barriers {
                let own = (arrival(&self.run.jobs[job], stage, path), job);
                meetings.entry(*meeting).and_modify(|worst| *worst = own.max(*worst)).or_insert(own);
                let mut records = self.run.jobs[job].stages[stage].steps.iter();
                let index = records
                    .position(|record| record.path == *path && matches!(record.awaits, Some(Awaits::Barrier(_))));
                waiting.extend(index.map(|index| (*meeting, job, stage, index)));
            }
        }
        waiting.retain(|(meeting, ..)| meetings[meeting].0 != Arrival::Coming);
        for &(meeting, job, stage, index) in &waiting {
            let (arrival, absent) = meetings[&meeting];
            let message = format!("failed: {} will not reach this barrier", self.run.jobs[absent].label());
            let mut turn = self.turn(job);
            match arrival {
                _ if !turn.job.stages[stage].steps[index].is_open() => {}
                Arrival::There => drop(turn.pass(stage, index, None)),
                _ => turn
                    .fail_step(stage, index, FailureKind::Unknown, message)
                    .unwrap_or_else(|failure| turn.fail(failure)),
            }
        }
        !waiting.is_empty()
    }
}
