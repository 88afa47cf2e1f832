//! Which health checks judge a release, and which targets a broken one stops.
//!
//! A check says how to read a cluster, and is no part of what is deployed. So it is in no spec and no fingerprint, and
//! an edit redeploys nothing. It is read from the tips, so that a correction also holds for retries and rollbacks.

use std::collections::BTreeMap;

use crate::base::snapshot::{Files, Objects, RefName};
use crate::base::yaml;
use crate::model::catalog::{CatalogReader, Problem};
use crate::model::manifest::FileReferences;
use crate::model::manifest::health::HealthChecks;
use crate::model::plan::{DeploymentSpec, Revision};

/// The health checks that hold for the releases of each ref.
#[derive(Debug, Default)]
pub struct HealthChecksByRef {
    of_first_branch: HealthChecks,
    of_tips: BTreeMap<RefName, HealthChecks>,
}

impl HealthChecksByRef {
    pub fn read<'a>(
        first_branch: Option<&Revision>,
        tips: impl IntoIterator<Item = (&'a RefName, &'a Revision)>,
    ) -> Self {
        let of_first_branch = first_branch.map(|tip| tip.catalog.health_checks()).unwrap_or_default();
        let mut of_tips = BTreeMap::new();
        for (name, tip) in tips {
            of_tips.insert(name.clone(), tip.catalog.health_checks().or(&of_first_branch));
        }
        Self { of_first_branch, of_tips }
    }

    /// Returns the checks at the tip of a ref, and the first branch's for the kinds that have none there.
    pub fn get(&self, git_ref: &RefName) -> HealthChecks {
        self.of_tips.get(git_ref).unwrap_or(&self.of_first_branch).clone()
    }
}

/// Refuses a spec that a broken check might have judged, so that it is not deployed as if the check were absent.
///
/// `manifests` are the files that the spec's objects are made from.
pub fn check(
    spec: &DeploymentSpec,
    manifests: &Files,
    catalog: &CatalogReader,
    objects: &dyn Objects,
) -> Result<(), Problem> {
    let broken = catalog.broken_health_checks();
    if broken.is_empty() || !spec.is_restorable() {
        return Ok(());
    }
    // A chart or a kustomization may bring objects of any kind from elsewhere.
    let may_have_any_kind = spec.layer.manifests.iter().any(|manifest| manifest.chart.is_some())
        || manifests.keys().any(|path| FileReferences::may_link(path));
    for check in broken.iter() {
        if may_have_any_kind || check.kind.as_deref().is_none_or(|kind| mentions(manifests, kind, objects)) {
            return Err(check.problem.clone());
        }
    }
    Ok(())
}

fn mentions(manifests: &Files, kind: &str, objects: &dyn Objects) -> bool {
    for file in manifests.values() {
        let text = yaml::decode(&objects.read(file.id).unwrap_or_default()).text;
        if text.split(|c: char| !c.is_alphanumeric()).any(|word| word.eq_ignore_ascii_case(kind)) {
            return true;
        }
    }
    false
}
