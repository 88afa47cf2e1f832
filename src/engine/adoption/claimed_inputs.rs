//! Holds the inputs of a summary that belay cannot verify to the versions that it names.
//!
//! Only those versions have been compared with the workloads. Yet it is the inputs that a later run keeps.

use std::collections::BTreeMap;

use crate::engine::{Candidate, Pins};
use crate::model::plan::{InputValues, Promoted};

/// A claim whose inputs and pins agree with its versions, as far as belay could make them.
pub struct CorrectedClaim {
    pub candidate: Candidate,
    pub pins: Pins,
    /// An artifact whose version the inputs still do not give.
    pub unexplained_artifact: Option<String>,
}

impl CorrectedClaim {
    /// `candidate` has the claim's inputs, and no promoted versions. `pins` and `versions` are the claim's.
    pub fn of(candidate: Candidate, mut pins: Pins, versions: &BTreeMap<String, Promoted>) -> Self {
        let spec = candidate.release.spec.clone();
        let mut only_pinned = InputValues::new();
        for (artifact, pin) in &mut pins {
            let Some(names) = spec.version_inputs.get(artifact) else { continue };
            pin.inputs.retain(|name, _| names.contains(name));
            only_pinned.extend(pin.inputs.clone());
        }
        only_pinned.retain(|name, _| !candidate.release.inputs.contains_key(name));
        let mut candidate = candidate.with_inputs(only_pinned);

        for (artifact, version) in versions {
            if contradicts(&candidate, artifact, version)
                && let Some(corrected) = with_corrected_input(&candidate, artifact, version)
            {
                candidate = corrected;
            }
        }
        for pin in pins.values_mut() {
            for (name, value) in &mut pin.inputs {
                if let Some(actual) = candidate.release.inputs.get(name) {
                    value.clone_from(actual);
                }
            }
            pin.values.extend(pin.inputs.clone());
        }
        // This looks at all of them again, because two artifacts may share an input.
        let unexplained = versions.iter().find(|(artifact, version)| contradicts(&candidate, artifact, version));
        let unexplained_artifact = unexplained.map(|(artifact, _)| artifact.clone());
        Self { candidate, pins, unexplained_artifact }
    }
}

/// Lists the inputs that a candidate has a value for, and that an artifact's version depends on.
fn given_inputs<'a>(candidate: &'a Candidate, artifact: &str) -> impl Iterator<Item = &'a String> + use<'a> {
    let names = candidate.release.spec.version_inputs.get(artifact).into_iter().flatten();
    names.filter(|name| candidate.release.inputs.contains_key(*name))
}

/// Tells whether a candidate's inputs give an artifact another version.
fn contradicts(candidate: &Candidate, artifact: &str, version: &Promoted) -> bool {
    if candidate.lacks_artifacts() || given_inputs(candidate, artifact).next().is_none() {
        return false;
    }
    let Some(own) = candidate.release.versions().remove(artifact) else { return false };
    own.tag != version.tag || (!own.digest.is_empty() && own.digest != version.digest)
}

/// Returns the candidate with another value for one input, if that gives the artifact its version.
fn with_corrected_input(candidate: &Candidate, artifact: &str, version: &Promoted) -> Option<Candidate> {
    for name in given_inputs(candidate, artifact) {
        let Some(value) = candidate.value_for_version(artifact, name, version.tag_or_digest()) else { continue };
        let corrected = candidate.clone().with_inputs(InputValues::from([(name.clone(), value)]));
        if !corrected.lacks_artifacts() && !contradicts(&corrected, artifact, version) {
            return Some(corrected);
        }
    }
    None
}
