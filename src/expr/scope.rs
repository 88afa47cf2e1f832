//! The data that expressions read, and their evaluation against it.
//!
//! Values are worked out on demand, so variables may refer to each other in any order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Condition, ExprError, Expression, Part, Reference, Template, Value, text_of};
use crate::diagnostic::suggest;

const DEEPEST_CHAIN: usize = 16;
const MOST_LOOKUPS: usize = 20_000;
const LONGEST_TEXT: usize = 4 << 20;

#[derive(Clone, Debug)]
pub enum Datum {
    /// A value that the repository's authors wrote, or that belay made.
    Trusted(Value),
    /// A value from outside the repository, which must never be read as code.
    Outside(Value),
    /// A run's input; `None` when it is required and has no value.
    Input(String, Option<Box<Datum>>),
    /// Text whose expressions are evaluated in the same scope.
    Template(Template),
    /// Texts joined end to end.
    Joined(Vec<Datum>),
    Map(Arc<BTreeMap<String, Datum>>),
    /// Known only once the run is under way, so any name inside it passes a check.
    Later,
}

impl Datum {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Trusted(Value::String(text.into()))
    }

    pub fn map<K: Into<String>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::Map(Arc::new(entries.into_iter().map(|(key, datum)| (key.into(), datum)).collect()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Evaluated {
    pub value: Value,
    /// Whether outside text had a part in it.
    pub outside: bool,
}

/// What checking a template found, through every variable that it reads.
#[derive(Debug, Default)]
pub struct Trace {
    pub inputs: BTreeSet<String>,
    /// The inputs that are read whichever branches are taken.
    pub needed_inputs: BTreeSet<String>,
    /// Each with the template that it is in, and whether it is in a branch that may not be taken.
    pub errors: Vec<(ExprError, Template, bool)>,
}

#[derive(Clone, Debug, Default)]
pub struct Scope(BTreeMap<String, Datum>);

/// The bookkeeping of one evaluation or check.
#[derive(Default)]
struct Walk {
    depth: usize,
    lookups: usize,
    outside: bool,
}

impl Walk {
    fn enter(&mut self) -> Result<(), ExprError> {
        self.lookups += 1;
        if self.depth >= DEEPEST_CHAIN || self.lookups > MOST_LOOKUPS {
            // Spending the rest makes every other branch give up at once too.
            self.lookups = MOST_LOOKUPS;
            return Err(ExprError::new("variables refer to each other in a circle, or too many times")
                .hint("give one of them a plain value"));
        }
        self.depth += 1;
        Ok(())
    }
}

impl Scope {
    pub fn set(&mut self, name: &str, datum: Datum) {
        self.0.insert(name.to_owned(), datum);
    }

    pub fn render(&self, template: &Template) -> Result<String, ExprError> {
        self.template(template, &mut Walk::default()).map(|value| text_of(&value))
    }

    pub fn evaluate(&self, expression: &Expression) -> Result<Evaluated, ExprError> {
        let mut walk = Walk::default();
        let value = self.expression(expression, &mut walk)?;
        Ok(Evaluated { value, outside: walk.outside })
    }

    /// Returns the value of a name such as `["artifacts", "primary"]`.
    pub fn get(&self, path: &[&str]) -> Result<Value, ExprError> {
        let path: Vec<String> = path.iter().map(|part| (*part).to_owned()).collect();
        self.lookup(&path, &mut Walk::default())
    }

    pub fn holds(&self, condition: &Condition) -> Result<bool, ExprError> {
        match self.render(condition.template())?.as_str() {
            "true" => Ok(true),
            "false" => Ok(false),
            _ => Err(ExprError::new("a condition must be true or false")
                .hint("compare the value with something, as in `inputs.region != ''`")
                .within(condition.template().source())),
        }
    }

    /// Checks that every name in `template` exists, without evaluating anything.
    pub fn trace(&self, template: &Template, conditional: bool, trace: &mut Trace) {
        self.trace_template(template, conditional, trace, &mut Walk::default());
    }

    fn trace_template(&self, template: &Template, conditional: bool, trace: &mut Trace, walk: &mut Walk) {
        for expression in template.expressions() {
            for reference in &expression.references {
                if walk.lookups == MOST_LOOKUPS {
                    return;
                }
                let conditional = conditional || reference.conditional;
                match self.find(&reference.path).and_then(|found| walk.enter().map(|()| found)) {
                    Ok((datum, _)) => {
                        let whole_map = matches!(datum, Datum::Map(_));
                        self.trace_datum(datum, conditional || reference.optional || whole_map, trace, walk);
                        walk.depth -= 1;
                    }
                    Err(_) if self.may_lack(reference) && walk.lookups < MOST_LOOKUPS => {}
                    Err(error) => trace.errors.push((error.within(&expression.written), template.clone(), conditional)),
                }
            }
        }
    }

    fn may_lack(&self, reference: &Reference) -> bool {
        reference.optional && self.0.contains_key(&reference.path[0])
    }

    fn trace_datum(&self, datum: &Datum, conditional: bool, trace: &mut Trace, walk: &mut Walk) {
        match datum {
            Datum::Input(name, value) => {
                trace.inputs.insert(name.clone());
                trace.needed_inputs.extend((!conditional).then(|| name.clone()));
                value.iter().for_each(|value| self.trace_datum(value, conditional, trace, walk));
            }
            Datum::Template(template) => self.trace_template(template, conditional, trace, walk),
            Datum::Joined(pieces) => pieces.iter().for_each(|piece| self.trace_datum(piece, conditional, trace, walk)),
            Datum::Map(entries) => entries.values().for_each(|inner| self.trace_datum(inner, conditional, trace, walk)),
            Datum::Trusted(_) | Datum::Outside(_) | Datum::Later => {}
        }
    }

    /// Follows `path` through maps. What is left of it leads into the datum's own value.
    fn find<'p>(&self, path: &'p [String]) -> Result<(&Datum, &'p [String]), ExprError> {
        let mut entries = &self.0;
        for (index, name) in path.iter().enumerate() {
            let rest = &path[index + 1..];
            match entries.get(name) {
                Some(Datum::Map(inner)) if !rest.is_empty() => entries = inner,
                Some(Datum::Trusted(Value::String(_)) | Datum::Joined(_)) if !rest.is_empty() => {
                    return Err(unknown(&path[..index + 2], []));
                }
                Some(datum) => return Ok((datum, rest)),
                None => return Err(unknown(&path[..=index], entries.keys().map(String::as_str))),
            }
        }
        Err(ExprError::new("this name is empty"))
    }

    fn lookup(&self, path: &[String], walk: &mut Walk) -> Result<Value, ExprError> {
        let (datum, rest) = self.find(path)?;
        walk.enter()?;
        let value = self.datum(datum, walk);
        walk.depth -= 1;
        let mut value = value?;
        for (index, name) in rest.iter().enumerate() {
            let Some(inner) = value.get_mut(name) else {
                let keys = value.as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str));
                return Err(unknown(&path[..=path.len() - rest.len() + index], keys));
            };
            value = inner.take();
        }
        Ok(value)
    }

    fn datum(&self, datum: &Datum, walk: &mut Walk) -> Result<Value, ExprError> {
        walk.outside |= matches!(datum, Datum::Outside(_) | Datum::Input(..));
        match datum {
            Datum::Trusted(value) | Datum::Outside(value) => Ok(value.clone()),
            Datum::Input(_, Some(value)) => self.datum(value, walk),
            Datum::Input(name, None) => Err(ExprError::new(format!("the input `{name}` has no value"))
                .hint(format!("give it a default, or pass `--input {name}=VALUE` to `belay run`"))),
            Datum::Template(template) => self.template(template, walk),
            Datum::Joined(pieces) => join(pieces.iter().map(|piece| self.datum(piece, walk))),
            Datum::Map(entries) => {
                let present = entries.iter().filter(|(_, inner)| !matches!(inner, Datum::Input(_, None)));
                present.map(|(key, inner)| Ok((key.clone(), self.datum(inner, walk)?))).collect()
            }
            Datum::Later => Err(ExprError::new("this value is not known before the run starts")),
        }
    }

    /// A template that is one expression keeps that expression's type.
    fn template(&self, template: &Template, walk: &mut Walk) -> Result<Value, ExprError> {
        match template.parts() {
            [Part::Expression(expression)] => self.expression(expression, walk),
            parts => join(parts.iter().map(|part| match part {
                Part::Text(text) => Ok(Value::String(text.clone())),
                Part::Expression(expression) => self.expression(expression, walk),
            }))
            .map_err(|error| error.within(template.source())),
        }
    }

    fn expression(&self, expression: &Expression, walk: &mut Walk) -> Result<Value, ExprError> {
        let result = match &expression.program {
            None => self.lookup(&expression.references[0].path, walk),
            Some(program) => {
                // A name that cannot be read is an error only if the program gets as far as needing it.
                let mut unread = None;
                let mut data = serde_json::Map::new();
                for reference in &expression.references {
                    match self.lookup(&reference.path, walk) {
                        Ok(value) => insert(&mut data, &reference.path, Some(value)),
                        Err(error) if walk.lookups >= MOST_LOOKUPS => return Err(error.within(&expression.written)),
                        Err(error) => {
                            insert(&mut data, &reference.path, None);
                            unread = unread.or((!reference.optional).then_some(error));
                        }
                    }
                }
                program.run(&data).map_err(|error| unread.unwrap_or(error))
            }
        };
        result.map_err(|error| error.within(&expression.written))
    }
}

