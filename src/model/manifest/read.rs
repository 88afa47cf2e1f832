//! Reads manifests and values files as kubectl and Helm do, and fills in their expressions.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::normalize::normalize;
use super::scalars::{Place, typed_result};
use super::{Disguise, Object, Read, array, text};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::{Embedded, Evaluated, HIDDEN, Piece, Scope, Template, text_of};
use crate::base::yaml::{self, Node, Pair};

/// Where a text of YAML comes from, which decides how it is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum YamlOrigin {
    /// A manifest in the repository.
    Written,
    /// What a template or Kustomize made of the repository's files. Its line numbers match no file.
    Generated,
    /// What a chart made. The chart may be someone else's, so a duplicate key is only a warning.
    Chart,
    /// A values file, for a chart or for Go templates.
    Values,
}

/// Stands for a secret that is not at hand. It is a plain word to YAML, and valid base64.
const STAND_IN: &str = "c2VjcmV0";

const NOT_FOR_BELAY: &str = "if it is not meant for belay, write `$${{` for a literal `${{`, or give that item of \
                             `manifests` `expressions: false`";

/// Reads YAML with expressions in it, and notes what kinds of value those gave.
pub struct Reader<'a> {
    pub scope: &'a Scope,
    /// Says whether an expression that fails needs what only a run has, and may stand as written.
    pub may_stand: &'a dyn Fn(&Template) -> bool,
    pub disguise: Option<Disguise>,
    /// Whether a values file has taken in outside text that means something to YAML.
    pub met_unsafe_text: Cell<bool>,
    /// Whether a values file has taken in a secret.
    pub met_secret_value: Cell<bool>,
    /// Whether something has stood for a secret, or for what only a run can know.
    pub met_stand_in: Cell<bool>,
    /// Values that were made from secrets.
    pub sensitive: &'a RefCell<Vec<String>>,
    pub warnings: RefCell<Vec<Diagnostic>>,
}

