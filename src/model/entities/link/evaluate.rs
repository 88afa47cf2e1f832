//! Evaluates an expression whose value is needed before a run starts, and notes which inputs it reads.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::declares;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Datum, Scope, Trace, Value, text_of};
use crate::base::yaml::Node;
use crate::model::entities::pipeline::inputs;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Problems, given_for};

/// The pipeline and stage whose inputs and variables an expression may use.
#[derive(Clone, Copy)]
pub(super) struct Enclosing<'a> {
    pub pipeline: &'a Node,
    pub stage: &'a Node,
}

/// What to make of a value such as `api, web`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Commas {
    /// It is a list.
    Split,
    Keep,
}

/// The inputs that choose a pipeline's targets, stages or timeouts.
#[derive(Default)]
pub(super) struct ShapingInputs {
    pub all: BTreeSet<String>,
    pub without_value: BTreeSet<String>,
}

pub(super) struct Evaluator<'a> {
    /// A run's inputs.
    given: &'a BTreeMap<String, Value>,
    problems: &'a Problems,
    inputs: ShapingInputs,
}

impl<'a> Evaluator<'a> {
    pub fn new(given: &'a BTreeMap<String, Value>, problems: &'a Problems) -> Self {
        Self { given, problems, inputs: ShapingInputs::default() }
    }

    /// Returns the inputs that the evaluated expressions have read.
    pub fn into_inputs(self) -> ShapingInputs {
        self.inputs
    }

    /// Replaces the expressions in `node` by their values.
    ///
    /// Returns false if any of them is wrong, or needs an input that has no value yet.
    pub fn evaluate(&mut self, node: &mut Node, enclosing: Enclosing, commas: Commas) -> bool {
        if !node.has_expression() {
            return true;
        }
        if node.text().is_none() {
            let mut is_known = true;
            for child in node.children_mut() {
                is_known &= self.evaluate(child, enclosing, commas);
            }
            return is_known;
        }
        let Some(mut value) = self.value_of(node, enclosing) else { return false };
        if commas == Commas::Split
            && let Some(text) = value.as_str()
            && text.contains(',')
        {
            value = text.split(',').map(str::trim).collect();
        }
        *node = Node::from_json(&value, &node.at);
        true
    }

    fn value_of(&mut self, node: &Node, enclosing: Enclosing) -> Option<Value> {
        let item = Item::new(node, self.problems);
        let template = item.template()?;
        let scope = self.scope(enclosing);
        let mut trace = Trace::default();
        scope.trace(&template, false, &mut trace);
        self.inputs.all.extend(trace.inputs.iter().cloned());
        let without_value: Vec<String> =
            trace.inputs.into_iter().filter(|name| scope.get(&["inputs", name]).is_err()).collect();

        match scope.value(&template) {
            Err(_) if !without_value.is_empty() => {
                self.inputs.without_value.extend(without_value);
                None
            }
            Err(error) => {
                let hint = "this is needed before the run starts, so it can use only inputs and the pipeline's and \
                            stage's variables";
                item.report(error.diagnostic(template.at()).hint(hint));
                None
            }
            Ok(evaluated) if evaluated.secret || (evaluated.outside && !is_plain(&evaluated.value)) => {
                let message = format!("`{}` may give only names and numbers here", template.source());
                let error = Diagnostic::error(Code::InvalidValue, &node.at, message);
                item.report(error.hint("use letters, digits and `_-./:@`"));
                None
            }
            Ok(evaluated) => Some(evaluated.value),
        }
    }

    fn scope(&self, Enclosing { pipeline, stage }: Enclosing) -> Scope {
        let mut scope = Scope::default();
        let mut inputs = BTreeMap::new();
        // The stage sees the pipeline's inputs as well as its own.
        for (root, owner) in [("pipeline", pipeline), ("stage", stage)] {
            self.add_inputs(&mut inputs, owner, pipeline);
            scope.set(root, names_of(owner, &inputs));
        }
        scope.set("inputs", Datum::map(inputs));
        scope
    }

    /// Adds the inputs that `owner` declares. What is wrong with a declaration is reported when the pipeline is read.
    fn add_inputs(&self, all: &mut BTreeMap<String, Datum>, owner: &Node, pipeline: &Node) {
        let Some(declarations) = owner.get("inputs") else { return };
        for (name, input) in inputs::read(Item::new(declarations, &Problems::default())) {
            let given = given_for(self.given, &name, |name| declares(pipeline, name));
            let accepted = given.and_then(|value| input.accept(value).ok());
            let datum = input.datum(&name, accepted, None);
            all.insert(name, datum);
        }
    }
}

/// Returns what `pipeline.*` or `stage.*` has before a run.
fn names_of(owner: &Node, inputs: &BTreeMap<String, Datum>) -> Datum {
    let mut variables: Vec<(String, Datum)> = inputs.clone().into_iter().collect();
    for key in ["variables", "env"] {
        let Some(written) = owner.get(key) else { continue };
        for (name, template) in Item::new(written, &Problems::default()).variables() {
            variables.push((name, Datum::Template(template)));
        }
    }
    let id = owner.id().unwrap_or_default();
    Datum::map([
        ("id", Datum::text(id)),
        ("identifier", Datum::text(id)),
        ("name", Datum::text(owner.text_at(&["name"]).unwrap_or(id))),
        ("variables", Datum::map(variables)),
        ("inputs", Datum::map(inputs.clone())),
    ])
}

/// A value that shapes a pipeline is written into it. So text from outside the repository must not be able to be code.
fn is_plain(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(is_plain),
        Value::Object(_) => false,
        scalar => text_of(scalar).split(',').map(str::trim).all(is_plain_word),
    }
}

fn is_plain_word(word: &str) -> bool {
    !word.starts_with('-') && word.chars().all(|c| c.is_alphanumeric() || "_-./:@".contains(c))
}
