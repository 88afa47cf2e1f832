//! Walks one run's graph from its first node to its last, and moves the job of each stage on the way.

use std::collections::HashSet;

use crate::base::time::Time;
use crate::engine::jobs::context::JobContext;
use crate::engine::scheduler::next_move::Visit;
use crate::engine::scheduler::pools::Pools;
use crate::engine::scheduler::{barriers, needless_gates, next_move};
use crate::engine::{Command, Job, Ledger, Marks, NodeKind, Phase, ReleaseId, Run, StageRun};
use crate::model::plan::Fingerprint;

/// One run, with everything that moving its jobs may touch.
pub struct RunContext<'a> {
    pub now: Time,
    pub run: &'a mut Run,
    pub ledger: &'a mut Ledger,
    pub commands: &'a mut Vec<Command>,
}

impl RunContext<'_> {
    /// Narrows the context to one job.
    pub fn job(&mut self, index: usize) -> JobContext<'_> {
        JobContext::new(self.run, index, self.now, self.ledger, self.commands)
    }
}

/// Which jobs a pass may move forward.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PassKind {
    /// Only the jobs that have begun. A pending job may still be ended in such a pass, but does not start.
    LockHoldersOnly,
    AllJobs,
}

/// How a node stands for those that wait for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// It has not passed yet, and still may.
    Open,
    Passed,
    /// It will never pass, because of the node given.
    Stopped(usize),
}

/// Visits each node of a run once, and moves its job. Returns whether any job has moved in a way that may let others
/// move, in which case the caller has to walk again.
///
/// `promotions` has the fingerprints of the promotions, in any run, that had not ended when the pass began.
pub fn walk(context: &mut RunContext, kind: PassKind, promotions: &HashSet<Fingerprint>) -> bool {
    let pools = Pools::of(context.run);
    let earlier_milestones = milestones(context.run, &pools);
    for job in &mut context.run.jobs {
        // What each job waits for is found anew, so that no reason outlives its cause.
        if job.holds_lock() || kind == PassKind::AllJobs {
            job.waiting = None;
        }
    }
    needless_gates::skip(context);

    // Both have an entry for each node so far. A node is at rest if it and all before it are over, rollbacks included.
    let mut flows: Vec<Flow> = Vec::new();
    let mut at_rest: Vec<bool> = Vec::new();
    for node in 0..context.run.nodes.len() {
        let after = &context.run.nodes[node].after;
        let before = combine(after, &flows);
        let mut is_at_rest = after.iter().all(|earlier| at_rest[*earlier]);
        if let NodeKind::Stage { job, index: stage } = context.run.nodes[node].kind {
            let may_enter = pools.apply(context, node);
            next_move::move_job(context, Visit { job, stage, kind, before, is_at_rest, may_enter }, &flows);
            is_at_rest &= is_stage_at_rest(context.run, job, stage);
        }
        at_rest.push(is_at_rest);
        flows.push(match before {
            Flow::Stopped(_) => before,
            _ => flow_of(context.run, node, &context.ledger.marks, promotions).unwrap_or(before),
        });
    }
    barriers::open(context) || milestones(context.run, &pools) != earlier_milestones
}

/// Tells how things stand for a node that waits for all of `nodes`.
fn combine(nodes: &[usize], flows: &[Flow]) -> Flow {
    let mut combined = Flow::Passed;
    for node in nodes {
        match flows[*node] {
            stopped @ Flow::Stopped(_) => return stopped,
            Flow::Open => combined = Flow::Open,
            Flow::Passed => {}
        }
    }
    combined
}

/// Tells how a node stands by its own work. Returns `None` if it has done its part, and so stands as the nodes before
/// it do.
///
/// A release that was rolled back during the run stops its node, even though the node had passed.
fn flow_of(run: &Run, node: usize, marks: &Marks, promotions: &HashSet<Fingerprint>) -> Option<Flow> {
    let stopped = Some(Flow::Stopped(node));
    let is_revoked = |release: Option<ReleaseId>| release.is_some_and(|id| run.progress.revoked.contains(&id));
    match &run.nodes[node].kind {
        NodeKind::Proved { proof, .. } if is_revoked(proof.release) => stopped,
        NodeKind::Join | NodeKind::Proved { .. } => None,
        NodeKind::Awaited { fingerprint, .. } if promotions.contains(fingerprint) => Some(Flow::Open),
        NodeKind::Awaited { target, fingerprint } => {
            let mark = marks.get(&run.origin.mark_key(Some(target)));
            if mark.is_some_and(|mark| mark.proves(*fingerprint)) { None } else { stopped }
        }
        NodeKind::Stage { job, index } => {
            let job = &run.jobs[*job];
            match job.phase() {
                _ if is_revoked(job.release_id()) => stopped,
                Phase::Ended(outcome) if outcome.passed() => None,
                Phase::Ended(_) | Phase::Undoing => stopped,
                _ if job.stages.get(*index).is_some_and(StageRun::passed) => None,
                Phase::Pending | Phase::Active => Some(Flow::Open),
            }
        }
    }
}

/// Tells whether a stage is over, and no rollback of its job is under way or due.
fn is_stage_at_rest(run: &Run, job: usize, stage: usize) -> bool {
    let job = &run.jobs[job];
    let has_passed = job.phase() != Phase::Undoing && job.stages.get(stage).is_some_and(StageRun::passed);
    (job.outcome().is_some() || has_passed) && !run.has_yet_to_unwind(job)
}

/// The changes in a job that may matter to nodes which the walk has already left behind.
#[derive(PartialEq)]
struct Milestones {
    is_undoing: bool,
    /// Whether its outcome is settled, and only pruning or the stages that follow a failure are left.
    has_pending_outcome: bool,
    is_stopping: bool,
    has_ended: bool,
    /// How many stages it has. Rolling back and pruning add some.
    stages: usize,
    /// Counted only in a run with pools, where a stage that passes makes room for another.
    passed_stages: usize,
}

fn milestones(run: &Run, pools: &Pools) -> Vec<Milestones> {
    let of_job = |job: &Job| Milestones {
        is_undoing: job.undo.is_some(),
        has_pending_outcome: job.pending_outcome.is_some(),
        is_stopping: job.stopping.is_some(),
        has_ended: job.outcome().is_some(),
        stages: job.stages.len(),
        passed_stages: if pools.is_empty() { 0 } else { job.stages.iter().filter(|stage| stage.passed()).count() },
    };
    run.jobs.iter().map(of_job).collect()
}
