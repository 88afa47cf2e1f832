//! Compares two forms of an object, and hides what is secret in both.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CONFIG_HASH, Key, OWNER, Object, SECRET_FIELDS, text};
use crate::base::expr::HIDDEN;
use crate::base::yaml;
use schemars::JsonSchema;

/// These say how an object got there, not what it is.
const BOOKKEEPING: [&str; 7] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    OWNER,
    CONFIG_HASH,
    SECRET_FIELDS,
    super::WRITTEN_BY,
];

/// Both sides are safe to show. One is null where the object is absent.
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
    visit_ends(value, path, &mut |path, end| {
        if !end.is_null() && !end.is_object() {
            visit(path, end);
        }
    });
}

/// Visits each scalar, null and empty map.
fn visit_ends(value: &mut Value, path: &str, visit: &mut impl FnMut(&str, &mut Value)) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            entries.iter_mut().for_each(|(key, inner)| visit_ends(inner, &format!("{path}{dot}{key}"), visit));
        }
        Value::Array(items) => {
            let names = BTreeSet::from_iter(items.iter().filter_map(|item| item["name"].as_str()));
            let is_named = names.len() == items.len();
            for (index, item) in items.iter_mut().enumerate() {
                let label = if is_named { text(&item["name"]).to_owned() } else { index.to_string() };
                visit_ends(item, &format!("{path}[{label}]"), visit);
            }
        }
        end => visit(path, end),
    }
}

/// Lists what is compared. An empty map counts: a NetworkPolicy's `egress: [{}]` allows everything.
fn ends(value: &Value) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    visit_ends(&mut value.clone(), "", &mut |path, end| drop(found.insert(path.to_owned(), end.take())));
    found
}

pub fn leaves(value: &Value) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    visit_leaves(&mut value.clone(), "", &mut |path, leaf| drop(found.insert(path.to_owned(), leaf.take())));
    found
}

/// Leaves out the status, and all metadata but the name, namespace, labels and annotations.
pub fn meaning(object: &Value) -> Value {
    let mut object = object.clone();
    object.as_object_mut().map(|fields| fields.remove("status"));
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
    /// A secret that has changed gets a different mask on each side.
    pub fn new(key: Key, before: &Value, after: &Value, secret_fields: &[String]) -> Self {
        let noted = |object: &Value| {
            serde_json::from_str::<Vec<String>>(text(&object["metadata"]["annotations"][SECRET_FIELDS]))
                .unwrap_or_default()
        };
        let secret_fields = [secret_fields, &noted(before), &noted(after)].concat();
        // A list of arguments may have shifted, so one secret item hides them all.
        let list_of = |path: &str| path.strip_suffix(']').and_then(|rest| Some(rest.rsplit_once('[')?.0.to_owned()));
        let is_secret = |path: &str| {
            key.is("Secret") && (path.starts_with("data.") || path.starts_with("stringData."))
                || secret_fields
                    .iter()
                    .any(|secret| secret == path || list_of(path).is_some_and(|list| list_of(secret) == Some(list)))
        };
        let (mut before, mut after) = (meaning(before), meaning(after));
        let (old, new) = (leaves(&before), leaves(&after));
        for (side, other, label) in [(&mut before, &new, "before"), (&mut after, &old, "after")] {
            visit_leaves(side, "", &mut |path, leaf| {
                if is_secret(path) {
                    let differs = other.get(path).is_some_and(|theirs| theirs != leaf);
                    *leaf = if differs { format!("{HIDDEN} ({label})") } else { HIDDEN.to_owned() }.into();
                }
            });
        }
        Self { key, before, after }
    }

    /// Compares two renders.
    pub fn between(before: &[Object], after: &[Object]) -> Vec<Self> {
        let keys = BTreeSet::from_iter(before.iter().chain(after).map(|object| (object.key().order(), object.key())));
        let differences = keys.into_iter().map(|(_, key)| {
            let sides = [before, after].map(|side| side.iter().find(|object| object.key() == key));
            let secret_fields = Vec::from_iter(sides.iter().flatten().flat_map(|object| object.secret_fields.clone()));
            let [before, after] = sides.map(|side| side.map_or(&Value::Null, |object| &object.body));
            Self::new(key, before, after, &secret_fields)
        });
        differences.filter(|difference| !difference.is_empty()).collect()
    }

    pub fn is_empty(&self) -> bool {
        ends(&self.before) == ends(&self.after)
    }

    /// Takes `before` as what is in the cluster.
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
        let compared = if self.key.is_built_in() { ends } else { leaves };
        let actual = compared(&self.before);
        let expected = compared(&self.after);
        let paths = BTreeSet::from_iter(actual.keys().chain(expected.keys()));
        let value = |side: &BTreeMap<String, Value>, path: &str| side.get(path).cloned().unwrap_or_default();
        // A map that has gained or lost its fields is told of by those.
        let has_fields =
            |path: &str| paths.iter().any(|other| other.strip_prefix(path).is_some_and(|rest| rest.starts_with('.')));
        let differing =
            paths.iter().copied().filter(|path| value(&actual, path) != value(&expected, path) && !has_fields(path));
        differing.map(|path| drifted(Some(path.clone()), value(&expected, path), value(&actual, path))).collect()
    }

    /// Writes a unified diff. `sides` names what is compared, such as `live` and `rendered`.
    pub fn unified(&self, sides: [&str; 2]) -> String {
        let [before, after] =
            [&self.before, &self.after].map(|side| if side.is_null() { String::new() } else { yaml::emit(side) });
        let slash = if self.key.namespace.is_empty() { "" } else { "/" };
        let [old, new] = sides.map(|side| format!("{}{slash}{} ({side})", self.key.namespace, self.key));
        similar::TextDiff::from_lines(&before, &after).unified_diff().header(&old, &new).to_string()
    }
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
        let [actual, expected] =
            [actual, expected].map(|spec| json!({"kind": "A", "metadata": {"name": "a"}, "spec": spec}));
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
