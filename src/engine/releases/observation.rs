//! Chooses the `observe` script for a release, and makes the two ready to run together.

use std::sync::Arc;

use crate::base::snapshot::Commit;
use crate::engine::rollback::current_secrets;
use crate::engine::{Ledger, Origin, Release};
use crate::model::plan::VersionProbe;
use crate::model::running_version::ExpectedVersion;

/// Returns the script that says what a release's target runs. A release of declarative steps needs none.
pub fn version_probe(ledger: &Ledger, release: &Release) -> Option<VersionProbe> {
    let Release { target, spec, origin, .. } = release;
    if spec.is_restorable() {
        return None;
    }
    let scripts = &ledger.observe_scripts;
    // A push to another ref must not run code with a target's secrets, where a deployment would wait for consent.
    if let Some(probe) = scripts.of_other_ref(&origin.git_ref, target)
        && ledger.approvers(spec).is_none()
        && ledger.broken_rule_on(spec).is_none()
    {
        return Some(probe);
    }
    if let Some(probe) = scripts.of_first_branch(target, spec) {
        return Some(probe);
    }
    // A mistake at the tip must not let a rollback go unchecked.
    let own = release.own_version_probe()?;
    if scripts.of_other_ref(&origin.git_ref, target).is_some() {
        // Its ref needs consent. A release that is adopted, which no run made, has not had that either.
        return (release.run > 0).then_some(own);
    }
    let was_removed = scripts.is_planned(&origin.git_ref, target, spec);
    if was_removed { None } else { Some(own) }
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
