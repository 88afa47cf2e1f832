//! The JSON of marks and their holds.

use serde::{Deserialize, Serialize};

use crate::base::snapshot::{Commit, ObjectId, RefName};
use crate::base::stored::stored_as;
use crate::engine::ledger::hold::Culprit;
use crate::engine::{Hold, Mark, MarkKey, Pins, Proof, ReleaseId, RunId};
use crate::model::catalog::TargetId;
use crate::model::plan::{Fingerprint, InputValues, Outputs};

#[derive(Serialize, Deserialize)]
#[serde(remote = "MarkKey")]
struct MarkKeyFormat {
    #[serde(rename = "pipeline")]
    pipeline: String,
    #[serde(rename = "git_ref")]
    git_ref: RefName,
    #[serde(rename = "target")]
    target: Option<TargetId>,
}
stored_as!(MarkKey, MarkKeyFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Mark")]
struct MarkFormat {
    #[serde(rename = "fingerprint")]
    fingerprint: Fingerprint,
    #[serde(rename = "commit")]
    commit: Commit,
    #[serde(rename = "run")]
    run: Option<RunId>,
    #[serde(rename = "age")]
    age: RunId,
    #[serde(rename = "proof")]
    proof: Proof,
    #[serde(rename = "hold")]
    hold: Option<Hold>,
    #[serde(rename = "is_inherited", default)]
    is_inherited: bool,
    #[serde(rename = "is_revoked", default, skip_serializing_if = "std::ops::Not::not")]
    is_revoked: bool,
}
stored_as!(Mark, MarkFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Proof")]
struct ProofFormat {
    #[serde(rename = "release")]
    release: Option<ReleaseId>,
    #[serde(rename = "outputs")]
    outputs: Outputs,
    #[serde(rename = "pins")]
    pins: Pins,
    #[serde(rename = "failed")]
    failed: Vec<InputValues>,
}
stored_as!(Proof, ProofFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Hold")]
enum HoldFormat {
    #[serde(rename = "failed")]
    Failed,
    #[serde(rename = "cancelled")]
    Cancelled,
    #[serde(rename = "cut-off")]
    CutOff,
    #[serde(rename = "rolled-back")]
    RolledBack,
    #[serde(rename = "barred")]
    Barred,
    #[serde(rename = "superseded")]
    Superseded,
    #[serde(rename = "gate")]
    Gate(Fingerprint),
    #[serde(rename = "halted")]
    StoppedWithRun(Fingerprint, Option<Box<Culprit>>),
    #[serde(rename = "rejected")]
    Rejected,
    #[serde(rename = "policy")]
    Policy(ObjectId),
}
stored_as!(Hold, HoldFormat);
