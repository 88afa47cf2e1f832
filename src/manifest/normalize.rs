//! Checks that a document is an object, and puts it in the form that the server keeps.

use super::{Object, Read, put, text};
use crate::diagnostic::{Code, Diagnostic, Location};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

pub(super) fn object(mut body: Value, at: &Location) -> Read<Object> {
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
    drop_nulls(&mut body);
    let mut object = Object::new(body, &at.file);
    if object.is("Secret") {
        fold_string_data(&mut object.body, at)?;
    }
    Ok(object)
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
