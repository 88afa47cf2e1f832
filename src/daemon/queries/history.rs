//! The answer to `belay history`: a service's releases.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::known_targets::KnownTargets;
use super::{DEFAULT_LIMIT, TargetSelector};
use crate::base::expr::Value;
use crate::base::time::Time;
use crate::daemon::store::ReleaseTable;
use crate::engine::{Adoption, Release, ReleaseId, ReleaseStatus, RunId, State, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, InputValues, PinnedVersions};
use crate::system::rejection::Rejection;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryQuery {
    pub service: String,
    pub environment: Option<String>,
    pub infrastructure: Option<String>,
    pub limit: Option<usize>,
}

impl HistoryQuery {
    pub(super) fn targets(&self) -> TargetSelector {
        TargetSelector {
            service: self.service.clone(),
            environment: self.environment.clone(),
            infrastructure: self.infrastructure.clone(),
        }
    }
}

impl TargetSelector {
    /// Asks for the history of these targets.
    pub fn history(self, limit: Option<usize>) -> HistoryQuery {
        HistoryQuery {
            service: self.service,
            environment: self.environment,
            infrastructure: self.infrastructure,
            limit,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseView {
    pub id: ReleaseId,
    #[serde(flatten)]
    pub target: TargetId,
    pub status: ReleaseStatus,
    /// Whether it is its target's last successful release, and nothing else may be running in its place.
    pub live: bool,
    pub version: Option<String>,
    pub commit: String,
    pub subject: String,
    pub pipeline: String,
    pub trigger: Trigger,
    /// `None` for an adopted release.
    pub run: Option<RunId>,
    /// What an adopted release rests on. One that is `unknown` has no version, inputs or artifacts.
    #[serde(default)]
    pub adoption: Option<Adoption>,
    pub fingerprint: Fingerprint,
    pub inputs: InputValues,
    /// The source's releases, if it is a promotion.
    pub promoted_from: Vec<ReleaseId>,
    pub artifacts: Value,
    /// What each chart's range, remote base and file at a URL meant for it.
    #[serde(default, skip_serializing_if = "PinnedVersions::is_empty")]
    pub pinned: PinnedVersions,
    pub verifications: Vec<crate::engine::Verified>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
}

/// Lists releases, newest first, of the targets that `is_seen` holds for.
pub(super) fn history(
    query: &HistoryQuery,
    releases: ReleaseTable,
    known_targets: KnownTargets,
    state: &State,
    is_seen: impl Fn(&TargetId) -> bool,
) -> Result<Vec<ReleaseView>, Rejection> {
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    // These include the targets that have been removed.
    let released_targets = releases.targets_of(&query.service)?;
    let mut found = Vec::new();
    for target in known_targets.find(&query.targets(), &released_targets)? {
        if is_seen(&target) {
            found.extend(releases.latest(&target, limit)?);
        }
    }
    found.sort_by_key(|release| Reverse(release.id));
    Ok(found.into_iter().take(limit).map(|release| ReleaseView::new(release, state)).collect())
}

impl ReleaseView {
    /// Tells whether belay has only someone's word that it has run.
    pub fn is_unverified(&self) -> bool {
        self.adoption.is_some_and(Adoption::is_unverified)
    }

    fn new(mut release: Release, state: &State) -> Self {
        if release.adoption == Some(Adoption::Unknown) {
            release.artifacts = Value::Null;
            release.inputs.clear();
        }
        Self {
            id: release.id,
            status: shown_status(&release, state),
            live: is_live(&release, state),
            version: release.version().map(str::to_owned),
            commit: release.origin.commit.id.clone(),
            subject: release.origin.commit.subject().to_owned(),
            pipeline: release.origin.pipeline.clone(),
            trigger: release.origin.trigger,
            run: Some(release.run).filter(|run| *run > 0),
            adoption: release.adoption,
            fingerprint: release.fingerprint,
            pinned: release.spec.pinned_versions(&release.outputs),
            started_at: release.started,
            ended_at: release.ended,
            target: release.target,
            inputs: release.inputs,
            promoted_from: release.promoted_from,
            artifacts: release.artifacts,
            verifications: release.verifications,
        }
    }
}

/// Tells whether a release is its target's good one, with no failed release that may be running in its place.
fn is_live(release: &Release, state: &State) -> bool {
    let Some(target_state) = state.ledger.targets.get(&release.target) else { return false };
    let is_good = target_state.good.as_ref().is_some_and(|good| good.id == release.id);
    is_good && target_state.unconfirmed().is_none()
}

/// Returns a release's status as people should read it.
///
/// The engine marks a release as rolled back when the rollback is asked for. People see that only once it has worked.
/// The release shows as succeeded while the rollback is under way, and as failed if the rollback did not work.
fn shown_status(release: &Release, state: &State) -> ReleaseStatus {
    if release.status != ReleaseStatus::RolledBack {
        return release.status;
    }
    let unconfirmed = state.ledger.targets.get(&release.target).and_then(|target_state| target_state.unconfirmed());
    let may_be_running = unconfirmed.is_some_and(|unconfirmed| unconfirmed.id == release.id);
    if may_be_running && has_unfinished_job(&release.target, state) {
        return ReleaseStatus::Succeeded;
    }
    if may_be_running || release.undone.is_none() {
        return ReleaseStatus::Failed;
    }
    ReleaseStatus::RolledBack
}

fn has_unfinished_job(target: &TargetId, state: &State) -> bool {
    let mut jobs = state.runs.values().flat_map(|run| &run.jobs);
    jobs.any(|job| job.outcome().is_none() && job.work.target.as_ref() == Some(target))
}
