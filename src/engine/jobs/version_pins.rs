//! Keeps an artifact version that came from an input, so that a later push does not undo it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::jobs::context::JobContext;
use crate::engine::{Origin, Release};
use crate::model::plan::{DeploymentSpec, InputValues, event_scope};

/// The pin of each artifact whose version depends on inputs, by the artifact's id.
pub type Pins = BTreeMap<String, Pin>;

/// One artifact's version, and what Git said about it at the time.
#[derive(Clone, Debug, Default)]
pub struct Pin {
    /// The values that a run gave. Empty while the version is the default's.
    pub inputs: InputValues,
    /// The values that make the version, given or default.
    pub values: InputValues,
    /// The version as Git spells it, with its expressions unevaluated. When this changes, the pin is not carried on.
    pub(crate) written: String,
    /// The inputs' defaults as each pipeline last saw them, by pipeline. A change to these ends the pin too.
    pub(crate) defaults: BTreeMap<String, String>,
    /// Whether `inputs` go back to a summary that was not signed, and to no run that was given them.
    pub(crate) is_claimed: bool,
}

impl Pin {
    /// Tells whether Git still says about this version what it said when `older` was made.
    fn continues(&self, older: &Self) -> bool {
        let same_defaults = |(pipeline, defaults)| older.defaults.get(pipeline).is_none_or(|old| old == defaults);
        self.written == older.written && self.defaults.iter().all(same_defaults)
    }
}

/// The versions and inputs that a job runs with.
pub struct Binding {
    pub pins: Pins,
    pub inputs: InputValues,
}

/// Pins whichever of `inputs` the spec's artifact versions depend on.
pub fn pins(spec: &DeploymentSpec, inputs: &InputValues) -> Pins {
    let mut pins = Pins::new();
    for (id, artifact) in spec.service.iter().flat_map(|service| &service.artifacts) {
        let Some(names) = spec.version_inputs.get(id) else { continue };
        let mut pin = Pin::default();
        let mut defaults = Vec::new();
        for (name, input) in spec.declared_inputs().filter(|(name, _)| names.contains(*name)) {
            defaults.push((name, &input.default, spec.presets.get(name).or(input.computed.as_ref())));
            if let Some(default) = &input.default {
                pin.values.insert(name.clone(), default.clone());
            }
        }
        for name in names {
            if let Some(given) = inputs.get(name) {
                pin.inputs.insert(name.clone(), given.clone());
                pin.values.insert(name.clone(), given.clone());
            }
        }
        pin.written = artifact.version().map(|part| part.source()).collect::<Vec<_>>().join(" ");
        pin.defaults.insert(spec.pipeline.identity.id.clone(), serde_json::to_string(&defaults).unwrap_or_default());
        pins.insert(id.clone(), pin);
    }
    pins
}

/// Works out a job's versions and inputs.
///
/// A version that the run does not name comes from `inherited`, or else from the `live` release, provided that an input
/// gave it there and Git has not changed the version or its default since. Otherwise the default applies. A promotion
/// takes from neither, as it brings its own.
pub fn resolve(spec: &DeploymentSpec, origin: &Origin, inherited: &Pins, live: Option<&Arc<Release>>) -> Binding {
    let mut pins = pins(spec, &origin.inputs);
    let mut inputs = preset_values(spec, origin);
    inputs.extend(origin.inputs.clone());
    for (artifact, pin) in &mut pins {
        let live = live.and_then(|release| release.pins.get(artifact));
        let mut candidates = inherited.get(artifact).into_iter().chain(live);
        if origin.keeps_versions
            && pin.inputs.is_empty()
            && let Some(older) = candidates.find(|older| !older.inputs.is_empty() && pin.continues(older))
        {
            pin.inputs.clone_from(&older.inputs);
            pin.values.extend(older.inputs.clone());
            pin.is_claimed = older.is_claimed;
        }
        for (pipeline, defaults) in live.iter().flat_map(|live| &live.defaults) {
            pin.defaults.entry(pipeline.clone()).or_insert_with(|| defaults.clone());
        }
        inputs.extend(pin.inputs.clone());
    }
    Binding { pins, inputs }
}

/// Evaluates what the pipeline's push trigger gives for inputs. A value that is secret or invalid is left out.
///
/// These become inputs of the job, so that its release records them and a promotion of it has them too.
fn preset_values(spec: &DeploymentSpec, origin: &Origin) -> InputValues {
    let mut values = InputValues::new();
    for (name, input) in spec.declared_inputs() {
        if let Some(preset) = spec.presets.get(name)
            && let Ok(found) = event_scope(Some((&origin.event, &origin.git_ref, &origin.commit))).value(preset)
            && !found.secret
            && let Ok(value) = input.accept(&found.value)
        {
            values.insert(name.clone(), value);
        }
    }
    values
}

/// Returns the inputs that a run with this origin would deploy a spec with now.
pub fn expected_inputs(spec: &DeploymentSpec, origin: &Origin, live: Option<&Arc<Release>>) -> InputValues {
    resolve(spec, origin, &Pins::new(), live).inputs
}

/// Gives a job the versions and inputs that it would run with if it began now.
pub fn bind(context: &mut JobContext, inherited: &Pins) {
    let target = context.job.work.target.as_ref();
    let live = target.and_then(|target| context.ledger.presumed_release(target));
    let Binding { pins, mut inputs } = resolve(&context.job.work.spec, context.origin, inherited, live);
    inputs.extend(context.run.answers.clone());
    context.job.pins = pins;
    context.job.inputs = inputs;
}
