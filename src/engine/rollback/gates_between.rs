//! Finds the approval stages that have no target, and stand between two stages of one target.
//!
//! A release keeps them, so that a rollback which runs its stages again can ask for those approvals again.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::{NodeKind, Run};
use crate::model::entities::Stage;

/// An approval stage that a target's later stages wait for.
#[derive(Clone, Debug)]
pub struct GateBetween {
    /// The position, in the target's spec, of the first stage that waits for it.
    pub before: usize,
    pub stage: Arc<Stage>,
}

/// Tells each job of a new run which gates stand between its stages.
pub fn find(run: &mut Run) {
    if (0..run.nodes.len()).all(|node| gate_at(run, node).is_none()) {
        return;
    }
    for job in 0..run.jobs.len() {
        run.jobs[job].gates_between = gates_among(run, &run.jobs[job].work.nodes);
    }
}

/// Lists the approval stages that come after one of a job's `nodes` and before its next.
fn gates_among(run: &Run, nodes: &[usize]) -> Vec<GateBetween> {
    let mut gates = Vec::new();
    for before in 1..nodes.len() {
        // Nodes are numbered in the order in which they can run.
        let is_between = |node: usize| node > nodes[before - 1];
        let mut earlier = BTreeSet::new();
        run.visit_ancestors(nodes[before], &mut earlier, is_between);
        for node in earlier {
            if is_between(node)
                && let Some(stage) = gate_at(run, node)
            {
                gates.push(GateBetween { before, stage: stage.clone() });
            }
        }
    }
    gates
}

/// Returns the stage at `node`, if it has no target and has an approval or policy step.
fn gate_at(run: &Run, node: usize) -> Option<&Arc<Stage>> {
    let NodeKind::Stage { job, index } = run.nodes[node].kind else { return None };
    let work = &run.jobs[job].work;
    if work.target.is_some() {
        return None;
    }
    let stage = &work.spec.stages[index];
    stage.all_steps().any(|step| step.action.is_veto()).then_some(stage)
}
