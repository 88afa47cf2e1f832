//! Compares two forms of an object, and hides what is secret in both.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CONFIG_HASH, Key, OWNER, Object, SECRET_FIELDS, WRITTEN_BY, json, text};
use crate::base::expr::HIDDEN;
use crate::base::yaml;

/// These annotations say how an object got there, not what it is.
const BOOKKEEPING: [&str; 7] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    OWNER,
    CONFIG_HASH,
    SECRET_FIELDS,
    WRITTEN_BY,
];

/// Two forms of one object, both safe to show. A side is null where the object is absent.
#[derive(Clone, Debug)]
pub struct Difference {
    pub key: Key,
    pub before: Value,
    pub after: Value,
}

/// A field in which the cluster differs from a release. The names appear in JSON output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drifted {
    pub object: String,
    pub namespace: String,
    /// `None` if the whole object is missing.
    pub field: Option<String>,
    pub expected: Value,
    pub actual: Value,
}

/// Visits each scalar with its path. Items that have names go by those, as in `env[PORT].value`.
pub fn visit_leaves(value: &mut Value, path: &str, visit: &mut impl FnMut(&str, &mut Value)) {
    visit_terminals(value, path, &mut |path, terminal| {
        if !terminal.is_null() && !terminal.is_object() {
            visit(path, terminal);
        }
    });
}

/// Visits each scalar, null and empty map.
fn visit_terminals(value: &mut Value, path: &str, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            for (key, inner) in entries {
                visit_terminals(inner, &format!("{path}{dot}{key}"), visit);
            }
        }
        Value::Array(items) => {
            let names: BTreeSet<&str> = items.iter().filter_map(|item| item["name"].as_str()).collect();
            let has_unique_names = names.len() == items.len();
            for (index, item) in items.iter_mut().enumerate() {
                let label = if has_unique_names { text(&item["name"]).to_owned() } else { index.to_string() };
                visit_terminals(item, &format!("{path}[{label}]"), visit);
            }
        }
        terminal => visit(path, terminal),
    }
}

/// Lists what is compared. An empty map counts: a NetworkPolicy's `egress: [{}]` allows everything.
fn terminals(value: &Value) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    visit_terminals(&mut value.clone(), "", &mut |path, terminal| {
        found.insert(path.to_owned(), terminal.take());
    });
    found
}

/// Lists each scalar by its path.
pub fn leaves(value: &Value) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    visit_leaves(&mut value.clone(), "", &mut |path, leaf| {
        found.insert(path.to_owned(), leaf.take());
    });
    found
}

/// Leaves out the status, and all metadata but the name, namespace, labels and annotations.
pub fn meaning(object: &Value) -> Value {
    let mut object = object.clone();
    json::remove(&mut object, "status");
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|name, _| !BOOKKEEPING.contains(&name.as_str()));
        }
        metadata.retain(|key, value| {
            matches!(key.as_str(), "name" | "namespace" | "labels" | "annotations")
                && value.as_object().is_none_or(|map| !map.is_empty())
        });
    }
    object
}

/// Tells whether an object has been deleted, and is there only until its finalizers are done.
pub fn is_terminating(live: &Value) -> bool {
    live["metadata"]["deletionTimestamp"].is_string()
}

/// Returns an object as it may be shown.
pub fn shown(object: &Object) -> Value {
    Difference::new(object.key(), &Value::Null, &object.body, &object.secret_fields).after
}

impl Difference {
    /// Masks the secrets on both sides. A secret that has changed gets a different mask on each.
    pub fn new(key: Key, before: &Value, after: &Value, secret_fields: &[String]) -> Self {
        let secrets = SecretFields {
            is_secret_object: key.is("Secret"),
            paths: [secret_fields, &noted_secret_fields(before), &noted_secret_fields(after)].concat(),
        };
        let mut before = meaning(before);
        let mut after = meaning(after);
        let leaves_before = leaves(&before);
        let leaves_after = leaves(&after);
        secrets.mask(&mut before, &leaves_after, "before");
        secrets.mask(&mut after, &leaves_before, "after");
        Self { key, before, after }
    }

    /// Compares two renders, and lists the objects that differ in the order in which they are applied.
    pub fn between(before: &[Object], after: &[Object]) -> Vec<Self> {
        let keys: BTreeSet<_> = before.iter().chain(after).map(|object| (object.key().order(), object.key())).collect();
        let mut differences = Vec::new();
        for (_, key) in keys {
            let old = before.iter().find(|object| object.key() == key);
            let new = after.iter().find(|object| object.key() == key);
            let secret_fields: Vec<String> =
                old.into_iter().chain(new).flat_map(|object| object.secret_fields.clone()).collect();
            let difference = Self::new(key, body_or_null(old), body_or_null(new), &secret_fields);
            if !difference.is_empty() {
                differences.push(difference);
            }
        }
        differences
    }

