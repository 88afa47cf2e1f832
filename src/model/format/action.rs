//! The stored form of a step's action: one key of the step, which says what kind of action it is.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::base::expr::Template;
use crate::base::stored::stored_as;
use crate::model::entities::{Action, ApprovalStep, Email, Group, PolicyStep, Poll, Queue};
use crate::model::step_kind::{AnyStepKind, Registration, registration_of};

#[derive(Serialize)]
#[serde(remote = "Action")]
enum ActionFormat {
    #[serde(rename = "approval")]
    Approval(ApprovalStep),
    #[serde(rename = "poll")]
    Poll(Box<Poll>),
    #[serde(rename = "policy")]
    Policy(PolicyStep),
    #[serde(rename = "email")]
    Email(Box<Email>),
    #[serde(rename = "wait")]
    Wait(Template),
    #[serde(rename = "barrier")]
    Barrier(String),
    #[serde(rename = "queue")]
    Queue(Queue),
    #[serde(rename = "group")]
    Group(Group),
    /// This writes itself under its kind's tag.
    #[serde(untagged)]
    Execute(AnyStepKind),
}
stored_as!(write_only Action, ActionFormat);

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
