//! Resolves what one stage takes from another.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::chain;
use super::substitute::{Answer, Found, StageReference, substitute};
use super::tree::{copy_keys, each_stage, inherit};
use crate::base::expr::quote;
use crate::base::yaml::Node;
use crate::model::entities::dialect;

/// By stage id, the keys that other stages may refer to.
type Exports = BTreeMap<String, Node>;

/// Copies in what is known before a run: another stage's targets and variables, and a chain's outputs.
pub(super) fn resolve(pipeline: &mut Node) {
    let mut exports = Exports::new();
    each_stage(pipeline, &mut |stage| {
        use_from_stage(stage, "service", &exports);
        use_from_stage(stage, "environment", &exports);
        let exported = take_exports(stage);
        if let Some(id) = stage.id() {
            exports.insert(id.to_owned(), exported);
        }
    });
    substitute(pipeline, &|name| exported_value(&exports, name));
}

/// Resolves `use-from-stage` in a stage's `service` or `environment`.
fn use_from_stage(stage: &mut Node, key: &str, exports: &Exports) {
    let Some(choice) = stage.get_mut(key) else { return };
    let Some(other_stage) = choice.text_at(&["use-from-stage"]) else { return };
    let Some(other_choice) = exports.get(other_stage).and_then(|exported| exported.get(key)) else { return };
    let as_map = if other_choice.is_map() {
        other_choice.clone()
    } else if other_choice.is_list() {
        other_choice.clone().under("items")
    } else {
        other_choice.clone().under("id")
    };
    choice.discard(&["use-from-stage"]);
    inherit(choice, &as_map);
}

fn take_exports(stage: &mut Node) -> Node {
    let mut exported = copy_keys(stage, &["service", "environment", "variables", "env", "inputs"]);
    if let Some(outputs) = stage.take(chain::OUTPUTS) {
        // Outputs may be written in any of the ways that variables may.
        let mut holder = outputs.under("variables");
        dialect::variables(&mut holder);
        exported.set("outputs", holder.take("variables"));
    }
    exported
}

fn exported_value<'a>(exports: &'a Exports, name: &[&str]) -> Answer<'a> {
    // Outputs may also be read without `stages.`, as in `build.outputs.tag`.
    let reference = match StageReference::parse(name) {
        Some(reference) => reference,
        None => StageReference { length: 1, id: name.first()?, rest: &name[1..] },
    };
    let exported = exports.get(reference.id)?;
    let get = |key: &str, name: &str| exported.get(key)?.exactly(name);
    let value = match reference.rest {
        ["output" | "outputs", output, ..] => get("outputs", output)?,
        ["variables", variable, ..] if reference.length > 1 => {
            let input_value = get("inputs", variable).and_then(|input| input.get("value"));
            get("variables", variable).or(get("env", variable)).or(input_value)?
        }
        _ => return None,
    };
    Some((reference.length + 2, Found::Node(value)))
}

/// Makes each stage publish, as outputs, the parts of its target that other stages read.
///
/// For example, `stages.dev.spec.artifacts.primary.tag` becomes the output `artifacts.primary.tag` of the stage `dev`.
pub(super) fn publish_targets(pipeline: &mut Node) {
    let wanted = RefCell::new(BTreeSet::new());
    substitute(pipeline, &|name| {
        let stage = StageReference::parse(name)?;
        let ["spec", rest @ ..] = stage.rest else { return None };
        let length = target_path_length(rest)?;
        let path = rest.get(..length)?.join(".");
        let output = format!("stages[{}].outputs[{}]", quote(stage.id), quote(&path));
        wanted.borrow_mut().insert((stage.id.to_owned(), path));
        Some((stage.length + 1 + length, Found::Name(output)))
    });

    let wanted = wanted.into_inner();
    each_stage(pipeline, &mut |stage| {
        for (id, path) in &wanted {
            if is_called(stage, id) {
                let value = stage.with_text(format!("${{{{ {path} }}}}"));
                stage.entry("outputs").set(path, value);
            }
        }
    });
}

/// Returns how many parts of a name pick out one value of a target, or `None` if the name is of something else.
fn target_path_length(name: &[&str]) -> Option<usize> {
    match name {
        ["artifacts", "sidecars", ..] => Some(4),
        ["artifacts", ..] | ["env" | "service", "variables", ..] => Some(3),
        ["serviceVariables" | "env" | "service" | "infra" | "infrastructure" | "artifact", ..] => Some(2),
        _ => None,
    }
}

/// A stage's loop is unrolled later, so the id of an iteration, such as `deploy_0`, means the stage too.
fn is_called(stage: &Node, id: &str) -> bool {
    let Some(own_id) = stage.id() else { return false };
    let is_iteration = id.rsplit_once('_').is_some_and(|(looped, _)| looped == own_id);
    own_id == id || (is_iteration && stage.has(&["strategy"]))
}
