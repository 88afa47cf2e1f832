//! What a rollback takes off its target, in a form that the target itself can keep.

use crate::base::snapshot::RefName;
use crate::engine::{Bar, Job, Ledger, Origin, Trigger};
use crate::model::plan::Fingerprint;

/// The release that a rollback undoes. A state that knows nothing of the rollback needs this to keep it out.
#[derive(Clone, Debug)]
pub struct Undone {
    pub pipeline: String,
    pub git_ref: RefName,
    pub fingerprint: Fingerprint,
    /// Whether a person took it back after it had succeeded. Otherwise it has failed.
    pub is_by_hand: bool,
    /// The target's bars on versions. Its other bars are left out, because they hold the values of settings.
    pub bars: Vec<Bar>,
}

impl Undone {
    /// Returns `None` unless the job rolls back something that is not to be deployed again.
    pub(in crate::engine) fn by(job: &Job, origin: &Origin, ledger: &Ledger) -> Option<Self> {
        let undo = job.undo.as_ref()?;
        let from = &undo.from;
        // The live release is only applied again.
        if from.id == undo.to.id {
            return None;
        }
        // belay also rolls back a rollout that gave way to newer work, and that one may be deployed again.
        let is_by_hand = origin.trigger == Trigger::Rollback && (from.succeeded || ledger.has_bars(&from.target));
        if !is_by_hand && undo.hold.is_none() {
            return None;
        }
        let bars = ledger.targets.get(&from.target)?.bars_on_versions();
        Some(Self {
            pipeline: from.origin.pipeline.clone(),
            git_ref: from.origin.git_ref.clone(),
            fingerprint: from.fingerprint,
            is_by_hand,
            bars,
        })
    }
}
