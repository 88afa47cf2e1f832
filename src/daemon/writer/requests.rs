//! What can be asked of the daemon. These are the bodies of the API's requests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Note;
use super::actions::adopt::Claims;
use super::actions::removal_review::Reviews;
use crate::base::expr::Value;
use crate::base::snapshot::ObjectId;
use crate::base::time::Period;
use crate::daemon::queries::TargetSelector;
use crate::daemon::store::{Delivery, DeliveryOutcome};
use crate::engine::{Choice, ReleaseId, RunId};
use crate::model::catalog::TargetFilter;
use crate::model::plan::InputValues;
use crate::system::access::Principal;

/// Something that a person asks the daemon to do.
#[derive(Debug)]
pub enum Action {
    Run(RunRequest),
    Promote(PromoteRequest),
    Retry(RunId, RetryRequest),
    Cancel(RunId, CancelRequest),
    Approve(RunId, VoteRequest),
    Reject(RunId, VoteRequest),
    Intervene(RunId, InterveneRequest),
    Input(RunId, InputRequest),
    Rollback(RollbackRequest),
    Adopt(AdoptRequest),
    Pause(PauseRequest),
    Resume(TargetSelector),
    Remove(RemoveRequest),
    Freeze(FreezeRequest),
    Unfreeze(UnfreezeRequest),
    CreateToken(Principal),
    RevokeToken(String),
    TestNotification(TestRequest),
}

/// What the hook routes hand over, once they have checked who is calling.
#[derive(Debug)]
pub enum Hook {
    /// A call of a pipeline's webhook.
    Call {
        pipeline: String,
        trigger: Option<String>,
        /// The caller's idempotency key.
        key: Option<String>,
        /// A hash of the body.
        digest: ObjectId,
        event: Value,
        caller: Principal,
    },
    /// A delivery that is only recorded, and fires nothing.
    Note(Delivery),
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    pub pipeline: String,
    #[serde(default)]
    pub inputs: InputValues,
    #[serde(default)]
    pub input_sets: Vec<String>,
    #[serde(default)]
    pub stages: Vec<String>,
    #[serde(flatten)]
    pub filter: TargetFilter,
    pub override_freeze: Option<String>,
    pub skip_soak: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PromoteRequest {
    #[serde(flatten)]
    pub targets: TargetSelector,
    pub pipeline: Option<String>,
    #[serde(default)]
    pub force: bool,
    pub override_freeze: Option<String>,
    pub skip_soak: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryRequest {
    pub override_freeze: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CancelRequest {
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VoteRequest {
    /// Needed when the run waits for approvals in several environments.
    pub environment: Option<String>,
    pub comment: Option<String>,
    /// The run's `plan`, as the voter saw it.
    pub plan: Option<String>,
    /// The ids of the approvals that the voter saw. With none, the vote is for whichever are pending.
    #[serde(default)]
    pub approvals: Vec<String>,
    pub override_freeze: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InterveneRequest {
    pub action: Choice,
    /// A step's id, name or handle. Needed when several could be meant.
    pub step: Option<String>,
    #[serde(flatten)]
    pub filter: TargetFilter,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputRequest {
    pub inputs: InputValues,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    #[serde(flatten)]
    pub targets: TargetSelector,
    pub to: Option<ReleaseId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AdoptRequest {
    #[serde(flatten)]
    pub targets: TargetSelector,
    /// The tag or digest of the primary artifact that is running.
    pub version: Option<String>,
    /// The commit that it was deployed from, if that is not the tip.
    pub commit: Option<String>,
    /// Other inputs that it was deployed with.
    #[serde(default)]
    pub inputs: InputValues,
    /// The daemon fills this in, before the request reaches the writer.
    #[serde(skip)]
    pub claims: Claims,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    #[serde(flatten)]
    pub targets: TargetSelector,
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FreezeRequest {
    #[serde(flatten)]
    pub scope: TargetFilter,
    pub reason: Option<String>,
    pub duration: Option<Period>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnfreezeRequest {
    #[serde(flatten)]
    pub scope: TargetFilter,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveRequest {
    #[serde(flatten)]
    pub targets: TargetSelector,
    #[serde(default)]
    pub keep_objects: bool,
    /// Only say what would be deleted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    /// The daemon fills this in, before the request reaches the writer.
    #[serde(skip)]
    pub reviews: Reviews,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TestRequest {
    pub name: String,
}

/// What an action did.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Acted {
    /// The runs that it started or acted on.
    pub runs: Vec<RunId>,
    #[schemars(with = "Vec<String>")]
    pub notes: Vec<Note>,
    /// A new token, which is never shown again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// What came of a webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<DeliveryOutcome>,
}

impl Acted {
    pub fn new(runs: impl IntoIterator<Item = RunId>, notes: impl IntoIterator<Item = impl Into<Note>>) -> Self {
        Self { runs: runs.into_iter().collect(), notes: notes.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Returns the notes as they are printed.
    pub fn lines(&self) -> Vec<String> {
        self.notes.iter().map(Note::to_string).collect()
    }
}
