//! Keeps a stage with `if: always()` or `if: failure()` from deploying what has just failed before it.

use std::collections::BTreeSet;

use crate::base::expr::{Condition, Template};
use crate::engine::releases::contents::Fields;
use crate::engine::{Contents, Job, Ledger, NodeKind, Run};
use crate::model::entities::Stage;
use crate::model::plan::DeploymentSpec;

/// Tells whether a stage that follows a failure on its own target would put the failed version back there.
///
/// Nothing marks a script as a deployment. One is taken for that if it runs after a success too, and uses the version or
/// a variable that differs from the `live` release's.
pub(in crate::engine) fn would_deploy_again(
    spec: &DeploymentSpec,
    stage: &Stage,
    live: Option<&DeploymentSpec>,
) -> bool {
    if !stage.deploys() || !stage.common.condition.as_ref().is_some_and(Condition::may_follow_success) {
        return false;
    }
    let has_changed = |name: &String| {
        let value = |spec: &DeploymentSpec| spec.layer.variables.get(name).map(|value| value.source().to_owned());
        live.is_some_and(|live| value(live) != value(spec))
    };
    let reads_what_failed = |text: &Template| {
        text.references().any(|reference| match reference.path.as_slice() {
            [root, name, ..] if root == "inputs" => spec.version_inputs.values().any(|names| names.contains(name)),
            path => {
                path.iter().any(|part| ["artifact", "artifacts", "sidecars"].contains(&&**part) || has_changed(part))
            }
        })
    };
    for step in stage.all_steps().filter(|step| step.may_change_things()) {
        let script = step.script().unwrap_or_default();
        // A script file may use any variable.
        let may_use = |name: &String| script.contains(name) || script.contains("./") || script.contains(".sh");
        let mut variables = spec.variables(stage, step).into_iter().filter(|(name, _)| may_use(name));
        if step.templates().into_iter().any(reads_what_failed)
            || variables.any(|(name, value)| has_changed(name) || reads_what_failed(value))
        {
            return true;
        }
    }
    false
}

impl Run {
    /// Tells whether the job at `index` would deploy something that has not passed an earlier stage of this run.
    pub(in crate::engine) fn would_deploy_what_failed(&self, index: usize, ledger: &Ledger) -> bool {
        let job = &self.jobs[index];
        if !job.work.spec.deploys() {
            return false;
        }
        let versions = self.versions_of(job, ledger);
        self.jobs_before(job).into_iter().filter(|earlier| !earlier.has_passed()).any(|earlier| {
            if earlier.work.target.is_none() {
                return earlier.was_refused || self.gate_tests(earlier, job.service());
            }
            // A version from an earlier stage's output is not known yet, and may well be the same.
            let failed = self.versions_of(earlier, ledger);
            earlier.service() == job.service() && (failed == versions || versions.is_empty() || failed.is_empty())
        })
    }

    /// A gate tests the services that were deployed before it. If there are none, it tests the whole commit.
    fn gate_tests(&self, gate: &Job, service: Option<&str>) -> bool {
        let mut tested = BTreeSet::new();
        self.ancestors(gate.work.nodes[0], &mut BTreeSet::new(), |node| {
            match &self.nodes[node].kind {
                NodeKind::Stage { job, .. } => tested.extend(self.jobs[*job].service()),
                NodeKind::Proved { target, .. } | NodeKind::Awaited { target, .. } => {
                    tested.insert(target.service.as_str());
                }
                NodeKind::Join => {}
            }
            true
        });
        tested.is_empty() || service.is_some_and(|service| tested.contains(service))
    }

    fn jobs_before(&self, job: &Job) -> Vec<&Job> {
        let mut jobs = Vec::new();
        self.ancestors(job.work.nodes[0], &mut BTreeSet::new(), |node| {
            if let NodeKind::Stage { job, .. } = self.nodes[node].kind {
                jobs.push(&self.jobs[job]);
            }
            true
        });
        jobs
    }

    fn versions_of(&self, job: &Job, ledger: &Ledger) -> Fields {
        let live = job.work.target.as_ref().and_then(|target| ledger.good(target));
        let inputs = job.expected_inputs(&self.origin, live);
        Contents::expected(&job.work.spec, &self.origin, &inputs, &job.outputs).versions
    }
}
