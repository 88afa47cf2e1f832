//! The stored form of steps, and of the actions that only steer a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Location;
use crate::base::expr::{Condition, Datum, Template};
use crate::base::stored::stored_as;
use crate::base::time::Period;
use crate::model::entities::{
    Action, ApprovalStep, Approvers, Email, FailureRule, Frame, Group, Pace, PolicyStep, Poll, Queue, Script, Step,
    Strategy, Variables,
};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Step")]
struct StepFormat {
    #[serde(rename = "id")]
    id: String,
    #[serde(rename = "name")]
    name: String,
    #[serde(rename = "@")]
    at: Location,
    #[serde(rename = "if")]
    condition: Option<Condition>,
    #[serde(rename = "timeout")]
    timeout: Option<Period>,
    #[serde(rename = "on_failure")]
    on_failure: Vec<FailureRule>,
    #[serde(rename = "env")]
    env: Variables,
    #[serde(rename = "delegate")]
    delegate: Vec<Template>,
    #[serde(rename = "after")]
    after: Option<Vec<usize>>,
    #[serde(rename = "strategy")]
    strategy: Option<Box<Strategy>>,
    #[serde(flatten)]
    action: Action,
    #[serde(skip)]
    frame: Frame,
}
stored_as!(Step, StepFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Frame")]
struct FrameFormat {
    #[serde(rename = "groups")]
    groups: Vec<String>,
    #[serde(rename = "variables")]
    variables: Variables,
    #[serde(rename = "matrix")]
    matrix: BTreeMap<String, Datum>,
    #[serde(rename = "strategy")]
    strategy: Option<Datum>,
    #[serde(rename = "iteration")]
    iteration: Option<usize>,
    #[serde(rename = "follows_failure")]
    follows_failure: bool,
    #[serde(rename = "verify")]
    verify: Option<Datum>,
}
stored_as!(Frame, FrameFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Group")]
struct GroupFormat {
    #[serde(rename = "steps")]
    steps: Vec<Step>,
    #[serde(flatten)]
    pace: Pace,
}
stored_as!(Group, GroupFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PolicyStep")]
struct PolicyStepFormat {
    #[serde(rename = "sets")]
    sets: Vec<String>,
    #[serde(rename = "payload")]
    payload: Option<Template>,
}
stored_as!(PolicyStep, PolicyStepFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ApprovalStep")]
struct ApprovalStepFormat {
    #[serde(rename = "approvers")]
    approvers: Approvers,
    #[serde(rename = "message")]
    message: Option<Template>,
}
stored_as!(ApprovalStep, ApprovalStepFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Poll")]
struct PollFormat {
    #[serde(rename = "script")]
    script: Script,
    #[serde(rename = "interval")]
    interval: Period,
    #[serde(rename = "script_timeout")]
    script_timeout: Period,
    #[serde(rename = "timeout")]
    timeout: Option<Period>,
    #[serde(rename = "approve")]
    approve: Condition,
    #[serde(rename = "reject")]
    reject: Option<Condition>,
}
stored_as!(Poll, PollFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Email")]
struct EmailFormat {
    #[serde(rename = "to")]
    to: Vec<Template>,
    #[serde(rename = "cc")]
    cc: Vec<Template>,
    #[serde(rename = "subject")]
    subject: Template,
    #[serde(rename = "body")]
    body: Option<Template>,
}
stored_as!(Email, EmailFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Queue")]
struct QueueFormat {
    #[serde(rename = "key")]
    key: Template,
    #[serde(rename = "is_for_run")]
    is_for_run: bool,
    #[serde(rename = "limit")]
    limit: usize,
    #[serde(rename = "cancels")]
    cancels: bool,
}
stored_as!(Queue, QueueFormat);
