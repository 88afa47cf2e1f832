//! The JSON of a release.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::expr::Value;
use crate::base::stored::stored_as;
use crate::base::time::Time;
use crate::engine::jobs::version_pins::Pin;
use crate::engine::scheduler::successor::TakenOver;
use crate::engine::{
    Adoption, GateBetween, LateHealth, Origin, Pins, Release, ReleaseId, ReleaseStatus, RunId, Verified,
};
use crate::model::catalog::TargetId;
use crate::model::entities::Stage;
use crate::model::plan::{DeploymentSpec, Fingerprint, InputValues, Outputs};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Release")]
struct ReleaseFormat {
    #[serde(rename = "id")]
    id: ReleaseId,
    #[serde(rename = "target")]
    target: TargetId,
    #[serde(rename = "run")]
    run: RunId,
    #[serde(rename = "origin")]
    origin: Arc<Origin>,
    #[serde(rename = "fingerprint")]
    fingerprint: Fingerprint,
    #[serde(rename = "recipe")]
    spec: Arc<DeploymentSpec>,
    #[serde(rename = "inputs")]
    inputs: InputValues,
    #[serde(rename = "pins")]
    pins: Pins,
    #[serde(rename = "outputs")]
    outputs: Outputs,
    #[serde(rename = "artifacts")]
    artifacts: Value,
    #[serde(rename = "variables")]
    variables: Value,
    #[serde(rename = "stages_run")]
    stages_run: Vec<usize>,
    #[serde(rename = "status")]
    status: ReleaseStatus,
    #[serde(rename = "succeeded")]
    succeeded: bool,
    #[serde(rename = "started")]
    started: Time,
    #[serde(rename = "folder_stamp", default, skip_serializing_if = "Option::is_none")]
    folder_stamp: Option<Time>,
    #[serde(rename = "ended")]
    ended: Option<Time>,
    #[serde(rename = "undone")]
    undone: Option<Time>,
    #[serde(rename = "promoted_from")]
    promoted_from: Vec<ReleaseId>,
    #[serde(rename = "failed_gates")]
    failed_gates: BTreeSet<String>,
    #[serde(rename = "result_lost", default, skip_serializing_if = "std::ops::Not::not")]
    is_result_lost: bool,
    #[serde(rename = "verifications")]
    verifications: Vec<Verified>,
    #[serde(rename = "quiet_until")]
    quiet_until: Time,
    #[serde(rename = "changed_at")]
    changed_at: Option<Time>,
    #[serde(rename = "replaces")]
    replaces: Option<String>,
    #[serde(rename = "replaces_id", default)]
    replaces_id: Option<ReleaseId>,
    #[serde(rename = "former_pipeline", default, skip_serializing_if = "Option::is_none")]
    former_pipeline: Option<String>,
    #[serde(rename = "gates_between", default, skip_serializing_if = "Vec::is_empty")]
    gates_between: Vec<GateBetween>,
    #[serde(rename = "taken_over", default, skip_serializing_if = "Option::is_none")]
    taken_over: Option<TakenOver>,
    #[serde(rename = "late_health", default, skip_serializing_if = "Option::is_none")]
    late_health: Option<LateHealth>,
    #[serde(rename = "cut_off", default, skip_serializing_if = "std::ops::Not::not")]
    was_cut_off: bool,
    #[serde(rename = "adoption", default, skip_serializing_if = "Option::is_none")]
    adoption: Option<Adoption>,
}
stored_as!(Release, ReleaseFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pin")]
struct PinFormat {
    #[serde(rename = "inputs")]
    inputs: InputValues,
    #[serde(rename = "values")]
    values: InputValues,
    #[serde(rename = "written")]
    written: String,
    #[serde(rename = "defaults")]
    defaults: BTreeMap<String, String>,
    #[serde(rename = "is_claimed", default, skip_serializing_if = "std::ops::Not::not")]
    is_claimed: bool,
}
stored_as!(Pin, PinFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "GateBetween")]
struct GateBetweenFormat {
    #[serde(rename = "before")]
    before: usize,
    #[serde(rename = "stage")]
    stage: Arc<Stage>,
}
stored_as!(GateBetween, GateBetweenFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "TakenOver")]
struct TakenOverFormat {
    #[serde(rename = "script_stages")]
    unrestorable_stages: BTreeSet<String>,
}
stored_as!(TakenOver, TakenOverFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "LateHealth")]
enum LateHealthFormat {
    #[serde(rename = "makes-it-live")]
    MakesItLive,
    #[serde(rename = "leaves-work-undone")]
    LeavesWorkUndone,
    #[serde(rename = "proves-interrupted-step")]
    ProvesInterruptedStep,
    #[serde(rename = "proves-too-little")]
    ProvesTooLittle,
}
stored_as!(LateHealth, LateHealthFormat);
