//! Copies a chained pipeline in, as a group of its stages.

use super::substitute::{Found, rename_stages, substitute};
use super::templates::stand_in;
use super::{Linker, inherit};
use crate::base::diagnostic::{Code, Diagnostic, suggest};
use crate::base::yaml::Node;
use crate::model::entities::item::Item;
use crate::model::entities::template::Level;
use crate::model::entities::{Entity, Kind, Pipeline, dialect, is_given_by};

/// What a pipeline says about all its stages. Its triggers and the like are its own.
const SHARED: [&str; 10] =
    ["if", "timeout", "on-failure", "env", "variables", "service", "environment", "concurrency", "runtime", "delegate"];
/// Holds a chain's outputs until the references to them are replaced.
pub(super) const OUTPUTS: &str = "x-outputs";

impl Linker<'_> {
    pub(super) fn chain(&mut self, node: &mut Node) {
        let mut chain = node.take("chain").unwrap_or_else(|| Node::map([], &node.at));
        let with = chain.take("with").or_else(|| node.take("with")).unwrap_or_else(|| Node::map([], &chain.at));
        let item = Item::new(&chain, self.problems);
        let uses = if item.is_map() { item.fields("`chain`", |fields| fields.require("uses")) } else { Some(item) };
        let group = uses.and_then(|uses| {
            let written = uses.literal()?;
            let name = written.rsplit('/').next().unwrap_or_default();
            let Some(found) = self.find(Kind::Pipeline, None, name) else {
                let problem =
                    Diagnostic::error(Code::Undefined, uses.at(), format!("the pipeline `{name}` is not defined"));
                self.report(problem.hint(suggest(name, self.library?.ids(Kind::Pipeline))));
                return None;
            };
            let Entity::Pipeline(child) = found? else { return None };
            let label = format!("the pipeline `{}`", child.facts.identity.id);
            self.inside(label.clone(), uses.node(), |linker| linker.copy_pipeline(&child, &label, with, node))
        });
        match group {
            Some(group) => inherit(node, &group),
            None => stand_in(node, Level::Stage),
        }
    }

    fn copy_pipeline(&mut self, child: &Pipeline, label: &str, mut with: Node, site: &mut Node) -> Option<Node> {
        let mut body = Node::clone(&child.written.node);
        self.afford(&body, site).then_some(())?;
        self.expand_pipeline(&mut body);
        let outputs = with.take("outputs");
        let mut own = with.take("inputs").unwrap_or_else(|| Node::map([], &with.at));
        let overlay =
            with.take("overlay").or_else(|| own.take("overlay")).map(|part| dialect::partial(part, dialect::pipeline));
        let sets = with.take("input-sets");
        own.absorb(with);
        let given = self.values(&child.facts.identity.id, &body, sets.as_ref(), overlay.as_ref(), Some(&own));

        let declared = body.take("inputs");
        let (mut arguments, mut of_entities) = (Node::map([], &own.at), Node::map([], &own.at));
        for pair in given.pairs() {
            let names = declared.iter().flat_map(Node::pairs).map(|declared| declared.key.as_str());
            match Vec::from_iter(names.filter(|name| is_given_by(name, &pair.key)))[..] {
                // The `<+input>` of a service or an environment, which is not known here.
                [] if pair.key.contains('.') => of_entities.set(&pair.key, super::holes::filled(pair.value.clone())),
                [] => arguments.set(&pair.key, pair.value.clone()),
                ref names => names.iter().for_each(|name| arguments.set(name, pair.value.clone())),
            }
        }
        let values = self.arguments(label, declared.as_ref(), &arguments, site)?;
        let mut group = Node::map(SHARED.map(|key| (key, body.take(key))), &body.at);
        group.set("group", body.take("stages").map(|stages| stages.under("stages")));
        group.set(OUTPUTS, outputs);
        let (facts, identity) = (group.clone(), &child.facts.identity);
        let [own_id, own_name] = [&identity.id, &identity.name].map(|text| body.saying(text));
        let variable = |name: &str| {
            ["env", "variables"]
                .into_iter()
                .flat_map(|key| facts.get(key))
                .find_map(|variables| variables.exactly(name))
        };
        substitute(&mut group, &|name| match name {
            ["pipeline", "variables", name, ..] => Some((3, Found::Node(variable(name)?))),
            ["pipeline", "id" | "identifier", ..] => Some((2, Found::Node(&own_id))),
            ["pipeline", "name", ..] => Some((2, Found::Node(&own_name))),
            _ => None,
        });
        // Its variables go to its stages, which must not find the outer pipeline's under that name.
        substitute(&mut group, &|name| match name {
            ["inputs", input, ..] => Some((2, Found::Node(values.get(*input)?))),
            ["pipeline", "variables", input, ..] if let Some(value) = values.get(*input) => {
                Some((3, Found::Node(value)))
            }
            ["pipeline", "variables", ..] => Some((1, Found::Name("stage".to_owned()))),
            _ => None,
        });
        group.set("inputs", Some(of_entities).filter(|inputs| !inputs.is_empty()));
        let id = site.id().unwrap_or(&child.facts.identity.id).to_owned();
        let name = site.text_at(&["name"]).unwrap_or(&id).to_owned();
        rename_stages(&mut group, |inner| format!("{id}.{inner}"), |inner| format!("{name}: {inner}"));
        site.set("id", site.saying(id));
        Some(group)
    }
}
