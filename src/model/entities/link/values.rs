//! Turns input sets and overlays into the values of inputs, and gives a pipeline its trigger files.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Library, Linker, Written, declares, each_stage, holes};
use crate::base::diagnostic::{Code, Diagnostic, Location, suggest};
use crate::base::expr::Template;
use crate::base::yaml::Node;
use crate::model::entities::is_given_by;
use crate::model::entities::item::Item;
use crate::model::entities::{Entity, Kind, Name, Problems, Trigger, dialect, events};

/// Returns what these input sets give a pipeline, the later over the earlier.
pub fn input_set(
    written: &Written,
    library: &dyn Library,
    names: &[String],
) -> Result<BTreeMap<Name, Template>, Box<Diagnostic>> {
    let (problems, given, at) = (Problems::default(), BTreeMap::new(), Location::default());
    let mut linker = Linker {
        library: Some(library),
        given: &given,
        problems: &problems,
        found: written.clone(),
        path: Vec::new(),
        weight: 0,
    };
    let mut base = Node::clone(&written.node);
    linker.expand_pipeline(&mut base);
    let names = Node::list(names.iter().map(|name| Node::scalar(name, &at)), &at);
    let values = events::inputs(Item::new(&linker.values(&written.id, &base, Some(&names), None, None), &problems));
    problems.take().into_iter().find(Diagnostic::is_error).map_or(Ok(values), |problem| Err(problem.into()))
}

impl Linker<'_> {
    /// Returns a map of what the sets, the overlay and `own` give the pipeline `base`, each over the one before.
    pub(super) fn values(
        &mut self,
        id: &str,
        base: &Node,
        sets: Option<&Node>,
        overlay: Option<&Node>,
        own: Option<&Node>,
    ) -> Node {
        let mut values = Node::map([], &base.at);
        for site in sets.map(Node::items).unwrap_or_default() {
            let Some(name) = Item::new(site, self.problems).literal() else { continue };
            let set = match (self.find(Kind::InputSet, Some(id), &name), self.library) {
                (Some(Some(Entity::InputSet(set))), _) => set,
                (None, Some(library)) => {
                    let problem = Diagnostic::error(
                        Code::Undefined,
                        &site.at,
                        format!("the pipeline `{id}` has no input set `{name}`"),
                    );
                    self.report(problem.hint(suggest(&name, library.ids(Kind::InputSet))));
                    continue;
                }
                _ => continue,
            };
            let inner = self.inside(format!("the input set `{}`", set.identity.id), site, |linker| {
                Some(linker.values(id, base, set.sets.as_ref(), set.overlay.as_ref(), set.inputs.as_ref()))
            });
            overwrite(&mut values, inner.as_ref(), base);
        }
        let mut seen = BTreeMap::new();
        for (name, value) in overlay.map(|overlay| holes::values(&with_names(overlay, base), None)).unwrap_or_default()
        {
            if seen
                .insert(name.clone(), value.text().map(str::to_owned))
                .is_some_and(|earlier| earlier.as_deref() != value.text())
            {
                let hint = "a run has one value for it; give the others under the stages' own `service`";
                Item::new(&value, self.problems)
                    .invalid::<()>(format!("this gives the input `{name}` a second value"), hint);
            }
            // A variable of the type `Secret` was made to read its secret, and an input takes just the id.
            let id = value.text().and_then(|text| text.strip_prefix("${{ secrets.getValue(\"")?.strip_suffix("\") }}"));
            let value = id.map_or_else(|| value.clone(), |id| value.saying(id));
            values.set(&name, Some(value).filter(|value| !holes::is_hole(value)));
        }
        overwrite(&mut values, own, base);
        values
    }

    pub(super) fn add_triggers(&mut self, node: &mut Node, triggers: &[Arc<Trigger>]) {
        let Some(mut on) = node.take("on").or_else(|| triggers.first().map(|_| Node::list([], &node.at))) else {
            return;
        };
        self.give_values(&mut on, node);
        let mut all = on.items().to_vec();
        // A trigger that is wrong does not fire, and leaves its pipeline as it is.
        for trigger in triggers {
            let (mut own, known) = (trigger.on.clone(), self.problems.borrow().len());
            self.give_values(&mut own, node);
            let problems = self.problems.borrow_mut().split_off(known);
            all.extend_from_slice(if problems.iter().any(Diagnostic::is_error) { &[] } else { own.items() });
            self.found.of_triggers.extend(problems);
        }
        node.set("on", Node::list(all, &on.at));
    }

    fn give_values(&mut self, on: &mut Node, pipeline: &Node) {
        let events = on.items_mut().iter_mut().flat_map(Node::pairs_mut);
        for rule in events.flat_map(|event| event.value.items_mut()).filter(|rule| rule.has(&["input-sets", "overlay"]))
        {
            let overlay = rule.take("overlay").map(|overlay| dialect::partial(overlay, dialect::pipeline));
            let (sets, own) = (rule.take("input-sets"), rule.take("inputs"));
            rule.set(
                "inputs",
                self.values(&self.found.id.clone(), pipeline, sets.as_ref(), overlay.as_ref(), own.as_ref()),
            );
        }
    }
}

