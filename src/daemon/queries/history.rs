//! A service's releases.

use serde::{Deserialize, Serialize};

use super::{Rejection, Targets, World};
use crate::base::expr::Value;
use crate::base::time::Time;
use crate::engine::{Release, ReleaseId, ReleaseStatus, RunId, Trigger};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, Values};
use schemars::JsonSchema;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryQuery {
    pub service: String,
    pub environment: Option<String>,
    pub infrastructure: Option<String>,
    pub limit: Option<usize>,
}

impl Targets {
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
    pub fingerprint: Fingerprint,
    pub inputs: Values,
    /// The source's releases, if it is a promotion.
    pub promoted_from: Vec<ReleaseId>,
    pub artifacts: Value,
    pub verifications: Vec<crate::engine::Verified>,
    pub started_at: Time,
    pub ended_at: Option<Time>,
}

impl World {
    /// Lists releases, newest first, of the targets that `is_seen` holds for.
    pub fn history(
        &self,
        query: &HistoryQuery,
        is_seen: impl Fn(&TargetId) -> bool,
    ) -> Result<Vec<ReleaseView>, Rejection> {
        let HistoryQuery { service, environment, infrastructure, limit } = query.clone();
        let (targets, limit) = (Targets { service, environment, infrastructure }, limit.unwrap_or(100));
        let mut releases = Vec::new();
        for target in self.find_targets(&targets, &self.store.released_targets(&targets.service)?)? {
            if !is_seen(&target) {
                continue;
            }
            let mut listed = 1..;
            releases.extend(self.store.releases(&target, |_| listed.next().is_some_and(|count| count < limit))?);
        }
        releases.sort_by_key(|release| std::cmp::Reverse(release.id));
        Ok(releases.into_iter().take(limit).map(|release| self.release_view(release)).collect())
    }

    fn release_view(&self, release: Release) -> ReleaseView {
        let state = self.state.ledger.targets.get(&release.target);
        let unconfirmed = state.and_then(|state| state.unconfirmed()).map(|release| release.id);
        let is_good = state.and_then(|state| state.good.as_ref()).is_some_and(|good| good.id == release.id);
        // It has been rolled back only once the rollback has worked.
        let is_undone = release.undone.is_some() && unconfirmed != Some(release.id);
        let is_being_undone = || {
            self.state.runs.values().flat_map(|run| &run.jobs).any(|job| {
                job.outcome().is_none()
                    && job.work.target.as_ref() == Some(&release.target)
                    && unconfirmed == Some(release.id)
            })
        };
        let status = match release.status {
            ReleaseStatus::RolledBack if !is_undone && is_being_undone() => ReleaseStatus::Succeeded,
            ReleaseStatus::RolledBack if !is_undone => ReleaseStatus::Failed,
            status => status,
        };
        ReleaseView {
            id: release.id,
            status,
            live: is_good && unconfirmed.is_none(),
            version: release.version().map(str::to_owned),
            commit: release.origin.commit.id.clone(),
            subject: release.origin.commit.subject().to_owned(),
            pipeline: release.origin.pipeline.clone(),
            trigger: release.origin.trigger,
            run: Some(release.run).filter(|run| *run > 0),
            fingerprint: release.fingerprint,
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
