//! Finds the pipelines, deployments and freezes that concern the environments which a token reaches.

use std::collections::BTreeSet;

use super::reach::Reach;
use crate::daemon::queries::revisions::Revisions;
use crate::engine::State;
use crate::model::entities::Freeze;
use crate::model::plan::DeploymentSpec;

/// What is planned and deployed, together with the reach of the token that looks at it.
#[derive(Clone, Copy)]
pub(super) struct VisibleWork<'a> {
    pub reach: Reach<'a>,
    pub revisions: Revisions<'a>,
    pub state: &'a State,
}

impl<'a> VisibleWork<'a> {
    /// Lists the first branch's pipelines that have work within reach. A broken pipeline counts if it has had some.
    pub fn pipelines(self) -> BTreeSet<&'a str> {
        let Some(tip) = self.revisions.first_tip() else { return BTreeSet::new() };
        if !self.reach.is_limited() {
            return tip.plans.keys().map(String::as_str).collect();
        }
        let mut pipelines = BTreeSet::new();
        for plan in tip.healthy_plans() {
            if plan.jobs.iter().any(|job| self.reach.sees_planned_job(job)) {
                pipelines.insert(plan.id());
            }
        }
        for mark in self.state.ledger.marks.keys() {
            let is_seen = mark.target.as_ref().is_some_and(|target| self.reach.sees(target));
            if is_seen && tip.plans.contains_key(&mark.pipeline) {
                pipelines.insert(&mark.pipeline);
            }
        }
        pipelines
    }

    /// Lists what is planned, and what is live, within reach.
    pub fn specs(self) -> impl Iterator<Item = &'a DeploymentSpec> {
        let planned = self.revisions.planned_jobs().flat_map(|job| &job.content).map(|content| &*content.spec);
        let live = self.state.ledger.targets.values().flat_map(|state| &state.good).map(|release| &*release.spec);
        planned.chain(live).filter(move |spec| self.reach.sees_spec(spec))
    }

    /// Tells whether a freeze window covers anything within reach.
    pub fn is_covered_by(self, freeze: &Freeze) -> bool {
        let ledger = &self.state.ledger;
        self.specs().any(|spec| ledger.gate_rules.covers(freeze, spec, &ledger.other_refs))
    }
}
