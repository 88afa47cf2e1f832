//! Changes a manifest so that applying it leaves alone the fields that others fill in.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{BELAY, Takeover, TakeoverScope, is_by_hand, is_deployment_tool, managers, set};
use crate::base::expr::text_of;
use crate::model::entities::{FieldPath, PathSegment};
use crate::model::manifest::variants::{COLOUR, TRACK};
use crate::model::manifest::{CONFIG_HASH, OWNER, Object, SECRET_FIELDS, array, entries, put};

/// A line end in base64, which stands in where a schema once refused an empty `caBundle`.
const BLANK_BUNDLE: &str = "Cg==";

/// A field that a controller owns is left out, so that it stays the controller's. Any other gets its live value.
pub fn leave_to_others(object: &mut Object, live: &Value, manager: &str) {
    let unclaimed = unclaimed(live, manager);
    let found = LivePart { live, unclaimed: &unclaimed };
    let paths = paths_to_keep(object, found);
    if paths.is_empty() {
        return;
    }
    let marks = own_marks(&object.body);
    for path in paths {
        keep_field(&mut object.body, found, &path);
    }
    // A rule for all of an object's annotations or labels does not mean those that belay works by.
    for (path, value) in marks {
        put(&mut object.body, &path, value);
    }
}

/// Lists the annotations and labels that belay has given a manifest and its pod template, each with its path.
fn own_marks(manifest: &Value) -> Vec<(Vec<&'static str>, Value)> {
    let names = [
        ["annotations", OWNER],
        ["annotations", SECRET_FIELDS],
        ["annotations", CONFIG_HASH],
        ["labels", TRACK],
        ["labels", COLOUR],
    ];
    let mut marks = Vec::new();
    for metadata in [&["metadata"][..], &["spec", "template", "metadata"]] {
        for name in &names {
            let path = [metadata, name].concat();
            if let Some(value) = path.iter().try_fold(manifest, |value, key| value.get(key)) {
                marks.push((path, value.clone()));
            }
        }
    }
    marks
}

/// Lists the fields of a live object that its manifest must not change.
pub fn left_to_others(object: &Object, live: &Value, manager: &str) -> Vec<Vec<PathSegment>> {
    paths_to_keep(object, LivePart { live, unclaimed: &unclaimed(live, manager) })
}

/// Removes from a manifest the fields that only controllers own in the live object.
pub fn remove_others_fields(manifest: &mut Value, live: &Value, manager: &str) {
    let takeover = Takeover::plan(live, &Value::Null, manager, TakeoverScope::Everything);
    set::remove(manifest, &takeover.theirs, &takeover.ours);
}

/// Returns the live object without the fields that only controllers own.
fn unclaimed(live: &Value, manager: &str) -> Value {
    let mut unclaimed = live.clone();
    remove_others_fields(&mut unclaimed, live, manager);
    unclaimed
}

fn paths_to_keep(object: &Object, found: LivePart) -> Vec<Vec<PathSegment>> {
    let live = found.live;
    // Otherwise an unknown manager may be the tool that deployed the object, and its values are to be replaced.
    let has_known_author =
        managers(live).any(|entry| entry["manager"] == BELAY || is_by_hand(entry) || is_deployment_tool(entry));
    let is_left_blank = |name: &str, value: &Value| match name {
        "caBundle" => value == "" || value == BLANK_BUNDLE || value.is_null(),
        "rules" if live["aggregationRule"].is_object() => true,
        "secrets" | "imagePullSecrets" if live["kind"] == "ServiceAccount" => *value == json!([]),
        _ => has_known_author && (value == "" || value.is_null()),
    };
    let mut paths = filled_blanks(&object.body, found, &is_left_blank);
    paths.extend(object.ignored_fields.iter().map(FieldPath::segments));
    paths
}

/// Gives the field at a path its live value, whoever owns it.
pub fn keep_live_value(manifest: &mut Value, live: &Value, path: &[PathSegment]) {
    keep_field(manifest, LivePart { live, unclaimed: live }, path);
}

/// One place in the live object.
#[derive(Clone, Copy)]
struct LivePart<'a> {
    live: &'a Value,
    /// The same without what only controllers own. Null if they own all of it.
    unclaimed: &'a Value,
}

impl LivePart<'_> {
    fn field(self, name: &str) -> Self {
        Self { live: &self.live[name], unclaimed: &self.unclaimed[name] }
    }

    fn item(self, item: &Value, index: usize) -> Self {
        Self { live: counterpart(self.live, item, index), unclaimed: counterpart(self.unclaimed, item, index) }
    }
}

