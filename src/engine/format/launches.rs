//! The JSON of what runners are given and report, and of the mail that a step sends.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::stored::stored_as;
use crate::base::time::Time;
use crate::engine::{
    AttemptId, Bar, FailureMessage, JobId, LateHealth, Launch, LaunchRelease, Mail, Origin, Release, Report, Role,
    RunId, StageContext, Stall, Undone, WorkspaceId,
};
use crate::model::analysis::Finding;
use crate::model::catalog::TargetId;
use crate::model::entities::{FailureKind, Stage, Step};
use crate::model::manifest::health::HealthChecks;
use crate::model::plan::{DeploymentSpec, InputValues, Outputs};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Launch")]
struct LaunchFormat {
    #[serde(rename = "attempt")]
    attempt: AttemptId,
    #[serde(rename = "role")]
    role: Role,
    #[serde(rename = "setting")]
    context: StageContext,
    #[serde(rename = "renamed_to", default, skip_serializing_if = "Option::is_none")]
    renamed_to: Option<TargetId>,
    #[serde(rename = "stage")]
    stage: Arc<Stage>,
    #[serde(rename = "step")]
    step: Step,
    #[serde(rename = "release")]
    release: Option<LaunchRelease>,
    #[serde(rename = "folder_stamp", default, skip_serializing_if = "Option::is_none")]
    folder_stamp: Option<Time>,
    #[serde(rename = "previous")]
    previous: Option<Arc<Release>>,
    #[serde(rename = "live")]
    live: Option<Arc<Release>>,
    #[serde(rename = "is_confirmed")]
    is_confirmed: bool,
    #[serde(rename = "is_healing")]
    is_healing: bool,
    #[serde(rename = "restores_secrets", default)]
    restores_secrets: bool,
    #[serde(rename = "undone", default, skip_serializing_if = "Option::is_none")]
    undone: Option<Undone>,
    #[serde(rename = "bars", default, skip_serializing_if = "Vec::is_empty")]
    bars: Vec<Bar>,
    #[serde(rename = "follows_unfinished_rollout", default, skip_serializing_if = "std::ops::Not::not")]
    follows_unfinished_rollout: bool,
    #[serde(rename = "is_retried_after_outage", default)]
    is_retried_after_outage: bool,
    #[serde(rename = "health_checks", default, skip_serializing_if = "HealthChecks::is_empty")]
    health_checks: HealthChecks,
    #[serde(rename = "quiet_until")]
    quiet_until: Option<Time>,
    #[serde(rename = "deadline")]
    deadline: Time,
    #[serde(rename = "delegate")]
    delegate: Vec<String>,
    #[serde(rename = "stall")]
    stall: Option<Stall>,
}
stored_as!(Launch, LaunchFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "StageContext")]
struct StageContextFormat {
    #[serde(rename = "run")]
    run: RunId,
    #[serde(rename = "origin")]
    origin: Arc<Origin>,
    #[serde(rename = "recipe")]
    spec: Arc<DeploymentSpec>,
    #[serde(rename = "inputs")]
    inputs: InputValues,
    #[serde(rename = "outputs")]
    outputs: Outputs,
}
stored_as!(StageContext, StageContextFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Report")]
enum ReportFormat {
    #[serde(rename = "succeeded")]
    Succeeded(BTreeMap<String, String>),
    #[serde(rename = "failed")]
    Failed(FailureMessage, BTreeMap<String, String>),
    #[serde(rename = "unhealthy")]
    Unhealthy {
        #[serde(rename = "message")]
        message: FailureMessage,
        #[serde(rename = "outputs")]
        outputs: BTreeMap<String, String>,
        #[serde(rename = "late_health")]
        late_health: LateHealth,
    },
    #[serde(rename = "gave-way")]
    GaveWay(String),
    #[serde(rename = "stopped")]
    Stopped,
    #[serde(rename = "unstarted")]
    Unstarted(String),
    #[serde(rename = "refused")]
    Refused(String),
    #[serde(rename = "unconfirmed")]
    Unconfirmed(String),
    #[serde(rename = "verified")]
    Verified {
        #[serde(rename = "finding")]
        finding: Finding,
        #[serde(rename = "asks")]
        asks: bool,
    },
    #[serde(rename = "lost")]
    Lost,
    #[serde(rename = "because")]
    Because(FailureKind, Box<Report>),
}
stored_as!(Report, ReportFormat);

/// A failure's message is one string, and this at its start marks a [`FailureMessage::Cause`].
///
/// The tag belongs to the format that is stored and that delegates send, and so never changes. It is read only here, as
/// a report is decoded. The words that people see are [`FailureMessage`]'s own, and may change.
const CAUSE_TAG: &str = "failed: ";

impl Serialize for FailureMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Conduct(conduct) => serializer.serialize_str(conduct),
            Self::Cause(cause) => serializer.serialize_str(&format!("{CAUSE_TAG}{cause}")),
        }
    }
}

impl<'de> Deserialize<'de> for FailureMessage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = String::deserialize(deserializer)?;
        match stored.strip_prefix(CAUSE_TAG) {
            Some(cause) => Ok(Self::Cause(cause.to_owned())),
            None => Ok(Self::Conduct(stored)),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "WorkspaceId")]
struct WorkspaceIdFormat {
    #[serde(rename = "job")]
    job: JobId,
    #[serde(rename = "stage")]
    stage: usize,
}
stored_as!(WorkspaceId, WorkspaceIdFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Mail")]
struct MailFormat {
    #[serde(rename = "to")]
    to: Vec<String>,
    #[serde(rename = "cc")]
    cc: Vec<String>,
    #[serde(rename = "subject")]
    subject: String,
    #[serde(rename = "body")]
    body: String,
}
stored_as!(Mail, MailFormat);
