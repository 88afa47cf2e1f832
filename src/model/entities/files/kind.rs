//! The kinds of entity, and the root keys that name them.

use std::fmt;

use crate::model::entities::read::item::same_key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Service,
    Environment,
    Infrastructure,
    Pipeline,
    Freeze,
    Secret,
    Template,
    InputSet,
    Trigger,
    Connector,
    EnvironmentGroup,
    Overrides,
    Variable,
    Notification,
    HealthCheck,
}

/// The root keys of each kind, in the order of [`Kind`]. The first key is the one that the manual uses.
const ROOT_KEYS: [(Kind, &[&str]); 15] = [
    (Kind::Service, &["service"]),
    (Kind::Environment, &["environment"]),
    (Kind::Infrastructure, &["infrastructure", "infrastructureDefinition"]),
    (Kind::Pipeline, &["pipeline"]),
    (Kind::Freeze, &["freeze"]),
    (Kind::Secret, &["secret"]),
    (Kind::Template, &["template"]),
    (Kind::InputSet, &["input_set", "input-set", "inputSet", "overlayInputSet", "inputs"]),
    (Kind::Trigger, &["trigger"]),
    (Kind::Connector, &["connector"]),
    (Kind::EnvironmentGroup, &["environment_group", "environment-group", "environmentGroup"]),
    (Kind::Overrides, &["overrides", "serviceOverrides", "service_overrides"]),
    (Kind::Variable, &["variable"]),
    (Kind::Notification, &["notification"]),
    (Kind::HealthCheck, &["health_check", "health-check", "healthCheck"]),
];

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        ROOT_KEYS.into_iter().map(|(kind, _)| kind)
    }

    /// Returns the kind that a root key names.
    pub fn of_root(key: &str) -> Option<Self> {
        ROOT_KEYS.into_iter().find(|(_, keys)| keys.contains(&key)).map(|(kind, _)| kind)
    }

    /// As [`Self::of_root`], in any case and with any dashes.
    pub(crate) fn of_any_spelling(key: &str) -> Option<Self> {
        let has_key = |keys: &[&str]| keys.iter().any(|known| same_key(known, key));
        ROOT_KEYS.into_iter().find(|(_, keys)| has_key(keys)).map(|(kind, _)| kind)
    }

    /// Tells whether other tools often use this kind's root key too, as they do `template` and `inputs`.
    pub(crate) fn has_common_root_key(self) -> bool {
        self >= Self::Template
    }

    /// The root key of a document of this kind.
    pub fn key(self) -> &'static str {
        ROOT_KEYS[self as usize].1[0]
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key().replace('_', " "))
    }
}
