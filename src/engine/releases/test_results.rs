//! Remembers which releases the gates after them have not passed, so that none of these is promoted.

use std::collections::BTreeSet;

use crate::engine::{Job, Ledger, NodeKind, Release, ReleaseId, Run};
use crate::model::catalog::TargetId;

impl Run {
    /// Pairs each gate that runs scripts with the releases that come right before it.
    pub fn tests(&self) -> Vec<(&Job, &TargetId, ReleaseId)> {
        let runs_scripts = |job: &Job| {
            job.work
                .spec
                .stages
                .iter()
                .any(|stage| !stage.may_follow_failure() && stage.steps.iter().any(|step| !step.action.is_check()))
        };
        let mut tests = Vec::new();
        for gate in self.jobs.iter().filter(|job| job.work.target.is_none() && runs_scripts(job)) {
            self.ancestors(gate.work.nodes[0], &mut BTreeSet::new(), |node| {
                let (target, release) = match &self.nodes[node].kind {
                    NodeKind::Stage { job, .. } => {
                        let job = &self.jobs[*job];
                        (job.work.target.as_ref(), job.release.as_ref().map(|release| release.id))
                    }
                    NodeKind::Proved { target, proof } => (Some(target), proof.release),
                    NodeKind::Join | NodeKind::Awaited { .. } => (None, None),
                };
                tests.extend(target.zip(release).map(|(target, release)| (gate, target, release)));
                target.is_none()
            });
        }
        tests
    }
}

impl Ledger {
    /// Takes the verdicts of a run that has ended. A gate that only stood before later work, and
    /// never ran, says nothing either way.
    pub(in crate::engine) fn note_tests(&mut self, run: &Run) {
        for (gate, target, id) in run.tests() {
            if gate.started.is_none() && !gate.work.guards.is_empty() || run.progress.revoked.contains(&id) {
                continue;
            }
            let known = self.changes.releases.get(&id).into_iter().chain(self.good(target));
            let mut known = known.chain(run.jobs.iter().flat_map(|job| &job.release));
            let Some(release) =
                known.find(|release| release.id == id && (release.succeeded || release.late_health.is_some()))
            else {
                continue;
            };
            let (mut failed_gates, name) = (release.failed_gates.clone(), &gate.work.spec.stages[0].id);
            let changed = match gate.has_passed() {
                true => failed_gates.remove(name),
                false => failed_gates.insert(name.clone()),
            };
            if changed {
                self.save(Release { failed_gates, ..Release::clone(release) });
            }
        }
    }
}
