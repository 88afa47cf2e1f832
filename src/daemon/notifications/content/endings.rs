//! Notifications of how jobs and runs have ended, and the alerts that those open and close.

use super::runs::{RunReporter, list_jobs};
use super::{Alert, MOST_FAILURES, Message, Notification, Overflow, Tone, clip};
use crate::base::text::word;
use crate::engine::{Hold, Job, Ledger, Mark, MarkKey, Outcome, RunStatus, Trigger};
use crate::model::entities::Occasion;

/// Tells how a run has ended, and opens or resolves its pipeline's alert.
///
/// `is_planned` tells whether a mark's pipeline still has its target. A failed target that has left Git must not keep
/// the alert open for ever.
pub(super) fn run_ended(reporter: &RunReporter, is_planned: &dyn Fn(&MarkKey) -> bool) -> Notification {
    let run = reporter.run;
    let origin = &run.origin;
    // A rollback by hand, a heal or a removal is no run of its pipeline, so only `job_ended` tells of it.
    if origin.trigger.is_maintenance() {
        return Notification::recovery(reporter.now, [Alert::Wait(run.id)]);
    }
    let status = run.status();
    // A run counts as rejected only if a refused approval is all that went wrong.
    let was_refused = run.jobs.iter().any(|job| job.was_refused) && !run.jobs.iter().any(has_failed);
    let (event, tone, verb) = match status {
        RunStatus::Succeeded => (Occasion::Success, Tone::Good, "succeeded"),
        RunStatus::Failed | RunStatus::RolledBack if was_refused => (Occasion::End, Tone::Warning, "was rejected"),
        RunStatus::Failed => (Occasion::RunFailed, Tone::Bad, "failed"),
        RunStatus::RolledBack => (Occasion::RunFailed, Tone::Bad, "was rolled back"),
        RunStatus::NeedsAttention => (Occasion::RunFailed, Tone::Critical, "needs attention"),
        RunStatus::Superseded => (Occasion::End, Tone::Neutral, "was superseded"),
        _ => (Occasion::End, Tone::Warning, "was cancelled"),
    };
    let title = format!("{} {verb}", reporter.run_name());
    let mut notification = reporter.notification(event, tone, title, &list_outcomes(reporter), None);
    notification.also = vec![Occasion::End];
    notification.resolves = vec![Alert::Wait(run.id)];

    let pipeline_alert = Alert::Pipeline(origin.pipeline.clone());
    if event == Occasion::RunFailed {
        notification.message.alert = Some(pipeline_alert);
    } else if status == RunStatus::Succeeded {
        // A run may have taken only some of the pipeline's targets, so others may still be failing.
        let failing = failing_targets(reporter.ledger, &origin.pipeline, is_planned);
        // A failure at this same commit keeps the commit's status from turning green.
        if let Some((key, _)) = failing.iter().find(|(_, mark)| mark.commit.id == origin.commit.id) {
            notification.message.still_failing = key.target.clone();
        }
        if failing.is_empty() {
            notification.resolves.push(pipeline_alert);
        }
    }
    notification
}

/// Lists how each deployment has ended, and each other job that has not passed.
fn list_outcomes(reporter: &RunReporter) -> String {
    let ended = reporter.run.jobs.iter().filter(|job| job.outcome().is_some());
    list_jobs(ended.filter(|job| job.work.target.is_some() || !job.has_passed()), |job| {
        let outcome = job.outcome().as_ref().map(word).unwrap_or_default();
        match &job.note {
            Some(note) => format!("{} {outcome}: {}", reporter.job_name(job), clip(note, 300)),
            None => format!("{} {outcome}", reporter.job_name(job)),
        }
    })
}

/// Lists the marks of a pipeline's targets that a failure holds.
fn failing_targets<'a>(
    ledger: &'a Ledger,
    pipeline: &str,
    is_planned: &dyn Fn(&MarkKey) -> bool,
) -> Vec<(&'a MarkKey, &'a Mark)> {
    let mut failing = Vec::new();
    for (key, mark) in &ledger.marks {
        let has_failed = matches!(mark.hold, Some(Hold::Failed | Hold::Gate(_) | Hold::StoppedWithRun(..)));
        if has_failed && key.pipeline == pipeline && key.target.is_some() && is_planned(key) {
            failing.push((key, mark));
        }
    }
    failing
}

