//! YAML in, typed entities out.
//!
//! Only this module knows how entities are spelt. Bad input yields as much of the entity as could
//! be read, with diagnostics. Only `link` looks beyond one file, through an [`EntitySource`].

mod connector;
mod dialect;
mod environment;
mod files;
mod link;
mod notification;
mod pipeline;
mod read;
mod schema;
mod secret;
mod service;
mod step;
mod triggers;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use connector::{Connector, ConnectorKind, Variable};
pub use environment::freeze::{Freeze, Scope as FreezeScope, Subject as FreezeSubject};
pub use environment::infrastructure::Infrastructure;
pub use environment::overrides::Overrides;
pub use environment::{DriftPolicy, Environment, EnvironmentFacts, EnvironmentGroup, InfrastructureItem};
pub use files::clues::Clues;
pub use files::file::{Document, ParsedFile, read_file};
pub use files::kind::Kind;
pub use files::settings::{SETTINGS_FILE, Settings};
pub use link::{EntitySource, PipelineSource, input_set};
pub use notification::occasion::{Occasion, Subscription};
pub use notification::{Channel, Notification};
pub use pipeline::filter::TagFilter;
pub use pipeline::input_set::InputSet;
pub use pipeline::inputs::{Input, InputType, Inputs, given_for, is_given_by, is_hint, whole_match};
pub use pipeline::runtime::{Pods, Runtime};
pub use pipeline::selection::{EnvironmentItem, EnvironmentSource, Selection, ServiceChoice, ServiceItem};
pub use pipeline::stage::{Common, Stage};
pub use pipeline::template::UserTemplate;
pub use pipeline::{Entry, Pipeline, PipelineFacts};
pub use read::fields::Fields;
pub use read::item::{Item, same_key};
pub use read::shaped::Shaped;
pub use schema::schema;
pub use secret::Secret;
pub use service::health::{
    Direction, HealthSource, PodLogs, Probe, Sensitivity, number, read_all as read_health_sources,
};
pub use service::health_check::{HealthCheck, HealthRule};
pub use service::ignore_fields::{FieldPath, IgnoredField, PathSegment};
pub use service::layer::{ConfigFiles, Layer, ListStart};
pub use service::manifest::{Manifest, ManifestKind, RemoteChart};
pub use service::observe::Observe;
pub use service::store::GitStore;
pub use service::{Artifact, DeploymentType, Service};
pub use step::action::{Action, Group, PolicyStep};
pub use step::approval::{ApprovalStep, Approvals, Approvers};
pub use step::builtin::{BuiltInTemplate, Description, Parameter as TemplateInput, SimpleTemplate, helm_flag, library};
pub use step::container::{Container, Limits, Pull};
pub use step::email::{Email, addresses};
pub use step::failure::{Decision, FailureAction, FailureKind, FailureRule, Intervention, Retry};
pub use step::http::{Http, read_request};
pub use step::iterations;
pub use step::plugin::{Parameter, Parameters};
pub use step::poll::Poll;
pub use step::script::{Options as ScriptOptions, Script, Shell, read as read_script, read_plugin};
pub use step::steps::Part;
pub use step::strategy::{Loop, Pace, Strategy};
pub use step::waits::Queue;
pub use step::{Frame, Step, WITHIN, all_of, awaited_by};
pub use triggers::events::{ArtifactWatch, Rule, Schedule, version_range};
pub use triggers::{PushTrigger, Trigger};

use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Template;

/// Variables by name. Their values may hold expressions.
pub type Variables = BTreeMap<String, Template>;
pub type Tags = BTreeMap<String, String>;

/// The list that readers report to.
type Problems = std::cell::RefCell<Vec<Diagnostic>>;

/// Anything that a file can define.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Entity {
    Service(Arc<Service>),
    Environment(Arc<Environment>),
    Infrastructure(Arc<Infrastructure>),
    Pipeline(Arc<Pipeline>),
    Freeze(Arc<Freeze>),
    Secret(Arc<Secret>),
    Template(Arc<UserTemplate>),
    InputSet(Arc<InputSet>),
    Trigger(Arc<Trigger>),
    Connector(Arc<Connector>),
    EnvironmentGroup(Arc<EnvironmentGroup>),
    Overrides(Arc<Overrides>),
    Variable(Arc<Variable>),
    Notification(Arc<Notification>),
    HealthCheck(Arc<HealthCheck>),
}

