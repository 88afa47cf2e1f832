//! The stored form of a deployment spec, which runs and releases keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::expr::Template;
use crate::base::snapshot::{File, ObjectId};
use crate::base::stored::stored_as;
use crate::model::entities::{
    Connector, EnvironmentFacts, Infrastructure, Layer, PipelineFacts, Service, Stage, Variables,
};
use crate::model::plan::{DeploymentSpec, Fingerprint, LooseDigests, ObserveScript, Promoted, Trust};

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeploymentSpec")]
struct DeploymentSpecFormat {
    #[serde(rename = "pipeline")]
    pipeline: Arc<PipelineFacts>,
    #[serde(rename = "service")]
    service: Option<Service>,
    #[serde(rename = "layer")]
    layer: Layer,
    #[serde(rename = "environment")]
    environment: Option<Arc<EnvironmentFacts>>,
    #[serde(rename = "infrastructure")]
    infrastructure: Option<Infrastructure>,
    #[serde(rename = "stages")]
    stages: Vec<Arc<Stage>>,
    #[serde(rename = "config")]
    config: BTreeMap<String, File>,
    #[serde(rename = "file_expressions")]
    file_expressions: Vec<Template>,
    #[serde(rename = "files")]
    files: Option<ObjectId>,
    #[serde(rename = "script_files")]
    script_files: Option<Fingerprint>,
    /// Release 0.1 did not store this.
    #[serde(rename = "watched_files", default)]
    watched_files: Option<ObjectId>,
    /// Release 0.1 did not store this.
    #[serde(rename = "loose", default)]
    loose: Option<LooseDigests>,
    #[serde(rename = "subject")]
    subject: Option<Fingerprint>,
    #[serde(rename = "read_inputs")]
    read_inputs: BTreeSet<String>,
    #[serde(rename = "secrets")]
    secrets: BTreeMap<String, String>,
    #[serde(rename = "promoted")]
    promoted: BTreeMap<String, Promoted>,
    #[serde(rename = "undeclared")]
    undeclared: BTreeSet<String>,
    #[serde(rename = "required")]
    required: BTreeSet<String>,
    #[serde(rename = "version_inputs")]
    version_inputs: BTreeMap<String, BTreeSet<String>>,
    #[serde(rename = "presets")]
    presets: Variables,
    #[serde(rename = "shared")]
    shared: Variables,
    #[serde(rename = "file_hashes")]
    file_hashes: BTreeMap<String, String>,
    #[serde(rename = "connectors")]
    connectors: BTreeMap<String, Connector>,
    #[serde(rename = "repositories", default, skip_serializing_if = "BTreeMap::is_empty")]
    repositories: BTreeMap<String, Trust>,
    #[serde(rename = "observe", default, skip_serializing_if = "Option::is_none")]
    observe: Option<Arc<ObserveScript>>,
}
stored_as!(DeploymentSpec, DeploymentSpecFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Trust")]
struct TrustFormat {
    /// Only a change of permission should change a fingerprint, and not one of the connector's name.
    #[serde(rename = "@")]
    connector: String,
    #[serde(rename = "secrets")]
    secrets: BTreeSet<String>,
    #[serde(rename = "trusted")]
    trusted: bool,
}
stored_as!(Trust, TrustFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Promoted")]
struct PromotedFormat {
    #[serde(rename = "tag")]
    tag: String,
    #[serde(rename = "digest")]
    digest: String,
}
stored_as!(Promoted, PromotedFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "LooseDigests")]
struct LooseDigestsFormat {
    #[serde(rename = "named_by_scripts")]
    named_by_scripts: ObjectId,
    #[serde(rename = "content")]
    content: ObjectId,
}
stored_as!(LooseDigests, LooseDigestsFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "File")]
struct FileFormat {
    #[serde(rename = "id")]
    id: ObjectId,
    #[serde(rename = "executable")]
    executable: bool,
}
stored_as!(File, FileFormat);
