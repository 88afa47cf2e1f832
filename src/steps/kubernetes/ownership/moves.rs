//! Tells whether an object that a target no longer has is on its way to another target.

use std::fmt;

use super::commits::CommitManifests;
use crate::model::catalog::TargetId;
use crate::model::manifest::Key;
use crate::model::plan::{DeploymentSpec, Fingerprint, Revision};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::kind::KubernetesSpec;
use crate::steps::kubernetes::render::KubernetesPreview;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::record::Record;
use crate::system::progress::Fallible;

/// Another target that is about to take an object.
pub enum Move {
    To(TargetId),
    /// The target has a change that it has yet to deploy, and cannot be rendered.
    PerhapsTo(TargetId),
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::To(target) => write!(f, "it has moved to {target}"),
            Self::PerhapsTo(target) => write!(f, "it may have moved to {target}, which cannot be rendered"),
        }
    }
}

/// Finds another target of the environment that has come to render an object since this one was last deployed.
pub fn find(step: &StepContext, inventory: &Inventory, key: &Key) -> Fallible<Option<Move>> {
    let now = step.claims().commit(step.host(), step.snapshot())?;
    let before =
        inventory.settled_snapshot().map(|snapshot| step.claims().commit(step.host(), snapshot)).transpose()?;
    let earlier_versions = before.as_ref().map(|commit| versions(commit.revision())).unwrap_or_default();

    let mut possible = None;
    for version in versions(now.revision()) {
        let target = version.target;
        let is_neighbour = target != step.target() && target.environment == step.target().environment;
        if !is_neighbour || earlier_versions.iter().any(|earlier| version.is_same_as(earlier)) {
            continue;
        }
        match now.renders(step, target, key) {
            Some(true) => return Ok(Some(Move::To(target.clone()))),
            Some(false) => {}
            // A healthy target may come here too: a preview has no secrets, so it cannot fetch a private chart.
            None => {
                if !version.has_manifests_of_any(&earlier_versions) && !is_deployed(step, &now, &version) {
                    possible = Some(Move::PerhapsTo(target.clone()));
                }
            }
        }
    }
    if possible.is_some() && had_left_already(step, inventory, key) {
        return Ok(None);
    }
    Ok(possible)
}

/// Tells whether the last good release was without the object too. It has not left along with any change since.
fn had_left_already(step: &StepContext, inventory: &Inventory, key: &Key) -> bool {
    let Some(settled) = inventory.settled_release() else { return false };
    matches!(Record::load(step.host(), settled), Ok(Some(record)) if !record.has(key))
}

/// Tells whether a version's manifests are known to have been deployed, and so to have taken all that they want.
fn is_deployed(step: &StepContext, now: &CommitManifests, version: &Version) -> bool {
    let Some(spec) = version.spec else { return false };
    let Ok(theirs) = Inventory::load(step.host().folder, version.target) else { return false };
    let Some((release, snapshot)) = theirs.settled_release().zip(theirs.settled_snapshot()) else { return false };
    let Ok(deployed) = step.claims().commit(step.host(), snapshot) else { return false };
    if !version.has_manifests_of_any(&versions(deployed.revision())) {
        return false;
    }
    // The release may have come from another of the target's pipelines, or have skipped a step.
    let preview = now.preview(step);
    spec.applying_kubernetes_steps().all(|found| {
        let source = preview.with_renderer_of(spec, Some(found), |renderer| Ok(renderer.applier().source));
        let Ok(source) = source else { return false };
        theirs.items().iter().any(|item| item.last >= release && item.applier.source == source)
    })
}

/// What one pipeline would deploy to a target.
struct Version<'a> {
    target: &'a TargetId,
    /// `None` if the job is broken.
    spec: Option<&'a DeploymentSpec>,
}

impl Version<'_> {
    fn subject(&self) -> Option<Fingerprint> {
        self.spec?.subject
    }

    fn is_same_as(&self, other: &Version) -> bool {
        self.target == other.target && self.subject() == other.subject()
    }

    /// Tells whether one of `others` is this version, or differs from it only in something like an image's tag.
    fn has_manifests_of_any(&self, others: &[Version]) -> bool {
        let Some(spec) = self.spec else { return false };
        let mut of_target = others.iter().filter(|other| other.target == self.target).filter_map(|other| other.spec);
        of_target.any(|other| spec.subject == other.subject || differs_only_in_artifacts(spec, other))
    }
}

fn differs_only_in_artifacts(a: &DeploymentSpec, b: &DeploymentSpec) -> bool {
    // An artifact's tag may be what chooses the chart.
    let charts = a.layer.manifests.iter().filter_map(|manifest| manifest.chart.as_ref());
    let mut chart_fields = charts.flat_map(|chart| chart.url.iter().chain(&chart.version).chain([&chart.name]));
    chart_fields.all(|field| field.as_literal().is_some())
        && a.layer == b.layer
        && a.files == b.files
        && a.script_files == b.script_files
        && a.stages == b.stages
        && a.infrastructure == b.infrastructure
        && a.presets == b.presets
        && a.shared == b.shared
}

fn versions(revision: &Revision) -> Vec<Version<'_>> {
    let mut versions = Vec::new();
    for job in revision.healthy_plans().flat_map(|plan| &plan.jobs) {
        let Some(target) = &job.target else { continue };
        let spec = job.content.as_ref().ok().map(|content| &*content.spec);
        if spec.is_none_or(|spec| spec.subject.is_some()) {
            versions.push(Version { target, spec });
        }
    }
    versions
}
