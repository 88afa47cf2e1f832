//! Targets, and ways to choose among them.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Catalog, DEFAULT};
use crate::base::diagnostic::suggest;
use crate::model::entities::Kind;
use schemars::JsonSchema;

/// A service on one infrastructure of one environment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TargetId {
    pub service: String,
    pub environment: String,
    pub infrastructure: String,
}

impl TargetId {
    /// Names it on a command line, as in `api production --infra eu`.
    pub fn arguments(&self) -> String {
        format!("{} {}{}", self.service, self.environment, self.infra_flag())
    }

    /// Returns ` --infra eu`, or nothing for the default infrastructure.
    pub fn infra_flag(&self) -> String {
        if self.infrastructure == DEFAULT { String::new() } else { format!(" --infra {}", self.infrastructure) }
    }

    /// Names it in the query of a URL.
    pub fn query(&self) -> String {
        let parts =
            [("service", &self.service), ("environment", &self.environment), ("infrastructure", &self.infrastructure)];
        form_urlencoded::Serializer::new(String::new()).extend_pairs(parts).finish()
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.service, self.environment)?;
        if self.infrastructure != DEFAULT {
            write!(f, "/{}", self.infrastructure)?;
        }
        Ok(())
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
        for (kind, names) in [(Kind::Service, &mut self.services), (Kind::Environment, &mut self.environments)] {
            for name in names {
                *name = catalog.find(kind, name).map_or_else(|| name.clone(), |(key, _)| key.id.clone());
            }
        }
    }

    pub fn matches(&self, target: &TargetId) -> bool {
        self.parts().iter().all(|(_, wanted, part)| wanted.is_empty() || wanted.contains(part(target)))
    }

    /// Returns the filter with the names in which two targets differ changed from the first's to the second's.
    pub fn renamed(&self, old: &TargetId, new: &TargetId) -> Self {
        let [services, environments, infrastructures] = self.parts().map(|(_, names, part)| {
            names.iter().map(|name| if name == part(old) { part(new) } else { name }).cloned().collect()
        });
        Self { services, environments, infrastructures }
    }

    /// Checks that each name occurs among `targets`, and that the names go together.
    /// An error says what is missing, as in "no service `apj`", with a hint.
    pub fn check(&self, targets: &[&TargetId]) -> Result<(), (String, String)> {
        for (kind, wanted, part) in self.parts() {
            let known: BTreeSet<&str> = targets.iter().map(|target| part(target).as_str()).collect();
            if let Some(name) = wanted.iter().find(|name| !known.contains(name.as_str())) {
                return Err((format!("no {kind} `{name}`"), suggest(name, known)));
            }
        }
        if self.is_empty() || targets.iter().any(|target| self.matches(target)) {
            return Ok(());
        }
        Err(("no target with all of these names".to_owned(), "`belay status` lists the targets".to_owned()))
    }

    fn parts(&self) -> [(Kind, &[String], Part); 3] {
        [
            (Kind::Service, &self.services, |target| &target.service),
            (Kind::Environment, &self.environments, |target| &target.environment),
            (Kind::Infrastructure, &self.infrastructures, |target| &target.infrastructure),
        ]
    }
}

type Part = fn(&TargetId) -> &String;
