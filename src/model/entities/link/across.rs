//! What one stage takes from another.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::substitute::{Found, stage_name, substitute};
use super::{chain, each_stage, inherit};
use crate::base::expr::quote;
use crate::base::yaml::Node;

/// Resolves what one stage takes from another as it is written: its targets, its variables, and a chain's outputs.
pub(super) fn refer_across(pipeline: &mut Node) {
    let mut known = BTreeMap::<String, Node>::new();
    each_stage(pipeline, &mut |stage| {
        for key in ["service", "environment"] {
            let Some(choice) = stage.get_mut(key) else { continue };
            if let Some(theirs) = choice.text_at(&["use-from-stage"]).and_then(|id| known.get(id)?.get(key)) {
                choice.discard(&["use-from-stage"]);
                inherit(
                    choice,
                    &if theirs.is_map() {
                        theirs.clone()
                    } else {
                        theirs.clone().under(if theirs.is_list() { "items" } else { "id" })
                    },
                );
            }
        }
        let mut outputs = stage.take(chain::OUTPUTS).map(|outputs| outputs.under("variables"));
        outputs.iter_mut().for_each(crate::model::entities::dialect::variables);
        let mut own = Node::map(
            ["service", "environment", "variables", "env", "inputs"].map(|key| (key, stage.get(key).cloned())),
            &stage.at,
        );
        own.set("outputs", outputs.and_then(|mut outputs| outputs.take("variables")));
        known.extend(stage.id().map(|id| (id.to_owned(), own)));
    });
    substitute(pipeline, &|name| {
        let (used, id, rest) = stage_name(name).or_else(|| Some((1, *name.first()?, &name[1..])))?;
        let exactly = |key: &str, name: &str| known.get(id)?.get(key)?.exactly(name);
        let found = match rest {
            ["output" | "outputs", output, ..] => exactly("outputs", output),
            ["variables", variable, ..] if used > 1 => exactly("variables", variable)
                .or(exactly("env", variable))
                .or(exactly("inputs", variable).and_then(|input| input.get("value"))),
            _ => None,
        };
        Some((used + 2, Found::Node(found?)))
    });
}

/// Has a stage publish the parts of its target that later ones read, as in `stages.dev.spec.artifacts.primary.tag`.
pub(super) fn publish_targets(pipeline: &mut Node) {
    let wanted = RefCell::new(BTreeSet::new());
    substitute(pipeline, &|name| {
        let (used, id, ["spec", rest @ ..]) = stage_name(name)? else { return None };
        let length = match rest {
            ["artifacts", "sidecars", ..] => 4,
            ["artifacts", ..] | ["env" | "service", "variables", ..] => 3,
            ["serviceVariables" | "env" | "service" | "infra" | "infrastructure" | "artifact", ..] => 2,
            _ => return None,
        };
        let path = rest.get(..length)?.join(".");
        let read = format!("stages[{}].outputs[{}]", quote(id), quote(&path));
        wanted.borrow_mut().insert((id.to_owned(), path));
        Some((used + 1 + length, Found::Name(read)))
    });
    let wanted = wanted.into_inner();
    each_stage(pipeline, &mut |stage| {
        for (_, path) in Vec::from_iter(wanted.iter().filter(|(id, _)| is_meant(stage, id))) {
            let value = stage.saying(format!("${{{{ {path} }}}}"));
            stage.entry("outputs").set(path, value);
        }
    });
}

/// A stage's loop is unrolled later, so the id of one of its iterations means it too.
fn is_meant(stage: &Node, id: &str) -> bool {
    let of_loop = id.rsplit_once('_').filter(|_| stage.has(&["strategy"])).map(|(whole, _)| whole);
    stage.id().is_some_and(|own| own == id || Some(own) == of_loop)
}
