//! Services: what is deployed.

pub(super) mod health;
pub(super) mod health_check;
pub(super) mod ignore_fields;
pub(super) mod layer;
pub(super) mod manifest;
pub(super) mod observe;
pub(super) mod store;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::read::fields::Fields;
use super::read::item::Item;
use super::{HealthSource, Identity, Layer, Name, Observe, Variables};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;
use crate::model::step_kind::OtherDeploymentType;

/// How the names of Harness's deployment types that belay lacks start, in lower case.
const UNSUPPORTED_TYPES: [&str; 10] =
    ["serverless", "ecs", "winrm", "aws", "azure", "tas", "asg", "google", "elastigroup", "salesforce"];
const DEPLOYMENT_TYPES: [(&str, DeploymentType); 7] = [
    ("kubernetes", DeploymentType::Kubernetes),
    ("native-helm", DeploymentType::NativeHelm),
    ("custom", DeploymentType::Custom),
    ("helm", DeploymentType::NativeHelm),
    ("ssh", DeploymentType::Custom),
    ("CustomDeployment", DeploymentType::Custom),
    ("k8s", DeploymentType::Kubernetes),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub identity: Identity,
    pub deployment_type: Option<DeploymentType>,
    /// By their name in expressions: `primary`, or `sidecars.ID`.
    pub artifacts: BTreeMap<String, Arc<Artifact>>,
    pub layer: Layer,
    /// Other files that belong to the service.
    pub paths: Vec<Template>,
    pub health_sources: Vec<HealthSource>,
    /// Planning moves this out of the service, so that it counts towards no fingerprint.
    pub observe: Option<Arc<Observe>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeploymentType {
    Kubernetes,
    NativeHelm,
    Custom,
    /// A type that a kind of step has brought.
    Other(OtherDeploymentType),
}

/// A build that a service deploys, most often a container image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Artifact {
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

    /// An artifact without a type is an image too.
    fn is_docker_image(&self) -> bool {
        self.kind.as_ref().is_none_or(|kind| kind.to_lowercase().contains("docker"))
    }

    /// Returns this artifact with the fields that `stronger` gives replaced.
    fn overlaid(self, stronger: Self) -> Self {
        // A digest outranks a tag, so the old digest must not outlive a new tag.
        let own_digest = if stronger.tag.is_some() { None } else { self.digest };
        Self {
            kind: stronger.kind.or(self.kind),
            connector: stronger.connector.or(self.connector),
            image: stronger.image.or(self.image),
            tag: stronger.tag.or(self.tag),
            digest: stronger.digest.or(own_digest),
            registry: None,
            details: self.details.into_iter().chain(stronger.details).collect(),
        }
    }
}

impl Service {
    pub fn named_paths(&self) -> impl Iterator<Item = &Template> {
        self.layer.named_paths().chain(&self.paths)
    }

    /// Tells whether the service has anything besides its identity.
    pub fn has_content(&self) -> bool {
        *self != Self { identity: self.identity.clone(), ..Self::default() }
    }

    /// Applies what a pipeline says about this service for one deployment.
    pub fn overlay(&mut self, stronger: &Self) {
        self.deployment_type = stronger.deployment_type.or(self.deployment_type);
        for (id, artifact) in &stronger.artifacts {
            let own = Arc::unwrap_or_clone(self.artifacts.remove(id).unwrap_or_default());
            self.artifacts.insert(id.clone(), own.overlaid(Artifact::clone(artifact)).into());
        }
        self.layer.overlay(&stronger.layer);
        self.paths.extend(stronger.paths.clone());
        self.health_sources.retain(|own| stronger.health_sources.iter().all(|new| new.name != own.name));
        self.health_sources.extend(stronger.health_sources.clone());
        self.observe = stronger.observe.clone().or(self.observe.take());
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
        artifacts: fields.get("artifacts").and_then(artifacts).unwrap_or_default(),
        layer: layer::read(fields),
        paths: fields.list(&["paths"], Item::template),
        health_sources: fields.or_default("health_sources", |list| health::read_all(list.items())),
        observe: fields.get("observe").and_then(observe::read).map(Arc::new),
    }
}

pub(super) fn deployment_type(item: Item) -> Option<DeploymentType> {
    let written = item.text()?;
    let lower_case = written.to_lowercase();
    if UNSUPPORTED_TYPES.iter().any(|prefix| lower_case.starts_with(prefix)) {
        return item.unsupported(&format!("`{written}` deployments"), "write `custom`, and deploy with scripts");
    }
    let mut choices = DEPLOYMENT_TYPES.to_vec();
    choices.extend(OtherDeploymentType::all().map(|other| (other.0, DeploymentType::Other(other))));
    item.choice("deployment type", &choices)
}

