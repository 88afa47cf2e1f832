//! Settles a pipeline's shape before a run: its targets, its stages' loops and its timeouts.

use std::collections::BTreeMap;

use super::evaluate::{Commas, Enclosing, Evaluator, ShapingInputs};
use super::limits::SizeBudget;
use super::lookup::{EntityLookup, Lookup};
use super::tree::{copy_keys, inherit, members, take_keys};
use super::{holes, stage_references, unroll};
use crate::base::expr::Value;
use crate::base::yaml::Node;
use crate::model::entities::pipeline::selection;
use crate::model::entities::{Kind, unscoped};

/// The keys of a group that apply to each stage in it.
const INHERITED_KEYS: [&str; 11] = [
    "if",
    "on-failure",
    "env",
    "variables",
    "inputs",
    "release",
    "promote",
    "concurrency",
    "runtime",
    "delegate",
    "clone",
];

/// Settles a pipeline with a run's `given` inputs, and returns the inputs that its shape depends on.
pub(super) fn pipeline(
    pipeline: &mut Node,
    id: &str,
    given: &BTreeMap<String, Value>,
    lookup: &EntityLookup,
    budget: SizeBudget,
) -> ShapingInputs {
    stage_references::resolve(pipeline);
    stage_references::publish_targets(pipeline);
    for stage in pipeline.items_of("stages") {
        unroll::limit_nesting(stage, lookup.problems());
    }

    let mut header = copy_keys(pipeline, &["inputs", "env", "variables"]);
    header.set("id", pipeline.with_text(id));
    header.set("name", pipeline.with_text(pipeline.text_at(&["name"]).unwrap_or(id)));

    let evaluator = Evaluator::new(given, lookup.problems());
    let mut settler = Settler { pipeline: &header, lookup, evaluator, budget };
    settler.settle_keys(pipeline);
    for stage in pipeline.items_of("stages") {
        settler.settle_stage(stage);
    }
    settler.evaluator.into_inputs()
}

struct Settler<'a> {
    /// The keys of the pipeline that expressions may read.
    pipeline: &'a Node,
    lookup: &'a EntityLookup<'a>,
    evaluator: Evaluator<'a>,
    budget: SizeBudget,
}

/// The values that a choice's `with` gives the inputs of services, environments and infrastructures, by input name.
type EntityInputs = Vec<(String, Node)>;

