//! Keeps a stage with `if: always()` or `if: failure()` from deploying what has just failed before it.

use std::collections::BTreeSet;

use crate::engine::releases::contents::Fields;
use crate::engine::{Contents, Job, Ledger, NodeKind, Origin, Outcome, Phase, Run};

/// Tells whether the node `cause` has stopped for a fault, rather than because its work is no longer wanted.
pub fn is_failure(run: &Run, cause: usize) -> bool {
    let NodeKind::Stage { job, .. } = run.nodes[cause].kind else { return false };
    let job = &run.jobs[job];
    if job.is_aborted || job.is_superseded() {
        return false;
    }
    if job.outcome().is_none_or(Outcome::is_fault) {
        return true;
    }
    // It may have been stopped or blocked because of another job's fault.
    let has_fault = |job: &Job| job.phase() == Phase::Undoing || job.outcome().is_some_and(Outcome::is_fault);
    run.progress.cancelled_by.is_none() && run.jobs.iter().any(has_fault)
}

/// Tells whether the job at `index` would deploy something that has not passed an earlier stage of its run.
///
/// That is so if a deployment of the same service with the same versions has not passed, if a gate that tests the
/// service has not, or if a gate's approval was refused. A deployment of another service that failed does not count.
pub fn would_deploy_what_failed(run: &Run, index: usize, ledger: &Ledger) -> bool {
    let job = &run.jobs[index];
    if !job.work.spec.deploys() {
        return false;
    }
    let versions = expected_versions(job, &run.origin, ledger);
    run.jobs_before(job).filter(|earlier| !earlier.has_passed()).any(|earlier| {
        if earlier.work.target.is_none() {
            return earlier.was_refused || gate_tests(run, earlier, job.service());
        }
        // A version from an earlier stage's output is not known yet, and may well be the same.
        let failed = expected_versions(earlier, &run.origin, ledger);
        earlier.service() == job.service() && (failed == versions || versions.is_empty() || failed.is_empty())
    })
}

/// Tells whether a gate's result says anything about `service`.
///
/// A gate tests the services that were deployed before it. If there are none, it tests the whole commit, and so every
/// service.
fn gate_tests(run: &Run, gate: &Job, service: Option<&str>) -> bool {
    let mut tested = BTreeSet::new();
    for kind in run.nodes_before(gate.work.nodes[0]) {
        match kind {
            NodeKind::Stage { job, .. } => tested.extend(run.jobs[*job].service()),
            NodeKind::Proved { target, .. } | NodeKind::Awaited { target, .. } => {
                tested.insert(target.service.as_str());
            }
            NodeKind::Join => {}
        }
    }
    tested.is_empty() || service.is_some_and(|service| tested.contains(service))
}

/// Returns the artifact versions that a job deploys, or would if it began now. Those not known yet are left out.
fn expected_versions(job: &Job, origin: &Origin, ledger: &Ledger) -> Fields {
    let inputs = job.expected_inputs(origin, ledger.live_release_for(job));
    Contents::expected(&job.work.spec, origin, &inputs, &job.outputs).versions
}
