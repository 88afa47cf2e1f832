//! Adds trigger files to a pipeline's `on`, and works out the inputs that each trigger gives.

use std::sync::Arc;

use super::input_values::{InputResolver, ValueSources};
use super::limits::IncludeStack;
use super::lookup::EntityLookup;
use crate::base::diagnostic::Diagnostic;
use crate::base::yaml::Node;
use crate::model::entities::{Trigger, dialect};

/// Returns what is wrong with the trigger files. A trigger with an error does not fire, and its pipeline stays valid.
pub(super) fn add(
    pipeline: &mut Node,
    pipeline_id: &str,
    triggers: &[Arc<Trigger>],
    lookup: &EntityLookup,
    stack: &mut IncludeStack,
) -> Vec<Diagnostic> {
    let mut on = match pipeline.take("on") {
        Some(on) => on,
        None if triggers.is_empty() => return Vec::new(),
        None => Node::list([], &pipeline.at),
    };
    let mut resolver = InputResolver::new(pipeline_id, pipeline, lookup, stack);
    resolve_inputs(&mut on, &mut resolver);

    let problems = lookup.problems();
    let mut events = on.items().to_vec();
    let mut problems_of_triggers = Vec::new();
    for trigger in triggers {
        let mut trigger_on = trigger.on.clone();
        let earlier_problems = problems.borrow().len();
        resolve_inputs(&mut trigger_on, &mut resolver);
        let own_problems = problems.borrow_mut().split_off(earlier_problems);
        if !own_problems.iter().any(Diagnostic::is_error) {
            events.extend_from_slice(trigger_on.items());
        }
        problems_of_triggers.extend(own_problems);
    }
    pipeline.set("on", Node::list(events, &on.at));
    problems_of_triggers
}

/// Replaces the `input-sets` and `overlay` of each rule under `on` by plain `inputs`.
fn resolve_inputs(on: &mut Node, resolver: &mut InputResolver) {
    let events = on.items_mut().iter_mut().flat_map(Node::pairs_mut);
    for rule in events.flat_map(|event| event.value.items_mut()) {
        if !rule.has(&["input-sets", "overlay"]) {
            continue;
        }
        let overlay = rule.take("overlay").map(|overlay| dialect::partial(overlay, dialect::pipeline));
        let input_sets = rule.take("input-sets");
        let inputs = rule.take("inputs");
        let sources =
            ValueSources { input_sets: input_sets.as_ref(), overlay: overlay.as_ref(), inputs: inputs.as_ref() };
        rule.set("inputs", resolver.resolve(sources));
    }
}
