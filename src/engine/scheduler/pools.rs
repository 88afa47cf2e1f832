//! Applies a group's `max-parallel`, `fail-fast` and `timeout` to the stages in it. Such a group is called a pool.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::Time;
use crate::engine::jobs::ending;
use crate::engine::jobs::failure::Failure;
use crate::engine::scheduler::pass::RunContext;
use crate::engine::{Job, NodeKind, Outcome, Phase, Run, StageStatus};
use crate::model::plan::Pool;

/// How each of a run's pools stands, by its id.
#[derive(Debug, Default)]
pub struct Pools(BTreeMap<usize, PoolState>);

/// A stage of a run: the index of its job, and its position in that job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct StageId {
    job: usize,
    stage: usize,
}

#[derive(Debug, Default)]
struct PoolState {
    /// The stages that each member has left to pass, by its number within the group.
    unfinished: BTreeMap<usize, BTreeSet<StageId>>,
    /// When each stage started. It is kept only if the group has a `timeout`.
    starts: BTreeMap<StageId, Time>,
    /// The earliest of those. The group's `timeout` counts from then.
    started: Option<Time>,
    failed: BTreeSet<StageId>,
}

impl Pools {
    /// Takes in how a job's stages stand. Returns the jobs to which their pools may now say something else.
    pub fn update(&mut self, run: &Run, job: usize) -> Vec<usize> {
        let mut concerned = Vec::new();
        for (stage, node) in run.jobs[job].work.nodes.iter().enumerate() {
            let id = StageId { job, stage };
            for pool in &run.nodes[*node].constraints.pools {
                let state = self.0.entry(pool.id).or_default();
                let has_member_finished = state.update_unfinished(pool, id, &run.jobs[job]);
                let has_new_start = state.update_start(pool, id, &run.jobs[job]);
                let has_first_failure = state.update_failed(id, &run.jobs[job]);
                if has_new_start || has_first_failure && pool.pace.fail_fast {
                    concerned.extend(state.unfinished.values().flatten().map(|stage| stage.job));
                } else if has_member_finished && let Some(most) = pool.pace.max_parallel {
                    let let_in = state.unfinished.values().nth(most - 1);
                    concerned.extend(let_in.into_iter().flatten().map(|stage| stage.job));
                }
            }
        }
        concerned
    }
}

impl PoolState {
    /// Returns whether the stage was the last that its member had left.
    fn update_unfinished(&mut self, pool: &Pool, id: StageId, job: &Job) -> bool {
        if !job.stages[id.stage].passed() && job.outcome().is_none() {
            self.unfinished.entry(pool.member).or_default().insert(id);
            return false;
        }
        let Some(stages) = self.unfinished.get_mut(&pool.member) else { return false };
        stages.remove(&id);
        if !stages.is_empty() {
            return false;
        }
        self.unfinished.remove(&pool.member);
        true
    }

    /// Returns whether the group's `timeout` now counts from another time.
    fn update_start(&mut self, pool: &Pool, id: StageId, job: &Job) -> bool {
        let start = job.stages[id.stage].started;
        if pool.timeout.is_none() || self.starts.get(&id).copied() == start {
            return false;
        }
        let earlier_start = match start {
            Some(start) => self.starts.insert(id, start),
            None => self.starts.remove(&id),
        };
        let old = self.started;
        // A stage's time starts again when a person retries one of its steps, or after an outage.
        self.started = if earlier_start.is_some() { self.starts.values().min().copied() } else { earliest(old, start) };
        self.started != old
    }

    /// Returns whether the stage has just become the only one that has failed.
    fn update_failed(&mut self, id: StageId, job: &Job) -> bool {
        let has_failed = job.stages[id.stage].status == StageStatus::Failed
            && (job.phase() == Phase::Undoing || job.outcome().is_some_and(Outcome::is_fault));
        if !has_failed {
            self.failed.remove(&id);
            return false;
        }
        self.failed.insert(id) && self.failed.len() == 1
    }
}

/// Stops a node's stage if one of its pools fails fast, and else gives it their time limit. Returns whether the stage
/// may be entered.
pub fn apply(context: &mut RunContext, node: usize) -> bool {
    let NodeKind::Stage { job, index: stage } = context.run.nodes[node].kind else { return true };
    let pools = context.agenda.run(context.run.id).pools();
    let mut may_enter = true;
    let mut limit = None;
    for pool in &context.run.nodes[node].constraints.pools {
        let Some(state) = pools.0.get(&pool.id) else { continue };
        if pool.pace.fail_fast
            && let Some(failed) = state.failed.first()
            && can_be_stopped(&context.run.jobs[job], stage)
        {
            let name = &context.run.jobs[failed.job].work.spec.stages[failed.stage].name;
            let failure = Failure::cancelled(format!("stopped, as the stage `{name}` failed"));
            ending::fail(&mut context.job(job), failure);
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
