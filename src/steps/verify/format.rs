//! The stored form of a `verify` step. The rules in `model::format` hold here too.

use serde::{Deserialize, Serialize};

use super::kind::Verify;
use crate::base::stored::stored_as;
use crate::model::entities::{HealthSource, Name, Variables};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Verify")]
struct VerifyFormat {
    #[serde(rename = "settings")]
    settings: Variables,
    #[serde(rename = "sources")]
    sources: Vec<HealthSource>,
    #[serde(skip)]
    named: Vec<Name>,
}
stored_as!(Verify, VerifyFormat);
