//! Works out the expressions that shape a pipeline: its targets, its stages' loops and its timeouts.

use std::collections::BTreeMap;

use super::{Linker, holes, inherit, members};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::{Datum, Scope, Trace, Value, text_of};
use crate::base::yaml::Node;
use crate::model::entities::item::Item;
use crate::model::entities::{Kind, Problems, inputs, selection, unscoped};
use std::ops::BitAnd;

/// What a group says of each stage in it.
const INHERITED: [&str; 11] = [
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

impl Linker<'_> {
    pub(super) fn settle_pipeline(&mut self, node: &mut Node) {
        super::across::refer_across(node);
        super::across::publish_targets(node);
        node.items_of("stages").iter_mut().for_each(|stage| _ = self.limit_nesting(stage));
        let keys = ["inputs", "env", "variables"];
        let mut outer = Node::map(keys.map(|key| (key, node.get(key).cloned())), &node.at);
        outer.set("id", node.saying(&self.found.id));
        outer.set("name", node.saying(node.text_at(&["name"]).unwrap_or(&self.found.id)));
        self.settle_keys(node, &outer);
        node.items_of("stages").iter_mut().for_each(|stage| self.settle_stage(stage, &outer));
    }

    fn settle_stage(&mut self, stage: &mut Node, pipeline: &Node) {
        if stage.get("strategy").is_some_and(|strategy| !strategy.is_empty()) {
            self.unroll(stage, pipeline);
        }
        self.settle_keys(stage, pipeline);
        if stage.has(&["group", "parallel"]) {
            let shared = Node::map(INHERITED.map(|key| (key, stage.take(key))), &stage.at);
            for inner in members(stage, "stages") {
                self.afford(&shared, inner).then(|| inherit(inner, &shared));
                self.settle_stage(inner, pipeline);
            }
        }
    }

    fn settle_keys(&mut self, node: &mut Node, pipeline: &Node) {
        let own =
            Node::map(["id", "name", "inputs", "env", "variables"].map(|key| (key, node.get(key).cloned())), &node.at);
        let mut filled = Vec::new();
        for (key, kind) in [("service", Kind::Service), ("environment", Kind::Environment)] {
            if let Some(choice) = node.get_mut(key)
                && !self.settle_choice(choice, kind, [pipeline, &own], &mut filled)
            {
                *choice = choice.saying("true").under(selection::OPEN);
            }
        }
        filled.into_iter().for_each(|(name, value)| node.entry("inputs").set(&name, holes::filled(value)));
        self.settle_timeouts(node, [pipeline, &own]);
    }

    fn settle_timeouts(&mut self, node: &mut Node, around: [&Node; 2]) {
        if node.get_mut("timeout").is_some_and(|timeout| !self.settle(timeout, around, false)) {
            node.discard(&["timeout"]);
        }
        for list in ["steps", "rollback"] {
            node.items_of(list).iter_mut().for_each(|step| self.settle_timeouts(step, around));
        }
        members(node, "steps").iter_mut().for_each(|step| self.settle_timeouts(step, around));
    }

    /// Also takes out what the choice gives for the inputs of the entities that it names. Returns whether it is known.
    fn settle_choice(
        &mut self,
        choice: &mut Node,
        kind: Kind,
        around: [&Node; 2],
        filled: &mut Vec<(String, Node)>,
    ) -> bool {
        if choice.is_list() {
            let is_known = choice
                .items_mut()
                .iter_mut()
                .map(|item| self.settle_choice(item, kind, around, filled))
                .fold(true, BitAnd::bitand);
            *choice = Node::list(choice.items().iter().flat_map(Node::items).cloned(), &choice.at);
            return is_known;
        } else if !choice.is_map() {
            let (is_given, is_known) = (choice.has_expression(), self.settle(choice, around, true));
            if is_given && is_known && kind == Kind::Environment {
                choice.items_mut().iter_mut().for_each(split_infrastructures);
            }
            return is_known;
        }
        let mut is_known = true;
        let keys = [
            ("id", kind),
            ("ref", kind),
            ("name", kind),
            ("items", kind),
            ("group", kind),
            ("deploy-to", Kind::Infrastructure),
        ];
        for (key, kind) in keys {
            is_known &= choice.get_mut(key).is_none_or(|inner| self.settle_choice(inner, kind, around, filled));
        }
        // An input may name infrastructures too.
        if let Some(named) = choice.get("id").filter(|id| id.is_map()).cloned() {
            named.pairs().iter().for_each(|pair| choice.set(&pair.key, pair.value.clone()));
        }
        // An input may name several.
        if let Some(ids) = choice.get("id").filter(|ids| ids.is_list()).cloned() {
            let one = |id: &Node| {
                Node::map(
                    choice
                        .pairs()
                        .iter()
                        .map(|pair| (&*pair.key, Some(if pair.key == "id" { id } else { &pair.value }.clone()))),
                    &choice.at,
                )
            };
            *choice = Node::list(ids.items().iter().map(one), &ids.at);
            return is_known & self.settle_choice(choice, kind, around, filled);
        }
        if let Some((with, name)) = choice.take("with").zip(choice.id().or(choice.text_at(&["ref"]))) {
            let found = self.find(kind, None, name).flatten();
            filled.extend(holes::values(
                &with,
                Some(found.as_ref().map_or(unscoped(name), |entity| &entity.identity().id)),
            ));
        }
        is_known
    }

    /// Replaces the expressions in `node` by their values. Returns false if they need an input that has none yet.
    pub(super) fn settle(&mut self, node: &mut Node, around: [&Node; 2], splits: bool) -> bool {
        if !node.has_expression() {
            return true;
        } else if node.text().is_none() {
            let inner = if node.is_list() {
                node.items_mut().iter_mut().collect()
            } else {
                Vec::from_iter(node.pairs_mut().iter_mut().map(|pair| &mut pair.value))
            };
            return inner.into_iter().map(|inner| self.settle(inner, around, splits)).fold(true, BitAnd::bitand);
        }
        let Some(template) = Item::new(node, self.problems).template() else { return false };
        let (scope, mut trace) = (self.scope(around), Trace::default());
        scope.trace(&template, false, &mut trace);
        self.found.shaping.extend(trace.inputs.iter().cloned());
        let open = Vec::from_iter(trace.inputs.into_iter().filter(|name| scope.get(&["inputs", name]).is_err()));
        let value = match scope.value(&template) {
            Err(_) if !open.is_empty() => {
                self.found.open.extend(open);
                return false;
            }
            Err(error) => {
                let hint = "this is needed before the run starts, so it can use only inputs and the pipeline's and stage's variables";
                self.report(error.diagnostic(template.at()).hint(hint));
                return false;
            }
            Ok(evaluated) if evaluated.secret || evaluated.outside && !is_plain(&evaluated.value) => {
                let message = format!("`{}` may give only names and numbers here", template.source());
                self.report(
                    Diagnostic::error(Code::InvalidValue, &node.at, message).hint("use letters, digits and `_-./:@`"),
                );
                return false;
            }
            Ok(evaluated) => evaluated.value,
        };
        let several = value
            .as_str()
            .filter(|text| splits && text.contains(','))
            .map(|text| text.split(',').map(str::trim).collect());
        *node = Node::from_json(&several.unwrap_or(value), &node.at);
        true
    }

    fn scope(&self, [pipeline, stage]: [&Node; 2]) -> Scope {
        let (scratch, mut scope, mut inputs) = (Problems::default(), Scope::default(), BTreeMap::new());
        for (root, owner) in [("pipeline", pipeline), ("stage", stage)] {
            let item = |key| owner.get(key).map(|node| Item::new(node, &scratch));
            for (name, input) in item("inputs").map(inputs::read).unwrap_or_default() {
                let given =
                    crate::model::entities::given_for(self.given, &name, |name| super::declares(pipeline, name))
                        .and_then(|value| input.accept(value).ok());
                inputs.insert(name.clone(), input.datum(&name, given, None));
            }
            let variables = ["variables", "env"].into_iter().filter_map(item).flat_map(Item::variables);
            let variables =
                inputs.clone().into_iter().chain(variables.map(|(name, text)| (name, Datum::Template(text))));
            let id = owner.id().unwrap_or_default();
            let names = [("id", id), ("identifier", id), ("name", owner.text_at(&["name"]).unwrap_or(id))];
            let own = [("variables", Datum::map(variables)), ("inputs", Datum::map(inputs.clone()))];
            scope.set(root, Datum::map(names.map(|(key, text)| (key, Datum::text(text))).into_iter().chain(own)));
        }
        scope.set("inputs", Datum::map(inputs));
        scope
    }
}

/// What shapes a pipeline is written into it, so text from outside must be such as cannot be code.
fn is_plain(value: &Value) -> bool {
    let is_word =
        |word: &str| !word.starts_with('-') && word.chars().all(|c| c.is_alphanumeric() || "_-./:@".contains(c));
    match value {
        Value::Array(items) => items.iter().all(is_plain),
        Value::Object(_) => false,
        other => text_of(other).split(',').map(str::trim).all(is_word),
    }
}

/// Reads `ENV/INFRA/INFRA`.
fn split_infrastructures(choice: &mut Node) {
    let Some((id, places)) = choice.text().and_then(|text| text.split_once('/')) else { return };
    let places = Node::list(places.split('/').map(|place| choice.saying(place)), &choice.at);
    *choice = Node::map([("id", Some(choice.saying(id))), ("deploy-to", Some(places))], &choice.at);
}
