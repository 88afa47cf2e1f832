//! Evaluates templates against a scope, and tracks whether outside text or a secret went into the result.
//!
//! Values are worked out on demand, so variables may refer to each other in any order.

use std::collections::BTreeMap;

use serde_json::Map;

use super::program::Program;
use super::scope::{Found, LookupLimit, unknown_name};
use super::{Datum, ExprError, Expression, HIDDEN, Part, Scope, Template, Value, text_of};

const LONGEST_TEXT: usize = 4 << 20;

/// A value, and what went into it.
#[derive(Clone, Debug, PartialEq)]
pub struct Evaluated {
    pub value: Value,
    /// Whether text from outside the repository had a part in the value.
    pub outside: bool,
    /// Whether a secret had a part in the value.
    pub secret: bool,
}

/// One evaluation, with all the variables that it leads to.
pub(super) struct Evaluator<'a> {
    scope: &'a Scope,
    limit: LookupLimit,
    has_read_outside: bool,
    has_read_secret: bool,
}

impl<'a> Evaluator<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self { scope, limit: LookupLimit::default(), has_read_outside: false, has_read_secret: false }
    }

    pub fn finish(self, value: Value) -> Evaluated {
        Evaluated { value, outside: self.has_read_outside, secret: self.has_read_secret }
    }

    /// A template that is one expression keeps that expression's type. Any other gives text.
    pub fn template(&mut self, template: &Template) -> Result<Value, ExprError> {
        match template.parts() {
            [Part::Expression(expression)] => self.expression(expression),
            parts => self.join_parts(parts).map_err(|error| error.within(template.source())),
        }
    }

    fn join_parts(&mut self, parts: &[Part]) -> Result<Value, ExprError> {
        let mut joined = String::new();
        for part in parts {
            match part {
                Part::Text(text) => append(&mut joined, text)?,
                Part::Expression(expression) => append(&mut joined, &text_of(&self.expression(expression)?))?,
            }
        }
        Ok(Value::String(joined))
    }

    pub fn expression(&mut self, expression: &Expression) -> Result<Value, ExprError> {
        // Secrets are tracked for this expression alone, and afterwards for the expressions around it.
        let outer_has_read_secret = self.has_read_secret;
        self.has_read_secret = expression.secrets.iter().any(|secret| !secret.as_file);
        let names_a_secret = !expression.secrets.is_empty();
        self.has_read_outside |= names_a_secret;

        let result = if names_a_secret && !self.scope.has_secrets() {
            Ok(HIDDEN.into())
        } else if let Some(program) = &expression.program {
            self.run(program, expression)
        } else {
            self.lookup(&expression.references[0].path)
        };
        self.has_read_secret |= outer_has_read_secret;
        result.map_err(|error| error.within(&expression.written))
    }

    /// Looks up every name that a program may read, then runs the program.
    fn run(&mut self, program: &Program, expression: &Expression) -> Result<Value, ExprError> {
        let mut data = Map::new();
        // A name that cannot be read is an error only if the program gets as far as needing it.
        let mut first_lookup_error = None;
        for reference in &expression.references {
            match self.lookup(&reference.path) {
                Ok(value) => insert(&mut data, &reference.path, Some(value)),
                Err(error) if self.limit.is_exhausted() => return Err(error),
                Err(error) => {
                    insert(&mut data, &reference.path, None);
                    if !reference.optional {
                        first_lookup_error.get_or_insert(error);
                    }
                }
            }
        }

        let result = program.run(&data, self.scope.secret_source());
        if self.has_read_secret && !self.scope.has_secrets() {
            return Ok(HIDDEN.into());
        }
        result.map_err(|program_error| {
            let error = first_lookup_error.unwrap_or(program_error);
            // The interpreter's messages quote values.
            if self.has_read_secret && !error.is_secret_unavailable() {
                return ExprError::new("it failed, and the reason is hidden because it reads a secret");
            }
            error
        })
    }

    pub fn lookup(&mut self, path: &[String]) -> Result<Value, ExprError> {
        let Found { datum, parts_used } = self.scope.find(path)?;
        self.limit.enter()?;
        let result = self.datum(datum);
        self.limit.leave();

        let mut value = result?;
        for (index, field) in path.iter().enumerate().skip(parts_used) {
            let Some(inner) = value.get_mut(field) else {
                let known_fields = value.as_object().into_iter().flat_map(Map::keys);
                return Err(unknown_name(&path[..=index], known_fields.map(String::as_str)));
            };
            value = inner.take();
        }
        Ok(value)
    }

    fn datum(&mut self, datum: &Datum) -> Result<Value, ExprError> {
        self.has_read_outside |= matches!(datum, Datum::Outside(_) | Datum::Input(..) | Datum::Secret(_));
        match datum {
            Datum::Trusted(value) | Datum::Outside(value) => Ok(value.clone()),
            Datum::Input(_, Some(value)) => self.datum(value),
            Datum::Input(name, None) => Err(ExprError::new(format!("the input `{name}` has no value"))
                .hint(format!("give it a default, or pass `--input {name}=VALUE` to `belay run PIPELINE`"))),
            Datum::Template(template) => self.template(template),
            Datum::Joined(pieces) => self.join_data(pieces),
            Datum::Map(entries) => self.map(entries),
            Datum::Secret(id) => self.secret(id),
            Datum::Later => Err(ExprError::new("this value is not known before the run starts")),
        }
    }

    fn join_data(&mut self, pieces: &[Datum]) -> Result<Value, ExprError> {
        let mut joined = String::new();
        for piece in pieces {
            append(&mut joined, &text_of(&self.datum(piece)?))?;
        }
        Ok(Value::String(joined))
    }

    /// Evaluates a whole map, leaving out the inputs that have no value.
    fn map(&mut self, entries: &BTreeMap<String, Datum>) -> Result<Value, ExprError> {
        let mut fields = Map::new();
        for (key, datum) in entries {
            if !matches!(datum, Datum::Input(_, None)) {
                fields.insert(key.clone(), self.datum(datum)?);
            }
        }
        Ok(Value::Object(fields))
    }

    fn secret(&mut self, id: &str) -> Result<Value, ExprError> {
        self.has_read_secret = true;
        let Some(source) = self.scope.secret_source() else { return Ok(HIDDEN.into()) };
        source.value(id).map(Value::String).map_err(|reason| ExprError::secret_unavailable(&reason))
    }
}

fn append(joined: &mut String, text: &str) -> Result<(), ExprError> {
    joined.push_str(text);
    if joined.len() > LONGEST_TEXT {
        return Err(ExprError::new("the result is longer than 4 MiB").hint("keep large data in a file"));
    }
    Ok(())
}

/// Puts `value` at `path`. Without a value, only the maps on the way there are made.
fn insert(data: &mut Map<String, Value>, path: &[String], value: Option<Value>) {
    let Some((last, parents)) = path.split_last() else { return };
    let mut map = data;
    for name in parents {
        let Value::Object(inner) = map.entry(name).or_insert_with(|| Value::Object(Map::new())) else { return };
        map = inner;
    }
    if let Some(value) = value {
        map.insert(last.clone(), value);
    }
}
