//! Copies a chained pipeline in, as a group of its stages.

use std::collections::BTreeMap;

use super::input_values::{InputResolver, ValueSources};
use super::lookup::Lookup;
use super::substitute::{Found, rename_stages, substitute};
use super::templates::stand_in;
use super::tree::{inherit, take_keys};
use super::{Linker, arguments, holes, pipeline_label};
use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::base::yaml::Node;
use crate::model::entities::pipeline::template::Level;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Entity, Identity, Kind, Pipeline, dialect, is_given_by};

/// The keys of a pipeline that apply to all its stages, and so come along. Its triggers and the like do not.
const SHARED_KEYS: [&str; 10] =
    ["if", "timeout", "on-failure", "env", "variables", "service", "environment", "concurrency", "runtime", "delegate"];
/// Holds a chain's outputs until the references to them are replaced.
pub(super) const OUTPUTS: &str = "x-outputs";

impl Linker<'_> {
    /// Replaces the `chain` of a stage by the stages of the pipeline that it names.
    pub(super) fn chain(&mut self, stage: &mut Node) {
        let mut chain = stage.take("chain").unwrap_or_else(|| Node::map([], &stage.at));
        let with = chain.take("with").or_else(|| stage.take("with")).unwrap_or_else(|| Node::map([], &chain.at));
        match self.chained_group(&chain, with, stage) {
            Some(group) => inherit(stage, &group),
            None => stand_in(stage, Level::Stage),
        }
    }

    fn chained_group(&mut self, chain: &Node, with: Node, stage: &mut Node) -> Option<Node> {
        let chain = Item::new(chain, self.problems);
        let uses = if chain.is_map() { chain.fields("`chain`", |fields| fields.require("uses"))? } else { chain };
        let path = uses.literal()?;
        let name = path.rsplit('/').next().unwrap_or_default();
        let child = match self.lookup.find(Kind::Pipeline, None, name) {
            Lookup::Found(Entity::Pipeline(child)) => child,
            Lookup::Found(_) | Lookup::Broken => return None,
            Lookup::Missing => {
                // A file that is read by itself cannot tell whether the pipeline exists.
                let known = self.lookup.library()?.ids(Kind::Pipeline);
                let message = format!("the pipeline `{name}` is not defined");
                self.report(
                    Diagnostic::error(Code::Undefined, uses.at(), message).hint(Hint::choose_from(name, known)),
                );
                return None;
            }
        };
        let label = pipeline_label(&child.facts.identity.id);
        self.inside(label, uses.node(), |linker| linker.copy_pipeline(&child, with, stage))
    }

    fn copy_pipeline(&mut self, child: &Pipeline, mut with: Node, stage: &mut Node) -> Option<Node> {
        let identity = &child.facts.identity;
        let mut body = Node::clone(&child.written.node);
        if !self.afford(&body, stage) {
            return None;
        }
        self.expand_pipeline(&mut body);

        let outputs = with.take("outputs");
        let given = self.given_inputs(&identity.id, &body, with);
        let declared = body.take("inputs");
        let given = GivenInputs::sort(&given, declared.as_ref());
        let values = arguments::bind(
            &pipeline_label(&identity.id),
            declared.as_ref(),
            &given.for_pipeline,
            stage,
            self.problems,
        )?;

        let mut group = take_keys(&mut body, &SHARED_KEYS);
        group.set("group", body.take("stages").map(|stages| stages.under("stages")));
        group.set(OUTPUTS, outputs);
        substitute_pipeline_names(&mut group, identity);
        substitute_inputs(&mut group, &values);
        if !given.for_entities.is_empty() {
            group.set("inputs", given.for_entities);
        }

        let id = stage.id().unwrap_or(&identity.id).to_owned();
        let name = stage.text_at(&["name"]).unwrap_or(&id).to_owned();
        rename_stages(&mut group, |inner| format!("{id}.{inner}"), |inner| format!("{name}: {inner}"));
        stage.set("id", stage.with_text(id));
        Some(group)
    }

    /// Returns a map of the values that a chain's `with` gives the inputs of the chained pipeline.
    fn given_inputs(&mut self, pipeline_id: &str, pipeline: &Node, mut with: Node) -> Node {
        let mut inputs = with.take("inputs").unwrap_or_else(|| Node::map([], &with.at));
        let overlay = with.take("overlay").or_else(|| inputs.take("overlay"));
        let overlay = overlay.map(|overlay| dialect::partial(overlay, dialect::pipeline));
        let input_sets = with.take("input-sets");
        // Any other key under `with` is an input too.
        inputs.absorb(with);

        let sources =
            ValueSources { input_sets: input_sets.as_ref(), overlay: overlay.as_ref(), inputs: Some(&inputs) };
        let mut values = InputResolver::new(pipeline_id, pipeline, self.lookup, &mut self.path).resolve(sources);
        // An error about the values as a whole points at where they are given.
        values.at = inputs.at;
        values
    }
}

/// The values that a chain gives, by what they are for.
struct GivenInputs {
    for_pipeline: Node,
    /// Declarations that fill the `<+input>` of a service or an environment, which is not known here.
    for_entities: Node,
}

impl GivenInputs {
    fn sort(given: &Node, declared: Option<&Node>) -> Self {
        let declared = declared.map(Node::pairs).unwrap_or_default();
        let mut for_pipeline = Node::map([], &given.at);
        let mut for_entities = Node::map([], &given.at);
        for pair in given.pairs() {
            let mut is_declared = false;
            for input in declared.iter().filter(|input| is_given_by(&input.key, &pair.key)) {
                for_pipeline.set(&input.key, pair.value.clone());
                is_declared = true;
            }
            if is_declared {
                continue;
            }
            if pair.key.contains('.') {
                for_entities.set(&pair.key, holes::filled(pair.value.clone()));
            } else {
                // This is reported as an unknown input.
                for_pipeline.set(&pair.key, pair.value.clone());
            }
        }
        Self { for_pipeline, for_entities }
    }
}

/// Makes `pipeline.id`, `pipeline.name` and `pipeline.variables` mean the chained pipeline's own.
fn substitute_pipeline_names(group: &mut Node, identity: &Identity) {
    let original = group.clone();
    let id = group.with_text(&identity.id);
    let name = group.with_text(&identity.name);
    substitute(group, &|parts| match parts {
        ["pipeline", "variables", variable, ..] => {
            let value = ["env", "variables"].into_iter().find_map(|key| original.get(key)?.exactly(variable))?;
            Some((3, Found::Node(value)))
        }
        ["pipeline", "id" | "identifier", ..] => Some((2, Found::Node(&id))),
        ["pipeline", "name", ..] => Some((2, Found::Node(&name))),
        _ => None,
    });
}

/// Puts in the values of the chained pipeline's inputs, which Harness also calls `pipeline.variables`.
fn substitute_inputs(group: &mut Node, values: &BTreeMap<String, Node>) {
    substitute(group, &|parts| match parts {
        ["inputs", input, ..] => Some((2, Found::Node(values.get(*input)?))),
        ["pipeline", "variables", input, ..] if let Some(value) = values.get(*input) => Some((3, Found::Node(value))),
        // The chained pipeline's variables go to its stages, which must not find the outer pipeline's instead.
        ["pipeline", "variables", ..] => Some((1, Found::Name("stage".to_owned()))),
        _ => None,
    });
}
