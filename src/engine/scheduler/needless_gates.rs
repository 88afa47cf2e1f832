//! Skips the gates that have not begun, and have no deployment left after them.

use crate::engine::jobs::ending;
use crate::engine::jobs::failure::Failure;
use crate::engine::scheduler::pass::RunContext;
use crate::engine::{Job, NodeKind, Outcome, Phase};

/// Ends as skipped each gate that stands before deployments, once all of those have ended without it.
///
/// For example, nobody need approve production after newer work has superseded the deployment to production.
pub fn skip(context: &mut RunContext) {
    let has_failure = context.run.jobs.iter().any(is_failing);
    // After a failure, a gate with `if: failure()` or `if: always()` has a purpose of its own.
    let may_skip = |job: &Job| is_idle_gate(job) && !(has_failure && job.work.spec.stages[0].may_follow_failure());
    if !context.run.jobs.iter().any(may_skip) {
        return;
    }
    // A node is needed if an unfinished job with a target is at it or after it, so the graph is read backwards.
    let mut is_needed = vec![false; context.run.nodes.len()];
    for node in (0..is_needed.len()).rev() {
        if let NodeKind::Stage { job: index, .. } = context.run.nodes[node].kind {
            let job = &context.run.jobs[index];
            is_needed[node] |= job.work.target.is_some() && job.outcome().is_none();
            if !is_needed[node] && may_skip(job) {
                let reason = "nothing after it is left to deploy".to_owned();
                ending::fail(&mut context.job(index), Failure::ending_as(Outcome::Skipped, reason, None));
            }
        }
        if is_needed[node] {
            for earlier in &context.run.nodes[node].after {
                is_needed[*earlier] = true;
            }
        }
    }
}

/// Tells whether a job has failed, or is rolling back for any reason but newer work.
pub fn is_failing(job: &Job) -> bool {
    job.phase() == Phase::Undoing && !job.is_superseded() || job.outcome().is_some_and(Outcome::is_fault)
}

/// Tells whether a job is a gate with targets after it, which has not begun and is not running because of a failure.
pub fn is_idle_gate(job: &Job) -> bool {
    !job.work.guards.is_empty()
        && job.has_yet_to_begin()
        && job.stopping.is_none()
        && !job.stages.iter().any(|stage| stage.follows_failure)
}
