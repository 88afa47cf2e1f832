//! Puts what has happened into words.

use super::{News, Tone, clip};
use crate::catalog::TargetId;
use crate::diagnostic::Diagnostic;
use crate::engine::{
    Changes, Happening, Job, JobId, Outcome, Release, Run, RunId, RunStatus, StageStatus, State, Trigger, Wait,
};
use crate::snapshot::{Commit, RefName, short};
use crate::spec::Occasion;
use crate::store::Delivery;
use crate::text::{count, word};
use crate::time::Time;

const MOST_TARGETS: usize = 100;
/// A commit that breaks a thousand targets must not send a thousand messages.
const MOST_FAILURES: usize = 20;

pub fn of_changes(state: &State, changes: &Changes, now: Time) -> Vec<News> {
    let find = |id: &RunId| state.runs.get(id).or_else(|| changes.ended.get(id));
    let teller = |id: &RunId| find(id).map(|run| Teller { run, now });
    let mut all = Vec::from_iter(changes.new_runs.iter().filter_map(|id| teller(id)?.started()));
    all.extend(changes.happenings.iter().filter_map(|(id, happening)| teller(&id.run)?.happened(*id, happening)));
    all.extend(changes.waits.iter().filter_map(|id| teller(&id.run)?.waits(*id)));
    all.extend(changes.ended.values().map(|run| Teller { run, now }.ended()));
    all
}

struct Teller<'a> {
    run: &'a Run,
    now: Time,
}

