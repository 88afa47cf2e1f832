//! Applies a group's `max-parallel`, `fail-fast` and `timeout` to the stages in it. Such a group is called a pool.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::Time;
use crate::engine::jobs::ending;
use crate::engine::jobs::failure::Failure;
use crate::engine::scheduler::pass::RunContext;
use crate::engine::{Job, NodeKind, Outcome, Phase, Run, StageStatus};

/// How each of a run's pools stood when a pass began, by its id.
pub struct Pools(BTreeMap<usize, PoolState>);

#[derive(Default)]
struct PoolState {
    /// The members that have a stage left to pass, by their numbers within the group.
    unfinished: BTreeSet<usize>,
    /// When its first stage started. The group's `timeout` counts from then.
    started: Option<Time>,
    /// The name of the first stage that has failed.
    failed: Option<String>,
}

impl Pools {
    pub fn of(run: &Run) -> Self {
        let mut pools = BTreeMap::<usize, PoolState>::new();
        for constrained in run.constrained_stages() {
            let job = &run.jobs[constrained.job];
            let stage = &job.stages[constrained.stage];
            let has_failed = stage.status == StageStatus::Failed
                && (job.phase() == Phase::Undoing || job.outcome().is_some_and(Outcome::is_fault));
            for pool in &constrained.constraints.pools {
                let state = pools.entry(pool.id).or_default();
                if !stage.passed() && job.outcome().is_none() {
                    state.unfinished.insert(pool.member);
                }
                state.started = earliest(state.started, stage.started);
                if has_failed && state.failed.is_none() {
                    state.failed = Some(job.work.spec.stages[constrained.stage].name.clone());
                }
            }
        }
        Self(pools)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Stops a node's stage if one of its pools fails fast, and else gives it their time limit. Returns whether the
    /// stage may be entered.
    pub fn apply(&self, context: &mut RunContext, node: usize) -> bool {
        let NodeKind::Stage { job, index: stage } = context.run.nodes[node].kind else { return true };
        let mut may_enter = true;
        let mut limit = None;
        for pool in &context.run.nodes[node].constraints.pools {
            let Some(state) = self.0.get(&pool.id) else { continue };
            if pool.pace.fail_fast
                && let Some(failed) = &state.failed
                && can_be_stopped(&context.run.jobs[job], stage)
            {
                ending::fail(
                    &mut context.job(job),
                    Failure::cancelled(format!("stopped, as the stage `{failed}` failed")),
                );
                return false;
            }
            if let Some(most) = pool.pace.max_parallel {
                // A member may start while fewer than `most` of those before it are unfinished. Members thus start in
                // their order, so none waits for one that waits for it.
                may_enter &= state.unfinished.range(..pool.member).nth(most - 1).is_none();
            }
            let end = pool.timeout.map(|timeout| state.started.unwrap_or(context.now).plus(timeout.0));
            limit = earliest(limit, end);
        }
        if let Some(stage) = context.run.jobs[job].stages.get_mut(stage)
            && stage.started.is_none()
        {
            stage.limit = limit;
        }
        may_enter
    }
}

/// Tells whether a stage has yet to end, and its job is not stopping, rolling back or pruning already.
fn can_be_stopped(job: &Job, stage: usize) -> bool {
    matches!(job.stages[stage].status, StageStatus::Pending | StageStatus::Running)
        && job.stopping.is_none()
        && job.pending_outcome.is_none()
        && job.phase() != Phase::Undoing
}

fn earliest(one: Option<Time>, other: Option<Time>) -> Option<Time> {
    one.into_iter().chain(other).min()
}
