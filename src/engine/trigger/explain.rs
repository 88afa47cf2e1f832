//! Puts standings into words.

use super::{Assessment, Standing};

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
            Standing::Done => "is up to date".to_owned(),
            Standing::Recorded => "was only recorded, as this ref was there before belay watched it or began behind \
                                   what is live, and deploys when it changes"
                .to_owned(),
            Standing::Owed => "is owed".to_owned(),
            Standing::InRun(run) => format!("is in run {run}"),
            Standing::Held(..) | Standing::Barred(_) => format!("is held: {reason}"),
            Standing::Paused => "is paused".to_owned(),
            Standing::Broken(_) => format!("is broken: {reason}"),
            Standing::Blocked(_) => format!("is blocked, because {reason}"),
            Standing::LeftOut => "has not succeeded at this commit".to_owned(),
            Standing::Promoted => "is deployed by promotion".to_owned(),
            Standing::Frozen(freeze) => format!("is frozen until {freeze}"),
            Standing::Unchosen => "is in none of the stages that are run".to_owned(),
            Standing::Gate => "runs with the targets around it".to_owned(),
        }
    }

    /// Says why a job is held, blocked or broken.
    pub fn reason(&self, job: usize) -> Option<String> {
        Some(match &self.standings[job] {
            Standing::Held(hold, run) => hold.explain(*run),
            Standing::Barred(why) => why.clone(),
            Standing::Broken(problem) => problem.to_string(),
            Standing::Blocked(obstacle) if self.with_new_outputs.contains(&job) => format!(
                "it has outputs that are out of date, and {} {}",
                self.label(*obstacle),
                self.explain(*obstacle)
            ),
            Standing::Blocked(obstacle) => format!("{} {}", self.label(*obstacle), self.explain(*obstacle)),
            _ => return None,
        })
    }
}
