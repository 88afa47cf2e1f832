//! What belay finds on a target when its own state may not know what is there.

use std::collections::BTreeMap;

use crate::base::expr::Value;
use crate::base::snapshot::{Commit, RefName};
use crate::base::time::Time;
use crate::engine::{Bar, Pins, Undone};
use crate::model::entities::InputType;
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, Promoted};

/// How a target compares with a candidate: the release that belay would take to be live there.
#[derive(Clone, Debug)]
pub enum Sighting {
    /// Nothing of the candidate is there.
    Nothing,
    /// belay has deployed there before, and has left a summary of what it made live.
    Summarised(Box<Summary>),
    /// It runs what the candidate would deploy.
    Matches,
    /// It runs something else. `version` is the primary artifact's, if that can be seen.
    Differs { version: Option<String>, detail: String },
    /// Its kind of deployment cannot be observed.
    Unobservable,
}

/// What a target itself keeps of its live release. It holds no secret.
///
/// Whoever can edit the target can edit this. Its commit must be found in the history of a watched ref before anything
/// is planned from it, and has no author or message here. Its versions are text from outside.
#[derive(Clone, Debug)]
pub struct Summary {
    pub pipeline: String,
    pub git_ref: RefName,
    pub commit: Commit,
    pub fingerprint: Fingerprint,
    pub inputs: InputValues,
    pub pins: Pins,
    /// The version of each artifact, and whatever else a promotion of it would carry.
    pub versions: BTreeMap<String, Promoted>,
    pub is_promotion: bool,
    /// When the release began. With its commit, this tells one release from another, whatever their numbers.
    pub started: Time,
    /// When it last became live, by succeeding or by a rollback to it.
    pub live_since: Time,
    /// What that rollback took back.
    pub undone: Option<Undone>,
    /// The target's bars on versions, which may be older than the release.
    pub bars: Vec<Bar>,
    /// Whether the target still runs it, with no later deployment half done, and all its inputs are known.
    pub is_current: bool,
    /// Whether the daemon's key shows that belay has written it for this very target. Otherwise it is only a claim.
    pub is_signed: bool,
}

impl Summary {
    /// Drops the inputs that nobody could have given a run of `spec`, and those that would choose a secret. A summary
    /// that had any is not current, unless a push gives that input its value anew.
    pub fn drop_inputs_refused_by(&mut self, spec: &DeploymentSpec) {
        let is_same_pipeline = self.pipeline == spec.pipeline.identity.id;
        let is_accepted = |name: &String, value: &Value| {
            spec.declared_inputs().filter(|(declared, _)| *declared == name).all(|(_, input)| {
                let is_valid = input.default.as_ref() == Some(value) || input.accept(value).is_ok();
                input.kind != InputType::Secret && (is_valid || !is_same_pipeline)
            })
        };
        let pinned = self.pins.values_mut().flat_map(|pin| [&mut pin.inputs, &mut pin.values]);
        for inputs in pinned.chain([&mut self.inputs]) {
            for (name, _) in inputs.extract_if(.., |name, value| !is_accepted(name, value)) {
                self.is_current &= spec.presets.contains_key(&name);
            }
        }
    }
}
