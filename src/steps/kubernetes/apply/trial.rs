//! Decides when a change can be tried on the server, and what the server's answer means.
//!
//! Everything here is pure.

use serde_json::Value;

use super::change::{Change, DryRunOutcome};
use crate::model::manifest::{CONFIG_HASH, OWNER, Object, SECRET_FIELDS, diff, health, hooks};
use crate::system::cluster::RefusalKind;
use crate::system::progress::{ApiRefusal, Fallible, Fault};

/// A change that is tried although what comes before it has not been written.
pub struct EarlyTrial<'a> {
    change: &'a Change,
    earlier: &'a [Change],
    hooks: &'a [Object],
    /// The step's namespace, which belay makes if it is missing.
    namespace: &'a str,
}

/// Why an early trial need not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    /// The server can say nothing of the object until more has been written.
    TryLater,
    /// The object's namespace is not ready for it, and it can still be found invalid in another.
    TryElsewhere,
}

impl<'a> EarlyTrial<'a> {
    pub fn new(change: &'a Change, earlier: &'a [Change], hooks: &'a [Object], namespace: &'a str) -> Self {
        Self { change, earlier, hooks, namespace }
    }

    /// Tells whether an earlier change makes or changes the object's CRD.
    pub fn awaits_definition(&self) -> bool {
        let key = self.change.key();
        self.earlier.iter().any(|other| other.outcome() != DryRunOutcome::Same && other.object().defines(&key))
    }

    /// Tells whether the object's namespace is on its way out, and is to be made again.
    pub fn awaits_namespace(&self) -> bool {
        let name = self.change.key().namespace;
        let namespace = self.earlier.iter().find(|other| other.is_namespace(&name));
        namespace.is_some_and(|namespace| namespace.outcome() == DryRunOutcome::Recreate)
    }

    /// A hook or an earlier wave may yet make what the object needs, as an operator makes its CRDs.
    pub fn may_be_prepared_for(&self) -> bool {
        let earlier_waves = hooks::FOUNDATION + 1..hooks::wave(self.change.object());
        let is_of_earlier_wave = |other: &Change| earlier_waves.contains(&hooks::wave(other.object()));
        self.is_helms() || self.earlier.iter().any(is_of_earlier_wave) || !self.hooks.is_empty()
    }

    /// Returns `None` for a refusal that nothing earlier would mend.
    pub fn excuse(&self, refusal: &ApiRefusal) -> Option<Excuse> {
        match RefusalKind::of(refusal) {
            RefusalKind::Circumstance if self.lacks_what_is_coming(refusal) => Some(Excuse::TryElsewhere),
            // Helm will say, with its own idea of what is rendered, and after its hooks.
            RefusalKind::Circumstance | RefusalKind::Immutable if self.is_helms() => Some(Excuse::TryLater),
            RefusalKind::Circumstance if self.may_be_prepared_for() && refusal.code != 403 => Some(Excuse::TryLater),
            _ => None,
        }
    }

    fn is_helms(&self) -> bool {
        self.change.entry().helm.is_some()
    }

    /// Tells whether the server misses the step's namespace, or an object that is about to be made.
    fn lacks_what_is_coming(&self, refusal: &ApiRefusal) -> bool {
        let is_coming = |other: &Change| other.live().is_none() && refusal.lacks_dependency(other.object().name());
        refusal.lacks_namespace(self.namespace) || self.earlier.iter().any(is_coming)
    }
}

/// Reads the server's `answer` to a dry run of a change over its `live` object.
pub fn outcome(change: &Change, live: &Value, answer: Fallible<Value>) -> Fallible<DryRunOutcome> {
    let object = change.object();
    let may_recreate = change.entry().helm.is_none() && object.may_replace(live);
    let is_failed_job = object.is("Job") && health::condition(live, "Failed", "True").is_some();
    match answer {
        Ok(_) if may_recreate && is_failed_job => Ok(DryRunOutcome::Recreate),
        Ok(result) if is_unchanged(&result, live) => Ok(DryRunOutcome::Same),
        Ok(_) => Ok(DryRunOutcome::Differs),
        Err(Fault::Api(refusal)) if may_recreate && RefusalKind::of(&refusal) == RefusalKind::Immutable => {
            Ok(DryRunOutcome::Recreate)
        }
        Err(fault) => Err(fault),
    }
}

/// belay's own annotations are no difference to a reader, but they must be written.
fn is_unchanged(result: &Value, live: &Value) -> bool {
    let after = &result["metadata"];
    let before = &live["metadata"];
    let has_same_annotation = |name| after["annotations"][name] == before["annotations"][name];
    diff::meaning(result) == diff::meaning(live)
        && [OWNER, SECRET_FIELDS, CONFIG_HASH].into_iter().all(has_same_annotation)
        && after["finalizers"] == before["finalizers"]
        && after["ownerReferences"] == before["ownerReferences"]
}