fn artifacts(item: Item) -> Option<BTreeMap<String, Arc<Artifact>>> {
    item.fields("`artifacts`", |fields| {
        let mut artifacts = BTreeMap::new();
        if let Some(primary) = fields.get("primary").and_then(artifact) {
            artifacts.insert("primary".to_owned(), Arc::new(primary));
        }
        for (id, sidecar) in fields.or_default("sidecars", sidecars) {
            let earlier = artifacts.insert(format!("sidecars.{}", id.text), Arc::new(sidecar));
            if earlier.is_some() {
                item.report(id.duplicate("sidecar"));
            }
        }
        Some(artifacts)
    })
}

/// Reads a list of sidecars that each have an `id`, or a map by id.
fn sidecars(item: Item) -> Vec<(Name, Artifact)> {
    if item.is_list() { item.each(listed_sidecar) } else { item.each_entry(artifact) }
}

fn listed_sidecar(item: Item) -> Option<(Name, Artifact)> {
    item.fields("a sidecar", |fields| {
        let id = fields.require_any(&["id", "identifier", "name"]).and_then(Item::name);
        let artifact = artifact_fields(fields);
        Some((id?, artifact?))
    })
}

fn artifact(item: Item) -> Option<Artifact> {
    item.fields("an artifact", artifact_fields)
}

fn artifact_fields(fields: &mut Fields) -> Option<Artifact> {
    let kind = fields.any(&["type", "uses"]).and_then(Item::literal);
    fields.unsupported(&["tagRegex", "versionRegex"], "give a `tag`, and let an `artifact` trigger choose it");
    // Where a run chooses among sources, this has what the run gives for the sources that leave a field open.
    let given = fields.or_default("x-given", Item::variables);
    let mut non_empty = |spellings| fields.any(spellings).filter(|item| !item.is("")).and_then(Item::template);
    let mut artifact = Artifact {
        kind,
        connector: non_empty(&["connector", "connectorRef"]),
        image: non_empty(&["image", "imagePath"]),
        tag: non_empty(&["tag", "version"]),
        digest: non_empty(&["digest"]),
        ..Artifact::default()
    };
    let source = non_empty(&["source"]);

    if !artifact.is_docker_image() {
        for (key, item) in fields.rest() {
            if let Some(value) = item.as_text().and_then(|text| item.template_of(text)) {
                artifact.details.insert(key.text, value);
            }
        }
    }
    if let Some(source) = source {
        artifact.details.insert("source".to_owned(), source);
    }
    for (key, value) in given {
        artifact.details.insert(format!("given_{key}"), value);
    }

    // A tag that is written inside `image` is moved to where expressions look for it.
    if artifact.is_docker_image()
        && let Some((image, tag)) = artifact.image.as_ref().and_then(split_off_tag)
    {
        if artifact.tag.is_some() {
            return fields.item.invalid("this artifact has a tag in `image`, and another in `tag`", "keep only `tag`");
        }
        artifact.image = Some(image);
        artifact.tag = Some(tag);
    }
    refuse_empty_tag(&artifact, fields.item);
    Some(artifact)
}

/// Splits `shop/api:1.2`. A colon before a port, in a digest or inside an expression does not start a tag.
fn split_off_tag(image: &Template) -> Option<(Template, Template)> {
    let (path, tag) = image.source().rsplit_once(':')?;
    if tag.contains('/') || path.contains('@') {
        return None;
    }
    let path = Template::parse(path, image.at().clone()).ok()?;
    let tag = Template::parse(tag, image.at().clone()).ok()?;
    Some((path, tag))
}

/// An image without a tag is `latest`, which nobody means by leaving `tag` empty.
fn refuse_empty_tag(artifact: &Artifact, item: Item) {
    let has_tag = artifact.tag.as_ref().is_some_and(|tag| !tag.source().trim().is_empty());
    let has_digest =
        artifact.digest.is_some() || artifact.image.as_ref().is_some_and(|image| image.source().contains('@'));
    let has_tag_pattern = item.peek("tagRegex").is_some_and(|pattern| !pattern.is_empty());
    if has_tag || has_digest || has_tag_pattern {
        return;
    }
    let at = match (item.peek("tag").or(item.peek("version")), &artifact.tag) {
        // Harness writes `tag: ""`, without an image, in an overlay that leaves the service's own tag alone.
        (Some(written), _) if written.is_null() || artifact.image.is_some() => written.at(),
        (_, Some(blank_tag)) => blank_tag.at(),
        (_, None) => return,
    };
    let problem = Diagnostic::error(Code::InvalidValue, at, "this artifact's tag is empty");
    item.report(problem.hint("give the version to deploy; for the newest image, write `latest`"));
}
