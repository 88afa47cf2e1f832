//! Whether what a target runs matches its live release, and whether it is healthy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::daemon::drift::Finding;
use crate::engine::{Ledger, TargetState, version_probe};
use crate::model::catalog::TargetId;
use crate::model::entities::DriftPolicy;
use crate::model::manifest::diff::Drifted;

const MOST_DRIFTED_OBJECTS_SHOWN: usize = 100;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SyncView {
    pub sync: Agreement,
    /// Why it is unknown, or why it is not being healed. `None` for a target that has no cluster or `observe`.
    pub sync_detail: Option<String>,
    pub drift: Vec<Drifted>,
    /// Whether its workloads and custom resources are ready. It is unknown where `sync` is.
    pub health: Health,
    /// The objects that are not ready, or else those that belay cannot judge.
    pub health_detail: Option<String>,
    /// Why the comparison itself has failed, if it has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Healthy,
    Degraded,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Agreement {
    Synced,
    OutOfSync,
    Unknown,
}

impl SyncView {
    /// Describes how a target compares with its live release, or says why that is not known. `finding` is the result of
    /// the target's last drift check, if it has had one.
    pub(super) fn of(target: &TargetId, finding: Option<&Finding>, ledger: &Ledger, now: Time) -> Self {
        let Some(live) = ledger.good(target) else { return Self::unknown(None) };
        let is_declarative = live.spec.is_restorable();
        if !is_declarative && version_probe(ledger, live).is_none() {
            return Self::unknown(None);
        }
        let policy = ledger.gate_rules.drift(&live.spec);
        if policy == DriftPolicy::Ignore {
            return Self::unknown(Some("its environment says `drift: ignore`"));
        }
        if let Some(defect) = live.defect() {
            return Self::unknown(Some(&format!("its release {defect}")));
        }
        if live.spec.is_delegated() {
            return Self::unknown(Some("only its delegate reaches its cluster"));
        }
        if ledger.lock_holder(target).is_some() {
            return Self::unknown(Some("a run is at work on it"));
        }
        // The finding is then about that release, and the target's detail has it.
        if ledger.targets.get(target).and_then(TargetState::interrupted_release).is_some() {
            return Self::unknown(Some("its last deployment was cut off"));
        }
        let found = match finding {
            None => return Self::unknown(Some("it has not been compared yet")),
            Some(Err(why)) => return Self::incomparable(why),
            Some(Ok(found)) => found,
        };

        let (health, health_detail) = if !is_declarative {
            // A version says nothing of health.
            (Health::Unknown, None)
        } else if !found.unready.is_empty() {
            (Health::Degraded, Some(found.unready.join("; ")))
        } else if !found.unjudged.is_empty() {
            (Health::Unknown, Some(found.unjudged.join("; ")))
        } else {
            (Health::Healthy, None)
        };
        let mut view = Self {
            sync: Agreement::Synced,
            sync_detail: None,
            drift: Vec::new(),
            health,
            health_detail,
            sync_error: None,
        };
        if found.drifted.is_empty() {
            return view;
        }
        view.sync = Agreement::OutOfSync;
        view.drift = found.drifted.iter().take(MOST_DRIFTED_OBJECTS_SHOWN).cloned().collect();
        if policy == DriftPolicy::Heal
            && let Some(obstacle) = ledger.obstacle_to_healing(target, now)
        {
            view.sync_detail = Some(format!("not healed, as {obstacle}"));
        }
        view
    }

    fn incomparable(why: &str) -> Self {
        Self { sync_error: Some(why.to_owned()), ..Self::unknown(Some(&format!("it cannot be compared: {why}"))) }
    }

    fn unknown(why: Option<&str>) -> Self {
        Self {
            sync: Agreement::Unknown,
            sync_detail: why.map(str::to_owned),
            drift: Vec::new(),
            health: Health::Unknown,
            health_detail: None,
            sync_error: None,
        }
    }
}
