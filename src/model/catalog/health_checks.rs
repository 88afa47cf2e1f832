//! A snapshot's health checks, and what a broken one stops.

use std::collections::BTreeSet;

use super::broken::BrokenEntities;
use super::index::Index;
use super::parsed_files::ParsedFiles;
use super::{Broken, Problem};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::model::entities::{Clues, Entity, HealthCheck, Kind};
use crate::model::manifest::health::HealthChecks;

/// A health check that cannot be used.
pub struct BrokenCheck<'a> {
    /// The Kubernetes kind that the check is for, in lower case, if that can be told.
    pub kind: Option<String>,
    pub problem: &'a Problem,
}

/// Collects the rule for each Kubernetes kind. A kind whose check is broken is listed without a rule.
pub(super) fn rules(index: &Index, broken: &BrokenEntities) -> HealthChecks {
    let mut rules = Vec::new();
    for (key, slot) in index.of_kind(Kind::HealthCheck) {
        let rule = match &slot.entity {
            Ok(Entity::HealthCheck(check)) => Some(check.rule.clone()),
            _ => None,
        };
        rules.push((key.id.clone(), rule));
    }
    for check in broken.of_kind(Kind::HealthCheck) {
        let id = match (check.clues.tags.get("group"), check.clues.tags.get("kind")) {
            (Some(group), Some(kind)) => HealthCheck::id_for(group, kind),
            _ => check.id.clone(),
        };
        rules.push((id, None));
    }
    rules.into_iter().collect()
}

/// Lists the checks that are broken, or defined twice.
pub(super) fn unusable<'a>(index: &'a Index, broken: &'a BrokenEntities) -> Vec<BrokenCheck<'a>> {
    let mut checks = Vec::new();
    for check in broken.of_kind(Kind::HealthCheck) {
        let kind = check.clues.tags.get("kind").filter(|kind| kind.chars().all(char::is_alphanumeric));
        checks.push(BrokenCheck { kind: kind.map(|kind| kind.to_lowercase()), problem: &check.problem });
    }
    for (key, slot) in index.of_kind(Kind::HealthCheck) {
        if let Err(problem) = &slot.entity
            && problem.code == Code::Redefined
        {
            checks.push(BrokenCheck { kind: key.id.split('.').next().map(str::to_owned), problem });
        }
    }
    checks
}

/// Finds the checks for a kind that no manifest has, while some manifest has a very similar kind that lacks a check.
pub(super) fn misspelt(index: &Index, files: &ParsedFiles) -> Vec<Broken> {
    if !index.has_any(Kind::HealthCheck) {
        return Vec::new();
    }
    let kinds_in_use: BTreeSet<&str> =
        files.iter().flat_map(|(_, file)| &file.kubernetes_kinds).map(String::as_str).collect();
    let mut misspelt = Vec::new();
    for (key, slot) in index.of_kind(Kind::HealthCheck) {
        let Ok(Entity::HealthCheck(check)) = &slot.entity else { continue };
        if kinds_in_use.contains(key.id.as_str()) {
            continue;
        }
        let is_meant = |id: &str| HealthCheck::is_typo_for(&key.id, id) && index.find(Kind::HealthCheck, id).is_none();
        let Some(meant) = kinds_in_use.iter().copied().find(|id| is_meant(id)) else { continue };
        let problem = Diagnostic::error(Code::Undefined, &check.at, format!("no manifest has a `{}`", key.id));
        let hint = format!("did you mean `{meant}`? If both kinds exist, give each a health check");
        misspelt.push(Broken {
            kind: Kind::HealthCheck,
            id: meant.to_owned(),
            problem: problem.hint(hint).into(),
            clues: Clues::of_health_check(meant),
        });
    }
    misspelt
}
