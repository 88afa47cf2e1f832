//! Reads manifests and values files as kubectl and Helm do, and fills in their expressions.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use super::{Object, Read, array, put, text};
use crate::diagnostic::{Code, Diagnostic, Location};
use crate::expr::{Embedded, Evaluated, Piece, Scope, Template, text_of};
use crate::yaml::{self, Node};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// A file of the repository.
    Written,
    /// What a template or Kustomize made of the repository's files. Its lines are nobody's.
    Generated,
    /// What a chart made. It may be someone else's, so a duplicate key is only a warning.
    Chart,
    Values,
}

pub struct Reader<'a> {
    pub scope: &'a Scope,
    /// Says whether an expression that fails needs what only a run has, and may stand as written.
    pub may_stand: &'a dyn Fn(&Template) -> bool,
    /// Whether to blank, in values, each character of outside text that means something to YAML.
    pub defuse: bool,
    pub met_unsafe_text: Cell<bool>,
    /// Values that were made from secrets.
    pub sensitive: &'a RefCell<Vec<String>>,
    pub warnings: RefCell<Vec<Diagnostic>>,
}

/// The keys of the two maps above a value.
type Place<'a> = [&'a str; 2];

impl Reader<'_> {
    /// Returns each document that is not empty.
    pub fn documents(&self, source: &Embedded, file: &str, dialect: Dialect) -> Read<Vec<(Value, Node)>> {
        let mut documents = Vec::new();
        for parsed in yaml::parse_large(&file.into(), &source.text) {
            for mut problem in parsed.problems {
                if matches!(dialect, Dialect::Generated | Dialect::Chart) {
                    problem.message = format!("{}, on line {} of what it renders", problem.message, problem.at.line);
                    problem.at = Location::start_of(file);
                }
                if dialect != Dialect::Chart || problem.code != Code::Duplicate {
                    return Err(problem.into());
                }
                self.warnings.borrow_mut().push(problem.into_warning());
            }
            if let Some(node) = parsed.root.filter(|node| !matches!(node.value, yaml::Value::Null)) {
                documents.push((self.value(&node, source, dialect, ["", ""])?, node));
            }
        }
        Ok(documents)
    }

    pub fn objects(&self, source: &Embedded, file: &str, dialect: Dialect) -> Read<Vec<Object>> {
        let mut objects = Vec::new();
        for (body, node) in self.documents(source, file, dialect)? {
            let is_written = dialect == Dialect::Written;
            let at = if is_written { node.at.clone() } else { Location::start_of(file) };
            if text(&body["kind"]).ends_with("List") && body["items"].is_array() {
                for item in array(&body["items"]) {
                    objects.push(object(item.clone(), &at)?);
                }
            } else {
                objects.push(Object { written: is_written.then(|| Arc::new(node)), ..object(body, &at)? });
            }
        }
        Ok(objects)
    }

    fn value(&self, node: &Node, source: &Embedded, dialect: Dialect, place: Place) -> Read<Value> {
        match &node.value {
            yaml::Value::Null => Ok(Value::Null),
            yaml::Value::List(items) => items.iter().map(|item| self.value(item, source, dialect, place)).collect(),
            yaml::Value::Map(pairs) => {
                let mut entries = Map::new();
                for pair in pairs {
                    let key = self.join(&source.pieces(&pair.key), dialect)?;
                    if key.outside {
                        let message = "a key cannot be made of an input, an output, a secret or other outside text";
                        let problem = Diagnostic::error(Code::Expression, &pair.at, message);
                        return Err(problem.hint("write the key itself, and use the expression as its value").into());
                    }
                    let value = self.value(&pair.value, source, dialect, [place[1], &pair.key])?;
                    entries.insert(text_of(&key.value), value);
                }
                Ok(entries.into())
            }
            yaml::Value::Scalar { text, plain } => match source.pieces(text).as_slice() {
                [Piece::Text(_)] if *plain && !(dialect == Dialect::Values && is_version(place[1], text)) => {
                    Ok(yaml::typed(text).unwrap_or_else(|| text.as_str().into()))
                }
                [Piece::Expression(Ok(template))] if *plain && (dialect == Dialect::Values || !takes_text(place)) => {
                    Ok(typed_result(self.evaluate(template, dialect)?, template, dialect, place))
                }
                pieces => Ok(self.join(pieces, dialect)?.value),
            },
        }
    }

    fn join(&self, pieces: &[Piece], dialect: Dialect) -> Read<Evaluated> {
        let (mut joined, mut outside) = (String::new(), false);
        for piece in pieces {
            match piece {
                Piece::Text(text) => joined.push_str(text),
                Piece::Expression(Err(problem)) => return Err(problem.clone()),
                Piece::Expression(Ok(template)) => {
                    let evaluated = self.evaluate(template, dialect)?;
                    joined.push_str(&text_of(&evaluated.value));
                    outside |= evaluated.outside;
                }
            }
        }
        Ok(Evaluated { value: joined.into(), outside, secret: false })
    }

    fn evaluate(&self, template: &Template, dialect: Dialect) -> Read<Evaluated> {
        let mut evaluated = match self.scope.value(template) {
            Ok(evaluated) => evaluated,
            Err(_) if (self.may_stand)(template) => {
                let name: String = template.source().chars().filter(|c| c.is_alphanumeric() || *c == '.').collect();
                Evaluated { value: format!("({name})").into(), outside: false, secret: false }
            }
            Err(error) => return Err(error.diagnostic(template.at()).into()),
        };
        let as_text = text_of(&evaluated.value);
        let has_keys = |value: &Value| value.is_object() || array(value).iter().any(|v| v.is_object() || v.is_array());
        if evaluated.outside && has_keys(&evaluated.value) {
            evaluated.value = as_text.as_str().into();
        }
        if evaluated.outside && dialect == Dialect::Values {
            if as_text.contains("{{") && !evaluated.secret {
                let message = format!("`{}` holds `{{{{`, which a template could run", template.source());
                let problem = Diagnostic::error(Code::Expression, template.at(), message);
                return Err(problem.hint("leave it out of the values, or remove the braces with `replace`").into());
            }
            let defused = defused(&evaluated.value);
            self.met_unsafe_text.set(self.met_unsafe_text.get() || defused != evaluated.value);
            evaluated.value = if self.defuse { defused } else { evaluated.value };
        }
        self.sensitive.borrow_mut().extend(evaluated.secret.then_some(as_text));
        Ok(evaluated)
    }
}

