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
    /// By hand, after it had succeeded.
    RolledBack,
    /// It turned out to be what had been rolled back by hand.
    Barred,
    /// By another pipeline or ref.
    Superseded,
    /// A gate before it failed. The hold lasts while the pipeline's gates mean the same.
    Gate(Fingerprint),
    /// Another target, or a gate, failed and took it along. The hold lasts while those mean the same.
    Halted(Fingerprint, Option<Box<(TargetId, Fingerprint)>>),
    /// Its approval was refused, or did not come in time.
    Rejected,
    /// The hold lasts while the policies stay the same.
    Policy(ObjectId),
}

impl Hold {
    /// Tells whether what the hold depends on has changed since.
    pub fn is_lifted(&self, plan: &Plan, ledger: &Ledger) -> bool {
        match self {
            Self::Gate(then) => *then != plan.gates,
            Self::Halted(gates, culprit) => {
                let has_changed = |(target, then): &(TargetId, Fingerprint)| {
                    plan.job_for(target)
                        .is_none_or(|job| job.content.as_ref().is_ok_and(|now| now.fingerprint != *then))
                };
                *gates != plan.gates || culprit.as_deref().is_some_and(has_changed)
            }
            Self::Policy(then) => *then != ledger.gate_rules.policies.digest,
            _ => false,
        }
    }

    pub fn explain(&self, run: RunId) -> String {
        match self {
            Self::Failed => format!("it failed in run {run}"),
            Self::Cancelled => format!("it was cancelled in run {run}"),
            Self::RolledBack => format!("its release from run {run} was rolled back by hand"),
            Self::Barred => format!("run {run} was to deploy what had been rolled back by hand"),
            Self::Superseded => format!("other work superseded it in run {run}"),
            Self::Gate(_) => format!("a stage before it failed in run {run}"),
            Self::Halted(_, None) => format!("another stage failed in run {run}"),
            Self::Halted(_, Some(culprit)) => format!("{} failed in run {run}", culprit.0),
            Self::Rejected => format!("it was not approved in run {run}"),
            Self::Policy(_) => format!("a policy denied it in run {run}"),
        }
    }
}
