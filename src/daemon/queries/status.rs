//! What is live where.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::broken::BrokenRule;
use super::gates::{FreezeView, ScheduleView, schedules};
use super::{Rejection, SyncView, World};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::short;
use crate::base::time::Time;
use crate::daemon::store::Rewrite;
use crate::engine::{ReleaseId, RunId};
use crate::model::catalog::TargetId;
use schemars::JsonSchema;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub repository: Option<String>,
    pub branch: Option<String>,
    /// The tip of the first branch.
    pub commit: Option<String>,
    pub targets: Vec<TargetView>,
    pub mixed_versions: Vec<MixedVersions>,
    pub active_runs: Vec<RunId>,
    pub schedules: Vec<ScheduleView>,
    pub freezes: Vec<FreezeView>,
    /// The freezes and schedules that cannot be read, and so may be missing from those lists.
    #[serde(default)]
    pub broken_rules: Vec<BrokenRule>,
    /// The latest force-pushes and moved tags.
    pub rewrites: Vec<Rewrite>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TargetView {
    #[serde(flatten)]
    pub target: TargetId,
    pub state: TargetCondition,
    /// Why it is in that state. A target that is live has this only if Git is ahead of it.
    pub detail: Option<String>,
    pub paused: bool,
    /// Whether no push or schedule will try what Git asks for, whatever `state` shows first.
    pub held: bool,
    /// The freeze that covers it.
    pub frozen: Option<String>,
    /// The oldest run that has yet to finish with it, and the version that that is putting there, once it has begun to.
    pub active_run: Option<RunId>,
    pub incoming: Option<String>,
    /// The verdict of the last verification of the release below.
    pub verified: Option<crate::model::analysis::Verdict>,
    /// Whether the release below has failed, or was to be rolled back, and has not been undone.
    #[serde(default)]
    pub may_be_running: bool,
    /// If so, describes the release that a rollback restores.
    #[serde(default)]
    pub last_good: Option<String>,
    /// Whether Git has changes for it that the pipeline of its release has not deployed.
    #[serde(default)]
    pub git_ahead: bool,
    /// What has been rolled back by hand, and no trigger deploys here again, such as "version 2.0".
    #[serde(default)]
    pub barred: Vec<String>,
    /// These five describe the release that last ran to its end and has not been undone.
    pub release: Option<ReleaseId>,
    pub version: Option<String>,
    pub commit: Option<String>,
    pub run: Option<RunId>,
    pub deployed_at: Option<Time>,
    #[serde(flatten)]
    pub cluster: SyncView,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TargetCondition {
    // Where several apply, the first is shown.
    Deploying,
    RollingBack,
    NeedsAttention,
    Paused,
    Waiting,
    Queued,
    Broken,
    Orphaned,
    Failed,
    Held,
    Blocked,
    Live,
    NotDeployed,
}

impl TargetCondition {
    pub const ALL: [Self; 13] = {
        use TargetCondition::*;
        [
            Deploying,
            RollingBack,
            NeedsAttention,
            Paused,
            Waiting,
            Queued,
            Broken,
            Orphaned,
            Failed,
            Held,
            Blocked,
            Live,
            NotDeployed,
        ]
    };
}

/// An environment whose infrastructures run different versions of a service.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MixedVersions {
    pub service: String,
    pub environment: String,
    pub versions: BTreeSet<String>,
}

impl World {
    pub fn status(&self) -> Result<Status, Rejection> {
        let survey = self.survey();
        let targets: Vec<TargetView> =
            self.known_targets().into_iter().map(|target| self.view(target, &survey)).collect();
        let first = self.first_tip();
        let in_files = self.tips.iter().flat_map(|(name, tip)| {
            let is_first = first.is_some_and(|(first, _)| first == name);
            let others = tip
                .diagnostics
                .iter()
                .filter(move |found| is_first || first.is_none_or(|(_, first)| !first.diagnostics.contains(found)));
            others.cloned().map(move |mut diagnostic| {
                if !is_first {
                    diagnostic.message = format!("on {name}: {}", diagnostic.message);
                }
                diagnostic
            })
        });
        Ok(Status {
            repository: self.source.as_ref().map(|source| source.location.clone()),
            branch: self.source.as_ref().map(|source| source.first_branch.clone()),
            commit: first.map(|(_, tip)| tip.commit.id.clone()),
            mixed_versions: mixed_versions(&targets),
            targets,
            active_runs: self.state.runs.keys().copied().collect(),
            schedules: first.map(|(_, tip)| schedules(tip, self.now)).unwrap_or_default(),
            freezes: self.freezes(),
            broken_rules: self.broken_rules(),
            rewrites: self.store.rewrites(5)?,
            diagnostics: self.problems.iter().cloned().chain(in_files).collect(),
        })
    }
}

fn mixed_versions(targets: &[TargetView]) -> Vec<MixedVersions> {
    let places = targets
        .chunk_by(|a, b| (&a.target.service, &a.target.environment) == (&b.target.service, &b.target.environment));
    let mixed = places.filter_map(|views| {
        let views: Vec<&TargetView> =
            views.iter().filter(|view| view.release.is_some() && view.state != TargetCondition::Orphaned).collect();
        // Commits differ harmlessly after an edit to one infrastructure, so without artifacts they
        // count only while some target is not simply live.
        let unsettled = views.iter().any(|view| view.state != TargetCondition::Live);
        let version = |view: &&TargetView| {
            view.version.clone().or(view.commit.as_deref().filter(|_| unsettled).map(|commit| short(commit).to_owned()))
        };
        let versions: BTreeSet<String> = views.iter().filter_map(version).collect();
        let TargetId { service, environment, .. } = views.first()?.target.clone();
        (versions.len() > 1).then_some(MixedVersions { service, environment, versions })
    });
    mixed.collect()
}