impl Settler<'_> {
    fn settle_stage(&mut self, stage: &mut Node) {
        let problems = self.lookup.problems();
        unroll::unroll(stage, self.pipeline, &mut self.evaluator, &mut self.budget, problems);
        self.settle_keys(stage);
        if !stage.has(&["group", "parallel"]) {
            return;
        }
        let inherited = take_keys(stage, &INHERITED_KEYS);
        for member in members(stage, "stages") {
            if self.budget.spend(&inherited, member, problems) {
                inherit(member, &inherited);
            }
            self.settle_stage(member);
        }
    }

    /// Settles the service, environment and timeouts of a pipeline or a stage.
    fn settle_keys(&mut self, node: &mut Node) {
        let header = copy_keys(node, &["id", "name", "inputs", "env", "variables"]);
        let enclosing = Enclosing { pipeline: self.pipeline, stage: &header };
        let mut entity_inputs = EntityInputs::new();
        for (key, kind) in [("service", Kind::Service), ("environment", Kind::Environment)] {
            let Some(choice) = node.get_mut(key) else { continue };
            let is_known = self.settle_choice(choice, kind, enclosing, &mut entity_inputs);
            if !is_known {
                *choice = choice.with_text("true").under(selection::OPEN);
            }
        }
        for (name, value) in entity_inputs {
            node.entry("inputs").set(&name, holes::filled(value));
        }
        self.settle_timeouts(node, enclosing);
    }

    fn settle_timeouts(&mut self, node: &mut Node, enclosing: Enclosing) {
        if let Some(timeout) = node.get_mut("timeout")
            && !self.evaluator.evaluate(timeout, enclosing, Commas::Keep)
        {
            node.discard(&["timeout"]);
        }
        for list in ["steps", "rollback"] {
            for step in node.items_of(list) {
                self.settle_timeouts(step, enclosing);
            }
        }
        for step in members(node, "steps") {
            self.settle_timeouts(step, enclosing);
        }
    }

    /// Evaluates a choice of entities, and moves its `with` to `inputs`. Returns whether the choice is known.
    fn settle_choice(
        &mut self,
        choice: &mut Node,
        kind: Kind,
        enclosing: Enclosing,
        inputs: &mut EntityInputs,
    ) -> bool {
        if choice.is_map() {
            return self.settle_map(choice, kind, enclosing, inputs);
        }
        if choice.is_list() {
            let mut is_known = true;
            for item in choice.items_mut() {
                is_known &= self.settle_choice(item, kind, enclosing, inputs);
            }
            // An item may have become a list itself.
            *choice = Node::list(choice.items().iter().flat_map(Node::items).cloned(), &choice.at);
            return is_known;
        }
        let was_expression = choice.has_expression();
        let is_known = self.evaluator.evaluate(choice, enclosing, Commas::Split);
        if was_expression && is_known && kind == Kind::Environment {
            for environment in choice.items_mut() {
                split_infrastructures(environment);
            }
        }
        is_known
    }

    /// Does the same for a choice that is written as a map, as in `{id: api, with: {...}}`.
    fn settle_map(&mut self, choice: &mut Node, kind: Kind, enclosing: Enclosing, inputs: &mut EntityInputs) -> bool {
        let mut is_known = true;
        for key in ["id", "ref", "name", "items", "group"] {
            if let Some(inner) = choice.get_mut(key) {
                is_known &= self.settle_choice(inner, kind, enclosing, inputs);
            }
        }
        if let Some(infrastructures) = choice.get_mut("deploy-to") {
            is_known &= self.settle_choice(infrastructures, Kind::Infrastructure, enclosing, inputs);
        }

        // An input such as `prod/eu` has become a map of `id` and `deploy-to`.
        if let Some(with_infrastructures) = choice.get("id").filter(|id| id.is_map()).cloned() {
            for pair in with_infrastructures.pairs() {
                choice.set(&pair.key, pair.value.clone());
            }
        }
        // An input such as `api,web` has become a list, so the choice is repeated for each id.
        if let Some(ids) = choice.get("id").filter(|ids| ids.is_list()) {
            *choice = Node::list(ids.items().iter().map(|id| with_id(choice, id)), &ids.at);
            is_known &= self.settle_choice(choice, kind, enclosing, inputs);
            return is_known;
        }

        if let Some(with) = choice.take("with")
            && let Some(name) = choice.id().or(choice.text_at(&["ref"]))
        {
            let found = self.lookup.find(kind, None, name);
            let owner = match &found {
                Lookup::Found(entity) => &entity.identity().id,
                Lookup::Broken | Lookup::Missing => unscoped(name),
            };
            inputs.extend(holes::values(&with, Some(owner)));
        }
        is_known
    }
}

/// Copies a choice, with another id.
fn with_id(choice: &Node, id: &Node) -> Node {
    let mut copy = Node::map([], &choice.at);
    for pair in choice.pairs() {
        let value = if pair.key == "id" { id } else { &pair.value };
        copy.set(&pair.key, value.clone());
    }
    copy
}

/// Turns `ENV/INFRA/INFRA` into a map of `id` and `deploy-to`.
fn split_infrastructures(choice: &mut Node) {
    let Some((id, infrastructures)) = choice.text().and_then(|text| text.split_once('/')) else { return };
    let infrastructures = Node::list(infrastructures.split('/').map(|name| choice.with_text(name)), &choice.at);
    *choice = Node::map([("id", Some(choice.with_text(id))), ("deploy-to", Some(infrastructures))], &choice.at);
}
