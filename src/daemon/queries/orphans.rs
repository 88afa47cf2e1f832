//! Tells an orphaned target, which Git no longer asks for, from one that is only hidden by a broken file.

use super::survey::AssessedJob;
use crate::base::diagnostic::Code;
use crate::engine::trigger::TargetStatus;
use crate::engine::{Ledger, TargetState};
use crate::model::catalog::{Problem, TargetId};
use crate::model::entities::Kind;
use crate::model::plan::Revision;

/// Why no plan has a target that has been deployed.
pub(super) enum Absence<'a> {
    /// Git no longer asks for the target. The text says why, and how to remove it.
    Orphaned(String),
    /// The target may be back once this problem is fixed.
    HiddenBy(&'a Problem),
}

#[derive(Clone, Copy)]
pub(super) struct OrphanCheck<'a> {
    first_tip: Option<&'a Revision>,
    ledger: &'a Ledger,
}

impl<'a> OrphanCheck<'a> {
    pub fn new(first_tip: Option<&'a Revision>, ledger: &'a Ledger) -> Self {
        Self { first_tip, ledger }
    }

    /// Tells whether a job's problem is that its service has been deleted from Git after it was deployed.
    pub fn is_service_deleted(self, target: &TargetId, problem: &Problem) -> bool {
        let is_deleted = self.first_tip.is_some_and(|tip| tip.catalog.find(Kind::Service, &target.service).is_none());
        is_deleted && problem.code == Code::Undefined && self.ledger.targets.contains_key(target)
    }

    /// Says why a deployed target is in no plan. Returns `None` if it is in one, or if a run's inputs may choose it.
    pub fn absence(self, target: &TargetId, planned_jobs: &[AssessedJob]) -> Option<Absence<'a>> {
        // A plan that still names a deleted service does not count as having the target.
        for planned in planned_jobs {
            match planned.status() {
                TargetStatus::Broken(problem) if self.is_service_deleted(target, problem) => {}
                _ => return None,
            }
        }
        let tip = self.first_tip?;
        let state = self.ledger.targets.get(target)?;
        let service = tip.catalog.find(Kind::Service, &target.service).map(|(_, slot)| &slot.entity);
        let environment = tip.catalog.find(Kind::Environment, &target.environment).map(|(_, slot)| &slot.entity);
        let last_release = state.good.as_ref().or(state.unconfirmed_release.as_ref());
        let last_plan = last_release.and_then(|release| tip.plans.get(&release.origin.pipeline));

        for entity in [service, environment] {
            if let Some(Err(problem)) = entity {
                return Some(Absence::HiddenBy(problem));
            }
        }
        if let Some(Err(problem)) = last_plan {
            return Some(Absence::HiddenBy(problem));
        }
        if let Some(problem) = &tip.catalog.blocker {
            return Some(Absence::HiddenBy(problem));
        }

        // A run's inputs may have chosen the target, and may do so again.
        let inputs_choose_targets = matches!(last_plan, Some(Ok(plan)) if !plan.pipeline.written.shaping.is_empty());
        let has_environment = environment.is_some() || target.environment == "default";
        if inputs_choose_targets && service.is_some() && has_environment {
            return None;
        }

        let cause = match state.successor(target) {
            Some(successor) => format!("it is now {successor}"),
            None if service.is_none() => "its service is no longer in Git".to_owned(),
            None => "no pipeline deploys it any more".to_owned(),
        };
        let effect = effect_of_removal(target, state);
        Some(Absence::Orphaned(format!("{cause}; `belay remove {} {}` {effect}", target.service, target.environment)))
    }
}

/// Returns the end of a sentence that says what `belay remove` would do to an orphan.
fn effect_of_removal(target: &TargetId, state: &TargetState) -> &'static str {
    if state.successor(target).is_some() {
        return "deletes the objects that are still its own, and forgets the old name";
    }
    let has_objects = state.good.iter().chain(&state.unconfirmed_release).any(|release| release.spec.is_restorable());
    if has_objects { "deletes its objects and forgets it" } else { "forgets it" }
}
