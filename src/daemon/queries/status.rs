//! The answer to `belay status`: what is live where.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::broken_rules::{BrokenRule, broken_rules};
use super::freezes::freezes;
use super::record::{RecordStatus, record_status, versions_outside_git};
use super::revisions::Revisions;
use super::{DaemonState, FreezeView, ScheduleView, TargetCondition, TargetView, schedules};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::short;
use crate::daemon::store::Rewrite;
use crate::engine::RunId;
use crate::model::catalog::TargetId;
use crate::system::rejection::Rejection;

const REWRITES_SHOWN: u32 = 5;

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
    #[serde(default)]
    pub record: Option<RecordStatus>,
    /// Without a record, the targets whose versions are not in Git, because they came from an input or a promotion.
    #[serde(default)]
    pub versions_only_in_state: Vec<TargetId>,
}

/// An environment whose infrastructures run different versions of a service.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MixedVersions {
    pub service: String,
    pub environment: String,
    pub versions: BTreeSet<String>,
}

/// Returns the whole status, with nothing left out for a limited token.
pub fn status(daemon: &DaemonState) -> Result<Status, Rejection> {
    let survey = daemon.survey();
    let targets: Vec<TargetView> = daemon.known_targets().into_iter().map(|target| survey.view(target)).collect();
    let first_tip = daemon.revisions().first_tip();
    let mut diagnostics = daemon.problems.clone();
    diagnostics.extend(diagnostics_of_tips(daemon.revisions()));
    let record = record_status(daemon)?;
    Ok(Status {
        versions_only_in_state: if record.is_some() { Vec::new() } else { versions_outside_git(daemon) },
        record,
        repository: daemon.source.as_ref().map(|source| source.location.clone()),
        branch: daemon.source.as_ref().map(|source| source.first_branch.clone()),
        commit: first_tip.map(|tip| tip.commit.id.clone()),
        mixed_versions: mixed_versions(&targets),
        targets,
        active_runs: daemon.state.runs.keys().copied().collect(),
        schedules: first_tip.map(|tip| schedules(tip, daemon.now)).unwrap_or_default(),
        freezes: freezes(&daemon.state.ledger, daemon.now),
        broken_rules: first_tip.map(broken_rules).unwrap_or_default(),
        rewrites: daemon.store.refs().rewrites(REWRITES_SHOWN)?,
        diagnostics,
    })
}

/// Lists the first branch's diagnostics, and those that only another ref has, with that ref's name.
fn diagnostics_of_tips(revisions: Revisions) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for (git_ref, tip) in revisions.tips() {
        if revisions.is_first_branch(git_ref) {
            diagnostics.extend_from_slice(&tip.diagnostics);
            continue;
        }
        for diagnostic in &tip.diagnostics {
            if revisions.first_tip().is_some_and(|first_tip| first_tip.diagnostics.contains(diagnostic)) {
                continue;
            }
            let mut diagnostic = diagnostic.clone();
            diagnostic.message = format!("on {git_ref}: {}", diagnostic.message);
            diagnostics.push(diagnostic);
        }
    }
    diagnostics
}

/// `targets` is sorted, so the infrastructures of one service in one environment are side by side.
fn mixed_versions(targets: &[TargetView]) -> Vec<MixedVersions> {
    let mut mixed = Vec::new();
    let groups =
        targets.chunk_by(|a, b| a.target.service == b.target.service && a.target.environment == b.target.environment);
    for group in groups {
        let versions = live_versions(group);
        if versions.len() > 1 {
            let target = &group[0].target;
            mixed.push(MixedVersions {
                service: target.service.clone(),
                environment: target.environment.clone(),
                versions,
            });
        }
    }
    mixed
}

/// Lists the versions that some targets run.
///
/// A release without artifacts has only its commit to go by. Commits differ harmlessly after an edit to one
/// infrastructure, so they count only while some target is not simply live.
fn live_versions(targets: &[TargetView]) -> BTreeSet<String> {
    let deployed: Vec<&TargetView> =
        targets.iter().filter(|view| view.release.is_some() && view.state != TargetCondition::Orphaned).collect();
    let counts_commits = deployed.iter().any(|view| view.state != TargetCondition::Live);
    let mut versions = BTreeSet::new();
    for view in deployed {
        if let Some(version) = &view.version {
            versions.insert(version.clone());
        } else if counts_commits && let Some(commit) = &view.commit {
            versions.insert(short(commit).to_owned());
        }
    }
    versions
}
