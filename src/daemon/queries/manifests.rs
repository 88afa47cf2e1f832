//! How a target's manifests differ from earlier ones, or from its cluster.

use serde::Serialize;

use crate::model::catalog::TargetId;
use crate::model::manifest::diff::Difference;
use crate::steps::kubernetes::render::Preview;
use crate::system::progress::{Fallible, Fault};

#[derive(Serialize)]
pub struct ManifestChanges {
    #[serde(flatten)]
    pub target: TargetId,
    /// A unified diff, without secrets.
    pub diff: String,
    /// Why there is none.
    pub problem: Option<String>,
    /// Whether that is the manifests' fault, and not this machine's.
    #[serde(skip)]
    pub is_broken: bool,
}

impl ManifestChanges {
    pub fn new(target: &TargetId, differences: Fallible<Vec<Difference>>, sides: [&str; 2]) -> Self {
        let diff = differences.iter().flatten().map(|difference| difference.unified(sides)).collect();
        let is_broken = differences.as_ref().is_err_and(|fault| !matches!(fault, Fault::Lacking(_)));
        Self { target: target.clone(), diff, is_broken, problem: differences.err().map(|fault| fault.to_string()) }
    }

    /// Covers the targets that belay itself renders, whatever triggers them.
    pub fn between(from: &Preview, to: &Preview) -> Vec<Self> {
        let earlier = from.specs();
        let changed = to.specs().into_iter().filter(|(target, spec)| {
            spec.main_step().is_some() && earlier.get(target).is_none_or(|earlier| earlier.subject != spec.subject)
        });
        let compared = changed.map(|(target, spec)| {
            // Manifests that were broken before have nothing to compare with.
            let before = earlier.get(target).and_then(|spec| from.render(spec).ok()).unwrap_or_default();
            Self::new(target, to.render(spec).map(|after| Difference::between(&before, &after)), ["before", "after"])
        });
        compared.filter(|changes| !changes.diff.is_empty() || changes.problem.is_some()).collect()
    }
}
