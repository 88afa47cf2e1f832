//! What a deployment means, as a flat list of fields, and the fingerprint of that.
//!
//! Fields that are absent, empty or false are left out. A key that a later belay adds therefore
//! changes no fingerprint until someone uses it. Renaming a field does, and a test forbids it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Recipe;
use super::footprint::Footprint;
use crate::expr::{Value, text_of};
use crate::snapshot::ObjectId;
use crate::spec::{Stage, Step};

const VERSION: &str = "v1:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(ObjectId);

impl Fingerprint {
    pub(super) fn of(recipe: &Recipe, footprint: &Footprint) -> Self {
        let fields = fields(recipe).into_iter().flat_map(|(key, value)| [key, value]);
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

pub(super) type Fields = BTreeMap<String, String>;

pub(super) fn fields(recipe: &Recipe) -> Fields {
    let mut fields = Fields::new();
    flatten("", &recipe.service, &mut fields);
    flatten("", &recipe.layer, &mut fields);
    flatten("environment", &recipe.environment, &mut fields);
    flatten("infrastructure", &recipe.infrastructure, &mut fields);
    flatten("pipeline", &recipe.pipeline, &mut fields);
    flatten("secrets", &recipe.secrets, &mut fields);
    // Approvals and policies govern a deployment, and are no part of what it is. For a gate they are all that there is.
    let counts = |step: &Step| recipe.service.is_none() || !step.action.is_check();
    let stages = recipe.stages.iter().filter(|stage| stage.steps.iter().any(counts));
    let stages = stages.map(|stage| Stage {
        steps: stage.steps.iter().filter(|step| counts(step)).cloned().collect(),
        ..Stage::clone(stage)
    });
    flatten("stages", &stages.collect::<Vec<_>>(), &mut fields);
    fields
}

pub(super) fn flatten(path: &str, value: &impl Serialize, fields: &mut Fields) {
    add(path, &serde_json::to_value(value).unwrap_or_default(), fields);
}

fn add(path: &str, value: &Value, fields: &mut Fields) {
    match value {
        Value::Null | Value::Bool(false) => {}
        Value::Array(items) => {
            items.iter().zip(1..).for_each(|(item, number)| add(&format!("{path}[{number}]"), item, fields))
        }
        Value::Object(entries) => {
            for (key, inner) in entries.iter().filter(|(key, inner)| !is_incidental(path, key, inner)) {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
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
        || path.ends_with(']')
            && matches!(key, "id" | "name")
            && number.is_some_and(|number| number.parse::<u32>().is_ok())
}
