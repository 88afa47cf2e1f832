//! Keeps an artifact version that came from an input, so that a later push does not undo it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::execute::Turn;
use crate::plan::{Recipe, Values};

/// By artifact, for those whose version depends on inputs.
pub type Pins = BTreeMap<String, Pin>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pin {
    /// The values that a run gave. Empty while the version is the default's.
    pub inputs: Values,
    /// The version as Git spelt it. When this changes, Git wins.
    written: String,
    /// The inputs' defaults as each pipeline last saw them. When these change, Git wins too.
    defaults: BTreeMap<String, String>,
}

/// Pins whichever of `inputs` the recipe's artifact versions depend on.
pub(super) fn pins(recipe: &Recipe, inputs: &Values) -> Pins {
    let artifacts = recipe.service.iter().flat_map(|service| &service.artifacts);
    let pinned = artifacts.filter_map(|(id, artifact)| {
        let names = recipe.version_inputs.get(id)?;
        let declared = recipe.declared_inputs().filter(|(name, _)| names.contains(*name));
        let defaults: Vec<_> = declared.map(|(name, input)| (name, &input.default, &input.computed)).collect();
        let pin = Pin {
            inputs: inputs
                .iter()
                .filter(|(name, _)| names.contains(*name))
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            written: artifact.version().map(|part| part.source()).collect::<Vec<_>>().join(" "),
            defaults: [(recipe.pipeline.identity.id.clone(), serde_json::to_string(&defaults).unwrap_or_default())]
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

impl Turn<'_> {
    /// Settles the job's inputs. A push takes versions from the work that it superseded, which it
    /// carries in `pins`, or else from the release that is live now.
    pub fn bind_versions(&mut self) {
        let inherited = std::mem::take(&mut self.job.pins);
        let live = self.job.work.target.as_ref().and_then(|target| self.ledger.good(target));
        self.job.inputs = self.origin.inputs.clone();
        for (artifact, mut pin) in pins(&self.job.work.recipe, &self.origin.inputs) {
            let live = live.and_then(|release| release.pins.get(&artifact));
            let mut candidates = inherited.get(&artifact).into_iter().chain(live);
            if let Some(older) =
                candidates.find(|older| self.origin.keeps_versions && !older.inputs.is_empty() && pin.continues(older))
            {
                pin.inputs.clone_from(&older.inputs);
            }
            for (pipeline, defaults) in live.iter().flat_map(|live| &live.defaults) {
                pin.defaults.entry(pipeline.clone()).or_insert_with(|| defaults.clone());
            }
            self.job.inputs.extend(pin.inputs.clone());
            self.job.pins.insert(artifact, pin);
        }
    }
}
