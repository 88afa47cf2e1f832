//! Keeps an input's default from being deployed over a version that belay does not know.

use std::collections::BTreeSet;

use crate::engine::adoption::chosen_targets;
use crate::engine::{Doubt, Ledger, Origin, is_restart};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, InputValues};

/// Lists the inputs that would make an artifact's version by their defaults alone, when a run is given `inputs`.
pub fn defaulted_inputs<'a>(spec: &'a DeploymentSpec, inputs: &InputValues) -> BTreeSet<&'a String> {
    let is_given = |name: &String| inputs.contains_key(name) || spec.presets.contains_key(name);
    // Git fixes the value of one kind, and a person is asked for the other.
    let has_no_default =
        |name: &String| spec.declared_inputs().any(|(other, input)| other == name && (input.fixed || input.asked));

    let mut defaulted = BTreeSet::new();
    for (artifact, names) in &spec.version_inputs {
        if !spec.promoted.contains_key(artifact) && !names.iter().any(is_given) {
            defaulted.extend(names.iter().filter(|name| !has_no_default(name)));
        }
    }
    defaulted
}

/// Says why a job may not deploy with these inputs, if its version would be a guess.
///
/// A person may ask for the default, unless belay has seen that another version runs.
pub fn objection(
    ledger: &Ledger,
    target: &TargetId,
    spec: &DeploymentSpec,
    origin: &Origin,
    inputs: &InputValues,
) -> Option<String> {
    let doubt = ledger.doubt(target).or_else(|| doubt_if_chosen(ledger, target, origin))?;
    if origin.trigger.is_by_hand() && doubt.seen_version().is_none() {
        return None;
    }
    let input = defaulted_inputs(spec, inputs).pop_first()?;
    if !spec.deploys() || is_restart(spec, origin, ledger) {
        return None;
    }
    Some(format!("{}, and nothing has given the input `{input}` a value", doubt.explain()))
}

/// A target that only a run's inputs choose gets no doubt of its own unless belay can look at it.
fn doubt_if_chosen(ledger: &Ledger, target: &TargetId, origin: &Origin) -> Option<&'static Doubt> {
    chosen_targets::is_in_doubt(ledger, target, origin).then_some(&Doubt::Unobserved)
}