/// What every entity is known by.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub id: String,
    pub name: String,
    pub tags: Tags,
    /// The id that a service, environment, infrastructure or pipeline had before. It is no part of a fingerprint.
    pub renamed_from: Option<String>,
}

/// The name of another entity, with the place that it was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// Reads any YAML as kubectl would.
#[cfg(test)]
pub fn as_manifest(node: &crate::base::yaml::Node) -> crate::base::expr::Value {
    read::item::Item::new(node, &Problems::default()).as_manifest()
}

impl Name {
    /// Reports that this name is the second of its kind in a list.
    fn duplicate(&self, what: &str) -> Diagnostic {
        Diagnostic::error(Code::Duplicate, &self.at, format!("the {what} `{}` appears twice", self.text))
            .hint("remove one, or give it another id")
    }
}

impl Entity {
    /// Tells whether both come from one reading of one file.
    pub fn is_same_definition(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Pipeline(own), Self::Pipeline(other)) => own.written.is_same_source(&other.written),
            (Self::Service(own), Self::Service(other)) => Arc::ptr_eq(own, other),
            (Self::Environment(own), Self::Environment(other)) => Arc::ptr_eq(own, other),
            (Self::Infrastructure(own), Self::Infrastructure(other)) => Arc::ptr_eq(own, other),
            (Self::Freeze(own), Self::Freeze(other)) => Arc::ptr_eq(own, other),
            (Self::Secret(own), Self::Secret(other)) => Arc::ptr_eq(own, other),
            (Self::Template(own), Self::Template(other)) => Arc::ptr_eq(own, other),
            (Self::InputSet(own), Self::InputSet(other)) => Arc::ptr_eq(own, other),
            (Self::Trigger(own), Self::Trigger(other)) => Arc::ptr_eq(own, other),
            (Self::Connector(own), Self::Connector(other)) => Arc::ptr_eq(own, other),
            (Self::EnvironmentGroup(own), Self::EnvironmentGroup(other)) => Arc::ptr_eq(own, other),
            (Self::Overrides(own), Self::Overrides(other)) => Arc::ptr_eq(own, other),
            (Self::Variable(own), Self::Variable(other)) => Arc::ptr_eq(own, other),
            (Self::Notification(own), Self::Notification(other)) => Arc::ptr_eq(own, other),
            (Self::HealthCheck(own), Self::HealthCheck(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }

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
            Self::Template(template) => &template.identity,
            Self::InputSet(set) => &set.identity,
            Self::Trigger(trigger) => &trigger.identity,
            Self::Connector(connector) => &connector.identity,
            Self::EnvironmentGroup(group) => &group.identity,
            Self::Overrides(overrides) => &overrides.identity,
            Self::Variable(variable) => &variable.identity,
            Self::Notification(notification) => &notification.identity,
            Self::HealthCheck(check) => &check.identity,
        }
    }

    /// Names the environment or pipeline that the entity belongs to. Its id need be unique only within that.
    pub fn within(&self) -> Option<&str> {
        match self {
            Self::Infrastructure(infrastructure) => infrastructure.environment.as_deref(),
            Self::Overrides(overrides) => Some(&overrides.environment.text),
            Self::InputSet(set) => set.pipeline.as_deref(),
            Self::Trigger(trigger) => Some(&trigger.pipeline.text),
            _ => None,
        }
    }

    /// Lists the layers that the entity defines: a service's own, and those that override one.
    pub fn layers(&self) -> Vec<&Layer> {
        match self {
            Self::Service(service) => vec![&service.layer],
            Self::Environment(environment) => environment.layers().collect(),
            Self::Overrides(overrides) => vec![&overrides.layer],
            Self::Pipeline(pipeline) => {
                let services = pipeline.service_items().filter_map(ServiceItem::definition);
                let mut layers: Vec<&Layer> = services.map(|service| &service.layer).collect();
                for environment in pipeline.environment_items().flat_map(|item| &item.inline) {
                    layers.extend(environment.layers());
                }
                layers
            }
            _ => Vec::new(),
        }
    }

    /// Lists the manifests and config files that the entity names outright. Such files are never read as entities.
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
            Self::Pipeline(pipeline) => pipeline.named_paths(),
            other => other.layers().into_iter().flat_map(Layer::named_paths).collect(),
        };
        templates.into_iter().filter_map(Template::as_literal).map(str::to_owned).collect()
    }
}
