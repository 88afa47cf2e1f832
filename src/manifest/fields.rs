//! `managedFields`: who has set which field of an object.
//!
//! A set of fields is a tree whose keys are `f:NAME` for a field, `k:{...}` for a list item by its
//! keys, `v:VALUE` for one by its value, and `.` for the node itself.

use serde_json::{Value, json};

use super::{array, entries, merge, text};

/// The manager of what belay applies.
pub const BELAY: &str = "belay";
/// The manager of what belay's steps patch.
pub const BELAY_PATCH: &str = "belay-patch";
pub const HELM: &str = "helm";

/// Leaves out the scale and the status, which belong to controllers.
fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    array(&object["metadata"]["managedFields"]).iter().filter(|entry| entry["subresource"].is_null())
}

/// `kubectl rollout restart` changes no meaning, and undoing it would restart the pods again.
fn is_by_hand(entry: &Value) -> bool {
    let name = text(&entry["manager"]);
    name.starts_with("kubectl") && name != "kubectl-rollout" || matches!(name, "before-first-apply" | "k9s")
}

fn is_applier(entry: &Value, manager: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == "Apply"
}

fn union<'a>(entries: impl Iterator<Item = &'a Value>) -> Value {
    let mut all = json!({});
    entries.filter(|entry| entry["fieldsV1"].is_object()).for_each(|entry| merge(&mut all, entry["fieldsV1"].clone()));
    all
}

pub fn is_applied_by(object: &Value, manager: &str) -> bool {
    managers(object).any(|entry| is_applier(entry, manager))
}

/// Takes a pointer into a set of fields.
pub fn is_set_by_belay(object: &Value, field: &str) -> bool {
    managers(object).any(|entry| {
        [BELAY, BELAY_PATCH, HELM].contains(&text(&entry["manager"])) && entry["fieldsV1"].pointer(field).is_some()
    })
}

/// Returns `managedFields` in which `manager` has what kubectl and belay's other hands have set, so
/// that its next apply removes whatever it does not ask for. `None` if there is nothing to take.
pub fn take_over(object: &Value, manager: &str) -> Option<Value> {
    let is_foreign = |entry: &Value| {
        let is_ours = [BELAY, BELAY_PATCH, HELM].contains(&text(&entry["manager"])) && entry["manager"] != manager;
        entry["subresource"].is_null() && (is_by_hand(entry) || is_ours)
    };
    let all = array(&object["metadata"]["managedFields"]);
    all.iter().find(|entry| is_foreign(entry))?;
    let (taken, kept): (Vec<&Value>, Vec<&Value>) =
        all.iter().partition(|entry| is_foreign(entry) || is_applier(entry, manager));
    let ours = json!({
        "manager": manager,
        "operation": "Apply",
        "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": union(taken.into_iter()),
    });
    Some(kept.into_iter().cloned().chain([ours]).collect())
}

/// Names whoever has set the replicas through the scale subresource.
pub fn scaled_by(object: &Value) -> Option<&str> {
    let entry = array(&object["metadata"]["managedFields"]).iter().find(|entry| entry["subresource"] == "scale")?;
    Some(text(&entry["manager"]))
}

fn is_item(key: &str, item: &Value) -> bool {
    match key.split_once(':').map(|(form, wanted)| (form, wanted.parse::<Value>())) {
        Some(("k", Ok(keys))) => entries(&keys).all(|(name, value)| item[name] == *value),
        Some(("v", Ok(value))) => *item == value,
        _ => false,
    }
}

/// Returns the manifest that would give an object the fields that `manager` applies and belay has patched.
pub fn extract(object: &Value, manager: &str) -> Value {
    manifest_of(object, |name| name == manager || name == BELAY_PATCH)
}

/// Returns the manifest that would make an object as it is, whoever made it so.
pub fn snapshot(object: &Value) -> Value {
    if managers(object).next().is_none() {
        super::diff::meaning(object)
    } else {
        manifest_of(object, |name| name != "kube-controller-manager")
    }
}

fn manifest_of(object: &Value, is_wanted: impl Fn(&str) -> bool) -> Value {
    let ours = managers(object).filter(|entry| is_wanted(text(&entry["manager"])));
    let metadata = &object["metadata"];
    let mut manifest =
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"name": metadata["name"]}});
    if let Some(namespace) = metadata.get("namespace") {
        merge(&mut manifest, json!({"metadata": {"namespace": namespace}}));
    }
    let fields = union(ours);
    if entries(&fields).next().is_some() {
        merge(&mut manifest, select(object, &fields));
    }
    manifest
}

fn select(value: &Value, fields: &Value) -> Value {
    match value {
        _ if entries(fields).next().is_none() => value.clone(),
        Value::Object(all) => {
            let chosen = |(name, inner): (&String, &Value)| {
                Some((name.clone(), select(inner, fields.get(format!("f:{name}"))?)))
            };
            all.iter().filter_map(chosen).collect()
        }
        Value::Array(items) => {
            let chosen =
                |item| entries(fields).find(|(key, _)| is_item(key, item)).map(|(_, inner)| select(item, inner));
            items.iter().filter_map(chosen).collect()
        }
        other => other.clone(),
    }
}

/// Removes the fields that only someone's kubectl has set, as taking over would.
pub fn remove_hand_edits(object: &mut Value) {
    let (theirs, others) =
        (union(managers(object).filter(|e| is_by_hand(e))), union(managers(object).filter(|e| !is_by_hand(e))));
    remove(object, &theirs, &others);
}

fn remove(value: &mut Value, theirs: &Value, others: &Value) {
    for (key, inner) in entries(theirs) {
        let only_theirs = others.get(key).is_none();
        let is_leaf = entries(inner).next().is_none();
        match (&mut *value, key.strip_prefix("f:")) {
            (Value::Object(all), Some(name)) if only_theirs && is_leaf => drop(all.remove(name)),
            (Value::Object(all), Some(name)) => {
                all.get_mut(name).into_iter().for_each(|v| remove(v, inner, &others[key]))
            }
            (Value::Array(items), None) if only_theirs && (is_leaf || inner.get(".").is_some()) => {
                items.retain(|item| !is_item(key, item));
            }
            (Value::Array(items), None) => {
                items.iter_mut().filter(|item| is_item(key, item)).for_each(|item| remove(item, inner, &others[key]));
            }
            _ => {}
        }
    }
}

/// Keeps of a live object what a manifest speaks of, and what kubectl has set.
pub fn without_defaults(live: &Value, manifest: &Value) -> Value {
    let by_hand = union(managers(live).filter(|entry| is_by_hand(entry)));
    let mut kept = if entries(&by_hand).next().is_some() { select(live, &by_hand) } else { json!({}) };
    let (mut projected, present) = (manifest.clone(), super::diff::leaves(live));
    super::diff::visit_leaves(&mut projected, "", &mut |path, leaf| {
        *leaf = present.get(path).cloned().unwrap_or_default()
    });
    merge(&mut kept, projected);
    kept
}
