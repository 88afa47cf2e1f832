//! Keeps how each node of a run's graph stands, and passes a change on to the nodes after it.

use std::collections::BTreeSet;

use crate::engine::scheduler::target_index::TargetIndex;
use crate::engine::{Marks, NodeKind, Phase, ReleaseId, Run, StageRun};

/// How a node stands for those that wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// It has not passed yet, and still may.
    Open,
    Passed,
    /// It will never pass, because of the node given.
    Stopped(usize),
}

/// How one node stands, or all those that a node waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeState {
    pub flow: Flow,
    /// Whether it and all before it are over, rollbacks included.
    pub is_at_rest: bool,
}

/// What a node that waits for another run's promotion goes by.
#[derive(Clone, Copy)]
pub struct OtherRuns<'a> {
    pub marks: &'a Marks,
    pub targets: &'a TargetIndex,
}

/// Each list has an item for each node of the run.
#[derive(Debug)]
pub struct Flows {
    /// How the nodes that it waits for stand, taken together.
    before: Vec<NodeState>,
    own: Vec<NodeState>,
    /// The nodes that wait for it.
    later: Vec<Vec<usize>>,
}

impl Flows {
    /// Takes every node to be open, until it is updated.
    pub fn new(run: &Run) -> Self {
        let mut later = vec![Vec::new(); run.nodes.len()];
        for (index, node) in run.nodes.iter().enumerate() {
            for earlier in &node.after {
                later[*earlier].push(index);
            }
        }
        let open = vec![NodeState { flow: Flow::Open, is_at_rest: false }; run.nodes.len()];
        Self { before: open.clone(), own: open, later }
    }

    pub fn before(&self, node: usize) -> NodeState {
        self.before[node]
    }

    pub fn has_passed(&self, node: usize) -> bool {
        self.own[node].flow == Flow::Passed
    }

    pub fn update_all(&mut self, run: &Run, others: OtherRuns) {
        for node in 0..run.nodes.len() {
            self.update_node(run, node, others);
        }
    }

    /// Takes in a change to a job. Returns the jobs with a stage before which things now stand differently.
    pub fn update_job(&mut self, run: &Run, job: usize, others: OtherRuns) -> Vec<usize> {
        let mut concerned = Vec::new();
        let mut outdated: BTreeSet<usize> = run.jobs[job].work.nodes.iter().copied().collect();
        while let Some(node) = outdated.pop_first() {
            let old_before = self.before[node];
            let old_own = self.own[node];
            self.update_node(run, node, others);
            if self.before[node] != old_before
                && let NodeKind::Stage { job, .. } = run.nodes[node].kind
            {
                concerned.push(job);
            }
            if self.own[node] != old_own {
                outdated.extend(&self.later[node]);
            }
        }
        concerned
    }

    fn update_node(&mut self, run: &Run, node: usize, others: OtherRuns) {
        let before = self.combine(&run.nodes[node].after);
        let mut own = before;
        if !matches!(before.flow, Flow::Stopped(_)) {
            own.flow = flow_of(run, node, others).unwrap_or(before.flow);
        }
        if let NodeKind::Stage { job, index } = run.nodes[node].kind {
            own.is_at_rest &= is_stage_at_rest(run, job, index);
        }
        self.before[node] = before;
        self.own[node] = own;
    }

    /// Tells how things stand for a node that waits for all of `nodes`. The first that has stopped gives the cause.
    fn combine(&self, nodes: &[usize]) -> NodeState {
        let mut combined = NodeState { flow: Flow::Passed, is_at_rest: true };
        for node in nodes {
            let state = self.own[*node];
            combined.is_at_rest &= state.is_at_rest;
            if state.flow != Flow::Passed && !matches!(combined.flow, Flow::Stopped(_)) {
                combined.flow = state.flow;
            }
        }
        combined
    }
}

/// Tells how a node stands by its own work. Returns `None` if it has done its part, and so stands as the nodes before
/// it do.
///
/// A release that was rolled back during the run stops its node, even though the node had passed.
fn flow_of(run: &Run, node: usize, others: OtherRuns) -> Option<Flow> {
    let stopped = Some(Flow::Stopped(node));
    let is_revoked = |release: Option<ReleaseId>| release.is_some_and(|id| run.progress.revoked.contains(&id));
    match &run.nodes[node].kind {
        NodeKind::Proved { proof, .. } if is_revoked(proof.release) => stopped,
        NodeKind::Join | NodeKind::Proved { .. } => None,
        NodeKind::Awaited { fingerprint, .. } if others.targets.is_promoting(*fingerprint) => Some(Flow::Open),
        NodeKind::Awaited { target, fingerprint } => {
            let mark = others.marks.get(&run.origin.mark_key(Some(target)));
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
