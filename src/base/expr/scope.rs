//! The names that expressions can read, and what each stands for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::evaluate::Evaluator;
use super::trace::Tracer;
use super::{Condition, Evaluated, ExprError, Expression, HIDDEN, Secrets, Template, Trace, Value, text_of};
use crate::base::diagnostic::{Hint, nearest};

const DEEPEST_CHAIN: usize = 16;
const MOST_LOOKUPS: usize = 20_000;

/// Names that only Harness itself has values for.
const HARNESS_ONLY_NAMES: &[&str] = &[
    "account",
    "org",
    "project",
    "approval",
    "instance",
    "manifest",
    "manifests",
    "manifestConfig",
    "pipeline.executionUrl",
    "pipeline.execution",
    "pipeline.storeType",
    "stage.executionUrl",
    "step.executionUrl",
    "infra.connector.name",
    "infra.connector.identifier",
];

/// What a name stands for, before it is evaluated.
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

    /// Keeps the names inside a datum, and makes every value [`Datum::Later`].
    fn shape(&self) -> Self {
        let Self::Map(entries) = self else { return Self::Later };
        Self::map(entries.iter().map(|(key, inner)| (key, inner.shape())))
    }
}

/// The names that are available at one place in a pipeline.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    names: BTreeMap<String, Datum>,
    /// Without a source of secrets, whatever is made from a secret is [`HIDDEN`].
    secrets: Option<Arc<dyn Secrets>>,
}

/// The datum that the first parts of a name lead to. The other parts are fields of its value.
pub(super) struct Found<'a> {
    pub datum: &'a Datum,
    pub parts_used: usize,
}

impl Scope {
    pub fn set(&mut self, name: &str, datum: Datum) {
        self.names.insert(name.to_owned(), datum);
    }

    /// Sets `root.name`. Does nothing unless `root` is already a map.
    pub fn set_within(&mut self, root: &str, name: &str, datum: Datum) {
        if let Some(Datum::Map(entries)) = self.names.get_mut(root) {
            Arc::make_mut(entries).insert(name.to_owned(), datum);
        }
    }

    /// Returns the names below `name`, with values that are not known yet.
    pub fn shape(&self, name: &str) -> Datum {
        self.names.get(name).map_or(Datum::Later, Datum::shape)
    }

    /// Lets expressions read real secrets from now on.
    pub fn set_secrets(&mut self, secrets: Arc<dyn Secrets>) {
        self.secrets = Some(secrets);
    }

    pub fn secrets(&self) -> Option<Arc<dyn Secrets>> {
        self.secrets.clone()
    }

    pub(super) fn secret_source(&self) -> Option<&Arc<dyn Secrets>> {
        self.secrets.as_ref()
    }

    pub fn has_secrets(&self) -> bool {
        self.secrets.is_some()
    }

    /// Evaluates a template. Unlike [`Scope::render`], this keeps the type of a template that is one expression.
    pub fn value(&self, template: &Template) -> Result<Evaluated, ExprError> {
        let mut evaluator = Evaluator::new(self);
        let value = evaluator.template(template)?;
        Ok(evaluator.finish(value))
    }

    /// Evaluates a template as text.
    pub fn render(&self, template: &Template) -> Result<String, ExprError> {
        Ok(text_of(&self.value(template)?.value))
    }

    pub fn evaluate(&self, expression: &Expression) -> Result<Evaluated, ExprError> {
        let mut evaluator = Evaluator::new(self);
        let value = evaluator.expression(expression)?;
        Ok(evaluator.finish(value))
    }

    /// Returns the value of a name such as `["artifacts", "primary"]`.
    pub fn get(&self, path: &[&str]) -> Result<Value, ExprError> {
        let path: Vec<String> = path.iter().map(|part| (*part).to_owned()).collect();
        Evaluator::new(self).lookup(&path)
    }

    pub fn holds(&self, condition: &Condition) -> Result<bool, ExprError> {
        let error = match self.render(condition.template())?.as_str() {
            "true" => return Ok(true),
            "false" => return Ok(false),
            HIDDEN => ExprError::new("a condition cannot read a secret or a masked output")
                .hint("test it in a script, and publish the result"),
            _ => ExprError::new("a condition must be true or false")
                .hint("compare the value with something, as in `inputs.region != ''`"),
        };
        Err(error.within(condition.template().source()))
    }

    /// Checks that every name in `template` exists, without evaluating anything, and adds the findings to `trace`.
    ///
    /// `conditional` says that a run may never evaluate the template.
    pub fn trace(&self, template: &Template, conditional: bool, trace: &mut Trace) {
        Tracer::new(self, trace).template(template, conditional);
    }

    pub(super) fn has_root(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// Follows `path` through maps, as far as they go.
    pub(super) fn find(&self, path: &[String]) -> Result<Found<'_>, ExprError> {
        let mut entries = &self.names;
        for (index, name) in path.iter().enumerate() {
            let parts_used = index + 1;
            let Some(datum) = entries.get(name) else {
                return Err(unknown_name(&path[..parts_used], entries.keys().map(String::as_str)));
            };
            let has_more_parts = parts_used < path.len();
            match datum {
                Datum::Map(inner) if has_more_parts => entries = inner,
                // Text has no fields.
                Datum::Trusted(Value::String(_)) | Datum::Joined(_) if has_more_parts => {
                    return Err(unknown_name(&path[..=parts_used], []));
                }
                _ => return Ok(Found { datum, parts_used }),
            }
        }
        Err(ExprError::new("this name is empty"))
    }
}

/// Stops an evaluation or a check whose variables refer to each other in a circle, or too many times.
#[derive(Default)]
pub(super) struct LookupLimit {
    depth: usize,
    lookups: usize,
}

impl LookupLimit {
    /// Counts the start of a lookup. If this succeeds, [`LookupLimit::leave`] must follow.
    pub fn enter(&mut self) -> Result<(), ExprError> {
        if self.depth >= DEEPEST_CHAIN || self.is_exhausted() {
            // Spending the rest makes every other branch give up at once too.
            self.lookups = MOST_LOOKUPS;
            return Err(ExprError::new("variables refer to each other in a circle, or too many times")
                .hint("give one of them a plain value"));
        }
        self.lookups += 1;
        self.depth += 1;
        Ok(())
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }

    pub fn is_exhausted(&self) -> bool {
        self.lookups >= MOST_LOOKUPS
    }
}

/// Reports that the last part of `path` does not exist. `known` are the names that exist in its place.
pub(super) fn unknown_name<'a>(path: &[String], known: impl IntoIterator<Item = &'a str>) -> ExprError {
    let name = path.join(".");
    if HARNESS_ONLY_NAMES.contains(&name.as_str()) {
        return ExprError::unsupported(&name).about_unknown_name(&name);
    }
    let known: Vec<&str> = known.into_iter().filter(|known| !known.starts_with('_')).collect();
    let is_misspelt = path.last().is_some_and(|last| nearest(last, known.iter().copied()).is_some());
    let hint = match path.split_last() {
        Some((last, _)) if !known.is_empty() => Hint::choose_from(last, known),
        Some((_, parent)) if !parent.is_empty() => format!("`{}` holds no names here", parent.join(".")).into(),
        _ => "no names are available here".into(),
    };
    let message = format!("unknown name `{name}`");
    let error = if is_misspelt { ExprError::new(message) } else { ExprError::unfamiliar_name(message) };
    error.about_unknown_name(&name).hint(hint)
}
