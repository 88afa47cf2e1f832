//! The state of every target that belay knows of.

use std::collections::{BTreeMap, BTreeSet, btree_map};

use crate::engine::{Equivalents, TargetState};
use crate::model::catalog::TargetId;

/// The targets' states, and which of them have to be stored again.
#[derive(Debug, Default)]
pub struct Targets {
    states: BTreeMap<TargetId, TargetState>,
    /// The targets on which a rollout has given way, and nothing has been deployed over it yet.
    awaiting_successor: BTreeSet<TargetId>,
    changed: BTreeSet<TargetId>,
}

impl Targets {
    pub fn new(states: BTreeMap<TargetId, TargetState>, awaiting_successor: BTreeSet<TargetId>) -> Self {
        Self { states, awaiting_successor, changed: BTreeSet::new() }
    }

    pub fn get(&self, target: &TargetId) -> Option<&TargetState> {
        self.states.get(target)
    }

    pub fn contains_key(&self, target: &TargetId) -> bool {
        self.states.contains_key(target)
    }

    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    pub fn iter(&self) -> btree_map::Iter<'_, TargetId, TargetState> {
        self.states.iter()
    }

    pub fn keys(&self) -> btree_map::Keys<'_, TargetId, TargetState> {
        self.states.keys()
    }

    pub fn values(&self) -> btree_map::Values<'_, TargetId, TargetState> {
        self.states.values()
    }

    pub fn awaits_successor(&self, target: &TargetId) -> bool {
        self.awaiting_successor.contains(target)
    }

    /// Sets what was found in the target's history. That is not stored, and so is no change.
    pub fn set_equivalents(&mut self, target: TargetId, equivalents: Equivalents) {
        self.states.entry(target).or_default().equivalents = equivalents;
    }

    /// Returns a target's state for changing, and has it stored. An unknown target starts empty.
    pub(crate) fn edit(&mut self, target: &TargetId) -> &mut TargetState {
        self.changed.insert(target.clone());
        self.states.entry(target.clone()).or_default()
    }

    pub(crate) fn remove(&mut self, target: &TargetId) {
        self.states.remove(target);
        self.changed.insert(target.clone());
    }

    /// A target that was known only for its doubt is forgotten with it.
    pub(crate) fn end_doubt(&mut self, target: &TargetId) {
        let state = self.edit(target);
        state.doubt = None;
        if state.is_untouched() {
            self.remove(target);
        }
    }

    pub(crate) fn awaiting_successor(&self) -> impl Iterator<Item = &TargetId> {
        self.awaiting_successor.iter()
    }

    /// The flag is stored with the target's state, so the caller must [`edit`](Self::edit) that too.
    pub(crate) fn await_successor(&mut self, target: &TargetId) {
        self.awaiting_successor.insert(target.clone());
    }

    /// Returns whether the target was awaiting a successor. The caller must [`edit`](Self::edit) its state too.
    pub(crate) fn stop_awaiting_successor(&mut self, target: &TargetId) -> bool {
        self.awaiting_successor.remove(target)
    }

    pub(crate) fn stop_awaiting_all_successors(&mut self) {
        self.changed.append(&mut self.awaiting_successor);
    }

    /// Has a target's bars follow a pipeline to its new name.
    pub(crate) fn rename_pipeline_in_bars(&mut self, target: &TargetId, old: &str, new: &str) {
        let Some(state) = self.states.get_mut(target) else { return };
        for bar in &mut state.bars {
            if bar.pipeline == old {
                new.clone_into(&mut bar.pipeline);
                self.changed.insert(target.clone());
            }
        }
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<TargetId> {
        std::mem::take(&mut self.changed)
    }
}

impl<'a> IntoIterator for &'a Targets {
    type Item = (&'a TargetId, &'a TargetState);
    type IntoIter = btree_map::Iter<'a, TargetId, TargetState>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
