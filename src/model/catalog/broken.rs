//! Broken entities that apply without being named, and what each of them stops.
//!
//! A pipeline that names a broken service finds the service's slot. But nothing names overrides, a freeze, a trigger
//! or an infrastructure that adds itself to an environment, so these are matched by the clues that are left of them.

use super::{Problem, is_called};
use crate::base::diagnostic::Code;
use crate::model::entities::{Clues, Identity, Kind};

/// An entity that cannot be used, with clues to what it was meant for.
#[derive(Clone, Debug, PartialEq)]
pub struct Broken {
    pub kind: Kind,
    /// A guess, if the entity's name could not be read.
    pub id: String,
    pub problem: Problem,
    pub clues: Clues,
}

impl Broken {
    pub(super) fn names_environment(&self, environment: &Identity) -> bool {
        self.clues.environments.iter().any(|name| is_called(environment, name))
    }
}

#[derive(Debug, Default)]
pub(super) struct BrokenEntities {
    all: Vec<Broken>,
}

impl BrokenEntities {
    pub fn push(&mut self, broken: Broken) {
        self.all.push(broken);
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Broken> {
        self.all.iter().filter(move |broken| broken.kind == kind)
    }

    pub fn clues_mut(&mut self) -> impl Iterator<Item = &mut Clues> {
        self.all.iter_mut().map(|broken| &mut broken.clues)
    }

    /// Returns the problem of any broken overrides that might have been meant for this target.
    pub fn overrides_for(
        &self,
        environment: &Identity,
        service: Option<&Identity>,
        infrastructure: Option<&Identity>,
    ) -> Option<&Problem> {
        let overrides = self.of_kind(Kind::Overrides).find(|broken| {
            (broken.clues.environments.is_empty() || broken.names_environment(environment))
                && might_mean(broken.clues.service.as_deref(), service)
                && might_mean(broken.clues.infrastructure.as_deref(), infrastructure)
        })?;
        Some(&overrides.problem)
    }

    /// Returns the problem of any broken push trigger of a pipeline. It may have given every run its inputs and paths.
    ///
    /// Any other broken trigger only fails to fire, and so does a trigger that asks for what belay does not support.
    pub fn push_trigger_of(&self, pipeline: &Identity) -> Option<&Problem> {
        let trigger = self.of_kind(Kind::Trigger).find(|broken| {
            broken.clues.pipeline.as_ref().is_some_and(|name| is_called(pipeline, name))
                && broken.clues.mentions("push")
                && broken.problem.code != Code::Unsupported
        })?;
        Some(&trigger.problem)
    }
}

/// Without a clue, any entity might be meant.
fn might_mean(clue: Option<&str>, identity: Option<&Identity>) -> bool {
    match clue {
        Some(name) => identity.is_some_and(|identity| is_called(identity, name)),
        None => true,
    }
}
