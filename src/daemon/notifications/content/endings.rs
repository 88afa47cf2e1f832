//! How jobs and runs have ended, and which alerts that opens and closes.

use super::events::Teller;
use super::{Alert, MOST_FAILURES, Message, News, Tone, clip};
use crate::base::text::word;
use crate::engine::{Hold, Job, Mark, MarkKey, Outcome, RunStatus, Trigger};
use crate::model::entities::Occasion;

/// A person who says no has not made anything fail.
fn has_failed(job: &Job) -> bool {
    match job.outcome() {
        Some(Outcome::Failed | Outcome::RolledBack) => !job.was_refused,
        outcome => outcome == Some(Outcome::NeedsAttention),
    }
}

impl Teller<'_> {
    pub fn ended(&self, is_planned: &dyn Fn(&MarkKey) -> bool) -> News {
        let (status, origin, wait) = (self.run.status(), &self.run.origin, Alert::Wait(self.run.id));
        // A rollback or a heal is told of as that, and is no run of its pipeline.
        if origin.trigger.is_upkeep() {
            return News::recovery(self.now, [wait]);
        }
        let was_refused = self.run.jobs.iter().any(|job| job.was_refused) && !self.run.jobs.iter().any(has_failed);
        let (event, tone, verb) = match status {
            RunStatus::Succeeded => (Occasion::Success, Tone::Good, "succeeded"),
            RunStatus::Failed | RunStatus::RolledBack if was_refused => (Occasion::End, Tone::Warning, "was rejected"),
            RunStatus::Failed => (Occasion::RunFailed, Tone::Bad, "failed"),
            RunStatus::RolledBack => (Occasion::RunFailed, Tone::Bad, "was rolled back"),
            RunStatus::NeedsAttention => (Occasion::RunFailed, Tone::Critical, "needs attention"),
            RunStatus::Superseded => (Occasion::End, Tone::Neutral, "was superseded"),
            _ => (Occasion::End, Tone::Warning, "was cancelled"),
        };
        let ended = self.run.jobs.iter().filter(|job| job.outcome().is_some());
        let outcomes = self.list(ended.filter(|job| job.work.target.is_some() || !job.has_passed()), |job| {
            let outcome = job.outcome().map(|outcome| word(&outcome)).unwrap_or_default();
            let note = job.note.as_ref().map(|note| format!(": {}", clip(note, 300))).unwrap_or_default();
            format!("{} {outcome}{note}", self.named(job))
        });
        let mut news = self.news(event, tone, format!("{} {verb}", self.name()), &outcomes, None);
        let pipeline = Alert::Pipeline(origin.pipeline.clone());
        (news.also, news.clears) = (vec![Occasion::End], vec![wait]);
        news.message.alert = (event == Occasion::RunFailed).then(|| pipeline.clone());
        if status == RunStatus::Succeeded {
            // A run may have taken only some of the pipeline's targets.
            let is_failing = |(key, mark): &(&MarkKey, &Mark)| {
                key.pipeline == origin.pipeline
                    && key.target.is_some()
                    && matches!(mark.hold, Some(Hold::Failed | Hold::Gate(_) | Hold::Halted(..)))
                    && is_planned(key)
            };
            let failing = Vec::from_iter(self.ledger.marks.iter().filter(is_failing));
            let here = failing.iter().find(|(_, mark)| mark.commit.id == origin.commit.id);
            news.message.still_failing = here.and_then(|(key, _)| key.target.clone());
            news.clears.extend(failing.is_empty().then_some(pipeline));
        }
        news
    }

    /// Names the trouble that a job's failure is. Only success at the same thing ends it.
    pub fn alert(&self, job: &Job) -> Alert {
        match job.work.target.clone() {
            Some(target) if self.run.origin.trigger == Trigger::Heal => Alert::Healing(target),
            Some(target) if job.work.spec.deploys() => Alert::Target(target),
            _ => Alert::Job(self.run.origin.pipeline.clone(), job.label()),
        }
    }

    /// Lists what is over once a job has succeeded.
    fn mended(&self, job: &Job) -> Vec<Alert> {
        let mut all = vec![self.alert(job)];
        if let Alert::Target(target) = self.alert(job) {
            all.extend((self.run.origin.trigger == Trigger::Remove).then(|| Alert::Drift(target.clone())));
            all.push(Alert::Healing(target));
        }
        all
    }

    pub fn job_ended(&self, index: usize, job: &Job) -> Option<News> {
        let (outcome, trigger) = (job.outcome()?, self.run.origin.trigger);
        let undo = job.undo.as_ref().filter(|_| !matches!(trigger, Trigger::Heal | Trigger::Remove));
        let is_trouble = outcome == Outcome::NeedsAttention || has_failed(job) && trigger != Trigger::Rollback;
        let (event, tone, title) = match undo.map(|undo| undo.to.describe()) {
            _ if outcome == Outcome::NeedsAttention => {
                (Occasion::Failure, Tone::Critical, format!("{} needs attention", self.named(job)))
            }
            Some(to) if trigger == Trigger::Rollback => {
                let title = format!("{} was rolled back to {to} by {}", job.label(), self.run.origin.actor);
                (Occasion::Rollback, Tone::Warning, title)
            }
            Some(to) => {
                let tone = if is_trouble { Tone::Bad } else { Tone::Warning };
                (Occasion::Rollback, tone, format!("{} was rolled back to {to}", self.named(job)))
            }
            None if is_trouble => (Occasion::Failure, Tone::Bad, format!("{} failed", self.named(job))),
            None => return (outcome == Outcome::Succeeded).then(|| News::recovery(self.now, self.mended(job))),
        };
        let mut news = self.news(event, tone, title, job.note.as_deref().unwrap_or_default(), Some(job));
        news.message.alert = is_trouble.then(|| self.alert(job));
        if trigger == Trigger::Rollback && outcome == Outcome::Succeeded {
            news.clears = self.mended(job);
        }
        // A rollback that has failed is always told of by itself.
        if outcome != Outcome::NeedsAttention {
            let title = format!(
                "More than {MOST_FAILURES} targets have failed in run {}; its page lists the rest",
                self.run.id
            );
            let alert = is_trouble.then(|| Alert::Pipeline(self.run.origin.pipeline.clone()));
            let family = format!("run {} failure", self.run.id);
            news.key = Some(format!("{family} {index} {}", word(&outcome)));
            news.overflow = Some((family, Message { alert, ..self.news(event, tone, title, "", Some(job)).message }));
        }
        news.also.extend(is_trouble.then_some(Occasion::Failure));
        news.also.extend(undo.map(|_| Occasion::Rollback));
        Some(news)
    }
}