impl Teller<'_> {
    /// News of a stage without an environment concerns those of the whole run.
    fn news(&self, event: Occasion, tone: Tone, title: String, detail: &str, job: Option<&Job>) -> News {
        let (run, origin) = (self.run, &self.run.origin);
        let own = job.filter(|job| job.work.recipe.environment.is_some());
        let jobs = own.map_or(&run.jobs[..], std::slice::from_ref);
        let mut news = News::new(event, self.now, tone, title, detail).at(&origin.commit);
        let place = |job: &Job| {
            Some((job.service().map(str::to_owned), job.work.recipe.environment.as_ref()?.identity.id.clone()))
        };
        news.places = jobs.iter().filter_map(place).collect();
        news.judges_commit = !origin.trigger.is_upkeep()
            && (origin.trigger != Trigger::Schedule || jobs.iter().any(|job| job.work.promotion.is_some()));
        news.message.inputs = origin.inputs.clone();
        let notice = &mut news.message.notice;
        (notice.pipeline, notice.run, notice.status) =
            (Some(origin.pipeline.clone()), Some(run.id), Some(run.status()));
        notice.targets = jobs.iter().flat_map(|job| &job.work.target).take(MOST_TARGETS).cloned().collect();
        notice.version = job.and_then(|job| job.release.as_ref()?.version()).map(str::to_owned);
        news
    }

    fn name(&self) -> String {
        format!("Run {} of {}", self.run.id, self.run.origin.pipeline)
    }

    /// Lists jobs, a line each.
    fn list(&self, line: impl Fn(&Job) -> Option<String>) -> String {
        let lines = Vec::from_iter(self.run.jobs.iter().filter_map(line));
        let more = lines.len().checked_sub(10).filter(|more| *more > 0).map(|more| format!("and {more} more"));
        Vec::from_iter(lines.into_iter().take(10).chain(more)).join("\n")
    }

    fn started(&self) -> Option<News> {
        let origin = Some(&self.run.origin).filter(|origin| !origin.trigger.is_upkeep())?;
        let cause =
            if origin.actor.is_empty() { format!("on a {}", origin.trigger) } else { format!("by {}", origin.actor) };
        let targets = self.list(|job| job.work.target.as_ref().map(TargetId::to_string));
        Some(self.news(Occasion::Start, Tone::Neutral, format!("{} was started {cause}", self.name()), &targets, None))
    }

    fn ended(&self) -> News {
        let (status, pipeline) = (self.run.status(), format!("pipeline {}", self.run.origin.pipeline));
        let (event, tone, verb) = match status {
            RunStatus::Succeeded => (Occasion::Success, Tone::Good, "succeeded"),
            RunStatus::Failed => (Occasion::RunFailed, Tone::Bad, "failed"),
            RunStatus::RolledBack => (Occasion::RunFailed, Tone::Bad, "was rolled back"),
            RunStatus::NeedsAttention => (Occasion::RunFailed, Tone::Critical, "needs attention"),
            RunStatus::Superseded => (Occasion::End, Tone::Neutral, "was superseded"),
            _ => (Occasion::End, Tone::Warning, "was cancelled"),
        };
        let line = |job: &Job| {
            let outcome = job.outcome().filter(|outcome| job.work.target.is_some() || !outcome.passed())?;
            Some(format!(
                "{} {}{}",
                named(job),
                word(&outcome),
                job.note.as_ref().map(|note| format!(": {}", clip(note, 300))).unwrap_or_default()
            ))
        };
        let mut news = self.news(event, tone, format!("{} {verb}", self.name()), &self.list(line), None);
        news.clears.push(format!("run {}", self.run.id));
        // A rollback or a heal is told of as that, and is no run of its pipeline.
        if self.run.origin.trigger.is_upkeep() {
            return news.untold();
        }
        news.also.push(Occasion::End);
        news.clears.extend((status == RunStatus::Succeeded).then(|| pipeline.clone()));
        news.message.alert = (event == Occasion::RunFailed).then_some(pipeline);
        news
    }

    fn waits(&self, id: JobId) -> Option<News> {
        let job = self.run.jobs.get(id.index)?;
        let (what, detail, key) = match job.waiting.as_ref().filter(|wait| wait.needs_person())? {
            Wait::Approval { key, .. } => {
                let approval = self.run.progress.approvals.get(key)?;
                let how = format!("Decide with `belay approve {0}` or `belay reject {0}`.", id.run);
                let lines = [
                    approval.message.clone(),
                    approval.approvers.describe().map(|who| format!("Only {who} may decide.")),
                    Some(how),
                ];
                let detail = Vec::from_iter(lines.into_iter().flatten()).join("\n");
                (format!("approval of {}", approval.name), detail, format!("{key} {}", approval.opened))
            }
            wait => {
                let why = job
                    .records()
                    .filter(|(.., record)| record.awaits.is_some())
                    .find_map(|(.., record)| record.message.clone());
                let tries = job.stages.iter().map(|stage| stage.steps.len()).sum::<usize>();
                let key =
                    if let Wait::Inputs(_) = wait { wait.to_string() } else { format!("{} {tries} {wait}", id.index) };
                (
                    wait.to_string(),
                    format!("{}: {}", named(job), why.unwrap_or_else(|| "it goes no further until then".to_owned())),
                    key,
                )
            }
        };
        let mut news = self.news(
            Occasion::Approval,
            Tone::Warning,
            format!("{} waits for {what}", self.name()),
            &detail,
            Some(job),
        );
        // One approval covers all the run's targets in its environments.
        if let Some(Wait::Approval { key, .. }) = &job.waiting {
            let covered = &self.run.progress.approvals[key].environments;
            let targets = self
                .run
                .jobs
                .iter()
                .flat_map(|job| &job.work.target)
                .filter(|target| covered.contains(&target.environment));
            if !covered.is_empty() {
                news.places
                    .extend(targets.clone().map(|target| (Some(target.service.clone()), target.environment.clone())));
                news.places.retain(|(_, environment)| covered.contains(environment));
                news.message.notice.targets = targets.take(MOST_TARGETS).cloned().collect();
            }
        }
        (news.key, news.message.alert) = (Some(format!("run {} {key}", id.run)), Some(format!("run {}", id.run)));
        Some(news)
    }

    fn happened(&self, id: JobId, happening: &Happening) -> Option<News> {
        let job = self.run.jobs.get(id.index)?;
        let (position, event, tone, what, detail) = match *happening {
            Happening::Ended { was_refused } => return self.job_ended(id.index, job, was_refused),
            Happening::Mail(ref mail) => {
                let mut news = self.news(Occasion::EmailStep, Tone::Neutral, mail.subject.clone(), "", Some(job));
                news.message.mail = Some(mail.clone());
                return Some(news);
            }
            Happening::StageStarted(at) => (at, Occasion::StageStart, Tone::Neutral, "has started".to_owned(), None),
            Happening::StageEnded(at, StageStatus::Succeeded) => {
                (at, Occasion::StageSuccess, Tone::Good, "has succeeded".to_owned(), None)
            }
            Happening::StageEnded(at, StageStatus::Failed) => {
                (at, Occasion::StageFailed, Tone::Bad, "has failed".to_owned(), job.note.as_ref())
            }
            Happening::StageEnded(..) => return None,
            Happening::StepFailed(at, step) => {
                let what = format!("has failed at the step {}", job.step_name(at, step));
                (at, Occasion::StepFailed, Tone::Bad, what, job.stages[at].steps[step].message.as_ref())
            }
        };
        let (stage, place) = (
            job.definition(position).0,
            job.work.target.as_ref().map(|target| format!(" on {target}")).unwrap_or_default(),
        );
        let mut news = self.news(
            event,
            tone,
            format!("The stage {}{place} {what}", stage.name),
            detail.map_or("", String::as_str),
            Some(job),
        );
        news.stages = stage.within.iter().chain([&stage.id, &stage.name]).cloned().collect();
        news.message.notice.stage = Some(stage.id.clone());
        news.message.alert = (tone == Tone::Bad).then(|| self.alert(job));
        Some(news)
    }

    fn alert(&self, job: &Job) -> String {
        job.work
            .target
            .as_ref()
            .map_or_else(|| format!("pipeline {}", self.run.origin.pipeline), |target| format!("target {target}"))
    }

    fn job_ended(&self, index: usize, job: &Job, was_refused: bool) -> Option<News> {
        let (outcome, trigger) = (job.outcome()?, self.run.origin.trigger);
        let is_failure = |outcome| matches!(outcome, Outcome::Failed | Outcome::RolledBack | Outcome::NeedsAttention);
        let restored = job
            .undo
            .as_ref()
            .filter(|_| outcome != Outcome::NeedsAttention && !matches!(trigger, Trigger::Heal | Trigger::Remove));
        // A person who says no has not made anything fail.
        let has_failed =
            is_failure(outcome) && trigger != Trigger::Rollback && !was_refused || outcome == Outcome::NeedsAttention;
        let (event, tone, title) = match restored.map(|undo| undo.to.describe()) {
            Some(to) if trigger == Trigger::Rollback => (
                Occasion::Rollback,
                Tone::Warning,
                format!("{} was rolled back to {to} by {}", job.label(), self.run.origin.actor),
            ),
            Some(to) => (
                Occasion::Rollback,
                if has_failed { Tone::Bad } else { Tone::Warning },
                format!("{} was rolled back to {to}", named(job)),
            ),
            None if outcome == Outcome::NeedsAttention => {
                (Occasion::Failure, Tone::Critical, format!("{} needs attention", named(job)))
            }
            None if has_failed => (Occasion::Failure, Tone::Bad, format!("{} failed", named(job))),
            None => {
                let mut news = self
                    .news(Occasion::End, Tone::Good, format!("{} has succeeded", named(job)), "", Some(job))
                    .untold();
                news.clears.push(self.alert(job));
                return Some(news).filter(|_| outcome == Outcome::Succeeded && job.work.target.is_some());
            }
        };
        let is_earlier = |(other, job_before): &(usize, &Job)| {
            job_before.outcome().is_some_and(is_failure) && (job_before.ended, *other) < (job.ended, index)
        };
        let mut news = self.news(event, tone, title, job.note.as_deref().unwrap_or_default(), Some(job));
        news.message.alert = Some(self.alert(job));
        // A rollback that has failed is always told of by itself.
        if outcome != Outcome::NeedsAttention
            && self.run.jobs.iter().enumerate().filter(is_earlier).count() >= MOST_FAILURES
        {
            let title = format!(
                "More than {MOST_FAILURES} targets have failed in run {}; its page lists the rest",
                self.run.id
            );
            news = News {
                key: Some(format!("run {} failures", self.run.id)),
                ..self.news(event, tone, title, "", Some(job))
            };
            news.message.alert = Some(format!("pipeline {}", self.run.origin.pipeline));
        }
        news.also.extend(has_failed.then_some(Occasion::Failure));
        news.also.extend(
            job.undo
                .as_ref()
                .filter(|_| trigger != Trigger::Heal && trigger != Trigger::Remove)
                .map(|_| Occasion::Rollback),
        );
        Some(news)
    }
}

