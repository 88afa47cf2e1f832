//! What a step does: either it steers its run, or a runner executes it.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::base::expr::Template;
use crate::model::entities::{ApprovalStep, Email, Pace, Poll, Queue, Script, Step};
use crate::model::step_kind::{AnyStepKind, Registration, registration_of};

/// The engine carries out every variant itself, except [`Action::Execute`] and a poll's script.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Approval(ApprovalStep),
    Poll(Box<Poll>),
    Policy(PolicyStep),
    Email(Box<Email>),
    Wait(Template),
    Barrier(String),
    Queue(Queue),
    Group(Group),
    /// A step of one of the kinds under `steps/`. It is stored under its kind's tag.
    #[serde(untagged)]
    Execute(AnyStepKind),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub steps: Vec<Step>,
    #[serde(flatten)]
    pub pace: Pace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyStep {
    pub sets: Vec<String>,
    /// JSON to judge in place of the deployment.
    pub payload: Option<Template>,
}

impl Action {
    /// Names the kind for users and policies.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Approval(_) | Self::Poll(_) => "approval",
            Self::Policy(_) => "policy",
            Self::Email(_) => "email",
            Self::Wait(_) => "wait",
            Self::Barrier(_) => "barrier",
            Self::Queue(_) => "queue",
            Self::Group(_) => "group",
            Self::Execute(kind) => kind.tag(),
        }
    }

    /// Tells whether the step only decides if the work may go on. Such a step changes nothing, takes no
    /// lock, and is no part of a fingerprint.
    pub fn is_check(&self) -> bool {
        match self {
            Self::Approval(_) | Self::Poll(_) | Self::Policy(_) | Self::Barrier(_) | Self::Queue(_) => true,
            Self::Group(group) => group.steps.iter().all(|step| step.action.is_check()),
            Self::Email(_) | Self::Wait(_) | Self::Execute(_) => false,
        }
    }

    /// Tells whether the step stands for someone's permission.
    pub fn is_veto(&self) -> bool {
        matches!(self, Self::Approval(_) | Self::Poll(_) | Self::Policy(_))
    }

    pub fn script(&self) -> Option<&Script> {
        match self {
            Self::Execute(kind) => kind.script(),
            Self::Poll(poll) => Some(&poll.script),
            _ => None,
        }
    }
}

/// Not derived, because the tags of the kinds are known only to the registry.
impl<'de> Deserialize<'de> for Action {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ActionVisitor)
    }
}

struct ActionVisitor;

impl<'de> Visitor<'de> for ActionVisitor {
    type Value = Action;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a step's action")
    }

    /// The map is what is left of a stored step, so it may have keys that are no action's.
    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Action, M::Error> {
        while let Some(tag) = map.next_key::<String>()? {
            return Ok(match tag.as_str() {
                "approval" => Action::Approval(map.next_value()?),
                "poll" => Action::Poll(map.next_value()?),
                "policy" => Action::Policy(map.next_value()?),
                "email" => Action::Email(map.next_value()?),
                "wait" => Action::Wait(map.next_value()?),
                "barrier" => Action::Barrier(map.next_value()?),
                "queue" => Action::Queue(map.next_value()?),
                "group" => Action::Group(map.next_value()?),
                _ if let Some(kind) = registration_of(&tag) => Action::Execute(map.next_value_seed(StoredKind(kind))?),
                _ => {
                    map.next_value::<IgnoredAny>()?;
                    continue;
                }
            });
        }
        Err(de::Error::custom("a step is of a kind that this belay does not have"))
    }
}

/// Hands a stored step's inputs to its kind.
struct StoredKind(&'static Registration);

impl<'de> DeserializeSeed<'de> for StoredKind {
    type Value = AnyStepKind;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<AnyStepKind, D::Error> {
        let mut stored = <dyn erased_serde::Deserializer>::erase(deserializer);
        (self.0.load)(&mut stored).map_err(de::Error::custom)
    }
}
