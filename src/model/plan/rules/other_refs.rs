//! Finds the gate rules for an entity that another ref has, and the first branch does not.
//!
//! A release branch may still deploy to an environment that the first branch has since renamed. That must step round
//! no approval and no freeze, whether or not the rename was stated with `renamed_from`. Where a rename is only
//! possible, it is assumed: a freeze that covers too much merely makes someone wait.

use std::sync::Arc;

use crate::model::catalog::{DEFAULT, TargetId};
use crate::model::entities::{Approvals, EnvironmentFacts, Identity, Kind, Name, Service};
use crate::model::plan::{DeploymentSpec, InputValues, Revision};

#[derive(Debug, Default)]
pub struct OtherRefs {
    first_branch: Option<Arc<Revision>>,
    /// The tip of each watched ref.
    tips: Vec<Arc<Revision>>,
}

impl OtherRefs {
    pub fn new(first_branch: Arc<Revision>, tips: Vec<Arc<Revision>>) -> Self {
        Self { first_branch: Some(first_branch), tips }
    }

    /// Where refs disagree about an environment, the one that asks for the most votes counts.
    pub(super) fn approvals(&self, environment: &str) -> Option<&Approvals> {
        let definitions = self.tips.iter().filter_map(|tip| tip.gate_rules.environment_called(environment));
        let approvals = definitions.filter_map(|environment| environment.approvals.as_ref());
        approvals.max_by_key(|approvals| approvals.approvers.minimum)
    }

    /// Tells whether the first branch may have renamed the spec's environment to `new_name`.
    pub fn environment_may_be(&self, spec: &DeploymentSpec, new_name: &str) -> bool {
        let Some(first_branch) = &self.first_branch else { return false };
        let Some(old) = &spec.environment else { return false };
        let Some(new) = first_branch.gate_rules.environment_called(new_name) else { return false };
        if have_different_types(old, &new.facts) && !is_stated(&old.identity, &new.facts.identity) {
            return false;
        }
        let defines = |tip: &Revision, id: &str| {
            tip.gate_rules.environment_called(id).is_some_and(|found| found.facts.identity.id == id)
        };
        self.may_be_rename(&old.identity, &new.facts.identity, defines)
    }

    /// Tells whether the first branch may have renamed the spec's service to `new_name`.
    pub fn service_may_be(&self, spec: &DeploymentSpec, new_name: &str) -> bool {
        let Some(first_branch) = &self.first_branch else { return false };
        let Some(old) = &spec.service else { return false };
        let Some(new) = find_service(first_branch, new_name) else { return false };
        if primary_image(old) != primary_image(&new) && !is_stated(&old.identity, &new.identity) {
            return false;
        }
        let defines = |tip: &Revision, id: &str| find_service(tip, id).is_some_and(|found| found.identity.id == id);
        self.may_be_rename(&old.identity, &new.identity, defines)
    }

    /// Tells whether the first branch lacks the spec's infrastructure, which may therefore have any name now.
    pub fn has_unknown_infrastructure(&self, spec: &DeploymentSpec) -> bool {
        let Some(first_branch) = &self.first_branch else { return false };
        let Some(target) = spec.target() else { return false };
        let Some(environment) = first_branch.gate_rules.environment_called(&target.environment) else {
            return target.environment != DEFAULT;
        };
        first_branch.catalog.infrastructures(environment).iter().all(|(id, _)| *id != target.infrastructure)
    }

    /// Tells whether a push to any ref runs a pipeline.
    pub fn runs_on_push(&self, pipeline: &str) -> bool {
        self.tips.iter().any(|tip| matches!(tip.plans.get(pipeline), Some(Ok(plan)) if plan.on_push))
    }

    /// Tells whether any of these inputs chooses the targets, stages or timeouts of a pipeline of the first branch.
    pub fn is_shaped_by(&self, pipeline: &str, inputs: &InputValues) -> bool {
        let Some(first_branch) = &self.first_branch else { return false };
        matches!(first_branch.plans.get(pipeline), Some(Ok(plan)) if plan.pipeline.is_shaped_by(inputs))
    }

    /// Lists what each pipeline would do to a target, at each ref's tip.
    pub fn specs_for<'a>(&'a self, target: &'a TargetId) -> impl Iterator<Item = &'a DeploymentSpec> {
        let jobs = self.tips.iter().flat_map(|tip| tip.healthy_plans()).filter_map(|plan| plan.job_for(target));
        jobs.filter_map(|job| Some(&*job.content.as_ref().ok()?.spec))
    }

    /// A rename is possible if the first branch has only the new id, and some ref has only the old one.
    fn may_be_rename(&self, old: &Identity, new: &Identity, defines: impl Fn(&Revision, &str) -> bool) -> bool {
        if self.first_branch.as_ref().is_some_and(|tip| defines(tip, &old.id)) {
            return false;
        }
        if is_stated(old, new) {
            return true;
        }
        let has_only_the_old = |tip: &Arc<Revision>| {
            let has_the_new = defines(tip, &new.id) || new.renamed_from.as_ref().is_some_and(|id| defines(tip, id));
            defines(tip, &old.id) && !has_the_new
        };
        self.tips.iter().any(has_only_the_old)
    }
}

fn have_different_types(old: &EnvironmentFacts, new: &EnvironmentFacts) -> bool {
    !old.untyped && !new.untyped && old.production != new.production
}

fn is_stated(old: &Identity, new: &Identity) -> bool {
    new.renamed_from.as_ref() == Some(&old.id)
}

fn find_service(tip: &Revision, name: &str) -> Option<Arc<Service>> {
    if tip.catalog.find(Kind::Service, name).is_none() {
        return tip.gate_rules.inline_service_called(name).cloned();
    }
    let (_, service) = tip.catalog.service(&Name { text: name.to_owned(), at: Default::default() });
    service.ok()
}

/// Returns the image as it is written, without its tag.
fn primary_image(service: &Service) -> Option<&str> {
    Some(service.artifacts.get("primary")?.image.as_ref()?.source())
}
