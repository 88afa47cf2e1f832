//! A hold keeps a fingerprint that did not succeed from being deployed again by itself.

use crate::base::snapshot::ObjectId;
use crate::engine::{Ledger, RunId};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, Plan};

/// Why a fingerprint is held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Failed,
    Cancelled,
    /// The state was lost while it was being deployed.
    CutOff,
    /// It was rolled back by hand, after it had succeeded.
    RolledBack,
    /// It turned out to be what had been rolled back by hand.
    Barred,
    /// Work of another pipeline or ref has taken its place.
    Superseded,
    /// A gate before it failed. The hold lasts while the pipeline's gates have this fingerprint.
    Gate(Fingerprint),
    /// Another job failed, and an `on-failure` rule stopped the whole run. The hold lasts while the pipeline's gates
    /// have this fingerprint, and the target that failed, if it was one, has not changed.
    StoppedWithRun(Fingerprint, Option<Box<Culprit>>),
    /// Its approval was refused, or did not come in time.
    Rejected,
    /// A policy denied it. The hold lasts while the policies have this digest.
    Policy(ObjectId),
}

/// The target whose failure has stopped a run, and the fingerprint at which it failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culprit {
    pub target: TargetId,
    pub fingerprint: Fingerprint,
}

impl Culprit {
    /// Tells whether the pipeline no longer deploys the target, or now deploys something else to it.
    fn has_changed(&self, plan: &Plan) -> bool {
        let Some(job) = plan.job_for(&self.target) else { return true };
        job.content.as_ref().is_ok_and(|content| content.fingerprint != self.fingerprint)
    }
}

impl Hold {
    /// Tells whether the gates, the policies or the other target that the hold depends on have changed since. Any hold
    /// also ends with a new fingerprint, which is for the caller to check.
    pub fn is_lifted(&self, plan: &Plan, ledger: &Ledger) -> bool {
        match self {
            Self::Gate(gates) => *gates != plan.gates,
            Self::StoppedWithRun(gates, culprit) => {
                *gates != plan.gates || culprit.as_ref().is_some_and(|culprit| culprit.has_changed(plan))
            }
            Self::Policy(digest) => *digest != ledger.gate_rules.policies.digest,
            _ => false,
        }
    }

    /// Says why the fingerprint is held. `run` is the run that left the mark.
    pub fn explain(&self, run: RunId) -> String {
        match self {
            // Run 0 stands for a run of a state that was lost.
            Self::Failed if run == 0 => "it failed, and was rolled back".to_owned(),
            Self::RolledBack if run == 0 => "its release was rolled back by hand".to_owned(),
            Self::Failed => format!("it failed in run {run}"),
            Self::Cancelled => format!("it was cancelled in run {run}"),
            Self::CutOff => format!("it was cut off in run {run}, when belay lost its state"),
            Self::RolledBack => format!("its release from run {run} was rolled back by hand"),
            Self::Barred => format!("run {run} was to deploy what had been rolled back by hand"),
            Self::Superseded => format!("other work superseded it in run {run}"),
            Self::Gate(_) => format!("a stage before it failed in run {run}"),
            Self::StoppedWithRun(_, None) => format!("another stage failed in run {run}"),
            Self::StoppedWithRun(_, Some(culprit)) => format!("{} failed in run {run}", culprit.target),
            Self::Rejected => format!("it was not approved in run {run}"),
            Self::Policy(_) => format!("a policy denied it in run {run}"),
        }
    }
}
