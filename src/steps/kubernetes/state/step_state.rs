//! All that one attempt at a step reads and changes, besides the cluster.

use super::inventory::Inventory;
use super::journal::Journal;
use super::manifests::Manifests;
use super::outputs::Outputs;
use super::record::Record;
use crate::model::manifest::Object;
use crate::steps::kubernetes::context::StepContext;
use crate::system::progress::Fallible;

/// An attempt's state. An operation that changes most of it takes the whole. Its helpers, such as `Writer` and
/// `Deleter`, borrow only the parts that they change.
pub struct StepState<'a> {
    journal: &'a mut Journal,
    inventory: Inventory,
    record: Record,
    outputs: Outputs,
    manifests: Manifests,
}

/// The parts of a [`StepState`], borrowed at once for work that changes one of them while it uses another.
pub struct StateParts<'a> {
    pub journal: &'a mut Journal,
    pub inventory: &'a mut Inventory,
    pub record: &'a mut Record,
    pub outputs: &'a mut Outputs,
    pub manifests: &'a Manifests,
}

impl<'a> StepState<'a> {
    /// Returns the state of an attempt that has yet to render or publish anything.
    pub fn new(journal: &'a mut Journal, inventory: Inventory, record: Record) -> Self {
        Self { journal, inventory, record, outputs: Outputs::default(), manifests: Manifests::default() }
    }

    pub fn parts(&mut self) -> StateParts<'_> {
        let Self { journal, inventory, record, outputs, manifests } = self;
        StateParts { journal, inventory, record, outputs, manifests }
    }

    pub fn journal(&self) -> &Journal {
        self.journal
    }

    pub fn journal_mut(&mut self) -> &mut Journal {
        self.journal
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn inventory_mut(&mut self) -> &mut Inventory {
        &mut self.inventory
    }

    pub fn replace_inventory(&mut self, inventory: Inventory) {
        self.inventory = inventory;
    }

    pub fn save_inventory(&mut self, step: &StepContext) -> Fallible<()> {
        self.inventory.save(step)
    }

    /// Returns the record of the release that the step is part of.
    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn record_mut(&mut self) -> &mut Record {
        &mut self.record
    }

    /// Makes an earlier release's objects those of the step's release, in place of all that it had recorded.
    pub fn inherit_record(&mut self, earlier: Record) {
        self.record = earlier.inherited().owned_by(self.inventory.owner());
    }

    pub fn save_record(&self, step: &StepContext) -> Fallible<()> {
        self.record.save(step)
    }

    pub fn outputs_mut(&mut self) -> &mut Outputs {
        &mut self.outputs
    }

    /// Returns what the step has rendered so far.
    pub fn manifests(&self) -> &Manifests {
        &self.manifests
    }

    /// Returns the step's objects without its hooks, and renders them if that has yet to be done.
    pub fn render(&mut self, step: &StepContext) -> Fallible<Vec<Object>> {
        self.manifests.render_once(step, &self.inventory, &mut self.outputs)?;
        Ok(self.manifests.objects().to_vec())
    }

    /// Has the next call of [`Self::render`] render anew.
    pub fn discard_manifests(&mut self) {
        self.manifests.discard();
    }
}
