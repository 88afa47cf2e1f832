//! YAML in, typed entities out.
//!
//! Only this module knows how entities are spelt. Bad input yields as much of the entity as could
//! be read, with diagnostics. Nothing here looks beyond one file.

mod approval;
mod builtin;
mod environment;
mod events;
mod failure;
mod fields;
mod file;
mod freeze;
mod infrastructure;
mod inputs;
mod item;
mod layer;
mod manifest;
mod pipeline;
mod script;
mod secret;
mod selection;
mod service;
mod settings;
mod stage;
mod step;
mod timing;
mod triggers;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use approval::{ApprovalStep, Approvals, Approvers};
pub use builtin::{BuiltIn, Operation};
pub use environment::{DriftPolicy, Environment, EnvironmentFacts, InfrastructureItem};
pub use events::{ArtifactWatch, Rule, Schedule, version_range};
pub use failure::{FailureAction, FailureKind, FailureRule};
pub use file::{Document, ParsedFile, read_file};
pub use freeze::{Freeze, Scope as FreezeScope};
pub use infrastructure::Infrastructure;
pub use inputs::whole_match;
pub use inputs::{Input, Inputs};
pub use layer::Layer;
pub use manifest::{Manifest, ManifestKind, RemoteChart};
pub use pipeline::{Pipeline, PipelineFacts};
pub use script::{Script, Shell};
pub use secret::Secret;
pub use selection::{EnvironmentItem, Selection, ServiceChoice, ServiceItem};
pub use service::{Artifact, DeploymentType, Service};
pub use settings::{SETTINGS_FILE, Settings};
pub use stage::Stage;
pub use step::{Action, PolicyStep, Step};
pub use triggers::PushTrigger;

use crate::diagnostic::{Code, Diagnostic, Location};
use crate::expr::Template;

pub type Variables = BTreeMap<String, Template>;
pub type Tags = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Service,
    Environment,
    Infrastructure,
    Pipeline,
    Freeze,
    Secret,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Service, Self::Environment, Self::Infrastructure, Self::Pipeline, Self::Freeze, Self::Secret];

    /// The root key of a document of this kind.
    pub fn key(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Environment => "environment",
            Self::Infrastructure => "infrastructure",
            Self::Pipeline => "pipeline",
            Self::Freeze => "freeze",
            Self::Secret => "secret",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Entity {
    Service(Arc<Service>),
    Environment(Arc<Environment>),
    Infrastructure(Arc<Infrastructure>),
    Pipeline(Arc<Pipeline>),
    Freeze(Arc<Freeze>),
    Secret(Arc<Secret>),
}

/// What every entity is known by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    pub name: String,
    pub tags: Tags,
}

/// The name of another entity, with the place that it was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(transparent)]
pub struct Name {
    pub text: String,
    #[serde(skip)]
    pub at: Location,
}

/// Drops a scope such as `account.`, all of which mean this repository.
pub fn unscoped(text: &str) -> &str {
    ["account.", "org.", "project."].iter().find_map(|scope| text.strip_prefix(scope)).unwrap_or(text)
}

impl Name {
    fn duplicate(&self, what: &str) -> Diagnostic {
        Diagnostic::error(Code::Duplicate, &self.at, format!("the {what} `{}` appears twice", self.text))
            .hint("remove one, or give it another id")
    }
}

impl Entity {
    pub fn as_freeze(&self) -> Option<&Arc<Freeze>> {
        if let Self::Freeze(freeze) = self { Some(freeze) } else { None }
    }

    pub fn as_secret(&self) -> Option<&Arc<Secret>> {
        if let Self::Secret(secret) = self { Some(secret) } else { None }
    }

    pub fn as_service(&self) -> Option<&Arc<Service>> {
        if let Self::Service(service) = self { Some(service) } else { None }
    }

    pub fn as_environment(&self) -> Option<&Arc<Environment>> {
        if let Self::Environment(environment) = self { Some(environment) } else { None }
    }

    pub fn as_infrastructure(&self) -> Option<&Arc<Infrastructure>> {
        if let Self::Infrastructure(infrastructure) = self { Some(infrastructure) } else { None }
    }

    pub fn as_pipeline(&self) -> Option<&Arc<Pipeline>> {
        if let Self::Pipeline(pipeline) = self { Some(pipeline) } else { None }
    }

    pub fn identity(&self) -> &Identity {
        match self {
            Self::Service(service) => &service.identity,
            Self::Environment(environment) => &environment.facts.identity,
            Self::Infrastructure(infrastructure) => &infrastructure.identity,
            Self::Pipeline(pipeline) => &pipeline.facts.identity,
            Self::Freeze(freeze) => &freeze.identity,
            Self::Secret(secret) => &secret.identity,
        }
    }

    /// Lists the manifests and config files that it names outright. These are never entities.
    pub fn payload_paths(&self) -> Vec<String> {
        let mut paths = self.named_paths();
        if let Self::Service(service) = self {
            paths.retain(|path| service.layer.named_paths().any(|named| named.source() == path));
        }
        paths
    }

    /// Lists the paths and globs that the entity names outright, without an expression.
    pub fn named_paths(&self) -> Vec<String> {
        let templates: Vec<&Template> = match self {
            Self::Service(service) => service.named_paths().collect(),
            Self::Environment(environment) => environment.named_paths().collect(),
            Self::Infrastructure(_) | Self::Freeze(_) | Self::Secret(_) => Vec::new(),
            Self::Pipeline(pipeline) => pipeline.named_paths(),
        };
        templates.into_iter().filter_map(Template::as_literal).map(str::to_owned).collect()
    }
}
