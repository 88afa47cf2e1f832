//! Leaves out of each answer whatever is beyond the environments that the asker is limited to.

use super::{
    HistoryQuery, Rejection, RejectionCode, ReleaseView, RunDetail, RunView, RunsQuery, Status, Targets, Why, World,
};
use crate::access::Principal;
use crate::catalog::TargetId;
use crate::engine::{JobId, RunId};
use crate::plan::Plan;

pub struct Visible<'a> {
    pub world: &'a World,
    pub who: &'a Principal,
}

impl World {
    pub fn seen_by<'a>(&'a self, who: &'a Principal) -> Visible<'a> {
        Visible { world: self, who }
    }

    pub fn check_visible(&self, job: JobId, who: &Principal) -> Result<(), Rejection> {
        let (run, visible) = (self.run(job.run)?, self.seen_by(who));
        let own = run.jobs.get(job.index).and_then(|job| job.work.target.as_ref());
        let mut targets = run.jobs.iter().flat_map(|job| &job.work.target);
        if own.map_or_else(|| targets.any(|target| visible.sees(target)), |own| visible.sees(own)) {
            Ok(())
        } else {
            visible.all()
        }
    }
}

impl Visible<'_> {
    pub fn sees(&self, target: &TargetId) -> bool {
        self.who.reaches(Some(&target.environment))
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
            ids.into_iter().map(|id| (id.clone(), self.world.state.ledger.governance.is_for_production(id))),
        );
        all.sort_by_key(|(_, is_production)| *is_production);
        all
    }

    /// Lists the first branch's pipelines that can run, and that have a target within reach.
    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        let is_seen = |plan: &&Plan| {
            self.who.reaches(None) || plan.jobs.iter().flat_map(|job| &job.target).any(|target| self.sees(target))
        };
        self.world.first_tip().into_iter().flat_map(|(_, tip)| tip.healthy_plans()).filter(is_seen)
    }

    pub fn status(&self) -> Result<Status, Rejection> {
        let mut status = self.world.status()?;
        status.targets.retain(|view| self.sees(&view.target));
        status.mixed_versions.retain(|mixed| self.who.reaches(Some(&mixed.environment)));
        status.schedules.retain(|schedule| self.plans().any(|plan| plan.id() == schedule.pipeline));
        status
            .freezes
            .retain(|freeze| freeze.listed.is_empty() || freeze.listed.iter().any(|id| self.who.reaches(Some(id))));
        Ok(status)
    }

    pub fn why(&self, targets: &Targets) -> Result<Vec<Why>, Rejection> {
        Ok(self.world.why(targets)?.into_iter().filter(|why| self.sees(&why.target.target)).collect())
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<Vec<ReleaseView>, Rejection> {
        Ok(self.world.history(query)?.into_iter().filter(|release| self.sees(&release.target)).collect())
    }

    pub fn runs(&self, query: &RunsQuery) -> Result<Vec<RunView>, Rejection> {
        let mut runs = self.world.runs(query)?;
        runs.iter_mut().for_each(|run| run.targets.retain(|target| self.sees(target)));
        runs.retain(|run| self.who.reaches(None) || !run.targets.is_empty());
        Ok(runs)
    }

    pub fn run(&self, id: RunId) -> Result<RunDetail, Rejection> {
        let mut detail = self.world.run_detail(id, self.who)?;
        if !detail.run.targets.iter().all(|target| self.sees(target)) {
            detail.graph.clear();
        }
        detail.run.targets.retain(|target| self.sees(target));
        detail.jobs.retain(|job| job.target.as_ref().is_none_or(|target| self.sees(target)));
        detail.approvals.iter_mut().for_each(|approval| approval.changes.retain(|changes| self.sees(&changes.target)));
        if detail.run.targets.is_empty() { self.all().map(|()| detail) } else { Ok(detail) }
    }
}

/// Checks that a token reaches every environment given.
pub fn within_reach<'a>(
    who: &Principal,
    environments: impl IntoIterator<Item = Option<&'a str>>,
) -> Result<(), Rejection> {
    match environments.into_iter().find(|environment| !who.reaches(*environment)) {
        None => Ok(()),
        Some(beyond) => Err(RejectionCode::Forbidden.because(
            format!(
                "the token `{}` is limited to {}, and this concerns {}",
                who.name,
                who.environments.join(", "),
                beyond.unwrap_or("more than an environment")
            ),
            "narrow the request with `--env`, or use another token",
        )),
    }
}

/// Stands for these environments in `within_reach`. Naming none means more than any one.
pub fn or_everywhere<'a>(environments: impl IntoIterator<Item = &'a str>) -> Vec<Option<&'a str>> {
    let named: Vec<_> = environments.into_iter().map(Some).collect();
    if named.is_empty() { vec![None] } else { named }
}
