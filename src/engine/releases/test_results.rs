//! Remembers which releases the gates after them have not passed, so that none of these is promoted.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::{Job, Ledger, NodeKind, Release, ReleaseId, Run};
use crate::model::catalog::TargetId;
use crate::model::entities::Stage;
use crate::model::plan::Plan;

/// Updates [`Release::failed_gates`] for each release that a gate of `run` tests. Call it when the run has ended.
pub fn note(ledger: &mut Ledger, run: &Run) {
    for (gate, target, id) in run.tests() {
        // A gate that only stood before later work, and never ran, says nothing either way.
        let was_needless = gate.started.is_none() && !gate.work.guards.is_empty();
        if was_needless || run.progress.revoked.contains(&id) {
            continue;
        }
        let Some(release) = find_tested_release(ledger, run, target, id) else { continue };
        let name = &gate.work.spec.stages[0].id;
        let mut failed_gates = release.failed_gates.clone();
        let has_changed = if gate.has_passed() { failed_gates.remove(name) } else { failed_gates.insert(name.clone()) };
        if has_changed {
            ledger.save(Release { failed_gates, ..Release::clone(release) });
        }
    }
}

/// Finds the latest copy of a release that has succeeded, or may yet.
fn find_tested_release<'a>(
    ledger: &'a Ledger,
    run: &'a Run,
    target: &TargetId,
    id: ReleaseId,
) -> Option<&'a Arc<Release>> {
    let of_jobs = run.jobs.iter().flat_map(|job| &job.release);
    let mut copies = ledger.changes.releases.get(&id).into_iter().chain(ledger.good(target)).chain(of_jobs);
    copies.find(|release| release.id == id && (release.succeeded || release.late_health.is_some()))
}

impl Run {
    /// Pairs each gate that runs scripts with the releases that come right before it.
    pub fn tests(&self) -> Vec<(&Job, &TargetId, ReleaseId)> {
        let mut tests = Vec::new();
        for gate in &self.jobs {
            if gate.work.target.is_some() || !gate.work.spec.stages.iter().any(|stage| is_test(stage)) {
                continue;
            }
            self.visit_ancestors(gate.work.nodes[0], &mut BTreeSet::new(), |node| {
                let (target, release) = match &self.nodes[node].kind {
                    NodeKind::Stage { job, .. } => (self.jobs[*job].work.target.as_ref(), self.jobs[*job].release_id()),
                    NodeKind::Proved { target, proof } => (Some(target), proof.release),
                    NodeKind::Join | NodeKind::Awaited { .. } => (None, None),
                };
                if let Some(target) = target
                    && let Some(release) = release
                {
                    tests.push((gate, target, release));
                }
                target.is_none()
            });
        }
        tests
    }
}

/// Finds a gate of a plan that tests what is deployed to a target: one that comes after it, with no target in between.
pub fn planned_test_of<'a>(plan: &'a Plan, target: &TargetId) -> Option<&'a Stage> {
    let mut follows_target: Vec<bool> = Vec::new();
    for node in &plan.nodes {
        let job = node.job.map(|index| &plan.jobs[index]);
        let follows = match job.and_then(|job| job.target.as_ref()) {
            Some(own) => own == target,
            None => node.after.iter().any(|earlier| follows_target[*earlier]),
        };
        follows_target.push(follows);
        if follows
            && let Some(gate) = job
            && gate.target.is_none()
            && let Ok(content) = &gate.content
            && let Some(test) = content.spec.stages.iter().find(|stage| is_test(stage))
        {
            return Some(test);
        }
    }
    None
}

/// Tells whether a stage can test a release: it does more than ask for approval or wait its turn, and is not meant to
/// follow a failure.
fn is_test(stage: &Stage) -> bool {
    !stage.may_follow_failure() && stage.steps.iter().any(|step| !step.action.is_check())
}
