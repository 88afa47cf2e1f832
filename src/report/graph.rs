//! A run's graph of stages, with one node for all of a stage's targets in an environment.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::engine::{NodeKind, Role, Run, StageStatus};
use schemars::JsonSchema;

/// A larger graph is not worth drawing.
const MOST_NODES: usize = 200;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GraphNode {
    pub id: String,
    pub name: String,
    pub environment: Option<String>,
    /// One for each target.
    pub statuses: Vec<StageStatus>,
    /// How many of those that are `running` are at rest, waiting for a person, a time or a turn.
    pub waiting: usize,
    /// The places of the earlier nodes that it waits for directly.
    pub after: BTreeSet<usize>,
}

pub(super) fn of(run: &Run) -> Vec<GraphNode> {
    let mut graph: IndexMap<_, GraphNode> = IndexMap::new();
    // What waiting for each of the run's nodes comes to.
    let mut stands_for: Vec<BTreeSet<usize>> = Vec::new();
    for node in &run.nodes {
        let after = BTreeSet::from_iter(node.after.iter().flat_map(|earlier| &stands_for[*earlier]).copied());
        let NodeKind::Stage { job, index } = node.kind else {
            stands_for.push(after);
            continue;
        };
        let job = &run.jobs[job];
        let (stage, environment) =
            (&job.work.recipe.stages[index], job.work.target.as_ref().map(|target| target.environment.clone()));
        let entry = graph.entry((&stage.id, environment.clone()));
        let place = entry.index();
        if place == MOST_NODES {
            return Vec::new();
        }
        let (id, name) = (stage.id.clone(), stage.name.clone());
        let drawn = entry.or_insert(GraphNode {
            id,
            name,
            environment,
            statuses: Vec::new(),
            waiting: 0,
            after: BTreeSet::new(),
        });
        let mut own =
            job.stages.iter().filter(|run| run.index == index && matches!(run.role, Role::Deploy | Role::Finally));
        let status = own.next_back().map(|run| run.status);
        drawn.statuses.extend(status);
        drawn.waiting +=
            usize::from(status == Some(StageStatus::Running) && job.waiting.is_some() && !job.is_running());
        // Targets that take turns wait for each other, which is no edge here.
        drawn.after.extend(after.range(..place));
        stands_for.push([place].into());
    }
    let (mut graph, mut before) = (Vec::from_iter(graph.into_values()), Vec::<BTreeSet<usize>>::new());
    for node in &mut graph {
        let indirect = BTreeSet::from_iter(node.after.iter().flat_map(|earlier| &before[*earlier]).copied());
        before.push(&indirect | &node.after);
        node.after = &node.after - &indirect;
    }
    graph
}
