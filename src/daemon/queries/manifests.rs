//! How a target's manifests differ from earlier ones, or from its cluster.

use serde::Serialize;

use super::LivePins;
use crate::model::catalog::TargetId;
use crate::runner::Preview;
use crate::system::progress::{Fallible, Fault};

#[derive(Serialize)]
pub struct ManifestChanges {
    #[serde(flatten)]
    pub target: TargetId,
    /// A unified diff, without secrets.
    pub diff: String,
    /// Why there is no diff.
    pub problem: Option<String>,
    /// Why a deployment may differ from the diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    /// Whether the problem is the manifests' fault, and not this machine's.
    #[serde(skip)]
    pub is_broken: bool,
}

impl ManifestChanges {
    pub fn new(target: &TargetId, diff: Fallible<String>, caveat: Option<String>) -> Self {
        match diff {
            Ok(diff) => Self { target: target.clone(), diff, problem: None, caveat, is_broken: false },
            Err(fault) => Self {
                target: target.clone(),
                diff: String::new(),
                problem: Some(fault.to_string()),
                caveat,
                is_broken: !matches!(fault, Fault::Lacking(_)),
            },
        }
    }

    /// Compares two revisions, for every target whose manifests belay itself renders, whatever triggers it.
    pub fn between(from: &Preview, to: &Preview, live_pins: &LivePins) -> Vec<Self> {
        let earlier_specs = from.specs();
        let mut found = Vec::new();
        for (target, spec) in to.specs() {
            let earlier_spec = earlier_specs.get(target);
            let is_unchanged = earlier_spec.is_some_and(|earlier| earlier.subject == spec.subject);
            if spec.main_step().is_none() || is_unchanged {
                continue;
            }
            let before = earlier_spec.map(|spec| live_pins.preview(from, target, spec));
            let after = live_pins.preview(to, target, spec);
            let diff = after.diff_from(before.as_ref());
            // A new target has no live release whose pins could be missed.
            let caveat = if before.is_some() { live_pins.caveat_about_pins(&after) } else { None };
            let changes = Self::new(target, diff, caveat);
            if !changes.diff.is_empty() || changes.problem.is_some() || changes.caveat.is_some() {
                found.push(changes);
            }
        }
        found
    }
}
