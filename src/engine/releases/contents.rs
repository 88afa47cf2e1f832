//! What a deployment puts on its target, as flat fields that can be compared.

use std::collections::BTreeMap;

use crate::base::expr::{Value, text_of};
use crate::engine::{Origin, Release};
use crate::model::plan::{DeploymentSpec, InputValues, Outputs};

/// Values by their paths, such as `stages[0].steps[1].run`.
pub type Fields = BTreeMap<String, String>;

/// A deployment as flat fields, without its files.
pub struct Contents {
    /// Such as `artifacts.primary.tag`.
    pub versions: Fields,
    /// The target's definition, and the values that it was given for inputs.
    pub settings: Fields,
    /// What only a run finds out: the outputs that it reads from other targets' stages, and its pinned versions.
    pub outputs: Fields,
}

impl Contents {
    /// Flattens a deployment. The versions are taken out of the settings, so that a new version alone leaves those
    /// equal.
    fn new(spec: &DeploymentSpec, artifacts: &Value, inputs: &InputValues, outputs: &Outputs) -> Self {
        let mut settings = spec.definition();
        for (id, artifact) in each_artifact(spec, artifacts) {
            settings.remove(&format!("artifacts.{id}.tag"));
            settings.remove(&format!("artifacts.{id}.digest"));
            if let Some(image) = settings.get_mut(&format!("artifacts.{id}.image")) {
                *image = text_of(&artifact["imagePath"]);
            }
        }
        for (name, value) in inputs {
            // What a push trigger gives may differ with every commit, as its message does.
            let is_given = spec.read_inputs.contains(name) && !spec.presets.contains_key(name);
            let is_version = spec.version_inputs.values().any(|names| names.contains(name));
            if is_given && !is_version {
                settings.insert(format!("inputs.{name}"), text_of(value));
            }
        }
        let mut found = spec.outputs_read(outputs);
        found.extend(spec.pinned_version_fields(outputs).map(|(field, version)| (field, version.tag)));
        Self { versions: versions(spec, artifacts), settings, outputs: found }
    }

    /// Works out what a job would deploy. A version that cannot be known yet is left out.
    pub fn expected(spec: &DeploymentSpec, origin: &Origin, inputs: &InputValues, outputs: &Outputs) -> Self {
        let scope = spec.scope(&spec.stages[0], Some(origin.facts(0, inputs)), outputs);
        Self::new(spec, &scope.get(&["artifacts"]).unwrap_or_default(), inputs, outputs)
    }

    pub fn get(&self, field: &str) -> Option<&String> {
        self.versions.get(field).or(self.settings.get(field)).or(self.outputs.get(field))
    }

    /// Tells whether any item of a list has this value for a field such as `stages[1].steps[2].run`.
    pub fn has_in_list(&self, field: &str, value: &str) -> bool {
        let wanted = without_positions(field);
        self.settings.iter().any(|(other, theirs)| theirs == value && without_positions(other) == wanted)
    }

    /// Lists the settings in which two deployments differ.
    ///
    /// Two pipelines differ in all their steps, and in what those read, and that is no change to the target. So unless
    /// `is_same_pipeline`, the pipelines' own fields are left out, as is an input, secret or variable that only one
    /// reads.
    pub fn differing_settings<'a>(&'a self, other: &'a Self, is_same_pipeline: bool) -> Vec<&'a String> {
        let mut fields: Vec<&String> = differing(&self.settings, &other.settings).collect();
        if !is_same_pipeline {
            let is_read_by_one = |field: &String| {
                ["inputs.", "secrets.", "variable.", "hashFiles."].iter().any(|start| field.starts_with(start))
                    && self.settings.contains_key(field) != other.settings.contains_key(field)
            };
            fields.retain(|field| !is_of_pipeline(field) && !is_read_by_one(field));
        }
        fields
    }

    /// Lists the outputs that both have, with different values.
    ///
    /// One that only a single side has does not count, because belay 0.1 did not note which stages were other targets'.
    pub fn differing_outputs<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let differs = |name: &&String| other.outputs.get(*name).is_some_and(|theirs| *theirs != self.outputs[*name]);
        self.outputs.keys().filter(differs)
    }
}

/// Tells whether a field comes from the pipeline, rather than from the service or its place.
pub fn is_of_pipeline(field: &str) -> bool {
    ["pipeline.", "stages[", "given."].iter().any(|start| field.starts_with(start))
}

/// Tells whether a field belongs to an item of a list, as `stages[1].name` does.
pub fn is_in_list(field: &str) -> bool {
    field.contains('[')
}

fn without_positions(field: &str) -> Vec<&str> {
    field.split(['[', ']']).step_by(2).collect()
}

/// Lists the fields that only one side has, or that the two have different values for.
pub fn differing<'a>(own: &'a Fields, theirs: &'a Fields) -> impl Iterator<Item = &'a String> {
    let changed = own.keys().filter(|field| own.get(*field) != theirs.get(*field));
    changed.chain(theirs.keys().filter(|field| !own.contains_key(*field)))
}

/// Pairs each of a spec's artifacts with its value in `artifacts`, which is as expressions see them.
pub fn each_artifact<'a>(
    spec: &'a DeploymentSpec,
    artifacts: &'a Value,
) -> impl Iterator<Item = (&'a String, &'a Value)> {
    spec.service.iter().flat_map(|service| service.artifacts.keys()).map(|id| match id.strip_prefix("sidecars.") {
        Some(sidecar) => (id, &artifacts["sidecars"][sidecar]),
        None => (id, &artifacts[id]),
    })
}

/// Lists the fields that say which version of each artifact is deployed.
pub fn versions(spec: &DeploymentSpec, artifacts: &Value) -> Fields {
    let mut versions = Fields::new();
    for (id, artifact) in each_artifact(spec, artifacts) {
        let has = |part: &str| !text_of(&artifact[part]).is_empty();
        // With neither a tag nor a digest, the version may be written into the image's name.
        let parts = if has("tag") || has("digest") { &["tag", "digest"][..] } else { &["image"] };
        for part in parts.iter().filter(|part| has(part)) {
            versions.insert(format!("artifacts.{id}.{part}"), text_of(&artifact[part]));
        }
    }
    versions
}

impl Release {
    pub fn contents(&self) -> Contents {
        Contents::new(&self.spec, &self.artifacts, &self.inputs, &self.outputs)
    }
}
