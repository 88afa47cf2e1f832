//! Where a service's manifests, charts and values come from.

use super::layer::{id, in_spec};
use super::store::{self, StoredPaths};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::step::builtin;
use crate::model::entities::{GitStore, Name};

/// One item of `manifests`: plain manifests, a values file, a chart or a kustomization.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    pub id: Option<String>,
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
    pub is_literal: bool,
    pub store: Option<GitStore>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ManifestKind {
    #[default]
    K8s,
    Values,
    HelmChart,
    Kustomize,
}

/// A chart in a Helm repository or an OCI registry.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteChart {
    /// An HTTP repository or an `oci://` folder. `None` if `name` is a whole address.
    pub url: Option<Template>,
    pub name: Template,
    pub version: Option<Template>,
    pub user: Option<Template>,
    pub password: Option<Template>,
    /// Whether an OCI registry speaks plain HTTP.
    pub insecure: bool,
    /// The plan replaces the connector by its address and login.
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
/// How the names of Harness's manifest types that belay lacks start.
const UNSUPPORTED_KINDS: [&str; 13] = [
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
        if let Some(kind) = kind
            && UNSUPPORTED_KINDS.iter().any(|prefix| kind.text().unwrap_or_default().starts_with(prefix))
        {
            // The other keys of an unsupported type are no mistakes.
            fields.rest();
            let what = format!("`{}` manifests", kind.text()?);
            return kind.unsupported(&what, "use plain manifests, a kustomization or a chart");
        }
        let mut manifest = Manifest {
            id,
            kind: kind.and_then(|kind| kind.choice("manifest type", &KINDS)).unwrap_or_default(),
            is_literal: fields.get("expressions").and_then(Item::boolean) == Some(false),
            ..Manifest::default()
        };
        in_spec(fields, |fields| read_spec(fields, &mut manifest))?;
        Some(manifest)
    })
}

/// Reads where the manifest's files are. Naming a `chart` makes it a chart, whatever its type says.
fn read_spec(fields: &mut Fields, manifest: &mut Manifest) {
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
    manifest.flags = fields.any(&["flags", "commandFlags"]).map(builtin::upgrade_flags).unwrap_or_default();
    manifest.values = fields.list(&["values", "valuesPaths"], Item::template);
    match fields.any(&["chart", "chartName"]).and_then(Item::template) {
        Some(name) if is_remote(fields.item, &name) => {
            manifest.kind = ManifestKind::HelmChart;
            manifest.chart = remote_chart(fields, name);
        }
        Some(folder) if fields.item.peek("store").is_none() => {
            manifest.kind = ManifestKind::HelmChart;
            manifest.paths = vec![folder];
        }
        _ => {
            let StoredPaths { paths, store } = store::read(fields);
            manifest.paths = paths;
            manifest.store = store;
        }
    }
}

fn is_remote(item: Item, chart: &Template) -> bool {
    let store_type = item.peek("store").and_then(|store| store.peek("type").or(store.peek("uses")));
    store_type.is_some_and(|written| REMOTE_STORES.iter().any(|kind| written.is(kind)))
        || item.node().has(&["url", "repo", "repository", "connector"])
        || chart.source().contains("://")
}

fn remote_chart(fields: &mut Fields, name: Template) -> Option<RemoteChart> {
    let version = fields.filled(&["version", "chartVersion"]).and_then(Item::template);
    if version.is_none() && !name.source().ends_with(".tgz") {
        let message = "this chart has no `version`, so each deployment takes whichever is newest";
        fields.item.report(Diagnostic::warning(Code::MissingKey, name.at(), message).hint("add `version`"));
    }
    let Some(store) = fields.get("store") else { return Some(chart_at_address(fields, name, version)) };
    store.fields("a store", |fields| {
        fields.ignore(&["type", "uses"]);
        in_spec(fields, |fields| chart_at_address(fields, name, version))
    })
}

/// Reads the address and login of a chart's repository.
fn chart_at_address(fields: &mut Fields, mut name: Template, version: Option<Template>) -> RemoteChart {
    let connector = fields.any(&["connector", "connectorRef"]).and_then(Item::name);
    let base_path = fields.get("basePath").and_then(Item::text).unwrap_or_default().trim_matches('/');
    if !base_path.is_empty()
        && let Some(full_name) = fields.item.template_of(&format!("{base_path}/{}", name.source()))
    {
        name = full_name;
    }
    let url = fields.any(&["url", "repo", "repository"]).and_then(Item::template);
    let user = fields.get("user").and_then(Item::template);
    let password = fields.get("password").and_then(Item::template);
    if url.is_none() && connector.is_none() && !name.source().contains("://") {
        fields.require("url");
    }
    let insecure = fields.any(&["insecure", "plain-http"]).and_then(Item::boolean).unwrap_or(false);
    RemoteChart { url, name, version, user, password, insecure, connector }
}
