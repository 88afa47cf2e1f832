//! Lists the secrets that a kustomization's own files name.
//!
//! What Kustomize builds does not say where each expression came from. So if it takes in a remote base, a file at a URL
//! or a chart, the result may read only these secrets, and whoever controls that content cannot choose another.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::kustomization_fields;
use super::kustomize::{decode_text, find_expression};
use super::repository::Repository;
use super::sources::Source;
use crate::base::diagnostic::Location;
use crate::base::expr::{Embedded, Piece, Scope, SecretUnavailable, Secrets, Spelling, Template, Trace};
use crate::base::sync::lock;
use crate::model::entities::unscoped;
use crate::system::progress::Fallible;

/// Returns the ids, without their scopes. They include masked outputs, and the secrets that variables and inputs hold.
pub(super) fn of(source: &Source, repository: Repository, scope: &Scope) -> Fallible<BTreeSet<String>> {
    let mut texts = Vec::new();
    for file in source.payload.files.values() {
        let text = repository.text(*file)?;
        // YAML's escapes and a Secret's base64 hide an expression in the file, but not in what is built from it.
        for document in kustomization_fields::read(text.as_bytes()).unwrap_or_default() {
            collect_texts(&document, &mut texts);
        }
        texts.push(text);
    }
    let mut ids = BTreeSet::new();
    for text in texts.iter().filter(|text| find_expression(text).is_some()) {
        let embedded = Embedded::new(text, &Location::default(), Spelling::Both);
        // A line that starts with `#` counts too, since it is no comment in a generator's file.
        for piece in embedded.pieces(&embedded.text) {
            if let Piece::Expression(Ok(template)) = piece {
                ids.extend(read_by(template, scope).iter().map(|id| unscoped(id).to_owned()));
            }
        }
    }
    Ok(ids)
}

fn collect_texts(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => {
            texts.push(text.clone());
            texts.extend(decode_text(value));
        }
        Value::Array(items) => {
            for item in items {
                collect_texts(item, texts);
            }
        }
        Value::Object(entries) => {
            for entry in entries.values() {
                collect_texts(entry, texts);
            }
        }
        _ => {}
    }
}

fn read_by(template: &Template, scope: &Scope) -> Vec<String> {
    let mut trace = Trace::default();
    scope.trace(template, false, &mut trace);
    let has_computed_id = trace.secrets.iter().any(|used| used.id.is_none());
    let mut ids: Vec<String> = trace.secrets.into_iter().filter_map(|used| used.id).collect();
    if has_computed_id && let Some(secrets) = scope.secrets() {
        let recorder = Arc::new(IdRecorder { secrets, ids: Mutex::default() });
        let mut recording = scope.clone();
        recording.set_secrets(recorder.clone());
        // If the expression is used, its failure is reported there.
        let _ = recording.value(template);
        ids.append(&mut lock(&recorder.ids));
    }
    ids
}

/// Notes the id of each secret that is asked for.
#[derive(Debug)]
struct IdRecorder {
    secrets: Arc<dyn Secrets>,
    ids: Mutex<Vec<String>>,
}

impl Secrets for IdRecorder {
    fn value(&self, id: &str) -> Result<String, SecretUnavailable> {
        lock(&self.ids).push(id.to_owned());
        self.secrets.value(id)
    }

    fn file(&self, id: &str) -> Result<String, SecretUnavailable> {
        lock(&self.ids).push(id.to_owned());
        self.secrets.file(id)
    }
}