    pub fn is_empty(&self) -> bool {
        terminals(&self.before) == terminals(&self.after)
    }

    /// Lists the fields that differ, taking `before` as what is in the cluster.
    pub fn drifted(&self) -> Vec<Drifted> {
        let drifted = |field, expected, actual| Drifted {
            object: self.key.to_string(),
            namespace: self.key.namespace.clone(),
            field,
            expected,
            actual,
        };
        if self.before.is_null() {
            return vec![drifted(None, Value::Null, Value::Null)];
        }
        // An operator that writes its resource back may drop the empty maps, and means nothing by it.
        let fields_of = if self.key.is_built_in() { terminals } else { leaves };
        let actual_fields = fields_of(&self.before);
        let expected_fields = fields_of(&self.after);
        let paths: BTreeSet<&String> = actual_fields.keys().chain(expected_fields.keys()).collect();

        let mut found = Vec::new();
        for &path in &paths {
            let actual = actual_fields.get(path).unwrap_or(&Value::Null);
            let expected = expected_fields.get(path).unwrap_or(&Value::Null);
            // If an empty map has gained fields, or lost them, only those fields are reported.
            if actual != expected && !paths.iter().any(|other| is_inside(other, path)) {
                found.push(drifted(Some(path.clone()), expected.clone(), actual.clone()));
            }
        }
        found
    }

    /// Writes a unified diff. `sides` names what is compared, such as `live` and `rendered`.
    pub fn unified(&self, sides: [&str; 2]) -> String {
        let as_yaml = |side: &Value| if side.is_null() { String::new() } else { yaml::emit(side) };
        let before = as_yaml(&self.before);
        let after = as_yaml(&self.after);
        let slash = if self.key.namespace.is_empty() { "" } else { "/" };
        let [old, new] = sides.map(|side| format!("{}{slash}{} ({side})", self.key.namespace, self.key));
        similar::TextDiff::from_lines(&before, &after).unified_diff().header(&old, &new).to_string()
    }
}

fn body_or_null(object: Option<&Object>) -> &Value {
    object.map_or(&Value::Null, |object| &object.body)
}

fn is_inside(path: &str, map: &str) -> bool {
    path.strip_prefix(map).is_some_and(|rest| rest.starts_with('.'))
}

/// The fields of one object that must not be shown.
struct SecretFields {
    /// Whether the object is a Secret, all of whose data is hidden.
    is_secret_object: bool,
    paths: Vec<String>,
}

impl SecretFields {
    fn contains(&self, path: &str) -> bool {
        if self.is_secret_object && (path.starts_with("data.") || path.starts_with("stringData.")) {
            return true;
        }
        // A list of arguments may have shifted, so one secret item hides them all.
        let list = list_of(path);
        self.paths.iter().any(|secret| secret == path || (list.is_some() && list_of(secret) == list))
    }

    /// Hides the secrets of one side. Where the other side has another value, the mask says which side this is.
    fn mask(&self, side: &mut Value, other_side: &BTreeMap<String, Value>, label: &str) {
        visit_leaves(side, "", &mut |path, leaf| {
            if self.contains(path) {
                let has_changed = other_side.get(path).is_some_and(|other| other != leaf);
                *leaf = if has_changed { format!("{HIDDEN} ({label})").into() } else { HIDDEN.into() };
            }
        });
    }
}

/// Returns `args` for `args[2]`, and `None` for a path that is no item of a list.
fn list_of(path: &str) -> Option<&str> {
    let (list, _) = path.strip_suffix(']')?.rsplit_once('[')?;
    Some(list)
}

fn noted_secret_fields(object: &Value) -> Vec<String> {
    serde_json::from_str(text(&object["metadata"]["annotations"][SECRET_FIELDS])).unwrap_or_default()
}

impl std::fmt::Display for Drifted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let show = |value: &Value| if value.is_null() { "unset".to_owned() } else { value.to_string() };
        match &self.field {
            None => write!(f, "{} is missing", self.object),
            Some(field) => write!(f, "{} {field} is {}, not {}", self.object, show(&self.actual), show(&self.expected)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn drift(actual: Value, expected: Value) -> Vec<String> {
        let object = |spec: Value| json!({"kind": "A", "metadata": {"name": "a"}, "spec": spec});
        let actual = object(actual);
        let expected = object(expected);
        let difference = Difference::new(Key::of(&actual), &actual, &expected, &[]);
        difference.drifted().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn an_empty_map_is_a_difference_unless_its_fields_are() {
        assert_eq!(drift(json!({"a": 1, "egress": [{}]}), json!({"a": 1})), ["A/a spec.egress[0] is {}, not unset"]);
        assert_eq!(
            drift(json!({"selector": {"a": 1}}), json!({"selector": {}})),
            ["A/a spec.selector.a is 1, not unset"]
        );
    }
}
