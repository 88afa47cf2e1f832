//! A run's graph of stages, with one node for all of a stage's targets in an environment.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{Job, NodeKind, Outcome, Role, Run, StageStatus};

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

impl GraphNode {
    fn new(id: &str, name: &str, job: &Job) -> Self {
        Self {
            id: id.to_owned(),
            name: name.to_owned(),
            environment: environment_of(job).cloned(),
            statuses: Vec::new(),
            waiting: 0,
            after: BTreeSet::new(),
        }
    }

    /// Adds the status that this stage has in one job.
    fn add_status(&mut self, job: &Job, status: StageStatus) {
        self.statuses.push(status);
        if status == StageStatus::Running && job.waiting.is_some() && !job.has_open_attempt() {
            self.waiting += 1;
        }
    }
}

/// Returns the graph to draw for a run. It is empty if it would be too large.
pub(super) fn graph(run: &Run) -> Vec<GraphNode> {
    match run.jobs.first() {
        Some(job) if run.origin.trigger.is_maintenance() => graph_of_single_job(run, job),
        _ => graph_of_pipeline(run),
    }
}

/// Returns a stage's status as people should read it.
///
/// The engine records any stage that is cut short as failed, and any that is never reached as not run. Where the job
/// was cancelled or superseded, the stage at which that happened says so instead.
pub(super) fn stage_status(job: &Job, position: usize) -> StageStatus {
    let stage = &job.stages[position];
    let is_where_it_stopped = job.stages.iter().position(|stage| !stage.passed()) == Some(position);
    if stage.role != Role::Deploy || !is_where_it_stopped {
        return stage.status;
    }
    // While a job rolls back or tidies up, and after a rollback that failed, its own outcome does not give the cause.
    let cause = match (&job.undo, &job.pending_outcome) {
        (Some(undo), _) => Some(undo.outcome),
        (None, Some(pending)) => Some(pending.outcome),
        (None, None) => job.outcome(),
    };
    match (stage.status, cause) {
        (StageStatus::Failed | StageStatus::NotRun, Some(Outcome::Cancelled)) => StageStatus::Cancelled,
        (StageStatus::Failed | StageStatus::NotRun, Some(Outcome::Superseded)) => StageStatus::Superseded,
        (StageStatus::Failed, Some(Outcome::Blocked)) => StageStatus::Cancelled,
        (status, _) => status,
    }
}

/// Draws a manual rollback, a heal or a removal. Those follow no pipeline: their one job runs its stages in a row.
fn graph_of_single_job(run: &Run, job: &Job) -> Vec<GraphNode> {
    // The job has no stages until it has its target's lock, and none at all if there was nothing to do.
    if job.stages.is_empty() {
        let status = match job.outcome() {
            None => StageStatus::Pending,
            Some(Outcome::Succeeded) => StageStatus::Succeeded,
            Some(Outcome::Skipped) => StageStatus::Skipped,
            Some(Outcome::Cancelled | Outcome::Blocked) => StageStatus::Cancelled,
            Some(Outcome::Superseded) => StageStatus::Superseded,
            Some(_) => StageStatus::Failed,
        };
        let name = run.origin.trigger.name();
        let mut node = GraphNode::new(name, name, job);
        node.add_status(job, status);
        return vec![node];
    }
    let mut graph = Vec::new();
    for (position, stage) in job.stages.iter().enumerate() {
        let definition = job.stage_definition(position);
        let mut node = GraphNode::new(&definition.id, &definition.name, job);
        node.add_status(job, stage.status);
        if position > 0 {
            node.after.insert(position - 1);
        }
        graph.push(node);
    }
    graph
}

/// Merges the engine's nodes by stage and environment, and leaves out the nodes that are not stages.
fn graph_of_pipeline(run: &Run) -> Vec<GraphNode> {
    let mut drawn_nodes: IndexMap<_, GraphNode> = IndexMap::new();
    // For each of the engine's nodes, the drawn nodes that stand for it: its own, or else those that it waits for.
    let mut drawn_as: Vec<BTreeSet<usize>> = Vec::new();
    for node in &run.nodes {
        let after: BTreeSet<usize> = node.after.iter().flat_map(|earlier| &drawn_as[*earlier]).copied().collect();
        let NodeKind::Stage { job, index } = node.kind else {
            drawn_as.push(after);
            continue;
        };
        let job = &run.jobs[job];
        let stage = &job.work.spec.stages[index];
        let entry = drawn_nodes.entry((&stage.id, environment_of(job)));
        let place = entry.index();
        if place == MOST_NODES {
            return Vec::new();
        }
        let drawn = entry.or_insert_with(|| GraphNode::new(&stage.id, &stage.name, job));
        if let Some(position) = position_of_stage(job, index) {
            drawn.add_status(job, stage_status(job, position));
        }
        // Targets that deploy one after another wait for each other, which is no edge here.
        drawn.after.extend(after.range(..place));
        drawn_as.push(BTreeSet::from([place]));
    }
    let mut graph: Vec<GraphNode> = drawn_nodes.into_values().collect();
    remove_indirect_edges(&mut graph);
    graph
}

/// Finds where a job last ran the stage with this index in its spec, not counting a rollback.
fn position_of_stage(job: &Job, index: usize) -> Option<usize> {
    job.stages.iter().rposition(|stage| stage.index == index && matches!(stage.role, Role::Deploy | Role::Finally))
}

/// If C waits for B and B waits for A, removes the edge from C to A.
fn remove_indirect_edges(graph: &mut [GraphNode]) {
    let mut ancestors: Vec<BTreeSet<usize>> = Vec::new();
    for node in graph {
        let indirect: BTreeSet<usize> = node.after.iter().flat_map(|earlier| &ancestors[*earlier]).copied().collect();
        ancestors.push(indirect.union(&node.after).copied().collect());
        node.after.retain(|earlier| !indirect.contains(earlier));
    }
}

fn environment_of(job: &Job) -> Option<&String> {
    job.work.target.as_ref().map(|target| &target.environment)
}
