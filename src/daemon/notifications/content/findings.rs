//! News of what belay finds outside any run: drift, broken commits and refused triggers.

use super::{Alert, News, Tone};
use crate::base::diagnostic::Diagnostic;
use crate::base::snapshot::{Commit, RefName, short};
use crate::base::text::count;
use crate::base::time::Time;
use crate::engine::Release;
use crate::model::entities::Occasion;

/// `differences` is empty once the target is in sync.
pub fn of_drift(live: &Release, differences: &[String], now: Time) -> News {
    let (target, alert) = (&live.target, Alert::Drift(live.target.clone()));
    if differences.is_empty() {
        return News::recovery(now, [alert]);
    }
    let title = format!("{target} has drifted from {}", live.describe());
    let mut news =
        News::new(Occasion::Drift, now, Tone::Warning, title, &differences[..differences.len().min(10)].join("\n"));
    news.places.push((Some(target.service.clone()), target.environment.clone()));
    let notice = &mut news.message.notice;
    (notice.pipeline, notice.targets, notice.version) =
        (Some(live.origin.pipeline.clone()), vec![target.clone()], live.version().map(str::to_owned));
    news.message.alert = Some(alert);
    news
}

/// A commit is broken if it has an error that the one before it had not.
pub fn of_commit(
    name: &RefName,
    commit: &Commit,
    problems: &[Diagnostic],
    before: &[Diagnostic],
    now: Time,
) -> Vec<News> {
    let errors = Vec::from_iter(problems.iter().filter(|problem| problem.is_error()));
    let old = std::collections::HashSet::<_>::from_iter(before.iter().map(|old| (&old.at.file, &old.message)));
    let new = Vec::from_iter(errors.iter().filter(|error| !old.contains(&(&error.at.file, &error.message))));
    let (alert, id) = (Alert::Broken(name.clone()), short(&commit.id));
    let (tone, verdict) = errors.first().map_or((Tone::Good, "No errors".to_owned()), |first| {
        (Tone::Bad, format!("{}: {first}", count(errors.len(), "error")))
    });
    let mut read = News::new(Occasion::Commit, now, tone, verdict, "").at(commit);
    read.message.git_ref = Some(name.clone());
    (read.key, read.clears) = (
        Some(format!("commit {} {}", commit.id, errors.len())),
        Vec::from_iter(errors.is_empty().then(|| alert.clone())),
    );
    let line = |error: &&&Diagnostic| {
        format!("{error}{}", error.hint.as_ref().map(|hint| format!(" ({hint})")).unwrap_or_default())
    };
    let detail = Vec::from_iter(new.iter().take(10).map(line)).join("\n");
    let title = format!("Commit {id} on {name} has {}", count(new.len(), "new error"));
    let mut broken = News::new(Occasion::BrokenCommit, now, Tone::Bad, title, &detail).at(commit);
    broken.message.git_ref = Some(name.clone());
    (broken.key, broken.message.alert) = (Some(format!("broken {}", commit.id)), Some(alert));
    [read].into_iter().chain((!new.is_empty()).then_some(broken)).collect()
}

/// `kind` is the trigger's, and `why` says why it started no run.
pub fn of_trigger(pipeline: String, kind: &str, why: &str, now: Time) -> News {
    let mut news = News::new(
        Occasion::TriggerFailed,
        now,
        Tone::Bad,
        format!("The {kind} trigger of {pipeline} started no run"),
        why,
    );
    (news.message.alert, news.message.notice.pipeline) = (Some(Alert::Trigger(pipeline.clone())), Some(pipeline));
    news
}