impl Reader<'_> {
    /// Returns each document that is not empty, as a value and as it was written.
    pub fn documents(&self, source: &Embedded, file: &str, dialect: YamlOrigin) -> Read<Vec<(Value, Node)>> {
        let mut documents = Vec::new();
        for parsed in yaml::parse_large(&file.into(), &source.text) {
            for mut problem in parsed.problems {
                if matches!(dialect, YamlOrigin::Generated | YamlOrigin::Chart) {
                    blame_template(&mut problem, file);
                }
                let is_tolerated = dialect == YamlOrigin::Chart && problem.code == Code::Duplicate;
                if !is_tolerated {
                    return Err(problem.into());
                }
                self.warnings.borrow_mut().push(problem.into_warning());
            }
            if let Some(node) = parsed.root
                && !matches!(node.value, yaml::Value::Null)
            {
                let value = self.value(&node, source, dialect, Place::default())?;
                documents.push((value, node));
            }
        }
        Ok(documents)
    }

    /// Returns the objects of every document. A `List` gives its items.
    pub fn objects(&self, source: &Embedded, file: &str, dialect: YamlOrigin) -> Read<Vec<Object>> {
        let is_written = dialect == YamlOrigin::Written;
        let mut objects = Vec::new();
        for (body, node) in self.documents(source, file, dialect)? {
            let at = if is_written { node.at.clone() } else { Location::start_of(file) };
            if text(&body["kind"]).ends_with("List") && body["items"].is_array() {
                for item in array(&body["items"]) {
                    objects.push(normalize(item.clone(), &at)?);
                }
                continue;
            }
            let mut object = normalize(body, &at)?;
            if is_written {
                object.written = Some(Arc::new(node));
            }
            objects.push(object);
        }
        Ok(objects)
    }

    /// Fills in the expressions of a text that is no YAML.
    pub fn text(&self, source: &Embedded) -> Read<String> {
        let joined = self.join(&source.pieces(&source.text), YamlOrigin::Written)?;
        Ok(text_of(&joined.value))
    }

    fn value(&self, node: &Node, source: &Embedded, dialect: YamlOrigin, place: Place) -> Read<Value> {
        match &node.value {
            yaml::Value::Null => Ok(Value::Null),
            yaml::Value::List(items) => items.iter().map(|item| self.value(item, source, dialect, place)).collect(),
            yaml::Value::Map(pairs) => self.map(pairs, source, dialect, place),
            yaml::Value::Scalar { text, plain, has_type } => {
                let is_in_values = dialect == YamlOrigin::Values;
                let pieces = source.pieces(text);
                match pieces.as_slice() {
                    [Piece::Text(_)] if *has_type => Ok(typed_literal(text)),
                    [Piece::Text(_)] if *plain && !(is_in_values && place.stays_text_in_values(text)) => {
                        Ok(typed_literal(text))
                    }
                    [Piece::Expression(Ok(template))] if *plain && (is_in_values || !place.takes_text()) => {
                        Ok(typed_result(self.evaluate(template, dialect)?, template, dialect, place))
                    }
                    pieces => Ok(self.join(pieces, dialect)?.value),
                }
            }
        }
    }

    fn map(&self, pairs: &[Pair], source: &Embedded, dialect: YamlOrigin, place: Place) -> Read<Value> {
        let mut entries = Map::new();
        for pair in pairs {
            let key = self.join(&source.pieces(&pair.key), dialect)?;
            if key.outside {
                let message = "a key cannot be made of an input, an output, a secret or other outside text";
                let problem = Diagnostic::error(Code::Expression, &pair.at, message);
                return Err(problem.hint("write the key itself, and use the expression as its value").into());
            }
            let value = self.value(&pair.value, source, dialect, place.child(&pair.key))?;
            entries.insert(text_of(&key.value), value);
        }
        Ok(entries.into())
    }

    /// Joins literal text and the values of expressions into one text.
    fn join(&self, pieces: &[Piece], dialect: YamlOrigin) -> Read<Evaluated> {
        let mut joined = String::new();
        let mut outside = false;
        for piece in pieces {
            match piece {
                Piece::Text(text) => joined.push_str(text),
                Piece::Expression(Ok(template)) => {
                    let evaluated = self.evaluate(template, dialect)?;
                    joined.push_str(&text_of(&evaluated.value));
                    outside |= evaluated.outside;
                }
                Piece::Expression(Err(problem)) => {
                    let hint = match &problem.hint {
                        Some(hint) => hint.clone().followed_by(&format!("; {NOT_FOR_BELAY}")),
                        None => NOT_FOR_BELAY.into(),
                    };
                    return Err(problem.clone().hint(hint).into());
                }
            }
        }
        Ok(Evaluated { value: joined.into(), outside, secret: false })
    }

    fn evaluate(&self, template: &Template, dialect: YamlOrigin) -> Read<Evaluated> {
        let mut evaluated = self.evaluate_or_stand_in(template)?;
        if evaluated.secret && !self.scope.has_secrets() {
            self.met_stand_in.set(true);
            evaluated.value = text_of(&evaluated.value).replace(HIDDEN, STAND_IN).into();
        }
        let as_text = text_of(&evaluated.value);
        // Outside text must never add fields to an object.
        if evaluated.outside && is_nested(&evaluated.value) {
            evaluated.value = as_text.as_str().into();
        }
        if evaluated.outside && dialect == YamlOrigin::Values {
            if as_text.contains("{{") && !evaluated.secret {
                let message = format!("`{}` holds `{{{{`, which a template could run", template.source());
                let problem = Diagnostic::error(Code::Expression, template.at(), message);
                return Err(problem.hint("leave it out of the values, or remove the braces with `replace`").into());
            }
            self.note_and_disguise(&mut evaluated);
        }
        if evaluated.secret {
            self.sensitive.borrow_mut().push(as_text);
        }
        Ok(evaluated)
    }

    /// An expression that only a run can evaluate gives its own name, such as `(steps.build.tag)`.
    fn evaluate_or_stand_in(&self, template: &Template) -> Read<Evaluated> {
        match self.scope.value(template) {
            Ok(evaluated) => Ok(evaluated),
            Err(_) if (self.may_stand)(template) => {
                self.met_stand_in.set(true);
                let name: String = template.source().chars().filter(|c| c.is_alphanumeric() || *c == '.').collect();
                Ok(Evaluated { value: format!("({name})").into(), outside: false, secret: false })
            }
            Err(mut error) => {
                if error.is_unfamiliar_name() {
                    error.hint = Some(NOT_FOR_BELAY.into());
                }
                Err(error.diagnostic(template.at()).into())
            }
        }
    }

    /// Notes what kind of outside value a values file takes in, and disguises it if this render is for that.
    fn note_and_disguise(&self, evaluated: &mut Evaluated) {
        let defused = if evaluated.secret {
            self.met_secret_value.set(true);
            Disguise::Defused.apply_to_secret(&evaluated.value)
        } else {
            Disguise::Defused.apply(&evaluated.value)
        };
        if defused != evaluated.value {
            self.met_unsafe_text.set(true);
        }
        match self.disguise {
            Some(Disguise::Defused) => evaluated.value = defused,
            Some(Disguise::Scrambled) if evaluated.secret => {
                evaluated.value = Disguise::Scrambled.apply_to_secret(&evaluated.value);
            }
            _ => {}
        }
    }
}

/// Points a problem in rendered YAML at the file that rendered it, whose lines are other ones.
fn blame_template(problem: &mut Diagnostic, file: &str) {
    const HINT: &str = "check what the template prints there: its indentation, and whether it needs `| quote`";
    problem.message = format!("{}, on line {} of what it renders", problem.message, problem.at.line);
    problem.at = Location::start_of(file);
    problem.hint = Some(HINT.into());
}

fn typed_literal(text: &str) -> Value {
    yaml::typed(text).unwrap_or_else(|| text.into())
}

/// Tells whether a value is more than a scalar or a list of scalars.
fn is_nested(value: &Value) -> bool {
    value.is_object() || array(value).iter().any(|item| item.is_object() || item.is_array())
}
