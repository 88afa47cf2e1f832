//! Walks the graph of a plan. Every node comes later in the plan's list than the nodes that it waits for.

use std::collections::BTreeSet;

use crate::model::plan::Plan;

/// Tells for each node whether `is_wanted` holds for it, or for a node after it.
pub(super) fn with_ancestors(plan: &Plan, is_wanted: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut marked = vec![false; plan.nodes.len()];
    for (index, node) in plan.nodes.iter().enumerate().rev() {
        if marked[index] || is_wanted(index) {
            marked[index] = true;
            for earlier in &node.after {
                marked[*earlier] = true;
            }
        }
    }
    marked
}

/// Lists the job of every node that `nodes` wait for, directly or not, in the nodes' order.
///
/// A job is listed once for each such stage that it has.
pub(super) fn jobs_before(plan: &Plan, nodes: &[usize]) -> Vec<usize> {
    let mut ancestors = BTreeSet::new();
    let mut pending = nodes.to_vec();
    while let Some(node) = pending.pop() {
        for earlier in &plan.nodes[node].after {
            if ancestors.insert(*earlier) {
                pending.push(*earlier);
            }
        }
    }
    ancestors.into_iter().filter_map(|node| plan.nodes[node].job).collect()
}
