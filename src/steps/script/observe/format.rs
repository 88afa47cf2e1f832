//! The stored form of the step.

use serde::{Deserialize, Serialize};

use super::kind::ObserveStep;
use crate::base::stored::stored_as;
use crate::model::entities::Script;
use crate::model::running_version::ExpectedVersion;

#[derive(Serialize, Deserialize)]
#[serde(remote = "ObserveStep")]
struct ObserveStepFormat {
    #[serde(rename = "script")]
    script: Script,
    #[serde(rename = "expected")]
    expected: ExpectedVersion,
}
stored_as!(ObserveStep, ObserveStepFormat);
