//! Keeps an artifact version that came from an input, so that a later push does not undo it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::jobs::stages::JobContext;
use crate::engine::{Job, Origin, Release};
use crate::model::entities::Input;
use crate::model::plan::{DeploymentSpec, Values, event_scope};

/// By artifact, for those whose version depends on inputs.
pub type Pins = BTreeMap<String, Pin>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pin {
    /// The values that a run gave. Empty while the version is the default's.
    pub inputs: Values,
    /// The values that make the version, given or default.
    pub values: Values,
    /// The version as Git spelt it. When this changes, Git wins.
    written: String,
    /// The inputs' defaults as each pipeline last saw them. When these change, Git wins too.
    defaults: BTreeMap<String, String>,
}

/// Pins whichever of `inputs` the spec's artifact versions depend on.
pub(in crate::engine) fn pins(spec: &DeploymentSpec, inputs: &Values) -> Pins {
    let artifacts = spec.service.iter().flat_map(|service| &service.artifacts);
    let pinned = artifacts.filter_map(|(id, artifact)| {
        let names = spec.version_inputs.get(id)?;
        let declared = spec.declared_inputs().filter(|(name, _)| names.contains(*name));
        let defaults: Vec<_> = declared
            .map(|(name, input)| (name, &input.default, spec.presets.get(name).or(input.computed.as_ref())))
            .collect();
        let given: Values = names.iter().filter_map(|name| Some((name.clone(), inputs.get(name)?.clone()))).collect();
        let fallbacks = defaults.iter().filter_map(|(name, default, _)| Some(((*name).clone(), (*default).clone()?)));
        let pin = Pin {
            values: fallbacks.chain(given.clone()).collect(),
            inputs: given,
            written: artifact.version().map(|part| part.source()).collect::<Vec<_>>().join(" "),
            defaults: [(spec.pipeline.identity.id.clone(), serde_json::to_string(&defaults).unwrap_or_default())]
                .into(),
        };
        Some((id.clone(), pin))
    });
    pinned.collect()
}

impl Pin {
    /// Tells whether Git still says about this version what it said when `older` was made.
    fn continues(&self, older: &Self) -> bool {
        let same_defaults = |(pipeline, defaults)| older.defaults.get(pipeline).is_none_or(|old| old == defaults);
        self.written == older.written && self.defaults.iter().all(same_defaults)
    }
}

/// Works out a job's versions. One that the run does not name comes from `inherited`, or else from the release that
/// is live. A promotion brings all of its own.
fn resolve(spec: &DeploymentSpec, origin: &Origin, inherited: &Pins, live: Option<&Arc<Release>>) -> (Pins, Values) {
    let (mut pins, mut inputs) = (pins(spec, &origin.inputs), origin.inputs.clone());
    for (artifact, pin) in &mut pins {
        let live = live.and_then(|release| release.pins.get(artifact));
        let mut candidates =
            inherited.get(artifact).into_iter().chain(live).filter(|_| origin.keeps_versions && pin.inputs.is_empty());
        if let Some(older) = candidates.find(|older| !older.inputs.is_empty() && pin.continues(older)) {
            pin.inputs.clone_from(&older.inputs);
            pin.values.extend(older.inputs.clone());
        }
        for (pipeline, defaults) in live.iter().flat_map(|live| &live.defaults) {
            pin.defaults.entry(pipeline.clone()).or_insert_with(|| defaults.clone());
        }
        inputs.extend(pin.inputs.clone());
    }
    (pins, preset_values(spec, origin).into_iter().chain(inputs).collect())
}

/// What a push trigger gives is recorded with the release, so that a promotion has it too.
fn preset_values(spec: &DeploymentSpec, origin: &Origin) -> Values {
    let value = |(name, input): (&String, &Input)| {
        let preset = spec.presets.get(name)?;
        let found = event_scope(Some((&origin.event, &origin.git_ref, &origin.commit)))
            .value(preset)
            .ok()
            .filter(|found| !found.secret)?;
        Some((name.clone(), input.accept(&found.value).ok()?))
    };
    spec.declared_inputs().filter_map(value).collect()
}

/// Returns the inputs that a run with this origin would deploy a spec with now.
pub fn expected_inputs(spec: &DeploymentSpec, origin: &Origin, live: Option<&Arc<Release>>) -> Values {
    resolve(spec, origin, &Pins::new(), live).1
}

impl Job {
    /// Returns the inputs that it has been given, or would be now.
    pub fn expected_inputs(&self, origin: &Origin, live: Option<&Arc<Release>>) -> Values {
        if self.pins.is_empty() {
            resolve(&self.work.spec, origin, &self.inherited, live).1
        } else {
            self.inputs.clone()
        }
    }
}

impl JobContext<'_> {
    pub fn bind_versions(&mut self, inherited: &Pins) {
        let live = self.job.work.target.as_ref().and_then(|target| self.ledger.good(target));
        (self.job.pins, self.job.inputs) = resolve(&self.job.work.spec, self.origin, inherited, live);
        self.job.inputs.extend(self.run.answers.clone());
    }

    pub fn take_answers(&mut self) {
        if self.job.outcome().is_none() {
            self.touch();
            self.job.inputs.extend(self.run.answers.clone());
        }
    }
}
