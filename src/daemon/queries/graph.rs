//! A run's graph of stages, with one node for all of a stage's targets in an environment.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::engine::{Job, NodeKind, Outcome, Role, Run, StageStatus};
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
    let cause = match (&job.undo, &job.verdict) {
        (Some(undo), _) => Some(undo.outcome),
        (None, Some((outcome, _))) => Some(*outcome),
        (None, None) => job.outcome(),
    };
    match (stage.status, cause) {
        (StageStatus::Failed | StageStatus::NotRun, Some(Outcome::Cancelled)) => StageStatus::Cancelled,
        (StageStatus::Failed | StageStatus::NotRun, Some(Outcome::Superseded)) => StageStatus::Superseded,
        (StageStatus::Failed, Some(Outcome::Blocked)) => StageStatus::Cancelled,
        (status, _) => status,
    }
}

fn is_at_rest(job: &Job, status: StageStatus) -> bool {
    status == StageStatus::Running && job.waiting.is_some() && !job.is_running()
}

pub(super) fn of(run: &Run) -> Vec<GraphNode> {
    match run.jobs.first() {
        Some(job) if run.origin.trigger.is_upkeep() => of_upkeep(run, job),
        _ => of_pipeline(run),
    }
}

/// A manual rollback, a healing or a removal follows no pipeline. Its one job runs its stages in a row.
fn of_upkeep(run: &Run, job: &Job) -> Vec<GraphNode> {
    let node = |id: &str, name: &str, status, earlier: Option<usize>| GraphNode {
        id: id.to_owned(),
        name: name.to_owned(),
        environment: job.work.target.as_ref().map(|target| target.environment.clone()),
        statuses: vec![status],
        waiting: usize::from(is_at_rest(job, status)),
        after: BTreeSet::from_iter(earlier),
    };
    // It has no stages until it has its target's lock, and none at all if there was nothing to do.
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
        return vec![node(name, name, status, None)];
    }
    let mut graph = Vec::new();
    for (position, stage) in job.stages.iter().enumerate() {
        let (definition, _) = job.definition(position);
        graph.push(node(&definition.id, &definition.name, stage.status, position.checked_sub(1)));
    }
    graph
}

fn of_pipeline(run: &Run) -> Vec<GraphNode> {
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
            (&job.work.spec.stages[index], job.work.target.as_ref().map(|target| target.environment.clone()));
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
        let own =
            job.stages.iter().rposition(|run| run.index == index && matches!(run.role, Role::Deploy | Role::Finally));
        if let Some(position) = own {
            let status = stage_status(job, position);
            drawn.statuses.push(status);
            drawn.waiting += usize::from(is_at_rest(job, status));
        }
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
