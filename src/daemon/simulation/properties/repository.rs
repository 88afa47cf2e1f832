//! What one of the campaign's commits holds, and the YAML that says so.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use super::shapes::{SOAK, Shape};
use crate::base::time::Time;
use crate::model::catalog::TargetId;

pub const SERVICES: [&str; 3] = ["api", "web", "cron"];

/// Each name that a commit may change, and what it changes to. A second rename changes it back.
pub const RENAMES: [(&str, &str); 7] = [
    ("api", "backend"),
    ("web", "frontend"),
    ("cron", "batch"),
    ("staging", "preview"),
    ("production", "prod"),
    ("eu", "europe"),
    ("ship", "deliver"),
];

/// Returns the name that something had in the first commit.
pub fn first_name(name: &str) -> &str {
    for (first, second) in RENAMES {
        if second == name {
            return first;
        }
    }
    name
}

/// Returns what a rename changes a first name to, if it is ever renamed.
fn second_name(first_name: &str) -> Option<&'static str> {
    for (first, second) in RENAMES {
        if first == first_name {
            return Some(second);
        }
    }
    None
}

/// A service on one machine, under its first names. It is the same place whatever its target is called now.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(TargetId);

impl Place {
    pub fn of(target: &TargetId) -> Self {
        Self(TargetId {
            service: first_name(&target.service).to_owned(),
            environment: first_name(&target.environment).to_owned(),
            infrastructure: first_name(&target.infrastructure).to_owned(),
        })
    }

    pub fn all() -> Vec<Self> {
        let mut places = Vec::new();
        for service in SERVICES {
            for (environment, infrastructure) in [("staging", "default"), ("production", "eu"), ("production", "us")] {
                places.push(Self(TargetId {
                    service: service.to_owned(),
                    environment: environment.to_owned(),
                    infrastructure: infrastructure.to_owned(),
                }));
            }
        }
        places
    }

    pub fn service(&self) -> &str {
        &self.0.service
    }

    fn service_index(&self) -> usize {
        SERVICES.iter().position(|service| *service == self.service()).unwrap()
    }

    pub fn environment(&self) -> &str {
        &self.0.environment
    }

