//! The stored form of services, with their artifacts, manifests and config files.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::expr::Template;
use crate::base::stored::stored_as;
use crate::model::entities::{
    Artifact, ConfigFiles, DeploymentType, FieldPath, GitStore, HealthSource, Identity, IgnoredField, Inputs, Layer,
    ListStart, Manifest, ManifestKind, Name, Observe, RemoteChart, Service, Variables,
};
use crate::model::step_kind::OtherDeploymentType;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Service")]
struct ServiceFormat {
    #[serde(flatten)]
    identity: Identity,
    #[serde(rename = "deployment_type")]
    deployment_type: Option<DeploymentType>,
    #[serde(rename = "artifacts")]
    artifacts: BTreeMap<String, Arc<Artifact>>,
    #[serde(flatten)]
    layer: Layer,
    #[serde(rename = "paths")]
    paths: Vec<Template>,
    #[serde(rename = "health_sources")]
    health_sources: Vec<HealthSource>,
    /// A spec stores this apart from its service.
    #[serde(skip)]
    observe: Option<Arc<Observe>>,
}
stored_as!(Service, ServiceFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeploymentType")]
enum DeploymentTypeFormat {
    #[serde(rename = "kubernetes")]
    Kubernetes,
    #[serde(rename = "native-helm")]
    NativeHelm,
    #[serde(rename = "custom")]
    Custom,
    #[serde(untagged)]
    Other(OtherDeploymentType),
}
stored_as!(DeploymentType, DeploymentTypeFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Artifact")]
struct ArtifactFormat {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(rename = "connector")]
    connector: Option<Template>,
    #[serde(rename = "image")]
    image: Option<Template>,
    #[serde(rename = "tag")]
    tag: Option<Template>,
    #[serde(rename = "digest")]
    digest: Option<Template>,
    #[serde(rename = "registry")]
    registry: Option<String>,
    #[serde(rename = "details")]
    details: Variables,
}
stored_as!(Artifact, ArtifactFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Layer")]
struct LayerFormat {
    #[serde(rename = "variables")]
    variables: Variables,
    #[serde(rename = "manifests")]
    manifests: Vec<Manifest>,
    #[serde(rename = "config_files")]
    config_files: Vec<ConfigFiles>,
    #[serde(rename = "inputs")]
    inputs: Inputs,
    #[serde(rename = "ignore_fields", default, skip_serializing_if = "Vec::is_empty")]
    ignore_fields: Vec<IgnoredField>,
}
stored_as!(Layer, LayerFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ConfigFiles")]
struct ConfigFilesFormat {
    #[serde(rename = "id")]
    id: Option<String>,
    #[serde(rename = "paths")]
    paths: Vec<Template>,
    #[serde(skip)]
    list: ListStart,
    #[serde(skip)]
    store: Option<GitStore>,
}
stored_as!(ConfigFiles, ConfigFilesFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "IgnoredField")]
struct IgnoredFieldFormat {
    #[serde(rename = "kind")]
    kind: String,
    #[serde(rename = "name")]
    name: Option<String>,
    #[serde(rename = "path")]
    path: FieldPath,
}
stored_as!(IgnoredField, IgnoredFieldFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Manifest")]
struct ManifestFormat {
    #[serde(rename = "id")]
    id: Option<String>,
    #[serde(rename = "type")]
    kind: ManifestKind,
    #[serde(rename = "paths")]
    paths: Vec<Template>,
    #[serde(rename = "values")]
    values: Vec<Template>,
    #[serde(rename = "chart")]
    chart: Option<RemoteChart>,
    #[serde(rename = "is_override")]
    is_override: bool,
    #[serde(rename = "flags")]
    flags: Vec<Template>,
    #[serde(rename = "is_literal", default, skip_serializing_if = "std::ops::Not::not")]
    is_literal: bool,
    #[serde(skip)]
    store: Option<GitStore>,
}
stored_as!(Manifest, ManifestFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "ManifestKind")]
enum ManifestKindFormat {
    #[serde(rename = "k8s")]
    K8s,
    #[serde(rename = "values")]
    Values,
    #[serde(rename = "helm-chart")]
    HelmChart,
    #[serde(rename = "kustomize")]
    Kustomize,
}
stored_as!(ManifestKind, ManifestKindFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "RemoteChart")]
struct RemoteChartFormat {
    #[serde(rename = "url")]
    url: Option<Template>,
    #[serde(rename = "name")]
    name: Template,
    #[serde(rename = "version")]
    version: Option<Template>,
    #[serde(rename = "user")]
    user: Option<Template>,
    #[serde(rename = "password")]
    password: Option<Template>,
    #[serde(rename = "insecure")]
    insecure: bool,
    #[serde(skip)]
    connector: Option<Name>,
}
stored_as!(RemoteChart, RemoteChartFormat);
