//! Takes a job through its environment's gates, in order: policies, the approval, then freezes.

use crate::engine::gates::{approval_requests, approvals, policies};
use crate::engine::jobs::context::{JobContext, JobView};
use crate::engine::jobs::failure::Failure;
use crate::engine::{Approval, Ledger, Role, Wait};
use crate::model::entities::Step;

/// Tells whether a step of the stage at `position` has to pass [`request`] before it starts.
///
/// The steps of a rollback do not, nor does a dry run.
pub fn applies_to(view: JobView, position: usize, step: &Step) -> Result<bool, Failure> {
    Ok(matches!(view.job.stages[position].role, Role::Deploy | Role::Finally)
        && step.is_gated(view.job.stage_definition(position).release)
        && !is_dry_run(view, position, step)?)
}

/// Tells whether a step is set to be a dry run, by a constant or by an expression. Such a step makes no release.
fn is_dry_run(view: JobView, position: usize, step: &Step) -> Result<bool, Failure> {
    let Some(flag) = step.kind().and_then(|kind| kind.dry_run()) else { return Ok(false) };
    Ok(view.render(position, step, flag)?.eq_ignore_ascii_case("true"))
}

/// Returns whether the job may make its first change now. If it must wait, the job says what for.
///
/// It fails if a policy denies the deployment, or the approval is refused or times out. Once the job has made a change,
/// the answer is always yes, so a freeze that begins later does not leave a deployment half done.
pub fn request(context: &mut JobContext) -> Result<bool, Failure> {
    let spec = context.job.work.spec.clone();
    let Some(environment) = spec.changed_environment() else { return Ok(true) };
    // A job that an outage has kept from changing anything is checked again, as a freeze may have begun meanwhile.
    if context.job.has_passed_gates() && !context.job.is_kept_out_by_outage() {
        return Ok(true);
    }
    if let Some(problem) = context.ledger.broken_rule_on(&spec) {
        context.job.wait_for(Wait::Broken(problem.to_string()));
        return Ok(false);
    }
    policies::check_deployment(context)?;
    if let Some(approvers) = context.ledger.approvers(&spec) {
        let request = Approval {
            environments: vec![environment.to_owned()],
            ..approval_requests::new_request(context.view(), format!("deployments to {environment}"), approvers)
        };
        if approval_requests::ask(context, approvals::environment_key(environment), request)?.is_none() {
            return Ok(false);
        }
    }
    if let Some(freeze) = freeze_in_the_way(context.view(), context.ledger) {
        context.job.wait_for(freeze);
        return Ok(false);
    }
    Ok(true)
}

/// Tells whether the job could make its first change at once, without asking anyone.
///
/// Unlike [`request`], it opens no approval and does not make the job wait.
pub fn is_immediate(context: &mut JobContext) -> bool {
    let view = context.view();
    let spec = &view.job.work.spec;
    let Some(environment) = spec.changed_environment() else { return true };
    if context.ledger.broken_rule_on(spec).is_some() {
        return false;
    }
    if let Some(approvers) = context.ledger.approvers(spec) {
        let key = approvals::environment_key(environment);
        if view.run.approved_by(&key, view.origin).len() < view.run.votes_needed(&key, &approvers) {
            return false;
        }
    }
    freeze_in_the_way(view, context.ledger).is_none() && policies::check_deployment(context).is_ok()
}

fn freeze_in_the_way(view: JobView, ledger: &Ledger) -> Option<Wait> {
    if view.run.freeze_override.is_some() {
        return None;
    }
    ledger.freeze_on(&view.job.work.spec, view.now)
}
