//! What a deployment means, as a flat list of fields, and the fingerprint of that.
//!
//! Fields that are absent, empty or false are left out. A key that a later belay adds therefore
//! changes no fingerprint until someone uses it. Renaming a field does, and a test forbids it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::DeploymentSpec;
use super::files::job_files::Footprint;
use crate::base::expr::{Value, text_of};
use crate::base::snapshot::ObjectId;
use crate::model::entities::{Action, Stage, Step};
use schemars::JsonSchema;

const VERSION: &str = "v1:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(ObjectId);

impl Fingerprint {
    pub(super) fn of(spec: &DeploymentSpec, footprint: &Footprint) -> Self {
        let fields = fields(spec).into_iter().flat_map(|(key, value)| [key, value]);
        let files = [&footprint.named, &footprint.watched, &footprint.loose].map(|set| set.digest.to_string());
        Self::combine(fields.chain(files))
    }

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

impl TryFrom<String> for Fingerprint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let hex =
            text.strip_prefix(VERSION).ok_or_else(|| format!("`{text}` is a fingerprint of an unknown version"))?;
        ObjectId::try_from(hex.to_owned()).map(Self)
    }
}

pub type Fields = BTreeMap<String, String>;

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
    for (name, _) in
        spec.pipeline.common.inputs.iter().filter(|(name, input)| input.hole && !spec.read_inputs.contains(*name))
    {
        let prefix = format!("pipeline.inputs.{name}.");
        fields.retain(|path, _| !path.starts_with(&prefix));
    }
    // Approvals and policies govern a deployment, and are no part of what it is. For a gate they are all that there is.
    let stages = spec.stages.iter().filter_map(|stage| {
        let steps = if spec.service.is_none() { stage.steps.clone() } else { without_checks(&stage.steps) };
        // An iteration's number changes when another is added before it.
        let id = stage.id.rsplit_once('_').filter(|(base, _)| stage.within.iter().any(|group| group == base));
        (!steps.is_empty()).then(|| Stage {
            id: id.map_or(&*stage.id, |(base, _)| base).to_owned(),
            steps,
            ..Stage::clone(stage)
        })
    });
    flatten("stages", &stages.collect::<Vec<_>>(), &mut fields);
    fields
}

fn without_checks(steps: &[Step]) -> Vec<Step> {
    let mut kept = Vec::from_iter(steps.iter().filter(|step| !step.action.is_check()).cloned());
    for step in &mut kept {
        if let Action::Group(group) = &mut step.action {
            group.steps = without_checks(&group.steps);
        }
    }
    kept
}

pub(super) fn flatten(path: &str, value: &impl Serialize, fields: &mut Fields) {
    add(path, &serde_json::to_value(value).unwrap_or_default(), fields);
}

fn add(path: &str, value: &Value, fields: &mut Fields) {
    match value {
        // A step that waits for nothing is not one that waits for the step before it.
        Value::Array(items) if items.is_empty() && path.ends_with("].after") => {
            drop(fields.insert(path.to_owned(), "[]".to_owned()))
        }
        Value::Null | Value::Bool(false) => {}
        Value::Array(items) => {
            items.iter().zip(1..).for_each(|(item, number)| add(&format!("{path}[{number}]"), item, fields))
        }
        Value::Object(entries) => {
            for (key, inner) in
                entries.iter().filter(|(key, inner)| !inner.is_null() && !is_incidental(path, key, inner))
            {
                let path = if path.is_empty() { key.clone() } else { [path, ".", key].concat() };
                match (key.as_str(), inner) {
                    // An input's default is the user's data, in which `false` and `[]` do count.
                    ("default", Value::Bool(_) | Value::Array(_) | Value::Object(_))
                        if entries.contains_key("required") =>
                    {
                        fields.insert(path, inner.to_string());
                    }
                    _ => add(&path, inner, fields),
                }
            }
        }
        scalar => drop(fields.insert(path.to_owned(), text_of(scalar))),
    }
}

/// Where something was written does not count, nor does an id that only says its position.
fn is_incidental(path: &str, key: &str, value: &Value) -> bool {
    let number = value.as_str().and_then(|text| text.strip_prefix("stage-").or(text.strip_prefix("step-")));
    key == "@"
        || ["@within", "@concurrency", "@renamed_from", "@untyped"].contains(&key)
        || path.ends_with(']')
            && matches!(key, "id" | "name")
            && number.is_some_and(|number| number.parse::<u32>().is_ok())
}
