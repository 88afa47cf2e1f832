//! Targets, and ways to choose among them.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Catalog, DEFAULT};
use crate::base::diagnostic::Hint;
use crate::model::entities::Kind;

/// A service on one infrastructure of one environment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TargetId {
    pub service: String,
    pub environment: String,
    pub infrastructure: String,
}

impl TargetId {
    /// Names the target without its service, as in `staging` or `production/eu`.
    pub fn location(&self) -> String {
        if self.infrastructure == DEFAULT {
            return self.environment.clone();
        }
        format!("{}/{}", self.environment, self.infrastructure)
    }

    /// Names the target on a command line, as in `api production --infra eu`.
    pub fn arguments(&self) -> String {
        format!("{} {}{}", self.service, self.environment, self.infra_flag())
    }

    /// Returns ` --infra eu`, or nothing for the default infrastructure.
    pub fn infra_flag(&self) -> String {
        if self.infrastructure == DEFAULT { String::new() } else { format!(" --infra {}", self.infrastructure) }
    }

    /// Names the target in the query of a URL.
    pub fn query(&self) -> String {
        form_urlencoded::Serializer::new(String::new())
            .append_pair("service", &self.service)
            .append_pair("environment", &self.environment)
            .append_pair("infrastructure", &self.infrastructure)
            .finish()
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.service, self.location())
    }
}

/// Narrows targets by any of their three parts. An empty list lets everything through.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TargetFilter {
    pub services: Vec<String>,
    pub environments: Vec<String>,
    pub infrastructures: Vec<String>,
}

impl TargetFilter {
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.environments.is_empty() && self.infrastructures.is_empty()
    }

    /// Replaces entities' names with their ids.
    pub fn resolve_names(&mut self, catalog: &Catalog) {
        replace_names_with_ids(&mut self.services, Kind::Service, catalog);
        replace_names_with_ids(&mut self.environments, Kind::Environment, catalog);
    }

    pub fn matches(&self, target: &TargetId) -> bool {
        let allows = |wanted: &[String], name: &String| wanted.is_empty() || wanted.contains(name);
        allows(&self.services, &target.service)
            && allows(&self.environments, &target.environment)
            && allows(&self.infrastructures, &target.infrastructure)
    }

    /// Returns the filter as it reads after the target `old` has been renamed to `new`.
    pub fn renamed(&self, old: &TargetId, new: &TargetId) -> Self {
        Self {
            services: with_renamed(&self.services, &old.service, &new.service),
            environments: with_renamed(&self.environments, &old.environment, &new.environment),
            infrastructures: with_renamed(&self.infrastructures, &old.infrastructure, &new.infrastructure),
        }
    }

    /// Checks that each name occurs among `targets`, and that the names go together.
    /// An error says what is missing, as in "no service `apj`", with a hint.
    pub fn check(&self, targets: &[&TargetId]) -> Result<(), (String, Hint)> {
        check_names(Kind::Service, &self.services, targets.iter().map(|target| &target.service))?;
        check_names(Kind::Environment, &self.environments, targets.iter().map(|target| &target.environment))?;
        check_names(Kind::Infrastructure, &self.infrastructures, targets.iter().map(|target| &target.infrastructure))?;
        if self.is_empty() || targets.iter().any(|target| self.matches(target)) {
            return Ok(());
        }
        Err(("no target with all of these names".to_owned(), "`belay status` lists the targets".into()))
    }
}

fn replace_names_with_ids(names: &mut [String], kind: Kind, catalog: &Catalog) {
    for name in names {
        if let Some((key, _)) = catalog.find(kind, name) {
            name.clone_from(&key.id);
        }
    }
}

fn with_renamed(names: &[String], old: &str, new: &str) -> Vec<String> {
    names.iter().map(|name| if name == old { new.to_owned() } else { name.clone() }).collect()
}

fn check_names<'a>(
    kind: Kind,
    wanted: &[String],
    known: impl Iterator<Item = &'a String>,
) -> Result<(), (String, Hint)> {
    let known: BTreeSet<&str> = known.map(String::as_str).collect();
    match wanted.iter().find(|name| !known.contains(name.as_str())) {
        Some(name) => Err((format!("no {kind} `{name}`"), Hint::choose_from(name, known))),
        None => Ok(()),
    }
}
