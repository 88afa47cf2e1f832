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
    /// Why there is no diff.
    pub problem: Option<String>,
    /// Whether the problem is the manifests' fault, and not this machine's.
    #[serde(skip)]
    pub is_broken: bool,
}

impl ManifestChanges {
    /// `sides` labels the old and the new side of the diff.
    pub fn new(target: &TargetId, differences: Fallible<Vec<Difference>>, sides: [&str; 2]) -> Self {
        match differences {
            Ok(differences) => Self {
                target: target.clone(),
                diff: differences.iter().map(|difference| difference.unified(sides)).collect(),
                problem: None,
                is_broken: false,
            },
            Err(fault) => Self {
                target: target.clone(),
                diff: String::new(),
                problem: Some(fault.to_string()),
                is_broken: !matches!(fault, Fault::Lacking(_)),
            },
        }
    }

    /// Compares two revisions, for every target whose manifests belay itself renders, whatever triggers it.
    pub fn between(from: &Preview, to: &Preview) -> Vec<Self> {
        let earlier_specs = from.specs();
        let mut found = Vec::new();
        for (target, spec) in to.specs() {
            let earlier_spec = earlier_specs.get(target);
            let is_unchanged = earlier_spec.is_some_and(|earlier| earlier.subject == spec.subject);
            if spec.main_step().is_none() || is_unchanged {
                continue;
            }
            // Manifests that were broken before have nothing to compare with.
            let before = earlier_spec.and_then(|earlier| from.render(earlier).ok()).unwrap_or_default();
            let differences = to.render(spec).map(|after| Difference::between(&before, &after));
            let changes = Self::new(target, differences, ["before", "after"]);
            if !changes.diff.is_empty() || changes.problem.is_some() {
                found.push(changes);
            }
        }
        found
    }
}
