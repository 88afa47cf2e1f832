//! A release: the record of one deployment to one target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::expr::{Datum, Value, text_of};
use crate::base::time::Time;
use crate::engine::releases::contents;
use crate::engine::scheduler::successor::TakenOver;
use crate::engine::{Adoption, GateBetween, LateHealth, Origin, Pins, RunId, Trigger, Verified};
use crate::model::catalog::TargetId;
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, Outputs, Promoted, Revision};

pub type ReleaseId = u64;

/// The record of one deployment, with everything needed to run it again.
#[derive(Clone, Debug)]
pub struct Release {
    pub id: ReleaseId,
    pub target: TargetId,
    /// Zero for an adopted release, which no run made.
    pub run: RunId,
    pub origin: Arc<Origin>,
    pub fingerprint: Fingerprint,
    pub spec: Arc<DeploymentSpec>,
    pub inputs: InputValues,
    pub pins: Pins,
    pub outputs: Outputs,
    /// The service's artifacts, as expressions saw them.
    pub artifacts: Value,
    /// The service's variables, as expressions saw them.
    pub variables: Value,
    /// The indexes of the spec's stages that have started a step which may change the target, in that order.
    pub stages_run: Vec<usize>,
    pub status: ReleaseStatus,
    /// Whether it ever succeeded, so that it can be restored by hand even after a rollback.
    pub succeeded: bool,
    pub started: Time,
    /// Is in the names of the folders that its scripts get. A new state numbers its releases from 1 again, and a link
    /// to a lost release's folder must not come to show another's files. Release 0.1 did not store it.
    pub folder_stamp: Option<Time>,
    pub ended: Option<Time>,
    /// When its changes left the target again. One that is rolled back by hand has none until the rollback has worked.
    pub undone: Option<Time>,
    /// The source's releases, if it is a promotion.
    pub promoted_from: Vec<ReleaseId>,
    /// The gates right after it, such as end-to-end tests, that it has not passed.
    pub failed_gates: BTreeSet<String>,
    /// Whether the state was lost while it was being deployed. It counts as failed, but may well have succeeded.
    pub is_result_lost: bool,
    pub verifications: Vec<Verified>,
    /// Until when the release before it had the target to itself. A `verify` step takes its baseline from before then.
    pub quiet_until: Time,
    /// When the change that it carries was made; `None` if it repeats what was live.
    pub changed_at: Option<Time>,
    /// Describes the release that was live before it.
    pub replaces: Option<String>,
    /// That release's id, which release 0.1 did not store.
    pub replaces_id: Option<ReleaseId>,
    /// For the first release after its pipeline was renamed, the old name.
    pub former_pipeline: Option<String>,
    /// The approval stages without a target that stood between its stages. A rollback that replays it asks those again.
    pub gates_between: Vec<GateBetween>,
    /// Set if it was deployed over a rollout that had given way.
    pub taken_over: Option<TakenOver>,
    /// Set while it is a first deployment that has failed only on health.
    pub late_health: Option<LateHealth>,
    /// Whether it is live only because its version was seen running. Its script may never have ended, so it proves nothing.
    pub was_cut_off: bool,
    /// What it rests on, if it was adopted, or an unsigned summary has made it live. Release 0.1 did not store it.
    pub adoption: Option<Adoption>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ReleaseStatus {
    Deploying,
    Succeeded,
    Failed,
    RolledBack,
    /// Newer work took its place before it had succeeded or failed.
    Superseded,
}

impl Release {
    /// Returns its primary artifact's tag, or else that artifact's digest.
    pub fn version(&self) -> Option<&str> {
        let primary = &self.artifacts["primary"];
        ["tag", "digest"].into_iter().filter_map(|field| primary[field].as_str()).find(|text| !text.is_empty())
    }

