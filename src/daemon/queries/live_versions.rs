//! Works out the artifact versions that a preview must use, where a promotion or an earlier run's input gives them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::live_pins::is_unchanged;
use crate::base::expr::{Value, text_of};
use crate::engine::{Ledger, Origin, Release, expected_inputs};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, InputValues, Outputs, Promoted, RunFacts};
use crate::runner::Preview;

/// What a deployment of a target would get besides its files.
pub(super) struct Versions {
    /// By artifact. These replace the versions in the target's own spec.
    pub promoted: BTreeMap<String, Promoted>,
    pub inputs: InputValues,
}

pub(super) struct VersionFinder<'a> {
    pub preview: &'a Preview<'a>,
    /// `None` if no daemon's state can be read.
    pub ledger: Option<&'a Ledger>,
}

impl<'a> VersionFinder<'a> {
    /// Returns the versions and inputs that the daemon would deploy a target with.
    ///
    /// A target that is promoted keeps its live versions while the commit leaves it as it is, and otherwise gets its
    /// source's. Any other target keeps a version that an input has given it.
    pub fn expected(&self, target: &'a TargetId, spec: &'a DeploymentSpec) -> Versions {
        if self.source_environment(target, spec).is_none() {
            return Versions { promoted: BTreeMap::new(), inputs: self.inputs_with_kept_versions(target, spec) };
        }
        let mut current = target;
        let mut current_spec = spec;
        // Environments may be promoted from each other in a circle.
        let mut seen = vec![target];
        loop {
            if let Some(live) = self.live(current)
                && is_unchanged(live, self.preview)
            {
                return carried_by(live);
            }
            match self.source_of(current, current_spec) {
                Some((source, source_spec)) if !seen.contains(&source) => {
                    seen.push(source);
                    current = source;
                    current_spec = source_spec;
                }
                _ => return self.next_release_of(current, current_spec),
            }
        }
    }

    /// Tells whether the target may have another artifact version than Git and the preview's inputs give it.
    pub fn depends_on_past_runs(&self, target: &TargetId, spec: &DeploymentSpec) -> bool {
        let has_artifacts = spec.service.as_ref().is_some_and(|service| !service.artifacts.is_empty());
        let is_promoted = self.source_environment(target, spec).is_some();
        let mut version_inputs = spec.version_inputs.values().flatten();
        (has_artifacts && is_promoted) || version_inputs.any(|name| !self.preview.inputs.contains_key(name))
    }

    fn live(&self, target: &TargetId) -> Option<&'a Arc<Release>> {
        self.ledger?.good(target)
    }

    /// Returns the environment that a target is promoted from, if it is promoted.
    ///
    /// It asks the spec's pipeline, and then the live release's, as a pipeline for hotfixes may deploy the same target
    /// directly.
    fn source_environment(&self, target: &TargetId, spec: &DeploymentSpec) -> Option<&'a str> {
        let source_in = |pipeline: &str| {
            let plan = self.preview.revision.healthy_plans().find(|plan| plan.id() == pipeline)?;
            Some(plan.job_for(target)?.promotion.as_ref()?.from.as_str())
        };
        source_in(&spec.pipeline.identity.id).or_else(|| source_in(&self.live(target)?.origin.pipeline))
    }

    /// Finds a target that this one is promoted from. Any of the source's infrastructures will do, as all of them must
    /// prove the same version.
    fn source_of(&self, target: &TargetId, spec: &DeploymentSpec) -> Option<(&'a TargetId, &'a DeploymentSpec)> {
        let environment = self.source_environment(target, spec)?;
        let mut specs = self.preview.all_specs().into_iter();
        specs
            .find(|(other, spec)| other.service == target.service && other.environment == environment && spec.deploys())
    }

    /// Returns the preview's inputs, together with the versions that an earlier run's inputs have left on the target.
    fn inputs_with_kept_versions(&self, target: &TargetId, spec: &DeploymentSpec) -> InputValues {
        let Some(live) = self.live(target) else { return self.preview.inputs.clone() };
        let origin = Origin {
            git_ref: self.preview.git_ref.clone(),
            commit: self.preview.revision.commit.clone(),
            inputs: self.preview.inputs.clone(),
            event: Value::Null,
            keeps_versions: true,
            ..Origin::clone(&live.origin)
        };
        expected_inputs(spec, &origin, Some(live))
    }

    /// Returns what a promotion would carry once the source has deployed the previewed commit.
    ///
    /// Where only a run can know a version, the live one stands for it.
    fn next_release_of(&self, source: &TargetId, spec: &DeploymentSpec) -> Versions {
        let mut inputs = self.inputs_with_kept_versions(source, spec);
        let facts = RunFacts::of_push(self.preview.git_ref, &self.preview.revision.commit, &inputs);
        let scope = spec.scope(&spec.stages[0], Some(facts), &Outputs::new());
        let mut promoted = self.live(source).map(|live| live.versions()).unwrap_or_default();
        for id in spec.service.iter().flat_map(|service| service.artifacts.keys()) {
            let field = |name: &str| match id.strip_prefix("sidecars.") {
                Some(sidecar) => scope.get(&["sidecars", sidecar, name]),
                None => scope.get(&["artifacts", id, name]),
            };
            if let Ok(tag) = field("tag")
                && let Ok(digest) = field("digest")
            {
                promoted.insert(id.clone(), Promoted { tag: text_of(&tag), digest: text_of(&digest) });
            }
        }
        for name in spec.version_inputs.values().flatten() {
            if let Ok(value) = scope.get(&["inputs", name]) {
                inputs.insert(name.clone(), value);
            }
        }
        Versions { promoted, inputs }
    }
}

/// Returns what a promotion of a release carries.
fn carried_by(release: &Release) -> Versions {
    let mut inputs = release.inputs.clone();
    for pin in release.pins.values() {
        inputs.extend(pin.values.clone());
    }
    Versions { promoted: release.versions(), inputs }
}
