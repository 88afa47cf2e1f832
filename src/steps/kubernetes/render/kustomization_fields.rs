//! Finds the fields through which Kustomize loads something, in a kustomization and in a plugin's settings.
//!
//! A field is written as the keys that lead to it, with dots between them. A list on the way stands for each item.

use serde_json::Value;

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::yaml::{self, Node};

/// Each item is a file of objects, a folder or a remote base.
pub(super) const RESOURCES: [&str; 3] = ["resources", "bases", "components"];

/// Each item is like a resource whose objects are plugins' settings, or it is such settings as text.
pub(super) const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];

/// The fields of one kind of document that name files and charts.
pub(super) struct Fields {
    pub files: &'static [&'static str],
    /// A generator's files, which are written `path` or `key=path`.
    pub keyed_files: &'static [&'static str],
    /// The empty field is the document itself.
    pub charts: &'static [&'static str],
}

pub(super) const OF_KUSTOMIZATION: Fields = Fields {
    files: &[
        "configMapGenerator.env",
        "configMapGenerator.envs",
        "configurations",
        "crds",
        "helmChartInflationGenerator.values",
        "helmCharts.valuesFile",
        "openapi.path",
        "patches.path",
        "patchesJson6902.path",
        "patchesStrategicMerge",
        "replacements.path",
        "secretGenerator.env",
        "secretGenerator.envs",
    ],
    keyed_files: &["configMapGenerator.files", "secretGenerator.files"],
    charts: &["helmCharts", "helmChartInflationGenerator"],
};

pub(super) const OF_PLUGIN: Fields = Fields {
    files: &["env", "envs", "path", "paths", "replacements.path", "targetFilePath", "valuesFile"],
    keyed_files: &["files"],
    charts: &[""],
};

/// Lists the values of a field. Kustomize reads keys in any case.
pub(super) fn values_at<'a>(value: &'a mut Value, field: &str) -> Vec<&'a mut Value> {
    if let Value::Array(items) = value {
        return items.iter_mut().flat_map(|item| values_at(item, field)).collect();
    }
    if field.is_empty() {
        return vec![value];
    }
    let (wanted, rest) = field.split_once('.').unwrap_or((field, ""));
    let mut found = Vec::new();
    for (key, inner) in value.as_object_mut().into_iter().flatten() {
        if key.to_uppercase() == wanted.to_uppercase() {
            found.extend(values_at(inner, rest));
        } else if key == "<<" {
            // Kustomize writes a plugin's settings out and reads them again, which makes a merge of a quoted `<<`.
            found.extend(values_at(inner, field));
        }
    }
    found
}

/// Lists the texts in a field, to be read or replaced.
pub(super) fn texts_at<'a>(value: &'a mut Value, field: &str) -> Vec<&'a mut String> {
    let mut texts = Vec::new();
    for found in values_at(value, field) {
        if let Value::String(text) = found {
            texts.push(text);
        }
    }
    texts
}

/// Tells whether a kustomization has Kustomize write into each object where it comes from.
pub(super) fn asks_for_origins(kustomization: &mut Value) -> bool {
    let options = texts_at(kustomization, "buildMetadata");
    options.iter().any(|option| matches!(option.as_str(), "originAnnotations" | "transformerAnnotations"))
}

/// Reads a file's documents. Of a key that is set twice the last counts, as it does in Kustomize.
pub(super) fn read(content: &[u8]) -> Result<Vec<Value>, Box<Diagnostic>> {
    let text = yaml::decode(content).text;
    let mut documents = Vec::new();
    for document in yaml::parse_large(&"kustomization.yaml".into(), &text) {
        if let Some(problem) = document.problems.into_iter().find(|problem| problem.code != Code::Duplicate) {
            return Err(problem.into());
        }
        documents.extend(document.root.as_ref().map(to_json));
    }
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// Writes documents as JSON, which every YAML parser reads alike.
pub(super) fn write(documents: &[Value]) -> String {
    let mut text = String::new();
    for document in documents {
        for character in format!("---\n{document:#}\n").chars() {
            // JSON allows these as they are, but Kustomize refuses them or takes them for line breaks.
            if matches!(character, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}') {
                text += &format!("\\u{:04x}", u32::from(character));
            } else {
                text.push(character);
            }
        }
    }
    text
}

/// Returns `None` for anything but objects, such as a path or the web page of a repository.
pub(super) fn read_objects(content: &[u8]) -> Option<Vec<Value>> {
    let documents = read(content).ok()?;
    let is_object = |document: &Value| document["kind"].is_string() || document.is_array();
    documents.iter().all(is_object).then_some(documents)
}

fn to_json(node: &Node) -> Value {
    match &node.value {
        yaml::Value::Null => Value::Null,
        yaml::Value::Scalar { text, plain, has_type } => match yaml::typed(text) {
            Some(typed) if *plain || *has_type => typed,
            _ => text.as_str().into(),
        },
        yaml::Value::List(items) => items.iter().map(to_json).collect(),
        yaml::Value::Map(pairs) => pairs.iter().map(|pair| (pair.key.clone(), to_json(&pair.value))).collect(),
    }
}
