//! Patches an object that is there, and takes the result into the record, so that it is no drift.

use serde_json::Value;

use crate::model::manifest::{Object, fields};
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::journal::Journal;
use crate::steps::kubernetes::state::record::Record;
use crate::steps::kubernetes::state::{StateParts, StepState};
use crate::system::cluster::{Address, Patch, RefusalKind};
use crate::system::progress::Fallible;

pub struct Patcher<'a> {
    step: &'a StepContext<'a>,
    journal: &'a mut Journal,
    record: &'a mut Record,
}

impl<'a> Patcher<'a> {
    pub fn new(step: &'a StepContext<'a>, state: &'a mut StepState) -> Self {
        let StateParts { journal, record, .. } = state.parts();
        Self { step, journal, record }
    }

    /// Tries the patch first, so that a refusal leaves the step as one that has changed nothing.
    pub fn try_and_patch(&mut self, address: &Address, live: &Value, format: Patch, body: &Value) -> Fallible<()> {
        if let Err(fault) = self.step.api().dry_run_patch(address, format, body, fields::BELAY_PATCH) {
            return Err(RefusalKind::explain(&Object::new(live.clone(), self.step.file()), fault));
        }
        self.patch(address, format, body)
    }

    pub fn patch(&mut self, address: &Address, format: Patch, body: &Value) -> Fallible<()> {
        self.journal.begin_changes()?;
        let live = self.step.api().patch(address, format, body, fields::BELAY_PATCH)?;
        self.record_result(address, &live)
    }

    /// Makes the record's entry for an object, if it has one, what `live` now is.
    pub fn record_result(&mut self, address: &Address, live: &Value) -> Fallible<()> {
        let Some(entry) = self.record.entry_mut(&address.key) else { return Ok(()) };
        entry.object.body = fields::extract(live, entry.manager());
        self.step.inputs().complete(std::slice::from_mut(&mut entry.object))?;
        self.record.save(self.step)
    }
}
