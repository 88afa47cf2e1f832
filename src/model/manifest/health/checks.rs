//! Judges an object by a repository's own `health_check`, where it has one for the kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::custom::given_up;
use super::{Health, StatusText, is_being_deleted, is_custom, is_stale, with_explanation};
use crate::base::expr::Condition;
use crate::model::entities::{HealthCheck, HealthRule};
use crate::model::manifest::Key;

/// The rules by [`HealthCheck::id_for`] their kind. `None` stands for a check that is broken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HealthChecks(Arc<BTreeMap<String, Option<HealthRule>>>);

impl FromIterator<(String, Option<HealthRule>)> for HealthChecks {
    fn from_iter<T: IntoIterator<Item = (String, Option<HealthRule>)>>(rules: T) -> Self {
        Self(Arc::new(rules.into_iter().collect()))
    }
}

impl HealthChecks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the checks of `fallback` for the kinds that have none here.
    pub fn or(&self, fallback: &Self) -> Self {
        if fallback.is_empty() || self == fallback {
            return self.clone();
        }
        fallback.0.iter().chain(&*self.0).map(|(id, rule)| (id.clone(), rule.clone())).collect()
    }

    /// Tells whether the kind is judged by a check, or by the conventions of custom resources.
    pub fn applies_to(&self, key: &Key) -> bool {
        is_custom(key) || self.has_check_for(key)
    }

    pub fn has_check_for(&self, key: &Key) -> bool {
        self.0.contains_key(&HealthCheck::id_for(&key.group, &key.kind))
    }

    /// Names a check that may have been meant for a kind that has none.
    pub fn near_miss(&self, key: &Key) -> Option<&str> {
        if self.has_check_for(key) {
            return None;
        }
        let id = HealthCheck::id_for(&key.group, &key.kind);
        self.0.keys().map(String::as_str).find(|written| HealthCheck::is_typo_for(written, &id))
    }

    /// As [`super::judge`], with these checks before belay's own rules.
    pub fn judge(&self, object: &Value, replica_set: Option<&str>) -> Health {
        let key = Key::of(object);
        let usual = super::judge(object, replica_set);
        match self.0.get(&HealthCheck::id_for(&key.group, &key.kind)) {
            Some(Some(rule)) if !is_being_deleted(object) => apply(rule, object).unwrap_or(usual),
            Some(None) if matches!(usual, Health::Ready | Health::Unknown(_)) => {
                Health::Unknown("its health check is broken".to_owned())
            }
            _ => usual,
        }
    }
}

/// Returns `None` where a rule that only says what has failed leaves the rest to belay.
fn apply(rule: &HealthRule, object: &Value) -> Option<Health> {
    if is_stale(&object["status"], object) && trusts_status(rule) {
        return Some(Health::unseen());
    }
    let data = data_of(object);
    let broken = |error: crate::base::expr::ExprError| {
        Health::waiting(StatusText::new("its health check is broken", format!("its health check {}", error.explain())))
    };
    if let Some(failed) = &rule.failed {
        match failed.holds_for(&data) {
            Ok(true) => {
                let statement = format!("its health check says so, as `{}`", source(failed));
                return Some(Health::Failing(given_up(object, with_explanation(statement, &object["status"]))));
            }
            Err(error) if !error.is_about_absence() => return Some(broken(error)),
            _ => {}
        }
    }
    let healthy = rule.healthy.as_ref()?;
    let wanted = format!("its health check wants `{}`", source(healthy));
    Some(match healthy.holds_for(&data) {
        Ok(true) => Health::Ready,
        Ok(false) => Health::Progressing(with_explanation(wanted, &object["status"])),
        Err(error) if error.is_about_absence() => {
            Health::waiting(StatusText::new(&wanted, format!("{wanted}, and {error}")))
        }
        Err(error) => broken(error),
    })
}

/// Tells whether the rule reads the status without asking which version of the object that is about.
fn trusts_status(rule: &HealthRule) -> bool {
    let sources = || rule.healthy.iter().chain(&rule.failed).map(source);
    sources().any(|text| text.contains("status")) && !sources().any(|text| text.contains("observedGeneration"))
}

fn source(condition: &Condition) -> &str {
    condition.template().source().trim()
}

fn data_of(object: &Value) -> Map<String, Value> {
    let field = |name: &str| object.get(name).filter(|value| !value.is_null()).cloned().unwrap_or(json!({}));
    HealthRule::NAMES.into_iter().map(|name| (name.to_owned(), field(name))).collect()
}
