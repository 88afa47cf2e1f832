//! Notifications of runs that start and go on, and the wording that all notifications of a run share.

use std::collections::BTreeSet;

use super::{Alert, Notification, Place, Tone, clip, endings, waits};
use crate::base::text::printable;
use crate::base::time::Time;
use crate::daemon::notifications::activity::{expected_version, find_run};
use crate::engine::{Changes, Job, JobEvent, JobId, Ledger, MarkKey, Run, RunId, StageStatus, State, Trigger};
use crate::model::entities::Occasion;

pub(super) const MOST_TARGETS: usize = 100;
const MOST_LINES: usize = 10;

/// Tells of what the engine has changed. `is_planned` tells whether a mark's pipeline still has its target.
pub fn of_changes(
    state: &State,
    changes: &Changes,
    is_planned: &dyn Fn(&MarkKey) -> bool,
    now: Time,
) -> Vec<Notification> {
    let ledger = &state.ledger;
    let reporter_for = |id: RunId| find_run(state, changes, id).map(|run| RunReporter { run, ledger, now });
    let mut notifications = Vec::new();
    for id in &changes.new_runs {
        let Some(reporter) = reporter_for(*id) else { continue };
        notifications.extend(reporter.started());
    }
    let changed_runs: BTreeSet<RunId> = changes.jobs.iter().map(|id| id.run).collect();
    for id in changed_runs {
        let Some(reporter) = reporter_for(id) else { continue };
        notifications.extend(waits::wait_ended(&reporter));
    }
    for (id, event) in &changes.job_events {
        let Some(reporter) = reporter_for(id.run) else { continue };
        notifications.extend(reporter.job_event(*id, event));
    }
    for id in &changes.waits {
        let Some(reporter) = reporter_for(id.run) else { continue };
        notifications.extend(waits::wait_began(&reporter, *id));
    }
    for run in changes.ended.values() {
        notifications.push(endings::run_ended(&RunReporter { run, ledger, now }, is_planned));
    }
    notifications
}

/// Words the notifications of one run.
pub(super) struct RunReporter<'a> {
    pub run: &'a Run,
    pub ledger: &'a Ledger,
    pub now: Time,
}

/// What has happened to a stage, in words.
struct StageEvent<'a> {
    event: Occasion,
    tone: Tone,
    /// The end of the title, such as "has started".
    what: &'a str,
    detail: Option<&'a str>,
}

