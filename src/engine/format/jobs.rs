//! The JSON of a job, with its stages.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::snapshot::Commit;
use crate::base::stored::stored_as;
use crate::base::time::{Period, Time};
use crate::engine::gates::policies::PolicyQuery;
use crate::engine::jobs::failure::{Failure, GroupRetry};
use crate::engine::jobs::job::{DisplacedRelease, PendingOutcome};
use crate::engine::rollback::undoing::Undo;
use crate::engine::{
    GateBetween, Hold, Job, JobId, Outcome, Phase, Pins, Promotion, Release, ReleaseId, Role, RunId, StageRun,
    StageStatus, Stall, StepRun, Wait, Work,
};
use crate::model::catalog::TargetId;
use crate::model::entities::{Decision, FailureKind};
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, Outputs};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Job")]
struct JobFormat {
    #[serde(rename = "work")]
    work: Work,
    #[serde(rename = "phase")]
    phase: Phase,
    #[serde(rename = "stages")]
    stages: Vec<StageRun>,
    #[serde(rename = "gates_between", default, skip_serializing_if = "Vec::is_empty")]
    gates_between: Vec<GateBetween>,
    #[serde(rename = "inputs")]
    inputs: InputValues,
    #[serde(rename = "pins")]
    pins: Pins,
    #[serde(rename = "inherited")]
    inherited: Pins,
    #[serde(rename = "waiting")]
    waiting: Option<Wait>,
    #[serde(rename = "judged")]
    passed_policy_query: Option<PolicyQuery>,
    #[serde(rename = "warnings")]
    warnings: Vec<String>,
    #[serde(rename = "outputs")]
    outputs: Outputs,
    #[serde(rename = "release")]
    release: Option<Arc<Release>>,
    #[serde(rename = "found_clean")]
    found_clean: bool,
    #[serde(rename = "found_stray", default, skip_serializing_if = "Option::is_none")]
    displaced: Option<DisplacedRelease>,
    #[serde(rename = "question")]
    question: Option<String>,
    #[serde(rename = "is_confirmed")]
    is_confirmed: bool,
    #[serde(rename = "is_aborted")]
    is_aborted: bool,
    #[serde(rename = "was_refused")]
    was_refused: bool,
    #[serde(rename = "undo")]
    undo: Option<Undo>,
    #[serde(rename = "verdict")]
    pending_outcome: Option<PendingOutcome>,
    #[serde(rename = "stopping")]
    stopping: Option<Failure>,
    #[serde(rename = "replaced")]
    replaced: Option<Arc<Release>>,
    #[serde(rename = "note")]
    note: Option<String>,
    #[serde(rename = "started")]
    started: Option<Time>,
    #[serde(rename = "ended")]
    ended: Option<Time>,
}
stored_as!(Job, JobFormat);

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
    steps: Vec<StepRun>,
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
