//! The targets that belay knows of, and which of them a person means.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::revisions::Revisions;
use crate::engine::State;
use crate::model::catalog::{TargetFilter, TargetId};
use crate::system::rejection::{Rejection, RejectionCode};

/// A service's targets, perhaps only in one environment or on one infrastructure.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Targets")]
pub struct TargetSelector {
    pub service: String,
    pub environment: Option<String>,
    pub infrastructure: Option<String>,
}

impl TargetSelector {
    pub fn filter(&self) -> TargetFilter {
        TargetFilter {
            services: vec![self.service.clone()],
            environments: self.environment.iter().cloned().collect(),
            infrastructures: self.infrastructure.iter().cloned().collect(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct KnownTargets<'a> {
    revisions: Revisions<'a>,
    state: &'a State,
}

impl<'a> KnownTargets<'a> {
    pub fn new(revisions: Revisions<'a>, state: &'a State) -> Self {
        Self { revisions, state }
    }

    /// Lists every target that a pipeline names, that a run has yet to finish, or that has a state.
    pub fn all(self) -> BTreeSet<&'a TargetId> {
        // A target made of a broken or misspelt name is no target. Its diagnostic is shown instead.
        let planned = self.revisions.planned_jobs().filter(|job| job.content.is_ok()).flat_map(|job| &job.target);
        let in_runs = self.state.jobs().flat_map(|(_, job)| &job.work.target);
        // A doubt is kept in case its target comes back, and is no reason to list one that has left Git.
        let states = self.state.ledger.targets.iter();
        let with_state = states.filter(|(_, state)| state.doubt.is_none() || !state.is_untouched());
        planned.chain(in_runs).chain(with_state.map(|(target, _)| target)).collect()
    }

    /// Finds the targets that a person means, among the known ones and `others`.
    pub fn find(self, wanted: &TargetSelector, others: &[TargetId]) -> Result<Vec<TargetId>, Rejection> {
        let mut candidates = self.all();
        candidates.extend(others);
        Ok(self.select(&mut wanted.filter(), candidates)?.into_iter().cloned().collect())
    }

    /// Resolves a filter's names, and returns the candidates that it matches. Fails for a name that none of them has.
    pub fn select<'t>(
        self,
        filter: &mut TargetFilter,
        candidates: BTreeSet<&'t TargetId>,
    ) -> Result<Vec<&'t TargetId>, Rejection> {
        self.revisions.resolve_names(filter);
        let mut targets: Vec<&TargetId> = candidates.into_iter().collect();
        if let Err((missing, hint)) = filter.check(&targets) {
            return Err(RejectionCode::NotFound.because(format!("belay deploys {missing}"), hint));
        }
        targets.retain(|target| filter.matches(target));
        Ok(targets)
    }
}
