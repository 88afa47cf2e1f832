//! The stored form of `on-failure` rules.

use serde::{Deserialize, Serialize};

use crate::base::stored::stored_as;
use crate::base::time::Period;
use crate::model::entities::{Decision, FailureAction, FailureKind, FailureRule, Intervention, Retry};

#[derive(Serialize, Deserialize)]
#[serde(remote = "FailureRule")]
struct FailureRuleFormat {
    #[serde(rename = "errors")]
    errors: Vec<FailureKind>,
    #[serde(rename = "action")]
    action: FailureAction,
}
stored_as!(FailureRule, FailureRuleFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "FailureKind")]
enum FailureKindFormat {
    #[serde(rename = "all")]
    All,
    #[serde(rename = "unknown")]
    Unknown,
    #[serde(rename = "timeout")]
    Timeout,
    #[serde(rename = "delegate-restart")]
    DelegateRestart,
    #[serde(rename = "authentication")]
    Authentication,
    #[serde(rename = "authorization")]
    Authorization,
    #[serde(rename = "connectivity")]
    Connectivity,
    #[serde(rename = "verification")]
    Verification,
    #[serde(rename = "policy-evaluation")]
    PolicyEvaluation,
    #[serde(rename = "approval-rejection")]
    ApprovalRejection,
    #[serde(rename = "input-timeout")]
    InputTimeout,
    #[serde(rename = "delegate-provisioning")]
    DelegateProvisioning,
    #[serde(rename = "user-mark-fail")]
    UserMarkFail,
}
stored_as!(FailureKind, FailureKindFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "FailureAction")]
enum FailureActionFormat {
    #[serde(rename = "retry")]
    Retry(Box<Retry>),
    #[serde(rename = "manual-intervention")]
    ManualIntervention(Box<Intervention>),
    #[serde(untagged)]
    Decided(Decision),
}
stored_as!(FailureAction, FailureActionFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Retry")]
struct RetryFormat {
    #[serde(rename = "attempts")]
    attempts: u32,
    #[serde(rename = "intervals")]
    intervals: Vec<Period>,
    #[serde(rename = "doubles")]
    doubles: bool,
    #[serde(rename = "is_of_group")]
    is_of_group: bool,
    #[serde(rename = "then")]
    then: FailureAction,
}
stored_as!(Retry, RetryFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Intervention")]
struct InterventionFormat {
    #[serde(rename = "timeout")]
    timeout: Period,
    #[serde(rename = "then")]
    then: FailureAction,
    #[serde(rename = "choices")]
    choices: Vec<Option<Decision>>,
}
stored_as!(Intervention, InterventionFormat);
