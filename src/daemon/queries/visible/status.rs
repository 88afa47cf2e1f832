//! Cuts the answers to `status` and `why` down to the parts that a limited token sees.

use super::Redactor;
use super::work::VisibleWork;
use crate::base::diagnostic::Diagnostic;
use crate::daemon::queries::broken_rules::BrokenRule;
use crate::daemon::queries::{BrokenKind, FreezeView, Status, TargetView, Why};

pub(super) struct StatusFilter<'a> {
    pub work: VisibleWork<'a>,
    pub redactor: Redactor,
    /// The diagnostics that are the daemon's own, and not about a file.
    pub daemon_problems: &'a [Diagnostic],
}

impl StatusFilter<'_> {
    pub fn restrict(&self, status: &mut Status) {
        self.restrict_deployments(status);
        self.restrict_rules(status);
        self.restrict_diagnostics(status);
    }

    fn restrict_deployments(&self, status: &mut Status) {
        let reach = self.work.reach;
        status.targets.retain(|view| reach.sees(&view.target));
        for view in &mut status.targets {
            redact_target(view, &self.redactor);
        }
        status.versions_only_in_state.retain(|target| reach.sees(target));
        status.mixed_versions.retain(|mixed| reach.includes(&mixed.environment));
        let runs = &self.work.state.runs;
        status.active_runs.retain(|id| runs.get(id).is_some_and(|run| reach.jobs_seen(run).contains(&true)));
        status.rewrites.retain(|rewrite| !self.redactor.hides(&rewrite.name.to_string()));
    }

    fn restrict_rules(&self, status: &mut Status) {
        let pipelines = self.work.pipelines();
        status.schedules.retain(|schedule| pipelines.contains(schedule.pipeline.as_str()));

        status.freezes.retain(|freeze| match &freeze.name {
            Some(name) => self.sees_freeze_window(name),
            None => self.sees_manual_freeze(freeze),
        });
        for freeze in &mut status.freezes {
            redact_freeze(freeze, &self.redactor);
        }

        status.broken_rules.retain(|rule| match rule.kind {
            BrokenKind::File => true,
            BrokenKind::Schedule => rule.name.as_deref().is_some_and(|id| pipelines.contains(id)),
            BrokenKind::Freeze => self.is_held_up_by(rule),
        });
        for rule in &mut status.broken_rules {
            rule.name.take_if(|name| self.redactor.hides(name));
            self.redactor.sentence(&mut rule.problem);
        }
    }

    fn restrict_diagnostics(&self, status: &mut Status) {
        let repository = status.repository.as_deref();
        status.diagnostics.retain(|diagnostic| {
            let file = &*diagnostic.at.file;
            if self.daemon_problems.contains(diagnostic) {
                // The daemon's other problems are with registries, notifications and other repositories.
                Some(file) == repository
            } else {
                !self.redactor.hides_file(file)
            }
        });
        for diagnostic in &mut status.diagnostics {
            self.redactor.names(&mut diagnostic.message);
            diagnostic.hint = diagnostic.hint.as_ref().and_then(|hint| self.redactor.hint(hint));
        }
    }

    fn sees_freeze_window(&self, name: &str) -> bool {
        let mut windows = self.work.state.ledger.gate_rules.freezes.iter().filter_map(|(freeze, _)| freeze.as_ref());
        windows.any(|freeze| freeze.identity.name == name && self.work.is_covered_by(freeze))
    }

    /// Tells whether a freeze from `belay freeze` covers everything, or something within reach.
    fn sees_manual_freeze(&self, view: &FreezeView) -> bool {
        if !view.listed.is_empty() && !view.listed.iter().any(|id| self.work.reach.includes(id)) {
            return false;
        }
        let Some(freeze) = &view.manual else { return false };
        freeze.scope.is_empty() || self.work.specs().any(|spec| freeze.covers(spec, &self.work.state.ledger.other_refs))
    }

    /// Tells whether a broken freeze makes a deployment within reach wait.
    fn is_held_up_by(&self, rule: &BrokenRule) -> bool {
        let mut problems = self.work.specs().filter_map(|spec| self.work.state.ledger.broken_rule_on(spec));
        problems.any(|problem| problem.to_string() == rule.problem)
    }
}

/// Redacts all but the last run, which needs a redactor that knows that run.
pub(super) fn redact_why(why: &mut Why, redactor: &Redactor) {
    redact_target(&mut why.target, redactor);
    redactor.optional(&mut why.unverified);
    for reason in &mut why.pipelines {
        // A broken target's hint is that of its error, so the two are hidden together.
        let has_hidden_error = redactor.sentence(&mut reason.explanation);
        if has_hidden_error {
            reason.hint = None;
        }
        reason.hint = reason.hint.as_ref().and_then(|hint| redactor.hint(hint));
        redactor.changes(&mut reason.changes);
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
    redactor.optional(&mut view.cluster.sync_error);
}

fn redact_freeze(freeze: &mut FreezeView, redactor: &Redactor) {
    redactor.optional(&mut freeze.name);
    redactor.optional(&mut freeze.reason);
    freeze.redact_covers(|name| redactor.name(name));
}
