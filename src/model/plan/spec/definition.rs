//! A target's own definition: what its fingerprint holds, apart from its names and its files.

use std::sync::Arc;

use crate::model::catalog::TargetId;
use crate::model::entities::Identity;
use crate::model::plan::DeploymentSpec;
use crate::model::plan::fingerprint::{self, Fields};

/// These say what a target is called. A rename changes them, and is no change to what is deployed.
const NAMES: [&str; 8] = [
    "id",
    "name",
    "environment.id",
    "environment.name",
    "infrastructure.id",
    "infrastructure.name",
    "pipeline.id",
    "pipeline.name",
];

/// Tells whether a field only says what a target or its pipeline is called.
pub fn is_name(field: &str) -> bool {
    NAMES.contains(&field)
}

impl DeploymentSpec {
    pub fn primary_image(&self) -> Option<String> {
        self.definition().remove("artifacts.primary.image")
    }

    /// Returns a copy with the ids of another target.
    pub fn renamed(&self, target: &TargetId) -> Self {
        let mut spec = self.clone();
        if let Some(service) = &mut spec.service {
            rename(&mut service.identity, &target.service);
        }
        if let Some(environment) = &mut spec.environment {
            rename(&mut Arc::make_mut(environment).identity, &target.environment);
        }
        if let Some(infrastructure) = &mut spec.infrastructure {
            rename(&mut infrastructure.identity, &target.infrastructure);
        }
        spec
    }

    /// Lists the settings as flat fields, such as `variables.WORKERS`.
    pub fn definition(&self) -> Fields {
        let mut fields = fingerprint::fields(self);
        for name in NAMES {
            fields.remove(name);
        }
        fields
    }

    /// Tells whether two specs have the same settings, and name files with the same content.
    pub fn has_definition_of(&self, other: &Self) -> bool {
        if self.subject.is_some() && self.subject == other.subject {
            return true;
        }
        self.has_files_of(other) && self.definition() == other.definition()
    }

    /// Tells whether the files that two specs name, and those under `on.push.paths`, are the same.
    pub fn has_files_of(&self, other: &Self) -> bool {
        let has_same_watched_files = match (self.watched_files, other.watched_files) {
            (Some(own), Some(theirs)) => own == theirs,
            _ => true,
        };
        self.files == other.files && has_same_watched_files
    }
}

fn rename(identity: &mut Identity, id: &String) {
    if identity.id != *id {
        identity.id.clone_from(id);
        identity.name.clone_from(id);
    }
}
