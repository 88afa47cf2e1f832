//! The JSON of a job, under the rules of `engine::format`. It is here because it reads and sets the private `phase`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::stored::stored_as;
use crate::base::time::Time;
use crate::engine::gates::policies::PolicyQuery;
use crate::engine::jobs::failure::Failure;
use crate::engine::jobs::job::{DisplacedRelease, PendingOutcome};
use crate::engine::rollback::undoing::Undo;
use crate::engine::{GateBetween, Job, Phase, Pins, Release, StageRun, Wait, Work};
use crate::model::plan::{InputValues, Outputs};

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
    #[serde(rename = "note_before_rollback", default, skip_serializing_if = "Option::is_none")]
    note_before_rollback: Option<String>,
    #[serde(rename = "started")]
    started: Option<Time>,
    #[serde(rename = "ended")]
    ended: Option<Time>,
}
stored_as!(Job, JobFormat);
