//! The stored form of environments and infrastructures.

use serde::{Deserialize, Serialize};

use crate::base::expr::Template;
use crate::base::stored::stored_as;
use crate::model::entities::{Connector, EnvironmentFacts, Identity, Infrastructure, Inputs, Name, Variables};

#[derive(Serialize, Deserialize)]
#[serde(remote = "EnvironmentFacts")]
struct EnvironmentFactsFormat {
    #[serde(flatten)]
    identity: Identity,
    #[serde(rename = "type")]
    kind: String,
    #[serde(rename = "production")]
    production: bool,
    #[serde(rename = "@untyped", default, skip_serializing_if = "std::ops::Not::not")]
    untyped: bool,
}
stored_as!(EnvironmentFacts, EnvironmentFactsFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Infrastructure")]
struct InfrastructureFormat {
    #[serde(flatten)]
    identity: Identity,
    #[serde(skip)]
    environment: Option<String>,
    #[serde(rename = "connector")]
    connector: Option<Template>,
    #[serde(rename = "context")]
    context: Option<Template>,
    #[serde(rename = "namespace")]
    namespace: Option<Template>,
    #[serde(rename = "release")]
    release: Option<Template>,
    #[serde(rename = "host")]
    host: Option<Template>,
    #[serde(rename = "user")]
    user: Option<Template>,
    #[serde(rename = "delegate")]
    delegate: Vec<Template>,
    #[serde(rename = "variables")]
    variables: Variables,
    #[serde(skip)]
    inputs: Inputs,
    #[serde(skip)]
    services: Vec<Name>,
    #[serde(rename = "cluster")]
    cluster: Option<Connector>,
}
stored_as!(Infrastructure, InfrastructureFormat);
