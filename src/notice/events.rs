//! Puts what has happened into words.

use std::collections::BTreeSet;

use super::{Alert, News, Tone, clip};
use crate::catalog::TargetId;
use crate::engine::{Changes, Happening, Job, JobId, MarkKey, Run, RunId, StageStatus, State, Trigger, Wait};
use crate::snapshot::Commit;
use crate::spec::Occasion;

use crate::time::Time;

const MOST_TARGETS: usize = 100;

/// `is_planned` tells whether a mark's pipeline still has its target.
pub fn of_changes(state: &State, changes: &Changes, is_planned: &dyn Fn(&MarkKey) -> bool, now: Time) -> Vec<News> {
    let find = |id: &RunId| state.runs.get(id).or_else(|| changes.ended.get(id));
    let teller = |id: &RunId| find(id).map(|run| Teller { run, now });
    let changed = BTreeSet::from_iter(changes.jobs.iter().map(|id| id.run));
    let mut all = Vec::from_iter(changes.new_runs.iter().filter_map(|id| teller(id)?.started()));
    all.extend(changed.iter().filter_map(|id| teller(id)?.goes_on()));
    all.extend(changes.happenings.iter().filter_map(|(id, happening)| teller(&id.run)?.happened(*id, happening)));
    all.extend(changes.waits.iter().filter_map(|id| teller(&id.run)?.waits(*id)));
    all.extend(changes.ended.values().map(|run| Teller { run, now }.ended(&state.ledger, is_planned)));
    all
}

pub(super) struct Teller<'a> {
    pub run: &'a Run,
    pub now: Time,
}

impl Teller<'_> {
    /// News of a stage without an environment concerns those of the whole run.
    pub fn news(&self, event: Occasion, tone: Tone, title: String, detail: &str, job: Option<&Job>) -> News {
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

    pub fn name(&self) -> String {
        format!("Run {} of {}", self.run.id, self.run.origin.pipeline)
    }

    /// Lists jobs, a line each.
    pub fn list(&self, line: impl Fn(&Job) -> Option<String>) -> String {
        let lines = Vec::from_iter(self.run.jobs.iter().filter_map(line));
        let more = lines.len().checked_sub(10).filter(|more| *more > 0).map(|more| format!("and {more} more"));
        Vec::from_iter(lines.into_iter().take(10).chain(more)).join("\n")
    }

    fn started(&self) -> Option<News> {
        let origin = Some(&self.run.origin).filter(|origin| !origin.trigger.is_upkeep())?;
        let cause =
            if origin.actor.is_empty() { format!("on a {}", origin.trigger) } else { format!("by {}", origin.actor) };
        let targets = self.list(|job| job.work.target.as_ref().map(TargetId::to_string));
        let mut news =
            self.news(Occasion::Start, Tone::Neutral, format!("{} was started {cause}", self.name()), &targets, None);
        let has_fired = matches!(origin.trigger, Trigger::Schedule | Trigger::Webhook | Trigger::Artifact);
        news.clears.extend(has_fired.then(|| Alert::Trigger(origin.pipeline.clone())));
        Some(news)
    }

    /// Ends the alert of a run that no longer waits for anyone.
    fn goes_on(&self) -> Option<News> {
        let waits = self.run.jobs.iter().flat_map(|job| &job.waiting).any(Wait::needs_person);
        (!waits).then(|| News::recovery(self.now, [Alert::Wait(self.run.id)]))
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
        (news.key, news.message.alert) = (Some(format!("run {} {key}", id.run)), Some(Alert::Wait(id.run)));
        Some(news)
    }

    fn happened(&self, id: JobId, happening: &Happening) -> Option<News> {
        let job = self.run.jobs.get(id.index)?;
        let (position, event, tone, what, detail) = match *happening {
            Happening::Ended => return self.job_ended(id.index, job),
            Happening::Silent => {
                let (title, why) = (format!("{} needs attention", named(job)), job.silence(id.run)?);
                let mut news = self.news(Occasion::Failure, Tone::Critical, title, &why, Some(job));
                news.message.alert = Some(self.alert(job));
                return Some(news);
            }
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
}

/// Names a job with the version that it deploys.
pub(super) fn named(job: &Job) -> String {
    let version = job.release.as_ref().and_then(|release| release.version());
    version.map_or_else(|| job.label(), |version| format!("{} ({version})", job.label()))
}

impl News {
    pub(super) fn at(mut self, commit: &Commit) -> Self {
        let (notice, given) = (&mut self.message.notice, |text: &str| (!text.is_empty()).then(|| clip(text, 200)));
        (notice.commit, notice.subject, notice.author) =
            (Some(commit.id.clone()), given(commit.subject()), given(&commit.author));
        self
    }

    /// Tells nobody anything but that these alerts are over.
    pub fn recovery(now: Time, alerts: impl IntoIterator<Item = Alert>) -> Self {
        Self { clears: Vec::from_iter(alerts), ..Self::new(Occasion::Recovery, now, Tone::Good, String::new(), "") }
    }
}
