//! The JSON of a job's parts. That of the job itself is in `jobs/format.rs`, which can reach its private fields.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::snapshot::Commit;
use crate::base::stored::stored_as;
use crate::base::time::{Period, Time};
use crate::engine::jobs::failure::{Failure, GroupRetry};
use crate::engine::rollback::undoing::Undo;
use crate::engine::{
    Hold, JobId, Outcome, Phase, Promotion, Records, Release, ReleaseId, Role, RunId, StageRun, StageStatus, Stall,
    Wait, Work,
};
use crate::model::catalog::TargetId;
use crate::model::entities::{Decision, FailureKind};
use crate::model::plan::{DeploymentSpec, Fingerprint};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Work")]
struct WorkFormat {
    #[serde(rename = "target")]
    target: Option<TargetId>,
    #[serde(rename = "recipe")]
    spec: Arc<DeploymentSpec>,
    #[serde(rename = "fingerprint")]
    fingerprint: Fingerprint,
    #[serde(rename = "nodes")]
    nodes: Vec<usize>,
    #[serde(rename = "since")]
    since: Option<Commit>,
    #[serde(rename = "guards")]
    guards: Vec<String>,
    #[serde(rename = "promotion")]
    promotion: Option<Promotion>,
    #[serde(rename = "has_new_outputs", default)]
    has_new_outputs: bool,
}
stored_as!(Work, WorkFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Promotion")]
struct PromotionFormat {
    #[serde(rename = "from")]
    from: String,
    #[serde(rename = "sources")]
    sources: Vec<ReleaseId>,
}
stored_as!(Promotion, PromotionFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Phase")]
enum PhaseFormat {
    #[serde(rename = "pending")]
    Pending,
    #[serde(rename = "active")]
    Active,
    #[serde(rename = "undoing")]
    Undoing,
    #[serde(rename = "ended")]
    Ended(Outcome),
}
stored_as!(Phase, PhaseFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Undo")]
struct UndoFormat {
    #[serde(rename = "from")]
    from: Arc<Release>,
    #[serde(rename = "to")]
    to: Arc<Release>,
    #[serde(rename = "outcome")]
    outcome: Outcome,
    #[serde(rename = "hold")]
    hold: Option<Hold>,
    #[serde(rename = "restores_secrets", default)]
    restores_secrets: bool,
    #[serde(rename = "left", default)]
    left: Vec<String>,
    #[serde(rename = "observed", default, skip_serializing_if = "Option::is_none")]
    observed: Option<Arc<Release>>,
}
stored_as!(Undo, UndoFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "StageRun")]
struct StageRunFormat {
    #[serde(rename = "role")]
    role: Role,
    #[serde(rename = "index")]
    index: usize,
    #[serde(rename = "status")]
    status: StageStatus,
    #[serde(rename = "started")]
    started: Option<Time>,
    #[serde(rename = "limit")]
    limit: Option<Time>,
    #[serde(rename = "follows_failure")]
    follows_failure: bool,
    #[serde(rename = "steps")]
    steps: Records,
}
stored_as!(StageRun, StageRunFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Wait")]
enum WaitFormat {
    #[serde(rename = "approval")]
    Approval {
        #[serde(rename = "key")]
        key: String,
        #[serde(rename = "deadline")]
        deadline: Option<Time>,
        #[serde(rename = "has_hidden_authors", default)]
        has_hidden_authors: bool,
    },
    #[serde(rename = "freeze")]
    Freeze {
        #[serde(rename = "name")]
        name: String,
        #[serde(rename = "until")]
        until: Option<Time>,
    },
    #[serde(rename = "broken")]
    Broken(String),
    #[serde(rename = "intervention")]
    Intervention(String),
    #[serde(rename = "judgement")]
    Judgement(String),
    #[serde(rename = "inputs")]
    Inputs(BTreeSet<String>),
    #[serde(rename = "time")]
    Time(Time),
    #[serde(rename = "barrier")]
    Barrier(String),
    #[serde(rename = "turn")]
    Queue(String),
    #[serde(rename = "runner")]
    Runner(Stall),
    #[serde(rename = "outage")]
    Outage(String),
    #[serde(rename = "look")]
    Look(String),
}
stored_as!(Wait, WaitFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Failure")]
struct FailureFormat {
    #[serde(rename = "kind")]
    kind: FailureKind,
    #[serde(rename = "message")]
    message: String,
    #[serde(rename = "outcome")]
    outcome: Outcome,
    #[serde(rename = "hold")]
    hold: Option<Hold>,
    #[serde(rename = "decision")]
    decision: Option<Decision>,
    #[serde(rename = "again")]
    group_retry: Option<Box<GroupRetry>>,
    #[serde(rename = "is_doubt")]
    is_inconclusive: bool,
    #[serde(rename = "is_taken_over", default)]
    is_taken_over: bool,
    #[serde(skip)]
    is_of_stage: bool,
}
stored_as!(Failure, FailureFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "GroupRetry")]
struct GroupRetryFormat {
    #[serde(rename = "group")]
    group: usize,
    #[serde(rename = "rule")]
    rule: String,
    #[serde(rename = "pause")]
    pause: Period,
}
stored_as!(GroupRetry, GroupRetryFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobId")]
struct JobIdFormat {
    #[serde(rename = "run")]
    run: RunId,
    #[serde(rename = "index")]
    index: usize,
}
stored_as!(JobId, JobIdFormat);
