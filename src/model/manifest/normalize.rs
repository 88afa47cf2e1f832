//! Checks that a document is an object, and puts it in the form that the server keeps.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Key, Object, RECREATE, Read, entries, json, put, text};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::ObjectId;

/// The metadata that only the server sets. A manifest has these if it was exported from a cluster.
const SERVER_METADATA: [&str; 6] =
    ["resourceVersion", "uid", "creationTimestamp", "generation", "managedFields", "selfLink"];

/// What the server keeps of a `generateName`, before its five characters.
const LONGEST_PREFIX: usize = 58;

pub(super) fn normalize(mut body: Value, at: &Location) -> Read<Object> {
    name_generated_job(&mut body);
    check_identity(&body, at)?;
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
    }
    json::remove(&mut body, "status");
    let mut object = Object::new(body, &at.file);
    normalize_nulls(&mut object);
    if object.is("Secret") {
        check_secret_values(&object.body, at)?;
        fold_string_data(&mut object.body);
    }
    Ok(object)
}

fn check_identity(body: &Value, at: &Location) -> Read<()> {
    let required =
        [("apiVersion", &body["apiVersion"]), ("kind", &body["kind"]), ("metadata.name", &body["metadata"]["name"])];
    for (field, value) in required {
        if text(value).is_empty() {
            let problem = Diagnostic::error(Code::MissingKey, at, format!("this object needs `{field}`, as text"));
            return Err(problem.hint("add it; if the file is no manifest, move it out of `manifests`").into());
        }
    }
    Ok(())
}

/// Applying needs a name, and pruning needs the same one each time. The Job is made anew whenever it changes.
fn name_generated_job(body: &mut Value) {
    let prefix = text(&body["metadata"]["generateName"]);
    if !Key::of(body).is("Job") || prefix.is_empty() || !body["metadata"]["name"].is_null() {
        return;
    }
    let hash = ObjectId::sha256(prefix.as_bytes()).to_string();
    let name = format!("{}{}", &prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)], &hash[..5]);
    put(body, &["metadata", "name"], name.into());
    if body["metadata"]["annotations"][RECREATE].is_null() {
        put(body, &["metadata", "annotations", RECREATE], "true".into());
    }
}

fn normalize_nulls(object: &mut Object) {
    if object.is("Secret") || object.is("ConfigMap") {
        // A key without a value is still a key.
        for field in ["data", "stringData", "binaryData"] {
            let Some(Value::Object(entries)) = object.body.get_mut(field) else { continue };
            for value in entries.values_mut().filter(|value| value.is_null()) {
                *value = "".into();
            }
        }
    }
    if object.key().is_built_in() {
        drop_nulls(&mut object.body);
        return;
    }
    // In a custom resource, a null may mean something, as it does in a chart's values.
    drop_nulls(&mut object.body["metadata"]);
    if let Value::Object(fields) = &mut object.body {
        fields.retain(|_, value| !value.is_null());
    }
}

/// Templates leave keys such as `annotations:` empty, and kubectl takes those as absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, inner| !inner.is_null());
            for inner in entries.values_mut() {
                drop_nulls(inner);
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        _ => {}
    }
}

/// The server would quote a value of the wrong type in its error, so a Secret's types are checked here.
fn check_secret_values(secret: &Value, at: &Location) -> Read<()> {
    for field in ["data", "stringData"] {
        let complaint = match &secret[field] {
            Value::Null => continue,
            Value::Object(entries) => {
                let Some((key, _)) = entries.iter().find(|(_, value)| !value.is_string()) else { continue };
                format!("`{field}.{key}` must be text")
            }
            _ => format!("`{field}` must be a map"),
        };
        let message = format!("Secret/{}: {complaint}", text(&secret["metadata"]["name"]));
        return Err(Diagnostic::error(Code::InvalidValue, at, message).hint("put quotes around each value").into());
    }
    Ok(())
}

/// Moves `stringData` into `data`. Otherwise the server would keep a key that was removed from `stringData`.
fn fold_string_data(secret: &mut Value) {
    let plain = json::remove(secret, "stringData").unwrap_or_default();
    for (key, value) in entries(&plain) {
        put(secret, &["data", key], BASE64_STANDARD.encode(text(value)).into());
    }
}
