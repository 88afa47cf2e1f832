//! The data that expressions read, and their evaluation against it.
//!
//! Values are worked out on demand, so variables may refer to each other in any order.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Condition, ExprError, Expression, HIDDEN, Part, Secrets, Template, Value, text_of};
use crate::base::diagnostic::suggest;

const DEEPEST_CHAIN: usize = 16;
pub(super) const MOST_LOOKUPS: usize = 20_000;
const LONGEST_TEXT: usize = 4 << 20;
/// Names that only Harness itself has values for.
const OF_HARNESS: &str = "account org project approval instance manifest manifests manifestConfig pipeline.executionUrl \
    pipeline.execution pipeline.storeType stage.executionUrl step.executionUrl infra.connector.name infra.connector.identifier";

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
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
    /// A secret by its id, or a masked output.
    Secret(String),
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
    pub secret: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub(super) names: BTreeMap<String, Datum>,
    /// Without these, whatever is made from a secret is [`HIDDEN`].
    secrets: Option<Arc<dyn Secrets>>,
}

/// The bookkeeping of one evaluation or check.
#[derive(Default)]
pub(super) struct Walk {
    pub(super) depth: usize,
    pub(super) lookups: usize,
    outside: bool,
    secret: bool,
}

impl Walk {
    pub(super) fn enter(&mut self) -> Result<(), ExprError> {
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
        self.names.insert(name.to_owned(), datum);
    }

    /// Returns the names below `name`, with values that are not known yet.
    pub fn shape(&self, name: &str) -> Datum {
        fn shape(datum: &Datum) -> Datum {
            let Datum::Map(entries) = datum else { return Datum::Later };
            Datum::map(entries.iter().map(|(key, inner)| (key, shape(inner))))
        }
        self.names.get(name).map_or(Datum::Later, shape)
    }

    /// Adds a name below one that is set.
    pub fn set_within(&mut self, root: &str, name: &str, datum: Datum) {
        if let Some(Datum::Map(entries)) = self.names.get_mut(root) {
            Arc::make_mut(entries).insert(name.to_owned(), datum);
        }
    }

    pub fn reveal(&mut self, secrets: Arc<dyn Secrets>) {
        self.secrets = Some(secrets);
    }

    pub fn secrets(&self) -> Option<Arc<dyn Secrets>> {
        self.secrets.clone()
    }

    pub fn has_secrets(&self) -> bool {
        self.secrets.is_some()
    }

    /// Unlike [`Scope::render`], this keeps the type of a template that is one expression.
    pub fn value(&self, template: &Template) -> Result<Evaluated, ExprError> {
        let mut walk = Walk::default();
        let value = self.template(template, &mut walk)?;
        Ok(Evaluated { value, outside: walk.outside, secret: walk.secret })
    }

    pub fn render(&self, template: &Template) -> Result<String, ExprError> {
        self.value(template).map(|evaluated| text_of(&evaluated.value))
    }

    pub fn evaluate(&self, expression: &Expression) -> Result<Evaluated, ExprError> {
        let mut walk = Walk::default();
        let value = self.expression(expression, &mut walk)?;
        Ok(Evaluated { value, outside: walk.outside, secret: walk.secret })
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
            HIDDEN => Err(ExprError::new("a condition cannot read a secret or a masked output")
                .hint("test it in a script, and publish the result")
                .within(condition.template().source())),
            _ => Err(ExprError::new("a condition must be true or false")
                .hint("compare the value with something, as in `inputs.region != ''`")
                .within(condition.template().source())),
        }
    }

    /// Follows `path` through maps. What is left of it leads into the datum's own value.
    pub(super) fn find<'p>(&self, path: &'p [String]) -> Result<(&Datum, &'p [String]), ExprError> {
        let mut entries = &self.names;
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
        walk.outside |= matches!(datum, Datum::Outside(_) | Datum::Input(..) | Datum::Secret(_));
        match datum {
            Datum::Trusted(value) | Datum::Outside(value) => Ok(value.clone()),
            Datum::Input(_, Some(value)) => self.datum(value, walk),
            Datum::Input(name, None) => Err(ExprError::new(format!("the input `{name}` has no value"))
                .hint(format!("give it a default, or pass `--input {name}=VALUE` to `belay run PIPELINE`"))),
            Datum::Template(template) => self.template(template, walk),
            Datum::Joined(pieces) => join(pieces.iter().map(|piece| self.datum(piece, walk))),
            Datum::Map(entries) => {
                let present = entries.iter().filter(|(_, inner)| !matches!(inner, Datum::Input(_, None)));
                present.map(|(key, inner)| Ok((key.clone(), self.datum(inner, walk)?))).collect()
            }
            Datum::Secret(id) => {
                walk.secret = true;
                let value = self.secrets.as_ref().map_or_else(|| Ok(HIDDEN.to_owned()), |secrets| secrets.value(id));
                value.map(Value::String).map_err(|why| ExprError { about_secret: true, ..ExprError::new(why) })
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
        // Tracked for this expression alone, and then for those around it.
        let secret_before = std::mem::replace(&mut walk.secret, expression.secrets.iter().any(|used| !used.as_file));
        walk.outside |= !expression.secrets.is_empty();
        let result = match &expression.program {
            _ if !expression.secrets.is_empty() && self.secrets.is_none() => Ok(HIDDEN.into()),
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
                match program.run(&data, self.secrets.as_ref()).map_err(|error| unread.unwrap_or(error)) {
                    _ if walk.secret && self.secrets.is_none() => Ok(HIDDEN.into()),
                    // The interpreter's messages quote values.
                    Err(error) if walk.secret && !error.about_secret => {
                        Err(ExprError::new("it failed, and the reason is hidden because it reads a secret"))
                    }
                    result => result,
                }
            }
        };
        walk.secret |= secret_before;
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
    if OF_HARNESS.split(' ').any(|name| name == path.join(".")) {
        return ExprError::unsupported(&path.join("."));
    }
    let known: Vec<&str> = known.into_iter().filter(|name| !name.starts_with('_')).collect();
    let hint = match path.split_last() {
        Some((last, _)) if !known.is_empty() => suggest(last, known),
        Some((_, parent)) if !parent.is_empty() => format!("`{}` holds no names here", parent.join(".")),
        _ => "no names are available here".to_owned(),
    };
    ExprError::new(format!("unknown name `{}`", path.join("."))).hint(hint)
}
