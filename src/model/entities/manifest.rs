//! Where a service's manifests, charts and values come from.

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::item::Item;
use super::layer::{id, in_spec};
use super::{GitStore, Name, builtin, store};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub kind: ManifestKind,
    pub paths: Vec<Template>,
    pub values: Vec<Template>,
    /// A chart that is not in this repository.
    pub chart: Option<RemoteChart>,
    /// Whether its objects may replace those of the items before it.
    pub is_override: bool,
    /// For `helm upgrade`.
    pub flags: Vec<Template>,
    /// Whether it has `expressions: false`, which leaves the `${{ }}` in its files alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_literal: bool,
    #[serde(skip)]
    pub store: Option<GitStore>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ManifestKind {
    #[default]
    K8s,
    Values,
    HelmChart,
    Kustomize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteChart {
    /// An HTTP repository or an `oci://` folder. `None` if `name` is a whole address.
    pub url: Option<Template>,
    pub name: Template,
    pub version: Option<Template>,
    pub user: Option<Template>,
    pub password: Option<Template>,
    /// Whether an OCI registry speaks plain HTTP.
    pub insecure: bool,
    /// The plan puts its address and login in place of this.
    #[serde(skip)]
    pub connector: Option<Name>,
}

impl RemoteChart {
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        [&self.url, &self.version, &self.user, &self.password].into_iter().flatten().chain([&self.name])
    }
}

const KINDS: [(&str, ManifestKind); 7] = [
    ("k8s", ManifestKind::K8s),
    ("values", ManifestKind::Values),
    ("helm-chart", ManifestKind::HelmChart),
    ("kustomize", ManifestKind::Kustomize),
    ("helm", ManifestKind::HelmChart),
    ("kubernetes", ManifestKind::K8s),
    ("k8s-manifest", ManifestKind::K8s),
];
/// How the names of Harness's other types start.
const OTHER_KINDS: [&str; 13] = [
    "KustomizePatches",
    "Openshift",
    "Ecs",
    "Serverless",
    "Tas",
    "Asg",
    "Aws",
    "Google",
    "ReleaseRepo",
    "DeploymentRepo",
    "HelmRepoOverride",
    "ArtifactBundle",
    "Azure",
];
const REMOTE_STORES: [&str; 6] = ["http", "https", "http-helm", "oci", "oci-helm", "oci-helm-chart"];

pub fn read(item: Item) -> Option<Manifest> {
    if !item.is_map() {
        return Some(Manifest { paths: vec![item.template()?], ..Manifest::default() });
    }
    item.fields("a manifest", |fields| {
        let id = id(fields);
        let kind = fields.any(&["type", "uses"]);
        if let Some(kind) =
            kind.filter(|kind| OTHER_KINDS.iter().any(|other| kind.text().unwrap_or_default().starts_with(other)))
        {
            fields.rest();
            return kind.unsupported(
                &format!("`{}` manifests", kind.text()?),
                "use plain manifests, a kustomization or a chart",
            );
        }
        let kind = kind.and_then(|kind| kind.choice("manifest type", &KINDS));
        let is_literal = fields.get("expressions").and_then(Item::boolean) == Some(false);
        in_spec(fields, |fields| {
            fields.without_effect(&[
                "helmVersion",
                "skipResourceVersioning",
                "enableDeclarativeRollback",
                "fetchHelmChartMetadata",
            ]);
            fields.unsupported(
                &["subChartPath", "pluginPath", "patchesPaths", "manifestScope"],
                "name the chart's or kustomization's own folder",
            );
            let flags = fields.any(&["flags", "commandFlags"]).map(builtin::upgrade_flags).unwrap_or_default();
            let values = fields.any(&["values", "valuesPaths"]).map(|list| list.each(Item::template));
            let manifest =
                Manifest { id, flags, is_literal, values: values.unwrap_or_default(), ..Manifest::default() };
            match fields.any(&["chart", "chartName"]).and_then(Item::template) {
                Some(name) if is_remote(fields.item, &name) => {
                    Manifest { kind: ManifestKind::HelmChart, chart: remote_chart(fields, name), ..manifest }
                }
                Some(folder) if fields.item.peek("store").is_none() => {
                    Manifest { kind: ManifestKind::HelmChart, paths: vec![folder], ..manifest }
                }
                _ => {
                    let (paths, store) = store::read(fields);
                    Manifest { kind: kind.unwrap_or_default(), paths, store, ..manifest }
                }
            }
        })
    })
}

fn is_remote(item: Item, chart: &Template) -> bool {
    let store = item.peek("store").and_then(|store| store.peek("type").or(store.peek("uses")));
    store.is_some_and(|store| REMOTE_STORES.iter().any(|kind| store.is(kind)))
        || ["url", "repo", "repository", "connector"].iter().any(|key| item.peek(key).is_some())
        || chart.source().contains("://")
}

fn remote_chart(fields: &mut Fields, name: Template) -> Option<RemoteChart> {
    let version = fields.filled(&["version", "chartVersion"]).and_then(Item::template);
    if version.is_none() && !name.source().ends_with(".tgz") {
        let message = "this chart has no `version`, so each deployment takes whichever is newest";
        fields.item.report(Diagnostic::warning(Code::MissingKey, name.at(), message).hint("add `version`"));
    }
    let address = |fields: &mut Fields| {
        let connector = fields.any(&["connector", "connectorRef"]).and_then(Item::name);
        let folder = fields
            .get("basePath")
            .and_then(Item::text)
            .map(|path| path.trim_matches('/'))
            .filter(|path| !path.is_empty());
        let name =
            folder.and_then(|folder| fields.item.template_of(&format!("{folder}/{}", name.source()))).unwrap_or(name);
        let mut text = |spellings| fields.any(spellings).and_then(Item::template);
        let (url, user, password) = (text(&["url", "repo", "repository"]), text(&["user"]), text(&["password"]));
        if url.is_none() && connector.is_none() && !name.source().contains("://") {
            fields.require("url");
        }
        let insecure = fields.any(&["insecure", "plain-http"]).and_then(Item::boolean).unwrap_or(false);
        RemoteChart { url, name, version, user, password, insecure, connector }
    };
    match fields.get("store") {
        None => Some(address(fields)),
        Some(store) => store.fields("a store", |fields| {
            fields.ignore(&["type", "uses"]);
            in_spec(fields, address)
        }),
    }
}