/// Items that have names go by those, and others by their place.
fn counterpart<'a>(list: &'a Value, item: &Value, index: usize) -> &'a Value {
    if item["name"].is_null() {
        return &list[index];
    }
    array(list).iter().find(|other| other["name"] == item["name"]).unwrap_or(&Value::Null)
}

/// Lists the fields that a manifest leaves blank and a controller has filled in, such as a webhook's `caBundle`.
fn filled_blanks(
    manifest: &Value,
    found: LivePart,
    is_left_blank: &dyn Fn(&str, &Value) -> bool,
) -> Vec<Vec<PathSegment>> {
    let mut paths = Vec::new();
    if found.unclaimed.is_null() {
        return paths;
    }
    let mut add = |name: &str, below: Vec<Vec<PathSegment>>| {
        for mut path in below {
            path.insert(0, PathSegment::Named(name.to_owned()));
            paths.push(path);
        }
    };
    for (name, value) in entries(manifest) {
        let found = found.field(name);
        let is_filled_in = found.unclaimed.is_null() && !found.live.is_null() && found.live != value;
        if is_filled_in && is_left_blank(name, value) {
            add(name, vec![Vec::new()]);
        } else {
            add(name, filled_blanks(value, found, is_left_blank));
        }
    }
    for (index, item) in array(manifest).iter().enumerate() {
        let label = match item["name"].as_str() {
            Some(name) => name.to_owned(),
            None => index.to_string(),
        };
        add(&label, filled_blanks(item, found.item(item, index), is_left_blank));
    }
    paths
}

fn keep_field(manifest: &mut Value, found: LivePart, path: &[PathSegment]) {
    if manifest.is_array() || (manifest.is_null() && found.live.is_array()) {
        keep_in_list(manifest, found, path);
    } else if manifest.is_object() || manifest.is_null() {
        keep_in_map(manifest, found, path);
    }
}

/// Returns what has the values to keep. A part of something that is owned as a whole cannot be left out.
fn source(found: LivePart<'_>) -> &Value {
    if found.unclaimed.is_null() { found.live } else { found.unclaimed }
}

fn keep_in_map(manifest: &mut Value, found: LivePart, path: &[PathSegment]) {
    let names: BTreeSet<String> = entries(manifest).chain(entries(found.live)).map(|(name, _)| name.clone()).collect();
    for name in names {
        let Some(rest) = after_key(path, &name) else { continue };
        let mut value = manifest.as_object_mut().and_then(|fields| fields.remove(&name)).unwrap_or_default();
        if rest.is_empty() {
            value = source(found)[&name].clone();
        } else {
            keep_field(&mut value, found.field(&name), rest);
        }
        if !value.is_null() {
            manifest[&name] = value;
        }
    }
}

/// Returns the rest of a path that starts with a key. A key with dots in it may be several segments long.
fn after_key<'a>(path: &'a [PathSegment], key: &str) -> Option<&'a [PathSegment]> {
    match path.split_first()? {
        (PathSegment::Every, rest) => Some(rest),
        (PathSegment::Named(name), rest) if name == key => Some(rest),
        (PathSegment::Named(name), rest) => after_key(rest, key.strip_prefix(name)?.strip_prefix('.')?),
        (PathSegment::Having { .. }, _) => None,
    }
}

fn keep_in_list(manifest: &mut Value, found: LivePart, path: &[PathSegment]) {
    let Some((first, rest)) = path.split_first() else { return };
    let is_meant = |index: usize, item: &Value| match first {
        PathSegment::Every => true,
        PathSegment::Named(name) => item["name"] == *name || index.to_string() == *name,
        PathSegment::Having { key, value } => text_of(&item[key]) == *value,
    };
    let mut items = array(manifest).to_vec();
    if rest.is_empty() {
        // The path names whole items, so the manifest's give way to the live ones.
        items = items.into_iter().enumerate().filter(|(at, item)| !is_meant(*at, item)).map(|(_, item)| item).collect();
        for (index, item) in array(source(found)).iter().enumerate() {
            if is_meant(index, item) {
                items.insert(index.min(items.len()), item.clone());
            }
        }
    } else {
        for (index, item) in items.iter_mut().enumerate() {
            let found = found.item(item, index);
            // An item that is new gets all that the manifest gives it.
            if is_meant(index, item) && !found.live.is_null() {
                keep_field(item, found, rest);
            }
        }
    }
    if !items.is_empty() || !manifest.is_null() {
        *manifest = items.into();
    }
}
