//! Checks that a document is an object, and puts it in the form that the server keeps.

use super::{Key, Object, RECREATE, Read, put, text};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::snapshot::ObjectId;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

/// What the server keeps of a `generateName`, before its five characters.
const LONGEST_PREFIX: usize = 58;

pub(super) fn object(mut body: Value, at: &Location) -> Read<Object> {
    name_generated_job(&mut body);
    let name = &body["metadata"]["name"];
    let parts = [("apiVersion", &body["apiVersion"]), ("kind", &body["kind"]), ("metadata.name", name)];
    if let Some((field, _)) = parts.iter().find(|(_, value)| text(value).is_empty()) {
        let problem = Diagnostic::error(Code::MissingKey, at, format!("this object needs `{field}`, as text"));
        return Err(problem.hint("add it; if the file is no manifest, move it out of `manifests`").into());
    }
    let of_the_server = ["resourceVersion", "uid", "creationTimestamp", "generation", "managedFields", "selfLink"];
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.retain(|key, _| !of_the_server.contains(&key.as_str()));
    }
    body.as_object_mut().map(|fields| fields.remove("status"));
    let mut object = Object::new(body, &at.file);
    settle_nulls(&mut object);
    if object.is("Secret") {
        fold_string_data(&mut object.body, at)?;
    }
    Ok(object)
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

fn settle_nulls(object: &mut Object) {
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
        return drop_nulls(&mut object.body);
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
            entries.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The server would keep a key that was removed from `stringData`. It would also quote a value of
/// the wrong type in its error, so that is checked here.
fn fold_string_data(secret: &mut Value, at: &Location) -> Read<()> {
    for field in ["data", "stringData"] {
        let wrong = match &secret[field] {
            Value::Null => None,
            Value::Object(entries) => entries
                .iter()
                .find(|(_, value)| !value.is_string())
                .map(|(key, _)| format!("{field}.{key}` must be text")),
            _ => Some(format!("{field}` must be a map")),
        };
        if let Some(wrong) = wrong {
            let message = format!("Secret/{}: `{wrong}", text(&secret["metadata"]["name"]));
            return Err(Diagnostic::error(Code::InvalidValue, at, message).hint("put quotes around each value").into());
        }
    }
    let plain = secret.as_object_mut().and_then(|fields| fields.remove("stringData")).unwrap_or_default();
    for (key, value) in super::entries(&plain) {
        put(secret, &["data", key], BASE64_STANDARD.encode(text(value)).into());
    }
    Ok(())
}
