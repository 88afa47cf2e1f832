//! One Kubernetes object, with where it came from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Key, RECREATE, json, put, text};
use crate::base::yaml::{self, Node};
use crate::model::entities::{FieldPath, IgnoredField};

/// A rendered manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    pub body: Value,
    /// The file that the object came from.
    pub file: String,
    /// The paths of the fields that were made from secrets.
    pub secret_fields: Vec<String>,
    /// The fields that keep their live values once the object exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_fields: Vec<FieldPath>,
    /// The YAML as it was written, unless a template or a program made the object.
    #[serde(skip)]
    pub written: Option<Arc<Node>>,
    /// The git connector whose repository the object came from, if that confines it to the target's namespace.
    #[serde(skip)]
    pub confined_by: Option<String>,
    /// For a hook, whether its chart or service is being installed rather than upgraded, once that is known.
    #[serde(skip)]
    pub is_installing: Option<bool>,
}

impl Object {
    pub fn new(body: Value, file: &str) -> Self {
        Self {
            body,
            file: file.to_owned(),
            secret_fields: Vec::new(),
            ignored_fields: Vec::new(),
            written: None,
            confined_by: None,
            is_installing: None,
        }
    }

    pub fn key(&self) -> Key {
        Key::of(&self.body)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.body["kind"] == kind && self.key().is(kind)
    }

    pub fn name(&self) -> &str {
        text(&self.body["metadata"]["name"])
    }

    pub fn api_version(&self) -> &str {
        text(&self.body["apiVersion"])
    }

    pub fn annotation(&self, name: &str) -> &str {
        text(&self.body["metadata"]["annotations"][name])
    }

    /// Tells whether `live` may be deleted to make way for this object, should an immutable field differ.
    pub fn may_replace(&self, live: &Value) -> bool {
        !self.key().holds_data()
            && (self.annotation(RECREATE) == "true" || live["metadata"]["annotations"][RECREATE] == "true")
    }

    pub fn annotate(&mut self, name: &str, value: &str) {
        put(&mut self.body, &["metadata", "annotations", name], value.into());
    }

    pub fn note_secret_fields(&mut self, paths: impl IntoIterator<Item = String>) {
        self.secret_fields.extend(paths);
        self.secret_fields.sort();
        self.secret_fields.dedup();
    }

    /// Ignores the fields of those rules that are for this object.
    pub fn note_ignored_fields(&mut self, rules: &[IgnoredField]) {
        for rule in rules {
            if self.body["kind"] == rule.kind && rule.name.as_ref().is_none_or(|name| name == self.name()) {
                self.ignore(&rule.path);
            }
        }
    }

    pub fn ignore(&mut self, path: &FieldPath) {
        if !self.ignored_fields.contains(path) {
            self.ignored_fields.push(path.clone());
        }
    }

    pub fn set_namespace(&mut self, namespace: Option<&str>) {
        match namespace {
            Some(namespace) => put(&mut self.body, &["metadata", "namespace"], namespace.into()),
            None => {
                json::remove(&mut self.body["metadata"], "namespace");
            }
        }
    }

    /// Tells whether this object is the CRD that defines the kind of `key`.
    pub fn defines(&self, key: &Key) -> bool {
        let spec = &self.body["spec"];
        self.is("CustomResourceDefinition") && spec["group"] == key.group && spec["names"]["kind"] == key.kind
    }

    /// Says where a field is written, as nearly as is known. It takes the paths that the API server
    /// reports, such as `.spec.ports[0].port` and `.spec.containers[name="app"].image`.
    pub fn locate(&self, field: &str) -> String {
        let Some(mut node) = self.written.as_deref() else { return self.file.clone() };
        let mut line = node.at.line;
        for part in field.split(['.', '[', ']']).filter(|part| !part.is_empty()) {
            if let yaml::Value::List(items) = &node.value {
                let Some(item) = find_item(items, part) else { break };
                line = item.at.line;
                node = item;
            } else {
                let Some(pair) = node.pairs().iter().find(|pair| pair.key == part) else { break };
                line = pair.at.line;
                node = &pair.value;
            }
        }
        format!("{}:{line}", self.file)
    }
}

/// Finds a list's item by its index, or by the first of its keys, as in `port=80,protocol="TCP"`.
fn find_item<'a>(items: &'a [Node], selector: &str) -> Option<&'a Node> {
    if let Ok(index) = selector.parse::<usize>() {
        return items.get(index);
    }
    let first = selector.split(',').next().unwrap_or_default();
    let (key, value) = first.split_once('=').unwrap_or_default();
    items.iter().find(|item| has_field(item, key, value.trim_matches('"')))
}

fn has_field(map: &Node, key: &str, value: &str) -> bool {
    let is_value = |node: &Node| matches!(&node.value, yaml::Value::Scalar { text, .. } if text == value);
    map.pairs().iter().any(|pair| pair.key == key && is_value(&pair.value))
}