/// Where a pipeline leaves the whole choice of environments open, each is given as `ENV/INFRA/INFRA`.
fn join_infrastructures(choice: &mut Node) {
    ["group", "items"].into_iter().for_each(|key| choice.items_of(key).iter_mut().for_each(join_infrastructures));
    let mut name = choice.text_at(&["id"]).map(str::to_owned);
    choice.set(holes::OWNER, name.as_ref().map(|id| choice.saying(id)));
    let Some(mut places) = choice.take("deploy-to").filter(|places| !places.is("all")) else { return };
    for place in places.items_mut() {
        let Some(id) = place.id().or(place.text()).map(str::to_owned) else { continue };
        name = name.map(|name| format!("{name}/{id}"));
        *place = Node::map([("with", place.take("with")), (holes::OWNER, Some(place.saying(id)))], &place.at);
    }
    choice.set("id", name.map(|name| choice.saying(name)));
    choice.set("deploy-to", places);
}

/// A short name replaces the longer ones that it stands for.
fn overwrite(values: &mut Node, later: Option<&Node>, base: &Node) {
    let later = later.map(Node::pairs).unwrap_or_default();
    let replaced = values
        .pairs()
        .iter()
        .filter(|old| later.iter().any(|new| is_given_by(&old.key, &new.key) && !declares(base, &new.key)));
    Vec::from_iter(replaced.map(|old| old.key.clone())).iter().for_each(|key| values.discard(&[key]));
    later.iter().for_each(|pair| values.set(&pair.key, pair.value.clone()));
}

/// An overlay leaves out a service or environment that the pipeline fixes, though its inputs are named after that.
fn with_names(overlay: &Node, base: &Node) -> Node {
    let (mut overlay, mut fixed) = (overlay.clone(), BTreeMap::new());
    each_stage(&mut base.clone(), &mut |stage| {
        for key in ["service", "environment"] {
            let name = stage
                .get(key)
                .and_then(|choice| choice.id().or(choice.text()))
                .filter(|name| !name.contains(['$', '<']));
            fixed.extend(stage.id().zip(name).map(|(id, name)| ((id.to_owned(), key), name.to_owned())));
        }
    });
    each_stage(&mut overlay, &mut |stage| {
        let is_open = |key: &str| stage.id().is_some_and(|id| declares(base, &format!("{id}.{key}")));
        match (is_open("environment"), is_open("infrastructure"), stage.get_mut("environment")) {
            (true, false, Some(choice)) => join_infrastructures(choice),
            (false, false, Some(choice)) if choice.text_at(&["deploy-to"]) == Some("all") => {
                choice.discard(&["deploy-to"])
            }
            _ => {}
        }
        for key in ["service", "environment"] {
            let Some(name) = stage.id().and_then(|id| fixed.get(&(id.to_owned(), key))) else { continue };
            if let Some(choice) = stage.get_mut(key).filter(|choice| choice.is_map()) {
                choice.discard(&["id"]);
                choice.set(holes::OWNER, choice.saying(name));
            }
        }
    });
    overlay
}