/// Names a job with the version that it deploys.
fn named(job: &Job) -> String {
    let version = job.release.as_ref().and_then(|release| release.version());
    version.map_or_else(|| job.label(), |version| format!("{} ({version})", job.label()))
}

impl News {
    fn at(mut self, commit: &Commit) -> Self {
        let (notice, given) = (&mut self.message.notice, |text: &str| (!text.is_empty()).then(|| clip(text, 200)));
        (notice.commit, notice.subject, notice.author) =
            (Some(commit.id.clone()), given(commit.subject()), given(&commit.author));
        self
    }

    /// Leaves it only to end alerts.
    fn untold(mut self) -> Self {
        self.message.notice.event = Occasion::Recovery;
        self
    }
}

/// `differences` is empty once the target is in sync.
pub fn of_drift(live: &Release, differences: &[String], now: Time) -> News {
    let (target, alert) = (&live.target, format!("drift {}", live.target));
    let title = format!("{target} has drifted from {}", live.describe());
    let mut news =
        News::new(Occasion::Drift, now, Tone::Warning, title, &differences[..differences.len().min(10)].join("\n"));
    news.places.push((Some(target.service.clone()), target.environment.clone()));
    let notice = &mut news.message.notice;
    (notice.pipeline, notice.targets, notice.version) =
        (Some(live.origin.pipeline.clone()), vec![target.clone()], live.version().map(str::to_owned));
    if differences.is_empty() {
        news.message.notice.title = format!("{target} is in sync again");
        return News { clears: vec![alert], ..news.untold() };
    }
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
    let (alert, id) = (format!("broken {name}"), short(&commit.id));
    let (tone, verdict) = errors.first().map_or((Tone::Good, "No errors".to_owned()), |first| {
        (Tone::Bad, format!("{}: {first}", count(errors.len(), "error")))
    });
    let mut read = News::new(Occasion::Commit, now, tone, verdict, "").at(commit);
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
    (broken.key, broken.message.alert) = (Some(format!("broken {}", commit.id)), Some(alert));
    [read].into_iter().chain((!new.is_empty()).then_some(broken)).collect()
}

pub fn of_trigger(delivery: &Delivery) -> News {
    let pipeline = delivery.pipeline.clone().unwrap_or_default();
    let title = format!("The {} trigger of {pipeline} started no run", delivery.kind);
    let mut news = News::new(Occasion::TriggerFailed, delivery.at, Tone::Bad, title, &delivery.detail);
    (news.message.alert, news.message.notice.pipeline) = (Some(format!("pipeline {pipeline}")), Some(pipeline));
    news
}
