//! A snapshot's health checks, and what a broken one stops.

use std::collections::BTreeSet;

use super::{Broken, Catalog, Problem};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::model::entities::{Clues, Entity, HealthCheck, Kind};
use crate::model::manifest::health::HealthChecks;

/// A health check that cannot be used.
pub struct BrokenCheck<'a> {
    /// The kind that it is for, in lower case, if that can be told.
    pub kind: Option<String>,
    pub problem: &'a Problem,
}

impl Catalog {
    pub fn health_checks(&self) -> HealthChecks {
        let mut rules = Vec::new();
        for (key, slot) in self.of_kind(Kind::HealthCheck) {
            match &slot.entity {
                Ok(Entity::HealthCheck(check)) => rules.push((key.id.clone(), Some(check.rule.clone()))),
                _ => rules.push((key.id.clone(), None)),
            }
        }
        for broken in self.broken(Kind::HealthCheck) {
            let id = match (broken.clues.tags.get("group"), broken.clues.tags.get("kind")) {
                (Some(group), Some(kind)) => HealthCheck::id_for(group, kind),
                _ => broken.id.clone(),
            };
            rules.push((id, None));
        }
        rules.into_iter().collect()
    }

    pub fn broken_health_checks(&self) -> Vec<BrokenCheck<'_>> {
        let mut found = Vec::new();
        for broken in self.broken(Kind::HealthCheck) {
            let kind = broken.clues.tags.get("kind").filter(|kind| kind.chars().all(char::is_alphanumeric));
            found.push(BrokenCheck { kind: kind.map(|kind| kind.to_lowercase()), problem: &broken.problem });
        }
        for (key, slot) in self.of_kind(Kind::HealthCheck) {
            if let Err(problem) = &slot.entity
                && problem.code == Code::Redefined
            {
                found.push(BrokenCheck { kind: key.id.split('.').next().map(str::to_owned), problem });
            }
        }
        found
    }

    /// Finds the checks for a kind that no manifest has, while one has a kind that is nearly it and has no check.
    pub(super) fn misspelt_health_checks(&self) -> Vec<Broken> {
        if self.of_kind(Kind::HealthCheck).next().is_none() {
            return Vec::new();
        }
        let kinds: BTreeSet<&String> = self.parsed.values().flat_map(|(_, file)| &file.kubernetes_kinds).collect();
        let mut found = Vec::new();
        for (key, slot) in self.of_kind(Kind::HealthCheck) {
            let Ok(Entity::HealthCheck(check)) = &slot.entity else { continue };
            if kinds.contains(&key.id) {
                continue;
            }
            let is_meant =
                |id: &&&String| HealthCheck::is_slip_for(&key.id, id) && self.find(Kind::HealthCheck, id).is_none();
            let Some(meant) = kinds.iter().find(is_meant) else { continue };
            let problem = Diagnostic::error(Code::Undefined, &check.at, format!("no manifest has a `{}`", key.id));
            let hint = format!("did you mean `{meant}`? If both kinds exist, give each a health check");
            found.push(Broken {
                kind: Kind::HealthCheck,
                id: (*meant).clone(),
                problem: problem.hint(hint).into(),
                clues: Clues::of_health_check(meant),
            });
        }
        found
    }
}