fn join(pieces: impl Iterator<Item = Result<Value, ExprError>>) -> Result<Value, ExprError> {
    let mut text = String::new();
    for piece in pieces {
        text.push_str(&text_of(&piece?));
        if text.len() > LONGEST_TEXT {
            return Err(ExprError::new("the result is longer than 4 MiB").hint("keep large data in a file"));
        }
    }
    Ok(Value::String(text))
}

/// Puts `value` at `path`. Without a value, only the maps on the way there are made.
fn insert(data: &mut serde_json::Map<String, Value>, path: &[String], value: Option<Value>) {
    match path {
        [] => {}
        [last] => data.extend(value.map(|value| (last.clone(), value))),
        [first, rest @ ..] => {
            if let Value::Object(inner) = data.entry(first).or_insert_with(|| Value::Object(serde_json::Map::new())) {
                insert(inner, rest, value);
            }
        }
    }
}

fn unknown<'a>(path: &[String], known: impl IntoIterator<Item = &'a str>) -> ExprError {
    let known: Vec<&str> = known.into_iter().collect();
    let hint = match path.split_last() {
        Some((last, _)) if !known.is_empty() => suggest(last, known),
        Some((_, parent)) if !parent.is_empty() => format!("`{}` holds no names here", parent.join(".")),
        _ => "no names are available here".to_owned(),
    };
    ExprError::new(format!("unknown name `{}`", path.join("."))).hint(hint)
}
