//! The checks that several actions share: what a token reaches, and the exceptions that only an admin may make.

use crate::daemon::queries::{DaemonState, TargetSelector, or_everywhere, within_reach};
use crate::engine::Job;
use crate::model::catalog::{TargetFilter, TargetId};
use crate::system::access::{Principal, Role};
use crate::system::rejection::{Rejection, RejectionCode};

/// Checks that a token reaches the environments of all these jobs.
///
/// A job without an environment, such as a gate, needs nothing more. If no job has one, only an unlimited token passes.
pub fn check_reaches_jobs(who: &Principal, jobs: &[Job]) -> Result<(), Rejection> {
    let environments = jobs.iter().filter_map(|job| Some(job.work.spec.environment.as_ref()?.identity.id.as_str()));
    within_reach(who, or_everywhere(environments))
}

/// Checks an exception that only an admin may make, and only with a reason. Without a `reason`, none was asked for.
pub(super) fn check_exception(who: &Principal, flag: &str, reason: Option<&str>) -> Result<(), Rejection> {
    let Some(reason) = reason else { return Ok(()) };
    if !who.has(Role::Admin) {
        return Err(RejectionCode::Forbidden.because(format!("only an admin may use `{flag}`"), "ask one, or wait"));
    }
    if reason.trim().is_empty() {
        let message = format!("`{flag}` needs a reason");
        return Err(RejectionCode::Invalid.because(message, "say why; it goes in the audit trail"));
    }
    Ok(())
}

/// Finds the targets of an action, all of which the token must reach.
pub(super) fn reachable_targets(
    daemon: &DaemonState,
    wanted: &TargetSelector,
    who: &Principal,
) -> Result<Vec<TargetId>, Rejection> {
    let targets = daemon.find_targets(wanted, &[])?;
    within_reach(who, targets.iter().map(|target| Some(target.environment.as_str())))?;
    Ok(targets)
}

/// Turns the names in a scope into ids, and refuses any that belay does not deploy.
pub(super) fn known_scope(daemon: &DaemonState, mut scope: TargetFilter) -> Result<TargetFilter, Rejection> {
    if let Some((_, tip)) = daemon.first_tip() {
        scope.resolve_names(&tip.catalog);
    }
    let known: Vec<&TargetId> = daemon.known_targets().into_iter().collect();
    if let Err((missing, hint)) = scope.check(&known) {
        return Err(RejectionCode::NotFound.because(format!("belay deploys {missing}"), hint));
    }
    Ok(scope)
}
