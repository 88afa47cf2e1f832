//! How a target's cluster stands against its live release.

use serde::{Deserialize, Serialize};

use super::World;
use crate::model::catalog::TargetId;
use crate::model::entities::DriftPolicy;
use crate::model::manifest::diff::Drifted;
use schemars::JsonSchema;

pub const INCOMPARABLE: &str = "it cannot be compared: ";
const MOST_SHOWN: usize = 100;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SyncView {
    pub sync: Agreement,
    /// Why it is unknown, or why it is not being healed. `None` for a target that has no cluster.
    pub sync_detail: Option<String>,
    pub drift: Vec<Drifted>,
    /// Whether its workloads and custom resources are ready. It is unknown where `sync` is.
    pub health: Health,
    /// The objects that are not ready, or else those that belay cannot judge.
    pub health_detail: Option<String>,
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

impl World {
    pub(super) fn sync(&self, target: &TargetId) -> SyncView {
        let ledger = &self.state.ledger;
        let view = |sync, sync_detail| {
            let found =
                self.drift.get(target).and_then(|found| found.as_ref().ok()).filter(|_| sync != Agreement::Unknown);
            let (health, health_detail) = match found {
                Some(found) if !found.unready.is_empty() => (Health::Degraded, Some(found.unready.join("; "))),
                Some(found) if !found.unjudged.is_empty() => (Health::Unknown, Some(found.unjudged.join("; "))),
                Some(_) => (Health::Healthy, None),
                None => (Health::Unknown, None),
            };
            SyncView { sync, sync_detail, drift: Vec::new(), health, health_detail }
        };
        let unknown = |why: &str| view(Agreement::Unknown, Some(why.to_owned()));
        let Some(live) = ledger.good(target).filter(|live| live.spec.manages_cluster()) else {
            return view(Agreement::Unknown, None);
        };
        let policy = ledger.gate_rules.drift(&live.spec);
        match self.drift.get(target) {
            _ if policy == DriftPolicy::Ignore => unknown("its environment says `drift: ignore`"),
            _ if live.spec.is_delegated() => unknown("only its delegate reaches its cluster"),
            _ if ledger.lock_holder(target).is_some() => unknown("a run is at work on it"),
            None => unknown("it has not been compared yet"),
            Some(Err(why)) => unknown(&format!("{INCOMPARABLE}{why}")),
            Some(Ok(found)) if found.drifted.is_empty() => view(Agreement::Synced, None),
            Some(Ok(found)) => {
                let obstacle = ledger.obstacle_to_healing(target, self.now).filter(|_| policy == DriftPolicy::Heal);
                let drift = found.drifted.iter().take(MOST_SHOWN).cloned().collect();
                SyncView { drift, ..view(Agreement::OutOfSync, obstacle.map(|why| format!("not healed, as {why}"))) }
            }
        }
    }
}
