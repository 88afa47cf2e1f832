//! The parts of runs that a limited token sees.

use super::{Redactor, Visible, environment};
use crate::daemon::queries::{ApprovalView, JobView, Rejection, RunDetail, RunView, RunsQuery, approval_id};
use crate::engine::{Job, NodeKind, Run, RunId};
use crate::model::plan::{DeploymentSpec, Values};

const RUNS_PER_PAGE: usize = 100;
/// Hidden runs do not count towards a limit, but the writer waits while they are read.
const MOST_PAGES: usize = 10;

impl Visible<'_> {
    /// Tells for each of a run's jobs whether it is seen.
    ///
    /// A stage that has an environment belongs to it, with or without a service. One that has none is seen by whoever
    /// reaches something that waits for it. If nothing does, it may have read any stage's outputs, so it is seen only
    /// by whoever reaches the whole run.
    pub fn jobs_seen(&self, run: &Run) -> Vec<bool> {
        if !self.is_limited() {
            return vec![true; run.jobs.len()];
        }
        let mut seen = Vec::from_iter(run.jobs.iter().map(|job| self.who.reaches(environment_of_job(job))));
        let has_environment = |job: usize| environment_of_job(&run.jobs[job]).is_some();
        let reaches_whole_run = seen.contains(&true) && (0..seen.len()).all(|job| seen[job] || !has_environment(job));

        let mut leads_within_reach = vec![false; run.nodes.len()];
        for (index, node) in run.nodes.iter().enumerate().rev() {
            if let NodeKind::Stage { job, .. } = node.kind {
                if has_environment(job) {
                    leads_within_reach[index] |= seen[job];
                } else {
                    seen[job] |= reaches_whole_run || leads_within_reach[index];
                }
            }
            for earlier in &node.after {
                leads_within_reach[*earlier] |= leads_within_reach[index];
            }
        }
        seen
    }

    pub fn runs(&self, query: &RunsQuery) -> Result<Vec<RunView>, Rejection> {
        if !self.is_limited() {
            return self.world.runs(query);
        }
        let limit = query.limit.unwrap_or(RUNS_PER_PAGE);
        let mut page = RunsQuery { limit: Some(limit.max(RUNS_PER_PAGE)), ..query.clone() };
        let mut runs = Vec::new();
        for _ in 0..MOST_PAGES {
            let all = self.world.runs(&page)?;
            let Some(oldest) = all.last() else { break };
            page.before = Some(oldest.id);
            runs.extend(self.seen_among(all)?);
            if runs.len() >= limit {
                break;
            }
        }
        runs.truncate(limit);
        Ok(runs)
    }

    fn seen_among(&self, all: Vec<RunView>) -> Result<Vec<RunView>, Rejection> {
        let redactor = self.redactor(None);
        let mut runs = Vec::new();
        for mut view in all {
            view.targets.retain(|target| self.sees(target));
            // Loading a whole run is slow, and its summary usually says enough.
            if view.targets.is_empty() || !view.inputs.is_empty() {
                let run = self.world.run(view.id)?;
                let specs = self.specs_seen(&run);
                if specs.is_empty() {
                    continue;
                }
                redact_inputs(&mut view.inputs, &specs, &redactor);
            }
            redactor.names(&mut view.subject);
            runs.push(view);
        }
        Ok(runs)
    }

    pub fn run(&self, id: RunId) -> Result<RunDetail, Rejection> {
        let mut detail = self.world.run_detail(id, self.who)?;
        if !self.is_limited() {
            return Ok(detail);
        }
        let run = self.world.run(id)?;
        let seen = self.jobs_seen(&run);
        if !seen.contains(&true) {
            self.all()?;
        }
        let redactor = self.redactor(Some(&run));
        detail.run.targets.retain(|target| self.sees(target));
        redact_inputs(&mut detail.run.inputs, &self.specs_seen(&run), &redactor);
        redactor.names(&mut detail.run.subject);
        redactor.optional(&mut detail.freeze_override);
        if seen.contains(&false) {
            detail.graph.clear();
        }
        for (mut job, is_seen) in std::mem::take(&mut detail.jobs).into_iter().zip(&seen) {
            if *is_seen {
                redact_job(&mut job, &redactor);
                detail.jobs.push(job);
            }
        }
        detail.approvals.retain(|approval| sees_approval(&run, &seen, approval));
        for approval in &mut detail.approvals {
            self.redact_approval(approval, &redactor);
        }
        Ok(detail)
    }

    fn specs_seen<'a>(&self, run: &'a Run) -> Vec<&'a DeploymentSpec> {
        let jobs = run.jobs.iter().zip(self.jobs_seen(run));
        jobs.filter(|(_, is_seen)| *is_seen).map(|(job, _)| &*job.work.spec).collect()
    }

    fn redact_approval(&self, approval: &mut ApprovalView, redactor: &Redactor) {
        approval.environments.retain(|id| self.reaches(id));
        redactor.names(&mut approval.name);
        redactor.optional(&mut approval.message);
        redactor.optional(&mut approval.objection);
        for vote in &mut approval.votes {
            redactor.optional(&mut vote.comment);
        }
        approval.changes.retain(|changes| self.sees(&changes.target));
        for target in &mut approval.changes {
            redactor.changes(&mut target.changes);
        }
    }
}

/// A rollback after a rename has a spec with the old name, so the target comes first.
fn environment_of_job(job: &Job) -> Option<&str> {
    match &job.work.target {
        Some(target) => Some(&target.environment),
        None => environment(&job.work.spec),
    }
}

/// The approvals of other environments' targets have been left out already. This finds those of hidden stages that
/// have no target.
fn sees_approval(run: &Run, seen: &[bool], view: &ApprovalView) -> bool {
    let Some((key, approval)) = run.progress.approvals.iter().find(|(key, _)| approval_id(key) == view.id) else {
        return false;
    };
    if view.pending {
        return run.jobs.iter().zip(seen).any(|(job, is_seen)| *is_seen && job.awaits_approval(key));
    }
    !approval.places().is_empty() || !seen.contains(&false)
}

fn redact_job(job: &mut JobView, redactor: &Redactor) {
    redactor.optional(&mut job.note);
    redactor.optional(&mut job.waiting_for);
    if let Some(source) = &mut job.promoted_from {
        redactor.name(source);
    }
    for warning in &mut job.warnings {
        redactor.names(warning);
    }
    for step in job.stages.iter_mut().flat_map(|stage| &mut stage.steps) {
        if let Some(message) = &mut step.message {
            redactor.names(message);
        }
    }
}

/// Keeps the inputs that the visible work has. The others were given for another environment's stages.
pub(super) fn redact_inputs(inputs: &mut Values, specs: &[&DeploymentSpec], redactor: &Redactor) {
    inputs.retain(|name, _| {
        specs
            .iter()
            .any(|spec| spec.read_inputs.contains(name) || spec.declared_inputs().any(|(declared, _)| declared == name))
    });
    for value in inputs.values_mut() {
        redactor.value(value);
    }
}
