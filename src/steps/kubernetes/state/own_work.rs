//! What one release has done itself, as opposed to what its record has inherited.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::manifests::Manifests;
use super::record::StepName;
use crate::model::manifest::{Key, Object};
use crate::steps::kubernetes::context::StepContext;

/// What this very release has done, which its successor does not inherit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OwnWork {
    taken_over: Vec<Object>,
    /// The steps that have applied manifests, and their sources.
    steps: BTreeSet<StepName>,
    sources: BTreeSet<String>,
    /// What those steps rendered, and what they made of that, such as a colour.
    rendered: BTreeSet<Key>,
    claimed: BTreeSet<Key>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    hooks_run: BTreeSet<String>,
}

impl OwnWork {
    /// Returns the work of a release that has applied these objects of one source, just as it rendered them.
    #[cfg(test)]
    pub fn of_applied(source: &str, keys: BTreeSet<Key>) -> Self {
        Self { sources: [source.to_owned()].into(), rendered: keys.clone(), claimed: keys, ..Self::default() }
    }

    /// Returns the work as it will be once a step has applied these objects.
    pub fn after(&self, step: &StepContext, manifests: &Manifests, applied: impl IntoIterator<Item = Key>) -> Self {
        let mut work = self.clone();
        work.steps.insert(step.name());
        work.sources.insert(step.inputs().applier().source);
        work.rendered.extend(manifests.objects().iter().map(Object::key));
        work.claimed.extend(applied);
        work
    }

    /// Tells whether a step has applied its manifests.
    pub fn has_run_step(&self, step: &StepName) -> bool {
        self.steps.contains(step)
    }

    pub fn has_applied_source(&self, source: &str) -> bool {
        self.sources.contains(source)
    }

    pub(super) fn note_applied_source(&mut self, source: String) {
        self.sources.insert(source);
    }

    pub fn rendered(&self) -> impl Iterator<Item = &Key> {
        self.rendered.iter()
    }

    /// Tells whether a step has applied this object, be it one that it rendered or one that it made of that.
    pub fn claims(&self, key: &Key) -> bool {
        self.claimed.contains(key)
    }

    pub fn has_run_hook(&self, id: &str) -> bool {
        self.hooks_run.contains(id)
    }

    pub(super) fn note_hook_run(&mut self, id: String) {
        self.hooks_run.insert(id);
    }

    /// Returns what the release took over, as it was before.
    pub fn taken_over(&self) -> &[Object] {
        &self.taken_over
    }

    pub(super) fn into_taken_over(self) -> Vec<Object> {
        self.taken_over
    }

    pub(super) fn note_taken_over(&mut self, as_found: Vec<Object>) {
        self.taken_over.extend(as_found);
    }
}
