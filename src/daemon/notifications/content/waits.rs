//! Notifications of runs that wait for a person: for an approval, for inputs, or to intervene.

use super::runs::{MOST_TARGETS, RunReporter, list_jobs};
use super::{Alert, Notification, Place, Tone};
use crate::engine::{Approval, Job, JobId, Run, Wait};
use crate::model::entities::Occasion;

/// Tells that a job has begun to wait. Returns `None` for a wait that needs no person.
pub(super) fn wait_began(reporter: &RunReporter, id: JobId) -> Option<Notification> {
    let job = reporter.run.jobs.get(id.index)?;
    let wait = job.waiting.as_ref()?;
    if !wait.needs_person() {
        return None;
    }
    let mut notification = match wait {
        Wait::Approval { key, .. } => for_approval(reporter, job, key)?,
        _ => for_step(reporter, id, job, wait),
    };
    notification.message.alert = Some(Alert::Wait(id.run));
    Some(notification)
}

/// Ends the alert of a run that no longer waits for anyone.
pub(super) fn wait_ended(reporter: &RunReporter) -> Option<Notification> {
    let still_waits = reporter.run.jobs.iter().flat_map(|job| &job.waiting).any(Wait::needs_person);
    if still_waits {
        return None;
    }
    Some(Notification::recovery(reporter.now, [Alert::Wait(reporter.run.id)]))
}

/// Asks for votes on the approval that has this key in the run.
///
/// Several jobs may wait for one approval. Their notifications share a deduplication key, so a route is asked once.
fn for_approval(reporter: &RunReporter, job: &Job, key: &str) -> Option<Notification> {
    let run = reporter.run;
    let approval = run.progress.approvals.get(key)?;
    let deployments = deployments_decided_by(run, job, approval);

    let mut lines = Vec::new();
    if !deployments.is_empty() {
        lines.push(list_jobs(deployments.iter().copied(), |job| reporter.job_name(job)));
    }
    lines.extend(approval.message.clone());
    if let Some(who) = approval.approvers.describe() {
        lines.push(format!("Only {who} may decide."));
    }
    lines.push(format!("Decide with `belay approve {0}` or `belay reject {0}`.", run.id));

    let title = format!("{} waits for approval of {}", reporter.run_name(), approval.name);
    let mut notification =
        reporter.notification(Occasion::Approval, Tone::Warning, title, &lines.join("\n"), Some(job));
    notification.deduplication_key = Some(format!("run {} {key} {}", run.id, approval.opened));
    notification.message.summary.version = reporter.common_version(deployments);

    // One approval covers all the run's targets in its environments.
    let environments = &approval.environments;
    if !environments.is_empty() {
        let targets = run.jobs.iter().flat_map(|job| &job.work.target);
        let covered: Vec<_> = targets.filter(|target| environments.contains(&target.environment)).collect();
        notification.places.retain(|place| environments.contains(&place.environment));
        notification.places.extend(covered.iter().map(|target| Place::of(target)));
        notification.message.summary.targets = covered.into_iter().take(MOST_TARGETS).cloned().collect();
    }
    Some(notification)
}

/// Lists the deployments that an approval decides on. `asker` is the job that waits for it.
fn deployments_decided_by<'a>(run: &'a Run, asker: &'a Job, approval: &Approval) -> Vec<&'a Job> {
    if approval.environments.is_empty() && asker.work.target.is_some() {
        return vec![asker];
    }
    let is_covered = |job: &Job| {
        let Some(target) = &job.work.target else { return false };
        approval.environments.is_empty() || approval.environments.contains(&target.environment)
    };
    run.jobs.iter().filter(|job| job.outcome().is_none() && is_covered(job)).collect()
}

/// Tells of a wait for inputs, or for someone to intervene in a step. Routes ask for these as `Approval` events.
fn for_step(reporter: &RunReporter, id: JobId, job: &Job, wait: &Wait) -> Notification {
    let waiting_steps = job.records().map(|(_, record)| record).filter(|record| record.awaits.is_some());
    let why = waiting_steps.filter_map(|record| record.message.as_deref()).next();
    let detail = format!("{}: {}", reporter.job_name(job), why.unwrap_or("it goes no further until then"));
    let title = format!("{} waits for {wait}", reporter.run_name());
    let mut notification = reporter.notification(Occasion::Approval, Tone::Warning, title, &detail, Some(job));

    // Inputs are given once for the whole run. Any other wait is told of for each job, and again after each try.
    let key = if let Wait::Inputs(_) = wait {
        format!("run {} {wait}", id.run)
    } else {
        let tries: usize = job.stages.iter().map(|stage| stage.steps.len()).sum();
        format!("run {} {} {tries} {wait}", id.run, id.index)
    };
    notification.deduplication_key = Some(key);
    notification
}
