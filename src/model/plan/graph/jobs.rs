//! Gathers the nodes of each target into one job.

use std::collections::HashMap;

use super::{Node, TargetKey};
use crate::model::catalog::TargetId;
use crate::model::plan::{PlanNode, StageConstraints};

/// A job whose spec has yet to be worked out.
pub struct JobOutline {
    pub target: Option<TargetId>,
    pub nodes: Vec<usize>,
}

/// Returns the nodes as a plan keeps them, and their jobs. A stage without a target is a job by itself.
pub fn group(nodes: &[Node]) -> (Vec<PlanNode>, Vec<JobOutline>) {
    let mut plan_nodes = Vec::with_capacity(nodes.len());
    let mut jobs: Vec<JobOutline> = Vec::new();
    let mut job_of_target = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        let constraints = StageConstraints { pools: node.pools.clone(), barriers: Vec::new() };
        let mut after = node.after.clone();
        if node.stage.is_none() {
            plan_nodes.push(PlanNode { after, job: None, constraints });
            continue;
        }

        let target = node.target.key();
        let job = match target {
            Some(target) => *job_of_target.entry(target).or_insert(jobs.len()),
            None => jobs.len(),
        };
        if job == jobs.len() {
            jobs.push(JobOutline { target: target.map(target_id), nodes: Vec::new() });
        }
        // Parallel lanes can reach one target twice. Its stages still run one at a time.
        if let Some(previous) = jobs[job].nodes.last()
            && !after.contains(previous)
        {
            after.push(*previous);
        }
        jobs[job].nodes.push(index);
        plan_nodes.push(PlanNode { after, job: Some(job), constraints });
    }
    (plan_nodes, jobs)
}

/// Drops the jobs that are not wanted. Their nodes become meeting points, so the others keep their order.
pub fn retain(jobs: &mut Vec<JobOutline>, plan_nodes: &mut [PlanNode], is_wanted: impl Fn(&JobOutline) -> bool) {
    jobs.retain(is_wanted);
    for node in plan_nodes.iter_mut() {
        node.job = None;
    }
    for (index, job) in jobs.iter().enumerate() {
        for node in &job.nodes {
            plan_nodes[*node].job = Some(index);
        }
    }
}

fn target_id(key: TargetKey) -> TargetId {
    TargetId {
        service: key.service.to_owned(),
        environment: key.environment.to_owned(),
        infrastructure: key.infrastructure.to_owned(),
    }
}