    pub fn is_production(&self) -> bool {
        self.environment() == "production"
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Production's rule. The pipeline `hotfix` is always excepted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Approvals {
    pub minimum: usize,
    pub forbids_self_approval: bool,
}

#[derive(Clone, Default)]
pub struct Repository {
    /// One for each of [`SERVICES`]. The version of `cron` is the default of an input.
    pub versions: [String; 3],
    /// A variable of staging, and one of production.
    pub settings: [usize; 2],
    /// The content of `.gitignore`, a file that no entity refers to.
    pub loose_file: usize,
    /// Whether the file of `web` cannot be parsed.
    pub is_broken: bool,
    pub approvals: Approvals,
    /// Whether production says so with `type`. If not, a freeze must know it by its name.
    pub has_typed_production: bool,
    /// A freeze with no scope.
    pub freeze: Option<Range<Time>>,
    /// The entities that have their second names now, by their first names.
    pub renamed: BTreeSet<&'static str>,
    /// The entity that says `renamed_from`, by its first name.
    pub declares_rename: Option<&'static str>,
}

impl Repository {
    /// Returns what something is called in this commit.
    pub fn name<'a>(&self, first: &'a str) -> &'a str {
        match second_name(first) {
            Some(second) if self.renamed.contains(first) => second,
            _ => first,
        }
    }

    /// Returns a place's target, under the names that this commit uses.
    pub fn target(&self, place: &Place) -> TargetId {
        TargetId {
            service: self.name(&place.0.service).to_owned(),
            environment: self.name(&place.0.environment).to_owned(),
            infrastructure: self.name(&place.0.infrastructure).to_owned(),
        }
    }

    /// Tells whether a target has the names that this commit uses.
    pub fn has_target(&self, target: &TargetId) -> bool {
        *target == self.target(&Place::of(target))
    }

    pub fn version(&self, place: &Place) -> &str {
        &self.versions[place.service_index()]
    }

    pub fn set_version(&mut self, place: &Place, version: &str) {
        self.versions[place.service_index()] = version.to_owned();
    }

    pub fn setting(&self, place: &Place) -> String {
        self.settings[usize::from(place.is_production())].to_string()
    }

    /// Writes out all the files of the commit.
    pub fn fixture(&self, shape: &Shape) -> String {
        let mut files = vec![format!("#- .gitignore\nbuild-{}", self.loose_file), self.environments()];
        for (service, version) in SERVICES.iter().zip(&self.versions) {
            let tag = if *service == "cron" { "${{ inputs.version }}" } else { version };
            let closing_brace = if *service == "web" && self.is_broken { "" } else { "}" };
            let identity = self.identity(service);
            files.push(format!(
                "#- {service}.yaml\nservice: {{{identity}, artifacts: {{primary: {{tag: '{tag}'}}}}{closing_brace}"
            ));
        }
        if let Some(Range { start, end }) = &self.freeze {
            files.push(format!(
                "#- freeze.yaml\nfreeze: {{windows: [{{from: {}, to: {}}}]}}",
                minute(*start),
                minute(*end)
            ));
        }
        files.push(self.pipelines(shape));
        files.join("\n")
    }

    /// Writes an entity's `name`, and its `renamed_from` if this commit declares one.
    fn identity(&self, first: &str) -> String {
        let name = self.name(first);
        match second_name(first) {
            Some(second) if self.declares_rename == Some(first) => {
                let old_name = if name == first { second } else { first };
                format!("name: {name}, renamed_from: {old_name}")
            }
            _ => format!("name: {name}"),
        }
    }

    fn environments(&self) -> String {
        let kind = if self.has_typed_production { "type: production, " } else { "" };
        let approvals = match self.approvals {
            Approvals { minimum: 0, .. } => "none".to_owned(),
            Approvals { minimum, forbids_self_approval } => {
                format!("{{minimum: {minimum}, self-approval: {}, except: [hotfix]}}", !forbids_self_approval)
            }
        };
        format!(
            "#- environments.yaml
environment: {{{}, drift: heal, variables: {{N: {}}}}}
---
environment: {{{}, drift: heal, variables: {{N: {}}}, {kind}approvals: {approvals}, infrastructures: [{{{}}}, {{name: us}}]}}",
            self.identity("staging"),
            self.settings[0],
            self.identity("production"),
            self.settings[1],
            self.identity("eu"),
        )
    }

    fn pipelines(&self, shape: &Shape) -> String {
        let inputs = format!("inputs: {{version: {{default: {}}}}}", self.versions[2]);
        let mut text = format!(
            "#- hotfix.yaml
pipeline: {{{inputs}, service: all, environment: production, stages: [{{steps: [{{run: hotfix, env: {{TAG: '${{{{ artifacts.primary.tag }}}}'}}}}]}}]}}
#- ship.yaml
x-steps: [&deploy 'deploy', &smoke {{run: 'smoke ${{{{ artifacts.primary.tag }}}}', timeout: 1m}}]
pipeline: {{{}, on: {}, {inputs}, {}}}",
            self.identity("ship"),
            shape.on,
            shape.ship,
        );
        if let Some(on) = shape.promotes_on {
            let stage = format!("{{promote: {{from: staging, soak: {}s}}, steps: [deploy]}}", SOAK.as_secs());
            text += &format!(
                "\n#- promote.yaml\npipeline: {{on: {on}, {inputs}, service: all, environment: production, stages: [{stage}]}}"
            );
        }
        for name in SERVICES.into_iter().chain(["staging", "production"]) {
            text = text.replace(name, self.name(name));
        }
        text
    }
}

/// Writes a time as a freeze's window takes it.
fn minute(time: Time) -> String {
    time.to_string()[..16].replace('T', " ")
}