/// Tells of a job that has failed or was rolled back. A job that has succeeded only ends alerts.
pub(super) fn job_ended(reporter: &RunReporter, index: usize, job: &Job) -> Option<Notification> {
    let run = reporter.run;
    let trigger = run.origin.trigger;
    let outcome = job.outcome()?;
    let needs_attention = outcome == Outcome::NeedsAttention;
    // Trouble opens an alert. A rollback by hand is what someone asked for, so it is trouble only if it leaves the
    // target in need of attention.
    let is_trouble = needs_attention || has_failed(job) && trigger != Trigger::Rollback;
    // A heal and a removal have an `undo` too, but go back to no other release.
    let rolled_back_to = match (&job.undo, trigger) {
        (None, _) | (_, Trigger::Heal | Trigger::Remove) => None,
        (Some(undo), _) => Some(undo.to.describe()),
    };

    let (event, tone, title) = if needs_attention {
        (Occasion::Failure, Tone::Critical, format!("{} needs attention", reporter.job_name(job)))
    } else if let Some(to) = &rolled_back_to {
        let title = if trigger == Trigger::Rollback {
            format!("{} was rolled back to {to} by {}", job.label(), run.origin.actor)
        } else {
            format!("{} was rolled back to {to}", reporter.job_name(job))
        };
        (Occasion::Rollback, if is_trouble { Tone::Bad } else { Tone::Warning }, title)
    } else if is_trouble {
        (Occasion::Failure, Tone::Bad, format!("{} failed", reporter.job_name(job)))
    } else if outcome == Outcome::Succeeded {
        return Some(Notification::recovery(reporter.now, alerts_ended_by(reporter, job)));
    } else {
        return None;
    };

    let detail = job.note.as_deref().unwrap_or_default();
    let mut notification = reporter.notification(event, tone, title, detail, Some(job));
    if is_trouble {
        notification.message.alert = Some(reporter.alert(job));
        notification.also.push(Occasion::Failure);
    }
    if rolled_back_to.is_some() {
        notification.also.push(Occasion::Rollback);
    }
    if trigger == Trigger::Rollback && outcome == Outcome::Succeeded {
        notification.resolves = alerts_ended_by(reporter, job);
    }
    // A run's failures are capped for each route, and one summary stands for the rest. A target that needs attention is
    // exempt from the cap.
    if !needs_attention {
        let key_prefix = format!("run {} failure", run.id);
        notification.deduplication_key = Some(format!("{key_prefix} {index} {}", word(&outcome)));
        let title = format!("More than {MOST_FAILURES} targets have failed in run {}; its page lists the rest", run.id);
        let alert = is_trouble.then(|| Alert::Pipeline(run.origin.pipeline.clone()));
        let message = Message { alert, ..reporter.notification(event, tone, title, "", Some(job)).message };
        notification.overflow = Some(Overflow { key_prefix, message });
    }
    Some(notification)
}

/// Lists the alerts that are over once a job has succeeded.
fn alerts_ended_by(reporter: &RunReporter, job: &Job) -> Vec<Alert> {
    let own = reporter.alert(job);
    let mut alerts = vec![own.clone()];
    if let Alert::Target(target) = own {
        if reporter.run.origin.trigger == Trigger::Remove {
            alerts.push(Alert::Drift(target.clone()));
        }
        alerts.push(Alert::Healing(target));
    }
    alerts
}

/// Tells whether a job has failed. One that ended because its approval was refused or timed out has not.
fn has_failed(job: &Job) -> bool {
    match job.outcome() {
        Some(Outcome::Failed | Outcome::RolledBack) => !job.was_refused,
        outcome => outcome == Some(Outcome::NeedsAttention),
    }
}
