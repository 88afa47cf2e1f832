//! The parts of `status`, `why` and `history` that a limited token sees.

use super::runs::redact_inputs;
use super::{Redactor, Visible};
use crate::daemon::queries::broken::BrokenRule;
use crate::daemon::queries::{
    BrokenKind, FreezeView, HistoryQuery, Rejection, ReleaseView, Status, TargetView, Targets, Why, describe_halt,
};
use crate::model::entities::Freeze;
use crate::model::plan::DeploymentSpec;

impl Visible<'_> {
    pub fn status(&self) -> Result<Status, Rejection> {
        let mut status = self.world.status()?;
        if !self.is_limited() {
            return Ok(status);
        }
        let redactor = self.redactor(None);
        status.targets.retain(|view| self.sees(&view.target));
        for view in &mut status.targets {
            redact_target(view, &redactor);
        }
        status.mixed_versions.retain(|mixed| self.reaches(&mixed.environment));
        let runs = &self.world.state.runs;
        status.active_runs.retain(|id| runs.get(id).is_some_and(|run| self.jobs_seen(run).contains(&true)));
        status.rewrites.retain(|rewrite| !redactor.hides(&rewrite.name.to_string()));

        let pipelines = self.pipelines();
        status.schedules.retain(|schedule| pipelines.contains(schedule.pipeline.as_str()));
        status.freezes.retain(|freeze| self.sees_freeze(freeze));
        for freeze in &mut status.freezes {
            redact_freeze(freeze, &redactor);
        }
        status.broken_rules.retain(|rule| self.is_affected_by(rule));
        for rule in &mut status.broken_rules {
            rule.name.take_if(|name| redactor.hides(name));
            redactor.sentence(&mut rule.problem);
        }

        // The daemon's other problems are with registries, notifications and other repositories.
        let repository = status.repository.as_deref();
        status.diagnostics.retain(|found| {
            if self.world.problems.contains(found) {
                Some(&*found.at.file) == repository
            } else {
                !redactor.hides_file(&found.at.file)
            }
        });
        for found in &mut status.diagnostics {
            redactor.names(&mut found.message);
            found.hint = found.hint.as_deref().and_then(|hint| redactor.hint(hint));
        }
        Ok(status)
    }

    pub fn why(&self, targets: &Targets) -> Result<Vec<Why>, Rejection> {
        if !self.is_limited() {
            return self.world.why(targets);
        }
        self.check_environments(&targets.filter())?;
        let redactor = self.redactor(None);
        let mut answers = self.world.why(targets).map_err(|rejection| redactor.rejection(rejection))?;
        answers.retain(|why| self.sees(&why.target.target));
        if answers.is_empty() {
            self.all()?;
        }
        for why in &mut answers {
            redact_target(&mut why.target, &redactor);
            for reason in &mut why.pipelines {
                // The hint of a broken target is that of its error.
                if redactor.sentence(&mut reason.explanation) {
                    reason.hint = None;
                }
                reason.hint = reason.hint.as_deref().and_then(|hint| redactor.hint(hint));
                redactor.changes(&mut reason.changes);
            }
            if let Some(last) = &mut why.last_run {
                let redactor = self.redactor(Some(&self.world.run(last.id)?));
                redactor.optional(&mut last.note);
                redactor.changes(last.changes.as_deref_mut().unwrap_or_default());
            }
        }
        Ok(answers)
    }

    pub fn history(&self, query: &HistoryQuery) -> Result<Vec<ReleaseView>, Rejection> {
        if !self.is_limited() {
            return self.world.history(query, |_| true);
        }
        let targets =
            Targets { service: query.service.clone(), environment: query.environment.clone(), infrastructure: None };
        self.check_environments(&targets.filter())?;
        let redactor = self.redactor(None);
        let mut releases =
            self.world.history(query, |target| self.sees(target)).map_err(|rejection| redactor.rejection(rejection))?;
        for view in &mut releases {
            redactor.names(&mut view.subject);
            if !view.inputs.is_empty() {
                let release = self.world.store.release(view.id)?;
                let specs = Vec::from_iter(release.iter().map(|release| &*release.spec));
                redact_inputs(&mut view.inputs, &specs, &redactor);
            }
        }
        Ok(releases)
    }

    /// Lists what is planned, and what is live, within reach.
    fn specs(&self) -> impl Iterator<Item = &DeploymentSpec> {
        let jobs = self.world.tips.values().flat_map(|tip| tip.healthy_plans()).flat_map(|plan| &plan.jobs);
        let planned = jobs.flat_map(|job| &job.content).map(|content| &*content.spec);
        let live = self.world.state.ledger.targets.values().flat_map(|state| &state.good);
        planned.chain(live.map(|release| &*release.spec)).filter(|spec| self.sees_spec(spec))
    }

    pub(super) fn is_covered_by(&self, freeze: &Freeze) -> bool {
        self.specs().any(|spec| self.world.state.ledger.gate_rules.covers(freeze, spec))
    }

    fn sees_freeze(&self, view: &FreezeView) -> bool {
        let ledger = &self.world.state.ledger;
        if !view.listed.is_empty() && view.name.is_none() && !view.listed.iter().any(|id| self.reaches(id)) {
            return false;
        }
        match &view.name {
            Some(name) => {
                let mut freezes = ledger.gate_rules.freezes.iter().filter_map(|(freeze, _)| freeze.as_ref());
                freezes.any(|freeze| freeze.identity.name == *name && self.is_covered_by(freeze))
            }
            None => ledger.halts_in_force(self.world.now).any(|halt| {
                describe_halt(&halt.scope) == view.covers
                    && (halt.scope.is_empty() || self.specs().any(|spec| halt.covers(spec)))
            }),
        }
    }

    fn is_affected_by(&self, rule: &BrokenRule) -> bool {
        match rule.kind {
            BrokenKind::File => true,
            BrokenKind::Schedule => rule.name.as_deref().is_some_and(|id| self.pipelines().contains(id)),
            BrokenKind::Freeze => self.specs().any(|spec| {
                let problem = self.world.state.ledger.gate_rules.problem(spec);
                problem.is_some_and(|problem| problem.to_string() == rule.problem)
            }),
        }
    }
}

fn redact_target(view: &mut TargetView, redactor: &Redactor) {
    redactor.optional(&mut view.detail);
    redactor.optional(&mut view.frozen);
    redactor.optional(&mut view.last_good);
    for barred in &mut view.barred {
        redactor.names(barred);
    }
    redactor.optional(&mut view.cluster.sync_detail);
}

fn redact_freeze(freeze: &mut FreezeView, redactor: &Redactor) {
    redactor.optional(&mut freeze.name);
    redactor.optional(&mut freeze.reason);
    // It reads `api, web in staging, production`.
    let mut lists = Vec::new();
    for list in freeze.covers.split(" in ") {
        let mut names = Vec::from_iter(list.split(", ").map(str::to_owned));
        for name in &mut names {
            redactor.name(name);
        }
        lists.push(names.join(", "));
    }
    freeze.covers = lists.join(" in ");
}
