//! What a deployment means, as a flat list of fields, and the fingerprint of that.
//!
//! Fields that are absent, empty or false are left out. A key that a later belay adds therefore
//! changes no fingerprint until someone uses it. The keys, and the rules for them, are in `model::format`.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::DeploymentSpec;
use super::files::job_files::JobFiles;
use crate::base::expr::{Value, text_of};
use crate::base::snapshot::{ObjectId, ParseIdError};
use crate::model::entities::{Action, Stage, Step};

const VERSION: &str = "v1:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(ObjectId);

impl Fingerprint {
    pub(super) fn of(spec: &DeploymentSpec, files: &JobFiles) -> Self {
        let fields = fields(spec).into_iter().flat_map(|(key, value)| [key, value]);
        let digests = [files.named.digest, files.watched.digest, files.loose.digest].map(|digest| digest.to_string());
        Self::combine(fields.chain(digests))
    }

    /// Hashes a list of texts. Each is preceded by its length, so `["ab", "c"]` differs from `["a", "bc"]`.
    pub fn combine(parts: impl IntoIterator<Item = String>) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Self(ObjectId::from_bytes(&hash.finalize()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION}{}", self.0)
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ParseFingerprintError {
    #[error("`{text}` is a fingerprint of an unknown version")]
    UnknownVersion { text: String },
    #[error(transparent)]
    InvalidHash(#[from] ParseIdError),
}

impl TryFrom<String> for Fingerprint {
    type Error = ParseFingerprintError;

    fn try_from(text: String) -> Result<Self, ParseFingerprintError> {
        let Some(hex) = text.strip_prefix(VERSION) else { return Err(ParseFingerprintError::UnknownVersion { text }) };
        Ok(Self(ObjectId::try_from(hex.to_owned())?))
    }
}

/// Values by path, such as `stages[1].steps[2].timeout`.
pub type Fields = BTreeMap<String, String>;

/// Lists all of a spec that counts towards its fingerprint, apart from files.
pub(super) fn fields(spec: &DeploymentSpec) -> Fields {
    let mut fields = Fields::new();
    flatten("", &spec.service, &mut fields);
    flatten("", &spec.layer, &mut fields);
    flatten("environment", &spec.environment, &mut fields);
    flatten("infrastructure", &spec.infrastructure, &mut fields);
    flatten("pipeline", &spec.pipeline, &mut fields);
    flatten("secrets", &spec.secrets, &mut fields);
    flatten("given", &spec.presets, &mut fields);
    flatten("variable", &spec.shared, &mut fields);
    flatten("repositories", &spec.repositories, &mut fields);
    flatten("hashFiles", &spec.file_hashes, &mut fields);
    // A value that the pipeline leaves open counts only for the jobs that read it.
    for (name, input) in &spec.pipeline.common.inputs {
        if input.hole && !spec.read_inputs.contains(name) {
            let prefix = format!("pipeline.inputs.{name}.");
            fields.retain(|path, _| !path.starts_with(&prefix));
        }
    }
    flatten("stages", &stages_that_count(spec), &mut fields);
    fields
}

fn stages_that_count(spec: &DeploymentSpec) -> Vec<Stage> {
    let mut stages = Vec::new();
    for stage in &spec.stages {
        // Approvals and policies govern a deployment, and are no part of what it is. A gate consists of nothing else.
        let steps = if spec.service.is_none() { stage.steps.clone() } else { without_checks(&stage.steps) };
        if !steps.is_empty() {
            stages.push(Stage { id: id_without_iteration(stage).to_owned(), steps, ..Stage::clone(stage) });
        }
    }
    stages
}

/// Returns `deploy` for the iteration `deploy_2`, whose number changes when another iteration is added before it.
fn id_without_iteration(stage: &Stage) -> &str {
    match stage.id.rsplit_once('_') {
        Some((base, _)) if stage.within.iter().any(|group| group == base) => base,
        _ => &stage.id,
    }
}

fn without_checks(steps: &[Step]) -> Vec<Step> {
    let mut kept: Vec<Step> = steps.iter().filter(|step| !step.action.is_check()).cloned().collect();
    for step in &mut kept {
        if let Action::Group(group) = &mut step.action {
            group.steps = without_checks(&group.steps);
        }
    }
    kept
}

/// Adds a field under `path` for each scalar in the serialized `value`.
pub(super) fn flatten(path: &str, value: &impl Serialize, fields: &mut Fields) {
    add_value(path, &serde_json::to_value(value).unwrap_or_default(), fields);
}

fn add_value(path: &str, value: &Value, fields: &mut Fields) {
    match value {
        Value::Null | Value::Bool(false) => {}
        // A step that waits for nothing is not one that waits for the step before it.
        Value::Array(items) if items.is_empty() && path.ends_with("].after") => {
            fields.insert(path.to_owned(), "[]".to_owned());
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                add_value(&format!("{path}[{}]", index + 1), item, fields);
            }
        }
        Value::Object(entries) => add_object(path, entries, fields),
        scalar => {
            fields.insert(path.to_owned(), text_of(scalar));
        }
    }
}

fn add_object(path: &str, entries: &serde_json::Map<String, Value>, fields: &mut Fields) {
    for (key, value) in entries {
        if value.is_null() || is_incidental(path, key, value) {
            continue;
        }
        let path = if path.is_empty() { key.clone() } else { [path, ".", key].concat() };
        // An input's default is the user's data, in which `false` and `[]` do count.
        let is_input_default = key == "default" && entries.contains_key("required");
        if is_input_default && matches!(value, Value::Bool(_) | Value::Array(_) | Value::Object(_)) {
            fields.insert(path, value.to_string());
        } else {
            add_value(&path, value, fields);
        }
    }
}

/// Where something was written does not count, nor does an id that only says its position.
fn is_incidental(path: &str, key: &str, value: &Value) -> bool {
    match key {
        "@" | "@within" | "@concurrency" | "@renamed_from" | "@untyped" => true,
        "id" | "name" => path.ends_with(']') && value.as_str().is_some_and(is_positional_id),
        _ => false,
    }
}

/// Tells whether an id is like `stage-1` or `step-2`, as belay gives to what has none.
fn is_positional_id(id: &str) -> bool {
    let number = id.strip_prefix("stage-").or(id.strip_prefix("step-"));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}