impl RunReporter<'_> {
    /// Returns a notification about one job, or about the whole run.
    ///
    /// A job without an environment concerns the environments of the whole run.
    pub fn notification(
        &self,
        event: Occasion,
        tone: Tone,
        title: String,
        detail: &str,
        job: Option<&Job>,
    ) -> Notification {
        let origin = &self.run.origin;
        let jobs = match job {
            Some(job) if job.work.spec.environment.is_some() => std::slice::from_ref(job),
            _ => &self.run.jobs[..],
        };
        let mut notification =
            Notification::new(event, self.now, tone, title, detail).with_commit(&origin.commit, &origin.git_ref);
        for job in jobs {
            if let Some(environment) = &job.work.spec.environment {
                let service = job.service().map(str::to_owned);
                notification.places.push(Place { service, environment: environment.identity.id.clone() });
            }
        }
        // A rollback, a heal, a removal or a scheduled job says nothing about its commit. A scheduled promotion does.
        notification.judges_commit = !origin.trigger.is_maintenance()
            && (origin.trigger != Trigger::Schedule || jobs.iter().any(|job| job.work.promotion.is_some()));
        notification.message.inputs = origin.inputs.clone();

        let summary = &mut notification.message.summary;
        summary.pipeline = Some(origin.pipeline.clone());
        summary.run = Some(self.run.id);
        summary.status = Some(self.run.status());
        summary.targets = jobs.iter().flat_map(|job| &job.work.target).take(MOST_TARGETS).cloned().collect();
        summary.version = match job {
            Some(job) if job.work.target.is_some() => self.version(job),
            _ => self.common_version(jobs),
        };
        summary.trigger = Some(origin.trigger);
        summary.actor = (!origin.actor.is_empty()).then(|| origin.actor.clone());
        notification
    }

    pub fn run_name(&self) -> String {
        format!("Run {} of {}", self.run.id, self.run.origin.pipeline)
    }

    /// Names a job with the version that it deploys.
    pub fn job_name(&self, job: &Job) -> String {
        match self.version(job) {
            // A rollback by hand has the version that it restores, which is not the one that it is about.
            Some(version) if !self.run.origin.trigger.is_maintenance() => {
                format!("{} ({})", job.label(), clip(&printable(&version), 100))
            }
            _ => job.label(),
        }
    }

    /// Returns the alert that a job's failure opens, and that the same job's later success resolves.
    pub fn alert(&self, job: &Job) -> Alert {
        match job.work.target.clone() {
            Some(target) if self.run.origin.trigger == Trigger::Heal => Alert::Healing(target),
            Some(target) if job.work.spec.deploys() => Alert::Target(target),
            _ => Alert::Job(self.run.origin.pipeline.clone(), job.label()),
        }
    }

    /// Returns the version of the job's release, or else of the release that it restores. A job that has neither yet
    /// gives the version that it would deploy now.
    fn version(&self, job: &Job) -> Option<String> {
        if let Some(release) = job.release.as_ref().or(job.undo.as_ref().map(|undo| &undo.to)) {
            return release.version().map(str::to_owned);
        }
        if !job.work.spec.deploys() {
            return None;
        }
        expected_version(self.run, job, self.ledger)
    }

    /// Returns the version that all these jobs deploy, if they are few and have the same.
    pub fn common_version<'j>(&self, jobs: impl IntoIterator<Item = &'j Job>) -> Option<String> {
        let deployments: Vec<&Job> =
            jobs.into_iter().filter(|job| job.work.target.is_some()).take(MOST_LINES + 1).collect();
        if deployments.len() > MOST_LINES {
            return None;
        }
        let mut versions: BTreeSet<_> = deployments.into_iter().map(|job| self.version(job)).collect();
        if versions.len() == 1 { versions.pop_first()? } else { None }
    }

    /// Tells that the run has started. Returns `None` for a rollback by hand, a heal or a removal.
    fn started(&self) -> Option<Notification> {
        let origin = &self.run.origin;
        if origin.trigger.is_maintenance() {
            return None;
        }
        let cause =
            if origin.actor.is_empty() { format!("on a {}", origin.trigger) } else { format!("by {}", origin.actor) };
        let title = format!("{} was started {cause}", self.run_name());
        let deployments = self.run.jobs.iter().filter(|job| job.work.target.is_some());
        let detail = list_jobs(deployments, |job| self.job_name(job));
        let mut notification = self.notification(Occasion::Start, Tone::Neutral, title, &detail, None);
        // The trigger has started a run, so it works again.
        if matches!(origin.trigger, Trigger::Schedule | Trigger::Webhook | Trigger::Artifact) {
            notification.resolves.push(Alert::Trigger(origin.pipeline.clone()));
        }
        Some(notification)
    }

    /// Tells of one moment in a job. Returns `None` for a moment that nobody is told of, such as a skipped stage's end.
    fn job_event(&self, id: JobId, job_event: &JobEvent) -> Option<Notification> {
        let job = self.run.jobs.get(id.index)?;
        let notification = match *job_event {
            JobEvent::Ended => endings::job_ended(self, id.index, job)?,
            JobEvent::Silent => {
                let title = format!("{} needs attention", self.job_name(job));
                self.trouble(job, Tone::Critical, title, &job.silence(id.run)?)
            }
            JobEvent::LongOutage => {
                let title = format!("{} is held up by an outage", self.job_name(job));
                self.trouble(job, Tone::Bad, title, &format!("{}. belay keeps trying.", job.outage()?.problem))
            }
            JobEvent::Mail(ref mail) => {
                let subject = mail.subject.clone();
                let mut notification = self.notification(Occasion::EmailStep, Tone::Neutral, subject, "", Some(job));
                notification.message.mail = Some(mail.clone());
                notification
            }
            JobEvent::StageStarted(stage) => {
                let event =
                    StageEvent { event: Occasion::StageStart, tone: Tone::Neutral, what: "has started", detail: None };
                self.stage_event(job, stage, event)
            }
            JobEvent::StageEnded(stage, StageStatus::Succeeded) => {
                let event =
                    StageEvent { event: Occasion::StageSuccess, tone: Tone::Good, what: "has succeeded", detail: None };
                self.stage_event(job, stage, event)
            }
            JobEvent::StageEnded(stage, StageStatus::Failed) if !job.is_superseded() => {
                let detail = job.note.as_deref();
                let event = StageEvent { event: Occasion::StageFailed, tone: Tone::Bad, what: "has failed", detail };
                self.stage_event(job, stage, event)
            }
            JobEvent::StageEnded(..) => return None,
            JobEvent::StepFailed(at) => {
                let what = format!("has failed at the step {}", job.step_name(at));
                let detail = job.record(at).message.as_deref();
                let event = StageEvent { event: Occasion::StepFailed, tone: Tone::Bad, what: &what, detail };
                self.stage_event(job, at.stage, event)
            }
        };
        Some(notification)
    }

    /// Returns a failure that opens the alert of a job which has not ended.
    fn trouble(&self, job: &Job, tone: Tone, title: String, detail: &str) -> Notification {
        let mut notification = self.notification(Occasion::Failure, tone, title, detail, Some(job));
        notification.message.alert = Some(self.alert(job));
        notification
    }

    /// Tells of the stage at `position` in a job. Bad news also opens the job's alert.
    fn stage_event(&self, job: &Job, position: usize, event: StageEvent) -> Notification {
        let StageEvent { event, tone, what, detail } = event;
        let stage = job.stage_definition(position);
        let title = match job.work.target {
            Some(_) => format!("The stage {} on {} {what}", stage.name, self.job_name(job)),
            None => format!("The stage {} {what}", stage.name),
        };
        let mut notification = self.notification(event, tone, title, detail.unwrap_or_default(), Some(job));
        notification.stages = stage.within.iter().chain([&stage.id, &stage.name]).cloned().collect();
        notification.message.summary.stage = Some(stage.id.clone());
        if tone == Tone::Bad {
            notification.message.alert = Some(self.alert(job));
        }
        notification
    }
}

/// Lists the first few jobs, a line each, and counts the rest.
pub(super) fn list_jobs<'j>(mut jobs: impl Iterator<Item = &'j Job>, line: impl Fn(&Job) -> String) -> String {
    let mut lines: Vec<String> = jobs.by_ref().take(MOST_LINES).map(line).collect();
    let more = jobs.count();
    if more > 0 {
        lines.push(format!("and {more} more"));
    }
    lines.join("\n")
}
