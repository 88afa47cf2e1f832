//! Puts what has happened into words.

use std::collections::BTreeSet;

use super::{Alert, News, Tone, clip};
use crate::base::expr::text_of;
use crate::base::snapshot::Commit;
use crate::engine::{
    Approval, Changes, Job, JobEvent, JobId, Ledger, MarkKey, Run, RunId, StageStatus, State, Trigger, Wait,
};
use crate::model::entities::Occasion;

use crate::base::time::Time;

const MOST_TARGETS: usize = 100;
const MOST_LINES: usize = 10;

/// `is_planned` tells whether a mark's pipeline still has its target.
pub fn of_changes(state: &State, changes: &Changes, is_planned: &dyn Fn(&MarkKey) -> bool, now: Time) -> Vec<News> {
    let find = |id: &RunId| state.runs.get(id).or_else(|| changes.ended.get(id));
    let teller = |id: &RunId| find(id).map(|run| Teller { run, ledger: &state.ledger, now });
    let changed = BTreeSet::from_iter(changes.jobs.iter().map(|id| id.run));
    let mut all = Vec::from_iter(changes.new_runs.iter().filter_map(|id| teller(id)?.started()));
    all.extend(changed.iter().filter_map(|id| teller(id)?.goes_on()));
    all.extend(changes.job_events.iter().filter_map(|(id, job_event)| teller(&id.run)?.happened(*id, job_event)));
    all.extend(changes.waits.iter().filter_map(|id| teller(&id.run)?.waits(*id)));
    all.extend(changes.ended.values().map(|run| Teller { run, ledger: &state.ledger, now }.ended(is_planned)));
    all
}

pub(super) struct Teller<'a> {
    pub run: &'a Run,
    pub ledger: &'a Ledger,
    pub now: Time,
}