    /// Returns each artifact's version, without its image, which may differ by environment.
    pub fn versions(&self) -> BTreeMap<String, Promoted> {
        let mut versions = BTreeMap::new();
        for (id, artifact) in contents::each_artifact(&self.spec, &self.artifacts) {
            versions
                .insert(id.clone(), Promoted { tag: text_of(&artifact["tag"]), digest: text_of(&artifact["digest"]) });
        }
        versions
    }

    /// Returns all the versions that a promotion of it carries.
    pub fn versions_with_pins(&self) -> BTreeMap<String, Promoted> {
        let mut versions = self.versions();
        versions.extend(self.spec.pinned_version_fields(&self.outputs));
        versions
    }

    /// Tells whether two releases deployed the very same.
    pub fn repeats(&self, other: &Self) -> bool {
        self.spec.subject == other.spec.subject
            && self.inputs == other.inputs
            && self.versions_with_pins() == other.versions_with_pins()
    }

    /// Tells whether a daemon that knew only Git, and the `live` release before it, would deploy the same.
    pub fn follows_from_git_and(&self, live: Option<&Self>) -> bool {
        let brings_values =
            !self.origin.inputs.is_empty() || matches!(self.origin.trigger, Trigger::Webhook | Trigger::Artifact);
        let keeps_versions = self.pins.iter().all(|(artifact, pin)| {
            let live_pin = live.and_then(|live| live.pins.get(artifact));
            pin.inputs.is_empty() || live_pin.is_some_and(|live_pin| live_pin.inputs == pin.inputs)
        });
        self.promoted_from.is_empty() && !brings_values && keeps_versions
    }

    /// Tells whether its version came from an input or a promotion, so that Git does not have it.
    pub fn has_version_outside_git(&self) -> bool {
        !self.promoted_from.is_empty()
            || !self.spec.promoted.is_empty()
            || self.pins.values().any(|pin| !pin.inputs.is_empty())
    }

    /// Says why belay cannot deploy it again, if it cannot, in words that follow its description.
    pub fn defect(&self) -> Option<&'static str> {
        self.adoption?.defect()
    }

    /// Tells whether belay has only someone's word that it has run. Then it may never have been approved.
    pub fn is_unverified(&self) -> bool {
        self.adoption.map_or(self.run == 0, Adoption::is_unverified)
    }

    /// Returns when it reached its target, unless it was only found there.
    pub fn known_start(&self) -> Option<Time> {
        let is_from_summary =
            matches!(self.adoption, Some(Adoption::Summarised | Adoption::Claimed | Adoption::VersionOnly));
        let is_known = self.run > 0 || is_from_summary;
        is_known.then_some(self.started)
    }

    /// Returns its target's name at the time. [`Self::target`] follows renames.
    pub fn deployed_as(&self) -> TargetId {
        self.spec.target().unwrap_or_else(|| self.target.clone())
    }

    /// Tells whether its pipeline asks for the same at `revision`.
    pub fn is_meant_by(&self, revision: &Revision) -> bool {
        let Some(Ok(plan)) = revision.plans.get(&self.origin.pipeline) else { return false };
        let Some(job) = plan.job_for(&self.target) else { return false };
        job.content.as_ref().is_ok_and(|content| content.spec.subject == self.spec.subject)
    }

    /// Names it in a sentence, as in "release 7 (1.4.2)".
    pub fn describe(&self) -> String {
        let commit = crate::base::snapshot::short(&self.origin.commit.id);
        if self.adoption == Some(Adoption::Unknown) {
            return format!("release {} (unknown)", self.id);
        }
        format!("release {} ({})", self.id, self.version().unwrap_or(commit))
    }

    /// Describes it as `rollback.previous`.
    pub fn as_previous(&self) -> BTreeMap<&'static str, Datum> {
        let fields = [
            ("release", self.id.into()),
            ("commit", self.origin.commit.id.clone().into()),
            ("artifacts", self.artifacts.clone()),
            ("variables", self.variables.clone()),
            ("inputs", self.inputs.clone().into_iter().collect()),
        ];
        fields.into_iter().map(|(name, value)| (name, Datum::Outside(value))).collect()
    }
}
