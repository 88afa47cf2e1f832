//! Cuts a run down to the parts that a limited token sees.

use super::Redactor;
use super::reach::Reach;
use crate::daemon::queries::{ApprovalView, JobView, RunDetail, approval_id};
use crate::engine::Run;
use crate::model::plan::{DeploymentSpec, InputValues};

pub(super) fn restrict_run_detail(detail: &mut RunDetail, run: &Run, reach: Reach, redactor: &Redactor) {
    detail.run.targets.retain(|target| reach.sees(target));
    redact_inputs(&mut detail.run.inputs, &reach.specs_seen(run), redactor);
    redactor.names(&mut detail.run.subject);
    redactor.optional(&mut detail.freeze_override);

    let jobs_seen = reach.jobs_seen(run);
    if jobs_seen.contains(&false) {
        detail.graph.clear();
    }
    let all_jobs = std::mem::take(&mut detail.jobs);
    for (mut job, is_seen) in all_jobs.into_iter().zip(&jobs_seen) {
        if *is_seen {
            redact_job(&mut job, redactor);
            detail.jobs.push(job);
        }
    }

    detail.approvals.retain(|approval| sees_approval(run, &jobs_seen, approval));
    for approval in &mut detail.approvals {
        restrict_approval(approval, reach, redactor);
    }
}

/// Returns false for the approval of a hidden stage that has no target. The approvals of other environments' targets
/// have been left out already.
fn sees_approval(run: &Run, jobs_seen: &[bool], view: &ApprovalView) -> bool {
    let Some((key, approval)) = run.progress.approvals.iter().find(|(key, _)| approval_id(key) == view.id) else {
        return false;
    };
    if view.pending {
        return run.jobs.iter().zip(jobs_seen).any(|(job, is_seen)| *is_seen && job.awaits_approval(key));
    }
    // No job waits for the approval any more, so one without an environment may have been any job's.
    let sees_whole_run = !jobs_seen.contains(&false);
    !approval.places().is_empty() || sees_whole_run
}

fn restrict_approval(approval: &mut ApprovalView, reach: Reach, redactor: &Redactor) {
    approval.environments.retain(|id| reach.includes(id));
    redactor.names(&mut approval.name);
    redactor.optional(&mut approval.message);
    redactor.optional(&mut approval.objection);
    for vote in &mut approval.votes {
        redactor.optional(&mut vote.comment);
    }
    approval.changes.retain(|changes| reach.sees(&changes.target));
    for target in &mut approval.changes {
        redactor.changes(&mut target.changes);
    }
}

fn redact_job(job: &mut JobView, redactor: &Redactor) {
    redactor.optional(&mut job.note);
    redactor.optional(&mut job.reason_for_rollback);
    redactor.optional(&mut job.waiting_for);
    if let Some(source) = &mut job.promoted_from {
        redactor.name(source);
    }
    for warning in &mut job.warnings {
        redactor.names(warning);
    }
    for step in job.stages.iter_mut().flat_map(|stage| &mut stage.steps) {
        for message in step.message.iter_mut().chain(&mut step.why_inconclusive) {
            redactor.sentence(message);
        }
    }
}

/// Keeps the inputs that the visible `specs` have. The others were given for another environment's stages.
pub(super) fn redact_inputs(inputs: &mut InputValues, specs: &[&DeploymentSpec], redactor: &Redactor) {
    inputs.retain(|name, _| specs.iter().any(|spec| has_input(spec, name)));
    for value in inputs.values_mut() {
        redactor.value(value);
    }
}

fn has_input(spec: &DeploymentSpec, name: &String) -> bool {
    spec.read_inputs.contains(name) || spec.declared_inputs().any(|(declared, _)| declared == name)
}
