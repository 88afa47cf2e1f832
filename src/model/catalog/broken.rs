//! Broken entities that apply without being named, and what each of them stops.
//!
//! A pipeline that names a broken service finds its slot. But nothing names overrides, a freeze, a trigger or an
//! infrastructure that adds itself, so these are matched by the clues that are left of them.

use super::{Catalog, Problem, is_called};
use crate::base::diagnostic::Code;
use crate::model::entities::{Clues, Identity, Kind};

#[derive(Clone, Debug)]
pub struct Broken {
    pub kind: Kind,
    /// A guess, if its name could not be read.
    pub id: String,
    pub problem: Problem,
    pub clues: Clues,
}

impl Broken {
    pub(super) fn names_environment(&self, environment: &Identity) -> bool {
        self.clues.environments.iter().any(|name| is_called(environment, name))
    }
}

impl Catalog {
    /// Lists the broken entities of a kind, also those whose id a whole one has.
    pub fn broken(&self, kind: Kind) -> impl Iterator<Item = &Broken> {
        self.broken.iter().filter(move |broken| broken.kind == kind)
    }

    /// Returns the problem of any broken overrides that might have been for this place.
    pub fn broken_overrides(
        &self,
        environment: &Identity,
        service: Option<&Identity>,
        infrastructure: Option<&Identity>,
    ) -> Option<&Problem> {
        let might_be = |written: &Option<String>, identity: Option<&Identity>| match written {
            Some(name) => identity.is_some_and(|identity| is_called(identity, name)),
            None => true,
        };
        let found = self.broken(Kind::Overrides).find(|broken| {
            (broken.clues.environments.is_empty() || broken.names_environment(environment))
                && might_be(&broken.clues.service, service)
                && might_be(&broken.clues.infrastructure, infrastructure)
        });
        found.map(|broken| &broken.problem)
    }

    /// Returns the problem of any broken push trigger of a pipeline. It may have given every run its inputs and paths.
    /// Any other trigger only fails to fire, and so does one that asks for what belay does not support.
    pub(super) fn broken_push_trigger(&self, pipeline: &Identity) -> Option<&Problem> {
        let found = self.broken(Kind::Trigger).find(|broken| {
            broken.clues.pipeline.as_ref().is_some_and(|name| is_called(pipeline, name))
                && broken.clues.mentions("push")
                && broken.problem.code != Code::Unsupported
        });
        found.map(|broken| &broken.problem)
    }
}