impl Teller<'_> {
    /// News of a stage without an environment concerns those of the whole run.
    pub fn news(&self, event: Occasion, tone: Tone, title: String, detail: &str, job: Option<&Job>) -> News {
        let (run, origin) = (self.run, &self.run.origin);
        let own = job.filter(|job| job.work.spec.environment.is_some());
        let jobs = own.map_or(&run.jobs[..], std::slice::from_ref);
        let mut news = News::new(event, self.now, tone, title, detail).at(&origin.commit);
        let place = |job: &Job| {
            Some((job.service().map(str::to_owned), job.work.spec.environment.as_ref()?.identity.id.clone()))
        };
        news.places = jobs.iter().filter_map(place).collect();
        news.judges_commit = !origin.trigger.is_upkeep()
            && (origin.trigger != Trigger::Schedule || jobs.iter().any(|job| job.work.promotion.is_some()));
        news.message.inputs = origin.inputs.clone();
        let notice = &mut news.message.notice;
        (notice.pipeline, notice.run, notice.status) =
            (Some(origin.pipeline.clone()), Some(run.id), Some(run.status()));
        notice.targets = jobs.iter().flat_map(|job| &job.work.target).take(MOST_TARGETS).cloned().collect();
        notice.version =
            self.common_version(job.filter(|job| job.work.target.is_some()).map_or(jobs, std::slice::from_ref).iter());
        notice.trigger = Some(origin.trigger);
        notice.actor = Some(origin.actor.clone()).filter(|actor| !actor.is_empty());
        news.message.git_ref = Some(origin.git_ref.clone());
        news
    }

    pub fn name(&self) -> String {
        format!("Run {} of {}", self.run.id, self.run.origin.pipeline)
    }

    /// Lists jobs, a line each.
    pub fn list<'j>(&self, mut jobs: impl Iterator<Item = &'j Job>, line: impl Fn(&Job) -> String) -> String {
        let mut lines = Vec::from_iter(jobs.by_ref().take(MOST_LINES).map(line));
        let more = jobs.count();
        if more > 0 {
            lines.push(format!("and {more} more"));
        }
        lines.join("\n")
    }

    /// Names a job with the version that it deploys.
    pub fn named(&self, job: &Job) -> String {
        match self.version(job) {
            // A rollback by hand has the version that it restores, which is not the one that it is about.
            Some(version) if !self.run.origin.trigger.is_upkeep() => {
                format!("{} ({})", job.label(), clip(&crate::base::text::printable(&version), 100))
            }
            _ => job.label(),
        }
    }

    /// Before a job has a release, this is the version that it would deploy now.
    fn version(&self, job: &Job) -> Option<String> {
        if let Some(release) = job.release.as_ref().or(job.undo.as_ref().map(|undo| &undo.to)) {
            return release.version().map(str::to_owned);
        }
        let spec = &job.work.spec;
        if !spec.deploys() {
            return None;
        }
        let inputs = job.expected_inputs(&self.run.origin, self.ledger.good(job.work.target.as_ref()?));
        let facts = self.run.origin.facts(self.run.id, &inputs);
        let scope = spec.scope(spec.stages.first()?, Some(facts), &job.outputs);
        let field = |name| scope.get(&["artifacts", "primary", name]).ok().map(|value| text_of(&value));
        ["tag", "digest"].into_iter().filter_map(field).find(|version| !version.is_empty())
    }

    /// Returns the version that all these jobs deploy, if they are few and have the same.
    fn common_version<'j>(&self, jobs: impl Iterator<Item = &'j Job>) -> Option<String> {
        let deployments = Vec::from_iter(jobs.filter(|job| job.work.target.is_some()).take(MOST_LINES + 1));
        if deployments.len() > MOST_LINES {
            return None;
        }
        let mut versions = BTreeSet::from_iter(deployments.into_iter().map(|job| self.version(job)));
        if versions.len() == 1 { versions.pop_first()? } else { None }
    }

    /// Lists the deployments that an approval decides on. `asker` is the job that waits for it.
    fn decided_on<'j>(&'j self, asker: &'j Job, approval: &Approval) -> Vec<&'j Job> {
        if approval.environments.is_empty() && asker.work.target.is_some() {
            return vec![asker];
        }
        let is_covered = |job: &&Job| {
            let Some(target) = &job.work.target else { return false };
            approval.environments.is_empty() || approval.environments.contains(&target.environment)
        };
        self.run.jobs.iter().filter(|job| job.outcome().is_none()).filter(is_covered).collect()
    }

    fn started(&self) -> Option<News> {
        let origin = Some(&self.run.origin).filter(|origin| !origin.trigger.is_upkeep())?;
        let cause =
            if origin.actor.is_empty() { format!("on a {}", origin.trigger) } else { format!("by {}", origin.actor) };
        let targets = self.list(self.run.jobs.iter().filter(|job| job.work.target.is_some()), |job| self.named(job));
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
                let subjects = self.list(self.decided_on(job, approval).into_iter(), |job| self.named(job));
                let lines = [
                    Some(subjects).filter(|subjects| !subjects.is_empty()),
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
                    format!(
                        "{}: {}",
                        self.named(job),
                        why.unwrap_or_else(|| "it goes no further until then".to_owned())
                    ),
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
            let approval = &self.run.progress.approvals[key];
            news.message.notice.version = self.common_version(self.decided_on(job, approval).into_iter());
            let covered = &approval.environments;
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

    fn happened(&self, id: JobId, job_event: &JobEvent) -> Option<News> {
        let job = self.run.jobs.get(id.index)?;
        let (position, event, tone, what, detail) = match *job_event {
            JobEvent::Ended => return self.job_ended(id.index, job),
            JobEvent::Silent => {
                let (title, why) = (format!("{} needs attention", self.named(job)), job.silence(id.run)?);
                let mut news = self.news(Occasion::Failure, Tone::Critical, title, &why, Some(job));
                news.message.alert = Some(self.alert(job));
                return Some(news);
            }
            JobEvent::LongOutage => {
                let title = format!("{} is held up by an outage", self.named(job));
                let detail = format!("{}. belay keeps trying.", job.outage()?.problem);
                let mut news = self.news(Occasion::Failure, Tone::Bad, title, &detail, Some(job));
                news.message.alert = Some(self.alert(job));
                return Some(news);
            }
            JobEvent::Mail(ref mail) => {
                let mut news = self.news(Occasion::EmailStep, Tone::Neutral, mail.subject.clone(), "", Some(job));
                news.message.mail = Some(mail.clone());
                return Some(news);
            }
            JobEvent::StageStarted(at) => (at, Occasion::StageStart, Tone::Neutral, "has started".to_owned(), None),
            JobEvent::StageEnded(at, StageStatus::Succeeded) => {
                (at, Occasion::StageSuccess, Tone::Good, "has succeeded".to_owned(), None)
            }
            JobEvent::StageEnded(at, StageStatus::Failed) if !job.is_superseded() => {
                (at, Occasion::StageFailed, Tone::Bad, "has failed".to_owned(), job.note.as_ref())
            }
            JobEvent::StageEnded(..) => return None,
            JobEvent::StepFailed(at, step) => {
                let what = format!("has failed at the step {}", job.step_name(at, step));
                (at, Occasion::StepFailed, Tone::Bad, what, job.stages[at].steps[step].message.as_ref())
            }
        };
        let (stage, place) = (
            job.definition(position).0,
            job.work.target.as_ref().map(|_| format!(" on {}", self.named(job))).unwrap_or_default(),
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
