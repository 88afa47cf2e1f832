//! What people are told, who is told it, and in what form each service wants it.

mod chat;
mod endings;
mod events;
mod findings;
mod pagerduty;
mod status;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use chat::{email_text, slack, teams};
pub use events::of_changes;
pub use findings::{of_commit, of_drift, of_trigger};
pub use pagerduty::pagerduty;
pub use status::{commit_status, status_url};

use crate::base::snapshot::{RefName, short};
use crate::base::time::Time;
use crate::engine::{Mail, RunId, RunStatus, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::{Name, Occasion};
use crate::model::plan::{Route, Values};

/// A commit that breaks a thousand targets must not send a thousand messages.
pub const MOST_FAILURES: usize = 20;

/// The body of a generic webhook.
#[derive(Serialize, JsonSchema)]
pub struct Posted {
    /// The same on every try.
    pub id: String,
    /// Its page in the dashboard.
    pub url: Option<String>,
    #[serde(flatten)]
    pub notice: Notice,
}

/// Webhooks get this, so it is added to and never changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    pub event: Occasion,
    pub at: Time,
    pub tone: Tone,
    pub title: String,
    pub detail: String,
    pub pipeline: Option<String>,
    pub run: Option<RunId>,
    pub status: Option<RunStatus>,
    pub stage: Option<String>,
    /// The first hundred.
    pub targets: Vec<TargetId>,
    pub version: Option<String>,
    pub commit: Option<String>,
    pub subject: Option<String>,
    /// Who wrote the commit.
    pub author: Option<String>,
    /// What started the run.
    #[serde(default)]
    pub trigger: Option<Trigger>,
    /// Who asked for the run, if anyone did.
    #[serde(default)]
    pub actor: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Tone {
    Neutral,
    Good,
    Warning,
    Bad,
    /// A target needs attention.
    Critical,
}

/// Trouble that lasts until something ends it. A pager knows it by a hash of its JSON, so no form here may change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Alert {
    Target(TargetId),
    Healing(TargetId),
    Drift(TargetId),
    /// A pipeline's job that is no deployment.
    Job(String, String),
    Pipeline(String),
    Trigger(String),
    Wait(RunId),
    Broken(RefName),
}

/// A notice, with what is needed to send it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub notice: Notice,
    /// Names the trouble that it tells of, or for a recovery, the one that is over.
    pub alert: Option<Alert>,
    /// A target that is held by a failure at the same commit, although this run has succeeded.
    pub still_failing: Option<TargetId>,
    /// For a recovery, the route as it was when the alert went out.
    pub via: Option<Route>,
    pub inputs: Values,
    pub mail: Option<Mail>,
    /// The ref on which its commit was found.
    #[serde(default)]
    pub git_ref: Option<RefName>,
}

/// Something that has happened.
pub struct News {
    pub message: Message,
    /// What else it counts as, beside its notice's event.
    pub also: Vec<Occasion>,
    /// Each service, if there is one, and environment that it concerns.
    pub places: Vec<(Option<String>, String)>,
    /// The ids and name of its stage and the groups around that.
    pub stages: Vec<String>,
    /// Of news with one key, only the first is told.
    pub key: Option<String>,
    /// What the keys of its kind start with, and what stands for the rest once a route has had its fill of those.
    pub overflow: Option<(String, Message)>,
    /// The alerts that it ends.
    pub clears: Vec<Alert>,
    /// Whether it says anything about its commit, as a heal or a nightly job does not.
    pub judges_commit: bool,
}

impl News {
    pub fn new(event: Occasion, at: Time, tone: Tone, title: String, detail: &str) -> Self {
        let (pipeline, run, status, stage, targets, version, commit, subject, author) = Default::default();
        let (title, detail) = (clip(&crate::base::text::printable(&title), 250), clip(detail, 2000));
        let notice = Notice {
            event,
            at,
            tone,
            title,
            detail,
            pipeline,
            run,
            status,
            stage,
            targets,
            version,
            commit,
            subject,
            author,
            trigger: None,
            actor: None,
        };
        let (also, places, stages, key, overflow, clears) = Default::default();
        let message = Message {
            notice,
            alert: None,
            still_failing: None,
            via: None,
            inputs: Values::new(),
            mail: None,
            git_ref: None,
        };
        Self { message, also, places, stages, key, overflow, clears, judges_commit: true }
    }

    pub fn is_for(&self, route: &Route) -> bool {
        let (notice, rule) = (&self.message.notice, &route.rule);
        let is_wanted = rule.on.iter().any(|wanted| {
            (wanted.occasion == notice.event || self.also.contains(&wanted.occasion))
                && (wanted.stages.is_empty()
                    || self.stages.is_empty()
                    || self.stages.iter().any(|stage| wanted.stages.contains(stage)))
        });
        let names =
            |names: &[Name], id: Option<&String>| names.is_empty() || names.iter().any(|name| Some(&name.text) == id);
        let is_here = |(service, environment): &(Option<String>, String)| {
            names(&rule.services, service.as_ref()) && names(&rule.environments, Some(environment))
        };
        let is_anywhere = rule.services.is_empty() && rule.environments.is_empty();
        let is_of_pipeline =
            route.pipeline.as_ref().is_none_or(|own| Some(&own.identity.id) == notice.pipeline.as_ref());
        // A commit is the whole repository's business, whatever else a rule is narrowed to.
        let is_within = matches!(notice.event, Occasion::BrokenCommit | Occasion::Commit)
            || is_of_pipeline
                && names(&rule.pipelines, notice.pipeline.as_ref())
                && (is_anywhere || self.places.iter().any(is_here));
        is_wanted && is_within && (self.judges_commit || !rule.uses.sets_statuses())
    }
}

impl Notice {
    /// Returns its page in the dashboard that is at `base`.
    pub fn link(&self, base: &str) -> String {
        let page = match (self.run, self.targets.first(), self.event) {
            (Some(run), ..) => format!("runs/{run}"),
            (_, Some(target), _) => format!("target?{}", target.query()),
            (.., Occasion::BrokenCommit | Occasion::Commit) => "problems".to_owned(),
            (.., Occasion::TriggerFailed) => "schedule".to_owned(),
            _ => String::new(),
        };
        format!("{base}/{page}")
    }

    /// Gives its run, whoever is behind that, and its commit, as one line.
    fn origin(&self) -> String {
        let cause = match (&self.actor, self.trigger) {
            (Some(actor), _) => Some(format!("started by {actor}")),
            (None, Some(trigger @ (Trigger::Schedule | Trigger::Webhook | Trigger::Artifact))) => {
                Some(format!("started by its {trigger} trigger"))
            }
            (None, Some(Trigger::Heal)) => Some("started by belay".to_owned()),
            _ => None,
        };
        let mut parts = Vec::new();
        if let (Some(run), Some(pipeline)) = (self.run, &self.pipeline) {
            parts.push(format!("Run {run} of {pipeline}"));
        }
        parts.extend(cause.clone());
        if let Some(id) = &self.commit {
            parts.push(format!("{} {}", short(id), self.subject.as_deref().unwrap_or_default()).trim_end().to_owned());
        }
        // Unless the commit started the run, its author had no part in that.
        if let (None, Some(author)) = (cause, &self.author) {
            parts.push(format!("by {author}"));
        }
        crate::base::text::printable(&parts.join(" · "))
    }
}

/// Shortens text to a number of characters.
fn clip(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_none() {
        text.to_owned()
    } else {
        text.chars().take(most - 1).chain(['…']).collect()
    }
}
