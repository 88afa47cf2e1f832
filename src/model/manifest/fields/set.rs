//! Sets of fields, in the form that `managedFields` has them.
//!
//! A set is a tree whose keys are `f:NAME` for a field, `k:{...}` for a list item by its keys, and `v:VALUE` for one by
//! its value. A node is itself a member if it has no children, or has the child `.`.

use serde_json::{Map, Value, json};

use crate::model::manifest::entries;

const ITSELF: &str = ".";

pub fn is_empty(set: &Value) -> bool {
    entries(set).next().is_none()
}

pub fn is_member(node: &Value) -> bool {
    (node.is_object() && is_empty(node)) || node.get(ITSELF).is_some()
}

/// Tells whether a node is owned as a whole, as a scalar and an atomic list or map are.
pub fn is_whole(node: &Value) -> bool {
    node.is_object() && children(node).next().is_none()
}

pub fn children(set: &Value) -> impl Iterator<Item = (&String, &Value)> {
    entries(set).filter(|(key, _)| *key != ITSELF)
}

fn node(mut children: Map<String, Value>, is_member: bool) -> Option<Value> {
    if children.is_empty() {
        return is_member.then(|| json!({}));
    }
    if is_member {
        children.insert(ITSELF.to_owned(), json!({}));
    }
    Some(children.into())
}

/// Returns a node that has itself as a member, beside its children.
pub fn with_itself(set: &Value) -> Value {
    let children = children(set).map(|(key, inner)| (key.clone(), inner.clone())).collect();
    node(children, true).unwrap_or_default()
}

pub fn union(left: &Value, right: &Value) -> Value {
    let mut all = Map::new();
    for (key, _) in children(left).chain(children(right)) {
        if all.contains_key(key) {
            continue;
        }
        let inner = union(&left[key], &right[key]);
        let is_member = is_member(&left[key]) || is_member(&right[key]);
        all.insert(key.clone(), if is_member { with_itself(&inner) } else { inner });
    }
    all.into()
}

/// Unites the fields of entries of `managedFields`.
pub fn of_entries<'a>(managers: impl IntoIterator<Item = &'a Value>) -> Value {
    managers.into_iter().fold(json!({}), |all, entry| union(&all, &entry["fieldsV1"]))
}

/// A map of which nothing is left goes too, so that its owner does not keep it alive as an empty one.
pub fn subtract(set: &Value, taken: &Value) -> Value {
    let mut left = Map::new();
    for (key, inner) in children(set) {
        let Some(taken_inner) = taken.get(key) else {
            left.insert(key.clone(), inner.clone());
            continue;
        };
        let rest = subtract(inner, taken_inner);
        if !is_empty(&rest) {
            let stays_member = is_member(inner) && !is_member(taken_inner);
            left.insert(key.clone(), if stays_member { with_itself(&rest) } else { rest });
        }
    }
    left.into()
}

/// Returns the branches of a set whose keys, from the root, are wanted.
pub fn pick(set: &Value, is_wanted: &dyn Fn(&[&str]) -> bool) -> Value {
    fn below<'a>(set: &'a Value, path: &mut Vec<&'a str>, is_wanted: &dyn Fn(&[&str]) -> bool) -> Value {
        let mut picked = Map::new();
        for (key, inner) in children(set) {
            path.push(key);
            if is_wanted(path) {
                picked.insert(key.clone(), inner.clone());
            } else {
                let deeper = below(inner, path, is_wanted);
                if !is_empty(&deeper) {
                    picked.insert(key.clone(), deeper);
                }
            }
            path.pop();
        }
        picked.into()
    }
    below(set, &mut Vec::new(), is_wanted)
}

fn is_item(key: &str, item: &Value) -> bool {
    match key.split_once(':').map(|(form, wanted)| (form, wanted.parse::<Value>())) {
        Some(("k", Ok(keys))) => entries(&keys).all(|(name, value)| item[name] == *value),
        Some(("v", Ok(value))) => *item == value,
        _ => false,
    }
}

/// Finds a list's item in the list's set.
pub fn item<'a>(set: &'a Value, item: &Value) -> Option<(&'a String, &'a Value)> {
    children(set).find(|(key, _)| is_item(key, item))
}

/// Returns the part of a value that a set has.
pub fn select(value: &Value, set: &Value) -> Value {
    if is_empty(set) {
        return value.clone();
    }
    match value {
        Value::Object(all) => {
            let chosen =
                |(name, inner): (&String, &Value)| Some((name.clone(), select(inner, set.get(format!("f:{name}"))?)));
            all.iter().filter_map(chosen).collect()
        }
        Value::Array(items) => items.iter().filter_map(|each| Some(select(each, item(set, each)?.1))).collect(),
        other => other.clone(),
    }
}

/// Removes from a value what is in `doomed` and not in `kept`.
pub fn remove(value: &mut Value, doomed: &Value, kept: &Value) {
    for (key, inner) in children(doomed) {
        let is_kept = kept.get(key).is_some();
        match (&mut *value, key.strip_prefix("f:")) {
            (Value::Object(all), Some(name)) if !is_kept && is_empty(inner) => {
                all.remove(name);
            }
            (Value::Object(all), Some(name)) => {
                if let Some(field) = all.get_mut(name) {
                    remove(field, inner, &kept[key]);
                }
            }
            (Value::Array(items), None) if !is_kept && is_member(inner) => items.retain(|item| !is_item(key, item)),
            (Value::Array(items), None) => {
                for item in items.iter_mut().filter(|item| is_item(key, item)) {
                    remove(item, inner, &kept[key]);
                }
            }
            _ => {}
        }
    }
}
