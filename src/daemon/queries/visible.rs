//! Leaves out of each answer whatever is beyond the environments that the asker is limited to.
//!
//! Targets, jobs, freezes and problems are kept or dropped whole. The sentences of what is kept go through a
//! [`Redactor`], because they may speak of other environments.

mod files;
mod names;
mod redactor;
mod runs;
mod status;

use std::collections::BTreeSet;

pub use self::redactor::Redactor;
use super::{Rejection, RejectionCode, World};
use crate::engine::JobId;
use crate::model::catalog::{TargetFilter, TargetId};
use crate::model::plan::{DeploymentSpec, Plan, PlanJob};
use crate::system::access::Principal;

pub struct Visible<'a> {
    pub world: &'a World,
    pub who: &'a Principal,
}

impl World {
    pub fn seen_by<'a>(&'a self, who: &'a Principal) -> Visible<'a> {
        Visible { world: self, who }
    }

    pub fn check_visible(&self, job: JobId, who: &Principal) -> Result<(), Rejection> {
        let visible = self.seen_by(who);
        if visible.jobs_seen(&self.run(job.run)?).get(job.index) == Some(&true) { Ok(()) } else { visible.all() }
    }
}

fn environment(spec: &DeploymentSpec) -> Option<&str> {
    Some(&spec.environment.as_ref()?.identity.id)
}

impl Visible<'_> {
    pub fn is_limited(&self) -> bool {
        !self.who.reaches(None)
    }

    fn reaches(&self, environment: &str) -> bool {
        self.who.reaches(Some(environment))
    }

    pub fn sees(&self, target: &TargetId) -> bool {
        self.reaches(&target.environment)
    }

    fn sees_spec(&self, spec: &DeploymentSpec) -> bool {
        self.who.reaches(environment(spec))
    }

    fn sees_planned(&self, job: &PlanJob) -> bool {
        match (&job.target, &job.content) {
            (Some(target), _) => self.sees(target),
            (None, Ok(content)) => self.sees_spec(&content.spec),
            (None, Err(_)) => !self.is_limited(),
        }
    }

    /// Refuses any other environment in the same words, so that the answer does not tell whether it exists.
    pub fn check_environments(&self, filter: &TargetFilter) -> Result<(), Rejection> {
        let mut filter = filter.clone();
        if let Some((_, tip)) = self.world.first_tip() {
            filter.resolve_names(&tip.catalog);
        }
        if filter.environments.iter().all(|id| self.reaches(id)) { Ok(()) } else { self.all() }
    }

    /// Fails for someone who is limited to environments.
    pub fn all(&self) -> Result<(), Rejection> {
        let Principal { name, environments, .. } = self.who;
        let beyond = || {
            RejectionCode::Forbidden
                .because(format!("the token `{name}` is limited to {}", environments.join(", ")), "use another token")
        };
        if self.who.reaches(None) { Ok(()) } else { Err(beyond()) }
    }

    /// Lists the environments in the order that releases pass through them, each with whether it is production.
    pub fn environments(&self) -> Vec<(String, bool)> {
        let mut plans = Vec::from_iter(self.world.first_tip().into_iter().flat_map(|(_, tip)| tip.healthy_plans()));
        plans.sort_by_key(|plan| !plan.on_push);
        let targets =
            plans.iter().flat_map(|plan| &plan.jobs).flat_map(|job| &job.target).chain(self.world.known_targets());
        let ids = indexmap::IndexSet::<_>::from_iter(
            targets.filter(|target| self.sees(target)).map(|target| &target.environment),
        );
        let mut all = Vec::from_iter(
            ids.into_iter().map(|id| (id.clone(), self.world.state.ledger.gate_rules.is_for_production(id))),
        );
        all.sort_by_key(|(_, is_production)| *is_production);
        all
    }

    /// Lists the first branch's pipelines that have work within reach. A broken one counts if it has had some.
    pub fn pipelines(&self) -> BTreeSet<&str> {
        let Some((_, tip)) = self.world.first_tip() else { return BTreeSet::new() };
        if !self.is_limited() {
            return tip.plans.keys().map(String::as_str).collect();
        }
        let has_visible_job = |plan: &&Plan| plan.jobs.iter().any(|job| self.sees_planned(job));
        let mut pipelines = BTreeSet::from_iter(tip.healthy_plans().filter(has_visible_job).map(Plan::id));
        for mark in self.world.state.ledger.marks.keys() {
            let is_seen = mark.target.as_ref().is_some_and(|target| self.sees(target));
            if is_seen && tip.plans.contains_key(&mark.pipeline) {
                pipelines.insert(&mark.pipeline);
            }
        }
        pipelines
    }
}

/// Checks that a token reaches every environment given.
pub fn within_reach<'a>(
    who: &Principal,
    environments: impl IntoIterator<Item = Option<&'a str>>,
) -> Result<(), Rejection> {
    if environments.into_iter().all(|environment| who.reaches(environment)) {
        return Ok(());
    }
    Err(RejectionCode::Forbidden.because(
        format!("the token `{}` is limited to {}, and this concerns more", who.name, who.environments.join(", ")),
        "name the environment that you mean, or use another token",
    ))
}

/// Stands for these environments in `within_reach`. Naming none means more than any one.
pub fn or_everywhere<'a>(environments: impl IntoIterator<Item = &'a str>) -> Vec<Option<&'a str>> {
    let named: Vec<_> = environments.into_iter().map(Some).collect();
    if named.is_empty() { vec![None] } else { named }
}
