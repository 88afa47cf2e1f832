//! Finds the approval stages that have no target, and stand between two stages of one target.
//!
//! A release keeps them, so that a rollback which runs its stages again can ask for those approvals again.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::{NodeKind, Run};
use crate::model::entities::Stage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateBetween {
    /// The position, in the target's spec, of the first stage that waits for it.
    pub before: usize,
    pub stage: Arc<Stage>,
}

impl Run {
    pub(in crate::engine) fn find_gates_between(&mut self) {
        let has_veto = |stage: &Stage| stage.all_steps().any(|step| step.action.is_veto());
        let gate_at = |run: &Run, node: usize| {
            let NodeKind::Stage { job, index } = run.nodes[node].kind else { return None };
            let work = &run.jobs[job].work;
            (work.target.is_none() && has_veto(&work.spec.stages[index])).then(|| work.spec.stages[index].clone())
        };
        if (0..self.nodes.len()).all(|node| gate_at(self, node).is_none()) {
            return;
        }
        for job in 0..self.jobs.len() {
            let nodes = self.jobs[job].work.nodes.clone();
            let mut gates = Vec::new();
            for before in 1..nodes.len() {
                // Nodes are numbered in the order in which they can run.
                let is_between = |node: usize| node > nodes[before - 1];
                let mut earlier = BTreeSet::new();
                self.ancestors(nodes[before], &mut earlier, is_between);
                for node in earlier.into_iter().filter(|node| is_between(*node)) {
                    gates.extend(gate_at(self, node).map(|stage| GateBetween { before, stage }));
                }
            }
            self.jobs[job].gates_between = gates;
        }
    }
}
