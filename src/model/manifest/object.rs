//! One object, and what identifies it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::RECREATE;
use crate::base::yaml::{self, Node};
use crate::model::entities::{FieldPath, IgnoredField};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    pub body: Value,
    /// The file that it came from.
    pub file: String,
    /// The paths of the fields that were made from secrets.
    pub secret_fields: Vec<String>,
    /// The fields that keep their live values once the object exists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_fields: Vec<FieldPath>,
    /// As it was written, unless a template or a program made it.
    #[serde(skip)]
    pub written: Option<Arc<Node>>,
    /// The git connector whose repository it came from, if that holds it to the target's namespace.
    #[serde(skip)]
    pub confined_by: Option<String>,
    /// For a hook, whether what it belongs to is being installed rather than upgraded, once that is known.
    #[serde(skip)]
    pub is_installing: Option<bool>,
}

/// An object is the same in every version of its API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    /// Empty for an object that belongs to the whole cluster.
    pub namespace: String,
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl Key {
    pub fn of(body: &Value) -> Self {
        Self {
            namespace: text(&body["metadata"]["namespace"]).to_owned(),
            group: text(&body["apiVersion"]).rsplit_once('/').map_or("", |(group, _)| group).to_owned(),
            kind: text(&body["kind"]).to_owned(),
            name: text(&body["metadata"]["name"]).to_owned(),
        }
    }

    /// Another group's kind of the same name, such as Knative's Service, is no such thing.
    pub fn is(&self, kind: &str) -> bool {
        self.kind == kind && self.is_built_in()
    }

    /// Tells whether its kind is defined by Kubernetes itself, as far as its group says.
    pub fn is_built_in(&self) -> bool {
        !self.group.contains('.') || self.group.ends_with(".k8s.io")
    }

    /// Tells whether deleting it would delete data, or other objects, with it.
    pub fn holds_data(&self) -> bool {
        ["Namespace", "PersistentVolumeClaim", "PersistentVolume", "CustomResourceDefinition"]
            .iter()
            .any(|kind| self.is(kind))
    }

    /// Returns its wave, and its place in that wave. Each wave is established before the next begins.
    pub fn order(&self) -> (u8, usize) {
        const EARLY: &str = "ResourceQuota LimitRange ServiceAccount Role ClusterRoleBinding RoleBinding ConfigMap \
            Secret PersistentVolume PersistentVolumeClaim Service Pod Job CronJob DaemonSet Deployment StatefulSet";
        match self.kind.as_str() {
            "CustomResourceDefinition" | "Namespace" | "ClusterRole" => (0, 0),
            kind if kind.ends_with("Class") => (1, 0),
            // A webhook that came before its server would refuse the server too.
            kind if kind.ends_with("WebhookConfiguration") => (2, usize::MAX),
            _ => (2, EARLY.split_whitespace().position(|kind| self.is(kind)).unwrap_or(usize::MAX - 1)),
        }
    }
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

    /// Whether `live` may be deleted to make way for this, should an immutable field differ.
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

    /// Takes on the rules that are for this object.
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
            None => drop(self.body["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"))),
        }
    }

    /// Tells whether this CRD defines the object's kind.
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
            let has = |item: &&Node| {
                let (key, value) = part.split(',').next().and_then(|first| first.split_once('=')).unwrap_or_default();
                let is_value = |node: &Node| matches!(&node.value, yaml::Value::Scalar { text, .. } if text == value.trim_matches('"'));
                item.pairs().iter().any(|pair| pair.key == key && is_value(&pair.value))
            };
            let found = match &node.value {
                yaml::Value::List(items) => {
                    let item = part.parse().map_or_else(|_| items.iter().find(has), |index: usize| items.get(index));
                    item.map(|item| (item.at.line, item))
                }
                _ => node.pairs().iter().find(|pair| pair.key == part).map(|pair| (pair.at.line, &pair.value)),
            };
            let Some(found) = found else { break };
            (line, node) = found;
        }
        format!("{}:{line}", self.file)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Sets a field, making maps on the way. It leaves alone a value of the wrong type, which the API
/// server will name.
pub fn put(value: &mut Value, path: &[&str], new: Value) {
    let Some((first, rest)) = path.split_first() else { return *value = new };
    if value.is_null() {
        *value = Value::Object(Map::new());
    }
    if let Value::Object(entries) = value {
        put(entries.entry(*first).or_insert(Value::Null), rest, new);
    }
}