/// Variables are text, so one that reads as a whole number or a boolean becomes that.
fn typed_result(evaluated: Evaluated, template: &Template, dialect: Dialect, place: Place) -> Value {
    let mut roots = template.expressions().flat_map(|expression| &expression.references).map(|name| &name.path[0]);
    let is_text = evaluated.secret
        || roots.any(|root| root.starts_with("artifact") || root == "sidecars")
        || dialect == Dialect::Values && (evaluated.outside || is_version(place[1], "0"));
    // Helm would print a larger number as `1e+06`.
    let largest = if dialect == Dialect::Values { 999_999 } else { u64::MAX };
    let typed = evaluated.value.as_str().filter(|_| !is_text).and_then(|text| {
        let fits = |value: &Value| value.is_boolean() || value.as_i64().is_some_and(|n| n.unsigned_abs() <= largest);
        yaml::typed(text).filter(|value| fits(value) && text_of(value) == text)
    });
    typed.unwrap_or(evaluated.value)
}

/// In values, `tag: 1.10` is not the number 1.1.
fn is_version(key: &str, text: &str) -> bool {
    let key = key.to_ascii_lowercase();
    (key.ends_with("tag") || key.ends_with("version")) && text.starts_with(|c: char| c.is_ascii_digit())
}

/// Tells whether Kubernetes is known to want text here, even if it looks like a number.
fn takes_text([above, key]: Place) -> bool {
    matches!(above, "labels" | "annotations" | "matchLabels" | "selector" | "nodeSelector" | "data" | "stringData")
        || matches!((above, key), ("env", "value") | (_, "name" | "namespace" | "image" | "args" | "command"))
}

fn defused(value: &Value) -> Value {
    match value {
        Value::String(text) => {
            let text = text.strip_suffix(':').map_or_else(|| text.clone(), |rest| format!("{rest}x"));
            let defuse = |c: char| if c.is_alphanumeric() || "._/@+=-:".contains(c) { c } else { 'x' };
            text.chars().map(defuse).collect::<String>().into()
        }
        Value::Array(items) => items.iter().map(defused).collect(),
        other => other.clone(),
    }
}

/// Returns a value without its scalars. Two renders with one shape have the same keys and items.
pub fn shape(value: &Value) -> Value {
    match value {
        Value::Object(entries) => entries.iter().map(|(key, inner)| (key.clone(), shape(inner))).collect(),
        Value::Array(items) => items.iter().map(shape).collect(),
        _ => Value::Null,
    }
}

/// Lays `stronger` over `base` as Helm merges values: maps by key, and anything else whole.
pub fn merge(base: &mut Value, stronger: Value) {
    match (base, stronger) {
        (Value::Object(base), Value::Object(stronger)) => {
            stronger.into_iter().for_each(|(key, inner)| merge(base.entry(key).or_insert(Value::Null), inner));
        }
        (base, stronger) => *base = stronger,
    }
}

fn object(mut body: Value, at: &Location) -> Read<Object> {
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
