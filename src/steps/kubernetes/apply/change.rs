//! One item of a change set: what is there, what is to be sent, and what the server makes of that.

use serde_json::Value;

use crate::model::manifest::diff::is_terminating;
use crate::model::manifest::{Key, Object};
use crate::steps::kubernetes::state::record::Entry;

/// What is to be done to one object.
pub struct Change {
    entry: Entry,
    object: Object,
    anew: Object,
    live: Option<Value>,
    outcome: DryRunOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DryRunOutcome {
    Same,
    Differs,
    Recreate,
    /// The object cannot be tried until an earlier wave has been written.
    Untried,
}

impl Change {
    /// Makes a change with the outcome that stands in a step which skips its dry run.
    pub(super) fn new(entry: Entry, object: Object, anew: Object, live: Option<Value>) -> Self {
        let is_leaving = live.as_ref().is_some_and(is_terminating);
        let outcome = if is_leaving { DryRunOutcome::Recreate } else { DryRunOutcome::Differs };
        Self { entry, object, anew, live, outcome }
    }

    pub fn key(&self) -> Key {
        self.object.key()
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// The object as it is sent.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// The object as it is sent once the live one has been deleted, which leaves no field to others.
    pub fn anew(&self) -> &Object {
        &self.anew
    }

    pub fn live(&self) -> Option<&Value> {
        self.live.as_ref()
    }

    /// Returns the live object, unless that is on its way out.
    pub fn lasting(&self) -> Option<&Value> {
        self.live().filter(|live| !is_terminating(live))
    }

    pub fn outcome(&self) -> DryRunOutcome {
        self.outcome
    }

    pub fn set_outcome(&mut self, outcome: DryRunOutcome) {
        self.outcome = outcome;
    }

    /// Takes a newer reading of the live object.
    pub(super) fn set_live(&mut self, live: Option<Value>) {
        if live.is_none() {
            self.object = self.anew.clone();
        }
        self.live = live;
    }

    /// Returns the change with another object to send, and another entry to record.
    pub fn amended(&self, object: Object, entry: Entry) -> Self {
        Self { entry, object, anew: self.anew.clone(), live: self.live.clone(), outcome: self.outcome }
    }

    pub fn describe(&self) -> String {
        let verb = match self.outcome {
            _ if self.lasting().is_none() => "created",
            DryRunOutcome::Same => "unchanged",
            DryRunOutcome::Recreate => "recreated",
            DryRunOutcome::Differs | DryRunOutcome::Untried => "configured",
        };
        format!("{} {verb}", self.key())
    }

    pub fn is_namespace(&self, name: &str) -> bool {
        self.object.is("Namespace") && self.object.name() == name
    }

    /// The journal's note that a Job has been started.
    pub fn started_note(&self) -> String {
        let key = self.key();
        format!("started {}/{key}", key.namespace)
    }
}

pub fn into_entries(changes: Vec<Change>) -> Vec<Entry> {
    changes.into_iter().map(|change| change.entry).collect()
}
