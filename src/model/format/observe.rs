//! The stored form of a service's `observe` script, and of the version that it is expected to print.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::stored::stored_as;
use crate::base::time::Period;
use crate::model::entities::{Connector, Observe, Script, Variables};
use crate::model::plan::ObserveScript;
use crate::model::running_version::ExpectedVersion;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Observe")]
struct ObserveFormat {
    #[serde(rename = "script")]
    script: Script,
    #[serde(rename = "env")]
    env: Variables,
    #[serde(rename = "timeout")]
    timeout: Period,
    #[serde(rename = "settle")]
    settle: Period,
}
stored_as!(Observe, ObserveFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ObserveScript")]
struct ObserveScriptFormat {
    #[serde(rename = "written")]
    written: Arc<Observe>,
    #[serde(rename = "secrets")]
    secrets: BTreeMap<String, String>,
    #[serde(rename = "shared")]
    shared: Variables,
    #[serde(rename = "file_hashes")]
    file_hashes: BTreeMap<String, String>,
    #[serde(rename = "connectors")]
    connectors: BTreeMap<String, Connector>,
}
stored_as!(ObserveScript, ObserveScriptFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ExpectedVersion")]
enum ExpectedVersionFormat {
    #[serde(rename = "artifact")]
    Artifact {
        #[serde(rename = "tag")]
        tag: Option<String>,
        #[serde(rename = "digest")]
        digest: Option<String>,
    },
    #[serde(rename = "commit")]
    Commit(String),
}
stored_as!(ExpectedVersion, ExpectedVersionFormat);
