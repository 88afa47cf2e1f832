//! Notifications of what belay finds outside any run: drift, broken commits and refused triggers.

use std::collections::HashSet;

use super::{Alert, Notification, Place, Tone};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, RefName, short};
use crate::base::text::count;
use crate::base::time::Time;
use crate::engine::Release;
use crate::model::catalog::TargetId;
use crate::model::entities::Occasion;

const MOST_LINES: usize = 10;

/// Tells of a target that has drifted. `differences` is empty once the target is in sync again.
pub fn of_drift(live: &Release, differences: &[String], now: Time) -> Notification {
    let target = &live.target;
    let alert = Alert::Drift(target.clone());
    if differences.is_empty() {
        return Notification::recovery(now, [alert]);
    }
    let title = format!("{target} has drifted from {}", live.describe());
    let detail = differences[..differences.len().min(MOST_LINES)].join("\n");
    let mut notification = Notification::new(Occasion::Drift, now, Tone::Warning, title, &detail);
    notification.places.push(Place::of(target));
    notification.message.alert = Some(alert);
    let summary = &mut notification.message.summary;
    summary.pipeline = Some(live.origin.pipeline.clone());
    summary.targets = vec![target.clone()];
    summary.version = live.version().map(str::to_owned);
    notification
}

/// Tells of a target that gets no deployments, because belay cannot find out what runs there.
pub fn of_failed_look(target: &TargetId, problem: &str, now: Time) -> Notification {
    let title = format!("{target} waits, as belay cannot see what runs there");
    let mut notification =
        Notification::new(Occasion::Failure, now, Tone::Bad, title, &format!("{problem}. belay keeps trying."));
    notification.places.push(Place::of(target));
    notification.message.alert = Some(Alert::Target(target.clone()));
    notification.message.summary.targets = vec![target.clone()];
    notification
}

/// Tells that a commit has been read. If it has new errors, a second notification tells that it is broken.
///
/// `before` has the problems of the ref's previous tip. Errors are compared by file and message, so one that has only
/// moved to another line is not new.
pub fn of_commit(
    git_ref: &RefName,
    commit: &Commit,
    problems: &[Diagnostic],
    before: &[Diagnostic],
    now: Time,
) -> Vec<Notification> {
    let errors: Vec<&Diagnostic> = problems.iter().filter(|problem| problem.is_error()).collect();
    let mut notifications = vec![commit_read(git_ref, commit, &errors, now)];

    let known: HashSet<_> = before.iter().map(|old| (&old.at.file, &old.message)).collect();
    let mut new_errors = errors;
    new_errors.retain(|error| !known.contains(&(&error.at.file, &error.message)));
    if !new_errors.is_empty() {
        notifications.push(commit_broken(git_ref, commit, &new_errors, now));
    }
    notifications
}

fn commit_read(git_ref: &RefName, commit: &Commit, errors: &[&Diagnostic], now: Time) -> Notification {
    let (tone, title) = match errors.first() {
        Some(first) => (Tone::Bad, format!("{}: {first}", count(errors.len(), "error"))),
        None => (Tone::Good, "No errors".to_owned()),
    };
    let mut notification = Notification::new(Occasion::Commit, now, tone, title, "").with_commit(commit, git_ref);
    notification.deduplication_key = Some(format!("commit {} {}", commit.id, errors.len()));
    if errors.is_empty() {
        notification.resolves.push(Alert::Broken(git_ref.clone()));
    }
    notification
}

fn commit_broken(git_ref: &RefName, commit: &Commit, new_errors: &[&Diagnostic], now: Time) -> Notification {
    let mut lines = Vec::new();
    for error in new_errors.iter().take(MOST_LINES) {
        lines.push(match &error.hint {
            Some(hint) => format!("{error} ({hint})"),
            None => error.to_string(),
        });
    }
    let title = format!("Commit {} on {git_ref} has {}", short(&commit.id), count(new_errors.len(), "new error"));
    let mut notification = Notification::new(Occasion::BrokenCommit, now, Tone::Bad, title, &lines.join("\n"))
        .with_commit(commit, git_ref);
    notification.deduplication_key = Some(format!("broken {}", commit.id));
    notification.message.alert = Some(Alert::Broken(git_ref.clone()));
    notification
}

/// Tells of a trigger that has failed. `kind` is the trigger's, and `why` says why it started no run.
pub fn of_trigger(pipeline: String, kind: &str, why: &str, now: Time) -> Notification {
    let title = format!("The {kind} trigger of {pipeline} started no run");
    let mut notification = Notification::new(Occasion::TriggerFailed, now, Tone::Bad, title, why);
    notification.message.alert = Some(Alert::Trigger(pipeline.clone()));
    notification.message.summary.pipeline = Some(pipeline);
    notification
}
