//! Turns input sets and overlays into the values of a pipeline's inputs.

use std::collections::BTreeMap;

use super::limits::IncludeStack;
use super::lookup::{EntityLookup, Lookup};
use super::tree::{declares, each_stage};
use super::{EntitySource, Linker, PipelineSource, holes};
use crate::base::diagnostic::{Code, Diagnostic, Hint, Location};
use crate::base::expr::Template;
use crate::base::yaml::Node;
use crate::model::entities::read::item::Item;
use crate::model::entities::triggers::events;
use crate::model::entities::{Entity, Kind, Name, Problems, is_given_by};

/// Returns the values that these input sets give a pipeline. A later set wins over an earlier one.
pub fn input_set(
    written: &PipelineSource,
    library: &dyn EntitySource,
    names: &[String],
) -> Result<BTreeMap<Name, Template>, Box<Diagnostic>> {
    let problems = Problems::default();
    let lookup = EntityLookup::new(Some(library), &problems);
    let mut pipeline = Node::clone(&written.node);
    Linker::new(written, &lookup, IncludeStack::default()).expand_pipeline(&mut pipeline);

    let nowhere = Location::default();
    let names = Node::list(names.iter().map(|name| Node::scalar(name, &nowhere)), &nowhere);
    let sources = ValueSources { input_sets: Some(&names), overlay: None, inputs: None };
    let values = InputResolver::new(&written.id, &pipeline, &lookup, &mut IncludeStack::default()).resolve(sources);
    let values = events::inputs(Item::new(&values, &problems));
    match problems.take().into_iter().find(Diagnostic::is_error) {
        Some(error) => Err(error.into()),
        None => Ok(values),
    }
}

/// The ways to give values to a pipeline's inputs. Each field wins over those before it.
#[derive(Clone, Copy)]
pub(super) struct ValueSources<'a> {
    /// The names of input sets.
    pub input_sets: Option<&'a Node>,
    /// A part of the pipeline, with values where the pipeline has `<+input>`.
    pub overlay: Option<&'a Node>,
    /// Values by the names of their inputs.
    pub inputs: Option<&'a Node>,
}

/// Works out the values of one pipeline's inputs.
pub(super) struct InputResolver<'a> {
    pipeline_id: &'a str,
    /// The pipeline, with its templates copied in.
    pipeline: &'a Node,
    lookup: &'a EntityLookup<'a>,
    stack: &'a mut IncludeStack,
}

impl<'a> InputResolver<'a> {
    pub fn new(
        pipeline_id: &'a str,
        pipeline: &'a Node,
        lookup: &'a EntityLookup<'a>,
        stack: &'a mut IncludeStack,
    ) -> Self {
        Self { pipeline_id, pipeline, lookup, stack }
    }

    /// Returns a map from the names of inputs to their values.
    pub fn resolve(&mut self, sources: ValueSources) -> Node {
        let mut values = Node::map([], &self.pipeline.at);
        for name in sources.input_sets.map(Node::items).unwrap_or_default() {
            if let Some(of_set) = self.resolve_input_set(name) {
                self.overwrite(&mut values, &of_set);
            }
        }
        if let Some(overlay) = sources.overlay {
            self.add_overlay(&mut values, overlay);
        }
        if let Some(inputs) = sources.inputs {
            self.overwrite(&mut values, inputs);
        }
        values
    }

    fn resolve_input_set(&mut self, site: &Node) -> Option<Node> {
        let problems = self.lookup.problems();
        let name = Item::new(site, problems).literal()?;
        let set = match self.lookup.find(Kind::InputSet, Some(self.pipeline_id), &name) {
            Lookup::Found(Entity::InputSet(set)) => set,
            Lookup::Found(_) | Lookup::Broken => return None,
            Lookup::Missing => {
                // A file that is read by itself cannot tell whether the set exists.
                let known = self.lookup.library()?.ids(Kind::InputSet);
                let message = format!("the pipeline `{}` has no input set `{name}`", self.pipeline_id);
                let error = Diagnostic::error(Code::Undefined, &site.at, message).hint(Hint::choose_from(&name, known));
                problems.borrow_mut().push(error);
                return None;
            }
        };
        if !self.stack.enter(format!("the input set `{}`", set.identity.id), site, problems) {
            return None;
        }
        let values = self.resolve(ValueSources {
            input_sets: set.sets.as_ref(),
            overlay: set.overlay.as_ref(),
            inputs: set.inputs.as_ref(),
        });
        self.stack.leave();
        Some(values)
    }

