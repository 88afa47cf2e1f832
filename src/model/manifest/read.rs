//! Reads manifests and values files as kubectl and Helm do, and fills in their expressions.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use super::normalize::object;
use super::{Object, Read, array, text};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Embedded, Evaluated, HIDDEN, Piece, Scope, Template, text_of};
use crate::base::yaml::{self, Node};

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

/// What a template does with a value shows in how its output changes when that value is disguised.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disguise {
    /// Blanks each character of outside text that means something to YAML.
    Defused,
    /// Changes each letter and digit of a secret.
    Scrambled,
}

/// Stands for a secret that is not at hand. It is a plain word to YAML, and valid base64.
const STAND_IN: &str = "c2VjcmV0";

const NOT_FOR_BELAY: &str = "if it is not meant for belay, write `$${{` for a literal `${{`, or give that item of \
                             `manifests` `expressions: false`";

pub struct Reader<'a> {
    pub scope: &'a Scope,
    /// Says whether an expression that fails needs what only a run has, and may stand as written.
    pub may_stand: &'a dyn Fn(&Template) -> bool,
    pub disguise: Option<Disguise>,
    pub met_unsafe_text: Cell<bool>,
    pub met_secret_value: Cell<bool>,
    /// Whether something has stood for a secret, or for what only a run can know.
    pub met_stand_in: Cell<bool>,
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
                    problem.hint = Some(
                        "check what the template prints there: its indentation, and whether it needs `| quote`"
                            .to_owned(),
                    );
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

    /// Fills in the expressions of a text that is no YAML.
    pub fn text(&self, source: &Embedded) -> Read<String> {
        Ok(text_of(&self.join(&source.pieces(&source.text), Dialect::Written)?.value))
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
            yaml::Value::Scalar { text, plain, has_type } => match source.pieces(text).as_slice() {
                [Piece::Text(_)]
                    if *has_type || *plain && !(dialect == Dialect::Values && stays_text(place[1], text)) =>
                {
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
                Piece::Expression(Err(problem)) => {
                    let own = problem.hint.as_ref().map(|hint| format!("{hint}; ")).unwrap_or_default();
                    return Err(problem.clone().hint(format!("{own}{NOT_FOR_BELAY}")).into());
                }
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
                self.met_stand_in.set(true);
                let name: String = template.source().chars().filter(|c| c.is_alphanumeric() || *c == '.').collect();
                Evaluated { value: format!("({name})").into(), outside: false, secret: false }
            }
            Err(mut error) => {
                if error.message.starts_with("unknown name")
                    && error.hint.as_ref().is_none_or(|hint| !hint.starts_with("did you mean"))
                {
                    error.hint = Some(NOT_FOR_BELAY.to_owned());
                }
                return Err(error.diagnostic(template.at()).into());
            }
        };
        if evaluated.secret && !self.scope.has_secrets() {
            self.met_stand_in.set(true);
            evaluated.value = text_of(&evaluated.value).replace(HIDDEN, STAND_IN).into();
        }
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
            let defused = disguised(&evaluated.value, evaluated.secret, defuse);
            self.met_unsafe_text.set(self.met_unsafe_text.get() || defused != evaluated.value);
            self.met_secret_value.set(self.met_secret_value.get() || evaluated.secret);
            evaluated.value = match self.disguise {
                Some(Disguise::Defused) => defused,
                Some(Disguise::Scrambled) if evaluated.secret => disguised(&evaluated.value, true, scramble),
                _ => evaluated.value,
            };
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
        || dialect == Dialect::Values && (evaluated.outside || is_image_tag(place[1]));
    // Helm would print a larger number as `1e+06`.
    let largest = if dialect == Dialect::Values { 999_999 } else { u64::MAX };
    let typed = evaluated.value.as_str().filter(|_| !is_text).and_then(|text| {
        let fits = |value: &Value| value.is_boolean() || value.as_i64().is_some_and(|n| n.unsigned_abs() <= largest);
        yaml::typed(text).filter(|value| fits(value) && text_of(value) == text)
    });
    typed.unwrap_or(evaluated.value)
}

/// Tells whether a value that Helm would read as a number must stay text. `version: 1.10` is not 1.1, and Helm prints
/// `version: 20240101` as `2.0240101e+07`.
fn stays_text(key: &str, text: &str) -> bool {
    let Some(number) = yaml::typed(text).filter(Value::is_number) else { return false };
    let is_printed_as_written = text_of(&number) == text && number.as_f64().is_some_and(|number| number < 1e6);
    let lower = key.to_ascii_lowercase();
    is_image_tag(key) || (lower.ends_with("tag") || lower.ends_with("version")) && !is_printed_as_written
}

fn is_image_tag(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['-', '_'], "");
    key == "tag" || key.ends_with("imagetag")
}

/// Tells whether Kubernetes is known to want text here, even if it looks like a number.
fn takes_text([above, key]: Place) -> bool {
    matches!(above, "labels" | "annotations" | "matchLabels" | "selector" | "nodeSelector" | "data" | "stringData")
        || matches!(
            (above, key),
            ("env" | "httpHeaders" | "tolerations" | "sysctls" | "options", "value")
                | ("matchExpressions", "values")
                | (_, "name" | "namespace" | "image" | "args" | "command")
        )
}

/// A secret that is a JSON object stays one, as a template may look inside it.
fn disguised(value: &Value, is_secret: bool, change: fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => match text.parse() {
            Ok(inner @ Value::Object(_)) if is_secret => disguised(&inner, false, change).to_string().into(),
            _ => change(text).into(),
        },
        Value::Array(items) => items.iter().map(|item| disguised(item, false, change)).collect(),
        Value::Object(entries) => {
            entries.iter().map(|(key, inner)| (key.clone(), disguised(inner, false, change))).collect()
        }
        other => other.clone(),
    }
}

fn defuse(text: &str) -> String {
    let text = text.strip_suffix(':').map_or_else(|| text.to_owned(), |rest| format!("{rest}x"));
    text.chars().map(|c| if c.is_alphanumeric() || "._/@+=-:".contains(c) { c } else { 'x' }).collect()
}

/// Text in base64 stays that, of other plain text.
fn scramble(text: &str) -> String {
    let shift = |text: &str| -> String {
        let next = |c: char| if matches!(c, 'z' | 'Z' | '9') { c as u8 - 1 } else { c as u8 + 1 } as char;
        text.chars().map(|c| if c.is_ascii_alphanumeric() { next(c) } else { c }).collect()
    };
    let decoded = BASE64_STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let scrambled = decoded.map(|plain| BASE64_STANDARD.encode(shift(&plain))).filter(|scrambled| scrambled != text);
    scrambled.unwrap_or_else(|| shift(text))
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
