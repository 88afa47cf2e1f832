//! The stored form of identities, connectors, and what is remembered of a broken entity.

use serde::{Deserialize, Serialize};

use crate::base::expr::Template;
use crate::base::stored::stored_as;
use crate::model::entities::{Clues, Connector, ConnectorKind, Identity, Kind, Tags, Variables};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Identity")]
struct IdentityFormat {
    #[serde(rename = "id")]
    id: String,
    #[serde(rename = "name")]
    name: String,
    #[serde(rename = "tags")]
    tags: Tags,
    #[serde(rename = "@renamed_from", default, skip_serializing_if = "Option::is_none")]
    renamed_from: Option<String>,
}
stored_as!(Identity, IdentityFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Kind")]
enum KindFormat {
    #[serde(rename = "service")]
    Service,
    #[serde(rename = "environment")]
    Environment,
    #[serde(rename = "infrastructure")]
    Infrastructure,
    #[serde(rename = "pipeline")]
    Pipeline,
    #[serde(rename = "freeze")]
    Freeze,
    #[serde(rename = "secret")]
    Secret,
    #[serde(rename = "template")]
    Template,
    #[serde(rename = "input-set")]
    InputSet,
    #[serde(rename = "trigger")]
    Trigger,
    #[serde(rename = "connector")]
    Connector,
    #[serde(rename = "environment-group")]
    EnvironmentGroup,
    #[serde(rename = "overrides")]
    Overrides,
    #[serde(rename = "variable")]
    Variable,
    #[serde(rename = "notification")]
    Notification,
    #[serde(rename = "health-check")]
    HealthCheck,
}
stored_as!(Kind, KindFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Clues", default = "Clues::default")]
struct CluesFormat {
    #[serde(rename = "id")]
    id: Option<String>,
    #[serde(rename = "name")]
    name: Option<String>,
    #[serde(rename = "environments")]
    environments: Vec<String>,
    #[serde(rename = "service")]
    service: Option<String>,
    #[serde(rename = "infrastructure")]
    infrastructure: Option<String>,
    #[serde(rename = "pipeline")]
    pipeline: Option<String>,
    #[serde(rename = "tags")]
    tags: Tags,
    #[serde(rename = "text")]
    text: String,
}
stored_as!(Clues, CluesFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Connector")]
struct ConnectorFormat {
    #[serde(flatten)]
    identity: Identity,
    #[serde(rename = "type")]
    kind: ConnectorKind,
    #[serde(rename = "url")]
    url: Option<String>,
    #[serde(rename = "account")]
    account: bool,
    #[serde(rename = "context")]
    context: Option<Template>,
    #[serde(rename = "login")]
    login: Variables,
    #[serde(rename = "from")]
    from: Option<String>,
    #[serde(rename = "insecure")]
    insecure: bool,
    #[serde(rename = "secrets", default, skip_serializing_if = "Vec::is_empty")]
    secrets: Vec<String>,
    #[serde(rename = "trusted", default, skip_serializing_if = "std::ops::Not::not")]
    trusted: bool,
}
stored_as!(Connector, ConnectorFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ConnectorKind")]
enum ConnectorKindFormat {
    #[serde(rename = "git")]
    Git,
    #[serde(rename = "kubernetes")]
    Kubernetes,
    #[serde(rename = "docker")]
    Docker,
    #[serde(rename = "helm")]
    Helm,
    #[serde(rename = "oci-helm")]
    OciHelm,
    #[serde(rename = "smtp")]
    Smtp,
    #[serde(rename = "other")]
    Other,
}
stored_as!(ConnectorKind, ConnectorKindFormat);
