//! Finds the kinds of step, each of which registers itself with `inventory::submit!`.

use std::sync::LazyLock;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};

use super::{AnyStepKind, StepKind, Undo, Upkeep};
use crate::model::entities::{Action, BuiltInTemplate, DeploymentType, Item, Part, Script, ScriptOptions};
use crate::model::running_version::ExpectedVersion;

/// How a kind is written and stored.
pub struct Registration {
    /// The key under which its steps are stored. Users see it as a step's `kind`.
    pub tag: &'static str,
    /// Its place wherever kinds are listed, lowest first. The steps that only steer a run are at 40 and 60.
    pub rank: u32,
    /// Reads a stored step. This is `load::<T>`.
    pub load: fn(&mut dyn erased_serde::Deserializer) -> erased_serde::Result<AnyStepKind>,
    /// The keys that make a step one of this kind, as `run` does.
    pub keys: &'static [StepKey],
    /// Lists the templates that `uses` can name, and that `belay templates` describes.
    pub templates: fn() -> Vec<&'static dyn BuiltInTemplate>,
    pub default_steps: Option<DefaultSteps>,
}

inventory::collect!(Registration);

/// A key of a step, and how to parse its value.
pub struct StepKey {
    pub key: &'static str,
    /// The options are those beside the key, such as `shell` and `env`. Returns `None` once it has reported a mistake.
    pub read: fn(Item, &mut ScriptOptions) -> Option<AnyStepKind>,
}

/// What a stage without `steps` does, for the services that a kind claims.
pub struct DefaultSteps {
    pub deployment_types: &'static [DeploymentType],
    /// Whether the kind also takes every service that no kind claims. It refuses those that it cannot deploy.
    pub is_fallback: bool,
    pub steps: fn() -> Vec<Part>,
}

/// A `deployment_type` that exists because a kind claims it. The name is both how it is written and how it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct OtherDeploymentType(pub &'static str);

impl OtherDeploymentType {
    pub fn all() -> impl Iterator<Item = Self> {
        let claimed = all_default_steps().flat_map(|default| default.deployment_types);
        claimed.filter_map(|claimed| if let DeploymentType::Other(other) = claimed { Some(*other) } else { None })
    }
}

impl<'de> Deserialize<'de> for OtherDeploymentType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let known = Self::all().find(|other| other.0 == name);
        known.ok_or_else(|| de::Error::custom(format!("this belay has no deployment type `{name}`")))
    }
}

pub fn load<T: StepKind + DeserializeOwned>(
    stored: &mut dyn erased_serde::Deserializer,
) -> erased_serde::Result<AnyStepKind> {
    erased_serde::deserialize::<T>(stored).map(AnyStepKind::new)
}

/// Lists the kinds by rank. The order in which they were linked does not matter.
pub fn registered() -> &'static [&'static Registration] {
    static SORTED: LazyLock<Vec<&Registration>> = LazyLock::new(|| {
        let mut all: Vec<&Registration> = inventory::iter::<Registration>.into_iter().collect();
        all.sort_by_key(|kind| (kind.rank, kind.tag));
        all
    });
    &SORTED
}

pub fn registration_of(tag: &str) -> Option<&'static Registration> {
    registered().iter().copied().find(|kind| kind.tag == tag)
}

fn all_default_steps() -> impl Iterator<Item = &'static DefaultSteps> {
    registered().iter().filter_map(|kind| kind.default_steps.as_ref())
}

/// Finds the kind that claims a deployment type.
pub fn default_steps_for(deployment_type: DeploymentType) -> Option<&'static DefaultSteps> {
    all_default_steps().find(|default| default.deployment_types.contains(&deployment_type))
}

/// Returns the steps of a stage without `steps`, for as long as its service is not known.
pub fn fallback_steps() -> Vec<Part> {
    match all_default_steps().find(|default| default.is_fallback) {
        Some(fallback) => (fallback.steps)(),
        None => Vec::new(),
    }
}

/// Returns the upkeep of the fallback kind, for a release that has no declarative step of its own.
pub fn fallback_upkeep() -> &'static Upkeep {
    for part in fallback_steps() {
        if let Action::Execute(kind) = &part.action
            && let Undo::Restore(upkeep) = kind.effects().undo
        {
            return upkeep;
        }
    }
    unreachable!("belay is built with a declarative kind as its fallback")
}

/// The inputs of the step that runs a service's `observe` script. It passes if the script prints `expected`.
pub struct VersionCheck {
    pub script: Script,
    pub expected: ExpectedVersion,
}

/// Makes that step. No pipeline has one, so its kind submits this in place of a [`StepKey`].
pub struct VersionCheckKind(pub fn(VersionCheck) -> AnyStepKind);

inventory::collect!(VersionCheckKind);

pub fn version_check(inputs: VersionCheck) -> AnyStepKind {
    let kind = inventory::iter::<VersionCheckKind>.into_iter().next().expect("belay is built with such a kind");
    kind.0(inputs)
}
