//! Services: what is deployed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::HealthSource;
use super::fields::Fields;
use super::item::Item;
use super::{Identity, Layer, Variables, layer};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Service {
    #[serde(flatten)]
    pub identity: Identity,
    pub deployment_type: Option<DeploymentType>,
    /// By their name in expressions: `primary`, or `sidecars.ID`.
    pub artifacts: BTreeMap<String, Arc<Artifact>>,
    #[serde(flatten)]
    pub layer: Layer,
    /// Other files that belong to the service.
    pub paths: Vec<Template>,
    pub health_sources: Vec<HealthSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeploymentType {
    Kubernetes,
    NativeHelm,
    Custom,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub connector: Option<Template>,
    pub image: Option<Template>,
    pub tag: Option<Template>,
    pub digest: Option<Template>,
    /// The host that its connector names, to go before `image`.
    pub registry: Option<String>,
    /// The keys of other kinds of artifact, which only expressions read.
    pub details: Variables,
}

impl Artifact {
    /// The fields that say which build this is.
    pub fn version(&self) -> impl Iterator<Item = &Template> {
        [&self.image, &self.tag, &self.digest].into_iter().flatten()
    }
}

impl Service {
    pub fn named_paths(&self) -> impl Iterator<Item = &Template> {
        self.layer.named_paths().chain(&self.paths)
    }

    /// Tells whether it says anything beyond what it is called.
    pub fn has_content(&self) -> bool {
        *self != Self { identity: self.identity.clone(), ..Self::default() }
    }

    /// Applies what a pipeline says about this service for one deployment.
    pub fn overlay(&mut self, stronger: &Self) {
        self.deployment_type = stronger.deployment_type.or(self.deployment_type);
        for (id, new) in stronger.artifacts.clone() {
            let [old, new] = [self.artifacts.remove(&id).unwrap_or_default(), new].map(Arc::unwrap_or_clone);
            let merged = Artifact {
                kind: new.kind.or(old.kind),
                connector: new.connector.or(old.connector),
                image: new.image.or(old.image),
                // A digest outranks a tag, so the old one must not outlive a new tag.
                digest: new.digest.or(old.digest.filter(|_| new.tag.is_none())),
                tag: new.tag.or(old.tag),
                registry: None,
                details: old.details.into_iter().chain(new.details).collect(),
            };
            self.artifacts.insert(id, merged.into());
        }
        self.layer.overlay(&stronger.layer);
        self.paths.extend(stronger.paths.clone());
        self.health_sources.retain(|own| stronger.health_sources.iter().all(|new| new.name != own.name));
        self.health_sources.extend(stronger.health_sources.clone());
    }
}

pub(super) fn read(item: Item, fallback_id: &str) -> Option<Service> {
    item.fields("a service", |fields| {
        let service = read_fields(fields, fallback_id);
        // The other keys of a kind that is unsupported are no mistakes.
        if service.deployment_type.is_none() && item.node().has(&["type", "uses"]) {
            fields.rest();
        }
        Some(service)
    })
}

pub(super) fn read_fields(fields: &mut Fields, fallback_id: &str) -> Service {
    fields.unsupported(&["hooks"], "run them as steps, before and after the deployment");
    Service {
        identity: fields.renamable_identity(fallback_id),
        deployment_type: fields.any(&["deployment_type", "type", "uses"]).and_then(deployment_type),
        artifacts: fields
            .get("artifacts")
            .and_then(artifacts)
            .into_iter()
            .flatten()
            .map(|(id, artifact)| (id, artifact.into()))
            .collect(),
        layer: layer::read(fields),
        paths: fields.or_default("paths", |list| list.each(Item::template)),
        health_sources: fields.or_default("health_sources", |list| super::health::read_all(list.items())),
    }
}

pub(super) fn deployment_type(item: Item) -> Option<DeploymentType> {
    let elsewhere = "serverless ecs winrm aws azure tas asg google elastigroup salesforce";
    let written = item.text()?;
    if elsewhere.split(' ').any(|kind| written.to_lowercase().starts_with(kind)) {
        return item.unsupported(&format!("`{written}` deployments"), "write `custom`, and deploy with scripts");
    }
    let kinds = [
        ("kubernetes", DeploymentType::Kubernetes),
        ("native-helm", DeploymentType::NativeHelm),
        ("custom", DeploymentType::Custom),
        ("helm", DeploymentType::NativeHelm),
        ("ssh", DeploymentType::Custom),
        ("CustomDeployment", DeploymentType::Custom),
        ("k8s", DeploymentType::Kubernetes),
    ];
    item.choice("deployment type", &kinds)
}

fn artifacts(item: Item) -> Option<BTreeMap<String, Artifact>> {
    item.fields("`artifacts`", |fields| {
        let mut artifacts = BTreeMap::new();
        let primary = fields.get("primary").and_then(|item| item.fields("an artifact", artifact));
        artifacts.extend(primary.map(|artifact| ("primary".to_owned(), artifact)));
        let sidecars = fields.or_default("sidecars", |sidecars| {
            if sidecars.is_list() {
                return sidecars.each(listed_sidecar);
            }
            let named = sidecars.entries().into_iter();
            named.filter_map(|(id, item)| Some((id, item.fields("an artifact", artifact)?))).collect()
        });
        for (id, artifact) in sidecars {
            if artifacts.insert(format!("sidecars.{}", id.text), artifact).is_some() {
                item.report(id.duplicate("sidecar"));
            }
        }
        Some(artifacts)
    })
}

fn listed_sidecar(item: Item) -> Option<(super::Name, Artifact)> {
    item.fields("a sidecar", |fields| {
        let id = fields.any(&["id", "identifier", "name"]).or_else(|| fields.require("id")).and_then(Item::name);
        let artifact = artifact(fields);
        Some((id?, artifact?))
    })
}

fn artifact(fields: &mut Fields) -> Option<Artifact> {
    let kind = fields.any(&["type", "uses"]).and_then(Item::literal);
    let is_image = kind.as_ref().is_none_or(|kind| kind.to_lowercase().contains("docker"));
    fields.unsupported(&["tagRegex", "versionRegex"], "give a `tag`, and let an `artifact` trigger choose it");
    // What a run gives for the sources that leave it open.
    let given =
        fields.or_default("x-given", Item::variables).into_iter().map(|(key, value)| (format!("given_{key}"), value));
    let mut text = |spellings| fields.any(spellings).filter(|item| !item.is("")).and_then(Item::template);
    let (connector, image) = (text(&["connector", "connectorRef"]), text(&["image", "imagePath"]));
    let (tag, digest, source) = (text(&["tag", "version"]), text(&["digest"]), text(&["source"]));
    let details = if is_image { Vec::new() } else { fields.rest() };
    let details = details.into_iter().filter_map(|(key, item)| Some((key.text, item.template_of(item.as_text()?)?)));
    let details = details.chain(source.map(|source| ("source".to_owned(), source))).chain(given).collect();
    let artifact = Artifact { kind, connector, image, tag, digest, registry: None, details };
    let artifact = split_image(artifact, fields.item)?;
    refuse_empty_tag(&artifact, fields.item);
    Some(artifact)
}

/// An image without a tag is `latest`, which nobody means by leaving `tag` empty.
fn refuse_empty_tag(artifact: &Artifact, item: Item) {
    let has_tag = artifact.tag.as_ref().is_some_and(|tag| !tag.source().trim().is_empty());
    let has_digest =
        artifact.digest.is_some() || artifact.image.as_ref().is_some_and(|image| image.source().contains('@'));
    if has_tag || has_digest || item.peek("tagRegex").is_some_and(|pattern| !pattern.is_empty()) {
        return;
    }
    // Harness writes `tag: ""` in an overlay that leaves the service's own tag alone.
    let is_meant = |tag: &Item| tag.is_null() || artifact.image.is_some();
    let written = item.peek("tag").or(item.peek("version")).filter(is_meant);
    if let Some(at) = written.map(Item::at).or(artifact.tag.as_ref().map(Template::at)) {
        let problem = Diagnostic::error(Code::InvalidValue, at, "this artifact's tag is empty");
        item.report(problem.hint("give the version to deploy; for the newest image, write `latest`"));
    }
}

/// Moves a tag that is written inside `image` to where expressions look for it.
fn split_image(artifact: Artifact, item: Item) -> Option<Artifact> {
    let Some(image) = artifact
        .image
        .clone()
        .filter(|_| artifact.kind.as_ref().is_none_or(|kind| kind.to_lowercase().contains("docker")))
    else {
        return Some(artifact);
    };
    let Some((path, tag)) =
        image.source().rsplit_once(':').filter(|(path, tag)| !tag.contains('/') && !path.contains('@'))
    else {
        return Some(artifact);
    };
    let [Ok(path), Ok(tag)] = [path, tag].map(|text| Template::parse(text, image.at().clone())) else {
        return Some(artifact);
    };
    if artifact.tag.is_some() {
        return item.invalid("this artifact has a tag in `image`, and another in `tag`", "keep only `tag`");
    }
    Some(Artifact { image: Some(path), tag: Some(tag), ..artifact })
}
