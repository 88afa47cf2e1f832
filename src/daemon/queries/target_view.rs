//! One target's row in `belay status`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SyncView;
use crate::base::time::Time;
use crate::engine::{Adoption, ReleaseId, RunId};
use crate::model::catalog::TargetId;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TargetView {
    #[serde(flatten)]
    pub target: TargetId,
    pub state: TargetCondition,
    /// Why it is in that state. A target that is live has this only if Git is ahead of it, or its release was adopted.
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
    /// What the release below rests on, if no run made it.
    #[serde(default)]
    pub adoption: Option<Adoption>,
    /// Whether belay is finding out what runs there, and has met no fault in that.
    #[serde(default)]
    pub looking: bool,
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
    Unknown,
    Blocked,
    Live,
    NotDeployed,
}

impl TargetCondition {
    pub const ALL: [Self; 14] = [
        Self::Deploying,
        Self::RollingBack,
        Self::NeedsAttention,
        Self::Paused,
        Self::Waiting,
        Self::Queued,
        Self::Broken,
        Self::Orphaned,
        Self::Failed,
        Self::Held,
        Self::Unknown,
        Self::Blocked,
        Self::Live,
        Self::NotDeployed,
    ];
}
