//! Puts standings into words.

use super::{Assessment, TargetStatus};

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

    /// Says how a job stands, in words that follow its label.
    pub fn explain(&self, job: usize) -> String {
        let reason = self.reason(job).unwrap_or_default();
        match &self.standings[job] {
            TargetStatus::Done => "is up to date".to_owned(),
            TargetStatus::Recorded => {
                "was only recorded, as this ref was there before belay watched it or began behind \
                                   what is live, and deploys when it changes"
                    .to_owned()
            }
            TargetStatus::Owed => "is owed".to_owned(),
            TargetStatus::InRun(run) => format!("is in run {run}"),
            TargetStatus::Held(..) | TargetStatus::Barred(_) => format!("is held: {reason}"),
            TargetStatus::Paused => "is paused".to_owned(),
            TargetStatus::Broken(_) => format!("is broken: {reason}"),
            TargetStatus::Blocked(_) => format!("is blocked, because {reason}"),
            TargetStatus::LeftOut => "has not succeeded at this commit".to_owned(),
            TargetStatus::Promoted => "is deployed by promotion".to_owned(),
            TargetStatus::Frozen(freeze) => format!("is frozen until {freeze}"),
            TargetStatus::Unchosen => "is in none of the stages that are run".to_owned(),
            TargetStatus::Gate => "runs with the targets around it".to_owned(),
        }
    }

    /// Says why a job is held, blocked or broken.
    pub fn reason(&self, job: usize) -> Option<String> {
        Some(match &self.standings[job] {
            TargetStatus::Held(hold, run) => hold.explain(*run),
            TargetStatus::Barred(why) => why.clone(),
            TargetStatus::Broken(problem) => problem.to_string(),
            TargetStatus::Blocked(obstacle) if self.with_new_outputs.contains(&job) => format!(
                "it has outputs that are out of date, and {} {}",
                self.label(*obstacle),
                self.explain(*obstacle)
            ),
            TargetStatus::Blocked(obstacle) => format!("{} {}", self.label(*obstacle), self.explain(*obstacle)),
            _ => return None,
        })
    }
}
