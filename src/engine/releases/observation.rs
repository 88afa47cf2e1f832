//! Chooses the `observe` script for a release, and makes the two ready to run together.

use std::sync::Arc;

use crate::base::snapshot::Commit;
use crate::engine::rollback::current_secrets;
use crate::engine::{Ledger, Origin, Release};
use crate::model::plan::{DeploymentSpec, VersionProbe};
use crate::model::running_version::ExpectedVersion;

/// Returns the script that says what a release's target runs. A release of declarative steps needs none.
pub fn version_probe(ledger: &Ledger, release: &Release) -> Option<VersionProbe> {
    let Release { target, spec, origin, .. } = release;
    if spec.is_restorable() {
        return None;
    }
    let scripts = &ledger.observe_scripts;
    let of_own_ref = scripts.of_other_ref(&origin.git_ref, target);
    let is_ref_trusted = is_of_trusted_ref(ledger, release);
    if is_ref_trusted && of_own_ref.is_some() {
        return of_own_ref;
    }
    // A release that no run made has passed no gate. Its variables and container could make any script run its code.
    if !is_ref_trusted && release.run == 0 {
        return None;
    }
    if let Some(probe) = scripts.of_first_branch(target, spec) {
        return Some(probe);
    }
    // A mistake at the tip must not let a rollback go unchecked.
    let was_removed = of_own_ref.is_none() && scripts.is_planned(&origin.git_ref, target, spec);
    if was_removed { None } else { release.own_version_probe() }
}

/// Tells whether a release's ref may use its target's secrets outside any run. A push to another ref than the first
/// branch must not, where a gate could stop its deployment.
pub fn is_of_trusted_ref(ledger: &Ledger, release: &Release) -> bool {
    ledger.observe_scripts.is_first_branch(&release.origin.git_ref) || !has_gate(ledger, &release.spec)
}

/// Tells whether a deployment would have to pass an approval or a policy, or wait for a broken rule.
pub fn has_gate(ledger: &Ledger, spec: &DeploymentSpec) -> bool {
    ledger.approvers(spec).is_some()
        || ledger.broken_rule_on(spec).is_some()
        || ledger.gate_rules.policies.root_file().is_some()
}

/// Returns a release with its secrets as they are now, for a script that looks at its target outside any run.
pub fn with_current_secrets(ledger: &Ledger, release: &Arc<Release>) -> Arc<Release> {
    current_secrets::apply_to(ledger, release, release)
}

impl Release {
    /// Returns the `observe` script of the commit that it was deployed from.
    pub fn own_version_probe(&self) -> Option<VersionProbe> {
        Some(VersionProbe { script: self.spec.observe.clone()?, tree: self.origin.commit.tree })
    }

    /// Returns what an `observe` script prints for a target that runs it.
    pub fn expected_version(&self) -> ExpectedVersion {
        ExpectedVersion::of(&self.artifacts, &self.origin.commit.id)
    }

    /// Returns a copy whose only step is the probe's script, and whose files are the probe's.
    pub fn observed_by(&self, probe: &VersionProbe) -> Self {
        let spec = probe.script.spec_for(&self.spec, self.expected_version());
        let commit = Commit { tree: probe.tree, ..Commit::clone(&self.origin.commit) };
        let origin = Origin { commit: Arc::new(commit), ..Origin::clone(&self.origin) };
        Self { spec: spec.into(), origin: origin.into(), stages_run: Vec::new(), ..self.clone() }
    }
}