    fn add_overlay(&self, values: &mut Node, overlay: &Node) {
        let mut seen = BTreeMap::new();
        for (name, value) in holes::values(&align_overlay(overlay, self.pipeline), None) {
            let earlier = seen.insert(name.clone(), value.text().map(str::to_owned));
            if earlier.is_some_and(|earlier| earlier.as_deref() != value.text()) {
                let message = format!("this gives the input `{name}` a second value");
                let hint = "a run has one value for it; give the others under the stages' own `service`";
                Item::new(&value, self.lookup.problems()).reject(message, hint);
            }
            // A variable of the type `Secret` was rewritten to read its secret, but an input takes just the id.
            let value = match secret_id(&value) {
                Some(id) => value.with_text(id),
                None => value,
            };
            if !holes::is_hole(&value) {
                values.set(&name, value);
            }
        }
    }

    /// Sets later values. A short name, such as `url`, also replaces the longer ones that it stands for.
    fn overwrite(&self, values: &mut Node, later: &Node) {
        let mut replaced = Vec::new();
        for old in values.pairs() {
            if later.pairs().iter().any(|new| is_given_by(&old.key, &new.key) && !declares(self.pipeline, &new.key)) {
                replaced.push(old.key.clone());
            }
        }
        for name in &replaced {
            values.discard(&[name]);
        }
        for pair in later.pairs() {
            values.set(&pair.key, pair.value.clone());
        }
    }
}

fn secret_id(value: &Node) -> Option<&str> {
    value.text()?.strip_prefix("${{ secrets.getValue(\"")?.strip_suffix("\") }}")
}

/// Rewrites an overlay so that its values get the names that the pipeline's inputs have.
fn align_overlay(overlay: &Node, pipeline: &Node) -> Node {
    let fixed = fixed_choices(pipeline);
    let mut overlay = overlay.clone();
    each_stage(&mut overlay, &mut |stage| {
        let stage_id = stage.id().map(str::to_owned);
        align_infrastructures(stage, stage_id.as_deref(), pipeline);

        // An overlay leaves out a service or environment that the pipeline fixes, but its inputs are named after it.
        let Some(stage_id) = stage_id else { return };
        for key in ["service", "environment"] {
            if let Some(name) = fixed.get(&(stage_id.clone(), key))
                && let Some(choice) = stage.get_mut(key)
                && choice.is_map()
            {
                choice.discard(&["id"]);
                choice.set(holes::OWNER, choice.with_text(name));
            }
        }
    });
    overlay
}

/// Lists the services and environments that stages name without an expression, by stage id and key.
fn fixed_choices(pipeline: &Node) -> BTreeMap<(String, &'static str), String> {
    let mut fixed = BTreeMap::new();
    each_stage(&mut pipeline.clone(), &mut |stage| {
        let Some(stage_id) = stage.id() else { return };
        for key in ["service", "environment"] {
            if let Some(choice) = stage.get(key)
                && let Some(name) = choice.id().or(choice.text())
                && !name.contains(['$', '<'])
            {
                fixed.insert((stage_id.to_owned(), key), name.to_owned());
            }
        }
    });
    fixed
}

/// Handles the `deploy-to` of an overlay's stage, where the pipeline has no input just for infrastructures.
fn align_infrastructures(stage: &mut Node, stage_id: Option<&str>, pipeline: &Node) {
    let is_input = |key: &str| stage_id.is_some_and(|id| declares(pipeline, &format!("{id}.{key}")));
    let Some(choice) = stage.get_mut("environment") else { return };
    if is_input("infrastructure") {
        return;
    }
    if is_input("environment") {
        join_infrastructures(choice);
    } else if choice.text_at(&["deploy-to"]) == Some("all") {
        choice.discard(&["deploy-to"]);
    }
}

/// Where a pipeline leaves the whole choice of environments open, each is given as `ENV/INFRA/INFRA`.
fn join_infrastructures(choice: &mut Node) {
    for key in ["group", "items"] {
        for inner in choice.items_of(key) {
            join_infrastructures(inner);
        }
    }
    let mut joined = choice.text_at(&["id"]).map(str::to_owned);
    choice.set(holes::OWNER, joined.as_ref().map(|id| choice.with_text(id)));

    let Some(mut infrastructures) = choice.take("deploy-to") else { return };
    if infrastructures.is("all") {
        return;
    }
    for infrastructure in infrastructures.items_mut() {
        let Some(id) = infrastructure.id().or(infrastructure.text()).map(str::to_owned) else { continue };
        joined = joined.map(|joined| format!("{joined}/{id}"));
        // What is left of the item gives only the infrastructure's own inputs.
        let with = infrastructure.take("with");
        let owner = infrastructure.with_text(id);
        *infrastructure = Node::map([("with", with), (holes::OWNER, Some(owner))], &infrastructure.at);
    }
    choice.set("id", joined.map(|joined| choice.with_text(joined)));
    choice.set("deploy-to", infrastructures);
}
