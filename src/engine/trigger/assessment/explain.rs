//! Puts the statuses of jobs into words.

use super::{Assessment, TargetStatus};
use crate::model::plan::PlanJob;
use crate::model::statement::Statement;

impl Assessment<'_> {
    /// Names a job for people: by its target, or for a gate by its stage.
    pub fn label(&self, job: usize) -> String {
        let job = &self.plan.jobs[job];
        match (&job.target, &job.content) {
            (Some(target), _) => target.to_string(),
            (None, Ok(content)) => format!("the stage `{}`", content.spec.stages[0].name),
            (None, Err(_)) => "a stage without targets".to_owned(),
        }
    }

    /// Says what a job's status is, in words that follow its label.
    pub fn explain(&self, job: usize) -> Statement {
        let words = match &self.statuses[job] {
            TargetStatus::Done => self.explain_done(job).to_owned(),
            TargetStatus::Recorded if self.is_adopted(job) => {
                "was taken to be deployed already, and deploys when it changes".to_owned()
            }
            TargetStatus::Recorded => "was only recorded, as this ref was there before belay watched it or began \
                 behind what is live, and deploys when it changes"
                .to_owned(),
            TargetStatus::Owed => "is owed".to_owned(),
            TargetStatus::InRun(run) => format!("is in run {run}"),
            TargetStatus::Held(..) | TargetStatus::Barred(_) => return self.with_reason("is held: ", job),
            TargetStatus::Paused => "is paused".to_owned(),
            TargetStatus::Unseen(_) | TargetStatus::NeedsVersion(_) => return self.with_reason("waits: ", job),
            TargetStatus::Broken(_) => return self.with_reason("is broken: ", job),
            TargetStatus::Blocked(_) => return self.with_reason("is blocked, because ", job),
            TargetStatus::LeftOut => "has not succeeded at this commit".to_owned(),
            TargetStatus::Promoted => "is deployed by promotion".to_owned(),
            TargetStatus::Frozen(freeze) => format!("is frozen until {freeze}"),
            TargetStatus::Unchosen => "is in none of the stages that are run".to_owned(),
            TargetStatus::Gate => "runs with the targets around it".to_owned(),
        };
        words.into()
    }

    fn with_reason(&self, lead: &str, job: usize) -> Statement {
        self.reason(job).unwrap_or_default().preceded_by(lead)
    }

    /// Says why a job is held, blocked or broken.
    pub fn reason(&self, job: usize) -> Option<Statement> {
        match &self.statuses[job] {
            TargetStatus::Held(hold, run) => Some(hold.explain(*run).into()),
            TargetStatus::Barred(why) | TargetStatus::Unseen(why) | TargetStatus::NeedsVersion(why) => Some(why.into()),
            TargetStatus::Broken(problem) => Some(Statement::quoting(problem)),
            TargetStatus::Blocked(obstacle) if self.with_new_outputs.contains(&job) => {
                Some(self.describe(*obstacle).preceded_by("it has outputs that are out of date, and "))
            }
            TargetStatus::Blocked(obstacle) => Some(self.describe(*obstacle)),
            _ => None,
        }
    }

    /// Says why each job that was asked for is not owed.
    pub(in crate::engine::trigger) fn explain_skipped(
        &self,
        is_asked_for: impl Fn(&PlanJob) -> bool,
    ) -> Vec<Statement> {
        let mut reasons = Vec::new();
        for (index, job) in self.plan.jobs.iter().enumerate() {
            let is_skipped =
                !matches!(self.statuses[index], TargetStatus::Owed | TargetStatus::Gate | TargetStatus::Unchosen);
            if is_skipped && is_asked_for(job) {
                reasons.push(self.describe(index));
            }
        }
        reasons
    }

    /// Git may have nothing new for a target that belay cannot vouch for.
    fn explain_done(&self, job: usize) -> &'static str {
        let target = self.plan.jobs[job].target.as_ref();
        match target.and_then(|target| self.state.ledger.targets.get(target)) {
            Some(state) if state.attention.is_some() => "has no change to deploy, but needs attention",
            Some(state) if state.doubt.is_some() => "has no change to deploy, but belay does not know what it runs",
            _ => "is up to date",
        }
    }

    /// Tells whether belay found the job's target deployed, rather than deploying it.
    fn is_adopted(&self, job: usize) -> bool {
        let Some(target) = &self.plan.jobs[job].target else { return false };
        let ledger = &self.state.ledger;
        ledger.doubt(target).is_some() || ledger.good(target).is_some_and(|live| live.run == 0)
    }

    /// Returns a whole sentence, such as "api in prod is paused".
    fn describe(&self, job: usize) -> Statement {
        match &self.plan.jobs[job].target {
            Some(target) => Statement::about(target, self.explain(job)),
            None => self.explain(job).preceded_by(format!("{} ", self.label(job))),
        }
    }
}
