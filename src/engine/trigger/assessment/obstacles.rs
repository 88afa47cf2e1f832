//! Finds the jobs that keep later jobs from running.

use super::TargetStatus;
use crate::model::plan::{Plan, PlanNode};

/// For each node of a plan, the job that keeps it from passing, if one does.
#[derive(Default)]
pub(super) struct Obstacles(Vec<Option<usize>>);

impl Obstacles {
    /// Finds the obstacles, and marks as blocked the owed jobs that have one before any of their stages.
    pub fn block_owed_jobs(plan: &Plan, statuses: &mut [TargetStatus]) -> Self {
        let mut obstacles = Self::default();
        // By the time that a job is blocked, its earlier stages may have been taken as passable. So repeat.
        while obstacles.block_once(plan, statuses) {}
        obstacles
    }

    pub fn of_node(&self, node: usize) -> Option<usize> {
        self.0[node]
    }

    /// Lists the obstacles of the nodes that `node` directly waits for.
    pub fn before(&self, node: &PlanNode) -> impl Iterator<Item = usize> {
        node.after.iter().filter_map(|earlier| self.of_node(*earlier))
    }

    /// Goes through the graph once. Returns whether that blocked any job.
    fn block_once(&mut self, plan: &Plan, statuses: &mut [TargetStatus]) -> bool {
        let mut has_blocked = false;
        self.0.clear();
        for node in &plan.nodes {
            // A job that is held or broken explains more than one that is merely under way.
            let earlier_obstacle = self.before(node).min_by_key(|job| matches!(statuses[*job], TargetStatus::InRun(_)));
            if let Some(obstacle) = earlier_obstacle
                && let Some(job) = node.job
                && statuses[job] == TargetStatus::Owed
            {
                statuses[job] = TargetStatus::Blocked(obstacle);
                has_blocked = true;
            }
            let own_obstacle = node.job.and_then(|job| obstacle_of_job(job, &statuses[job]));
            self.0.push(earlier_obstacle.or(own_obstacle));
        }
        has_blocked
    }
}

/// Returns the job to blame if `job` will not pass in the run that is being proposed: itself, or the job that blocks
/// it.
fn obstacle_of_job(job: usize, status: &TargetStatus) -> Option<usize> {
    match status {
        TargetStatus::Owed | TargetStatus::Done | TargetStatus::Gate | TargetStatus::Unchosen => None,
        TargetStatus::Blocked(obstacle) => Some(*obstacle),
        _ => Some(job),
    }
}
