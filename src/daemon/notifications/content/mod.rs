//! What people are told, who is told it, and in what form each service wants it.

mod chat;
mod commit_status;
mod endings;
mod findings;
mod pagerduty;
mod runs;
mod waits;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use chat::{email_text, slack, teams};
pub use commit_status::{StatusSettings, StatusUrlError, commit_status, status_url};
pub use findings::{of_commit, of_drift, of_failed_look, of_trigger};
pub use pagerduty::pagerduty;
pub use runs::of_changes;

use crate::base::snapshot::{Commit, RefName, short};
use crate::base::text::printable;
use crate::base::time::Time;
use crate::engine::{Mail, RunId, RunStatus, Trigger};
use crate::model::catalog::TargetId;
use crate::model::entities::{Name, Occasion};
use crate::model::plan::{InputValues, Route};

/// How many of one run's failures a route is sent. A commit that breaks a thousand targets must not send a thousand messages.
pub const MOST_FAILURES: usize = 20;

/// The body of a generic webhook.
#[derive(Serialize, JsonSchema)]
pub struct Posted {
    /// The same on every try.
    pub id: String,
    /// Its page in the dashboard.
    pub url: Option<String>,
    #[serde(flatten)]
    pub summary: EventSummary,
}

/// Webhooks get this, so it is added to and never changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Notice")]
pub struct EventSummary {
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
    /// A deployment to the target has failed, or is stuck.
    Target(TargetId),
    /// A heal of the target has failed.
    Healing(TargetId),
    Drift(TargetId),
    /// A job that deploys nothing has failed. The fields are its pipeline's id and its label.
    Job(String, String),
    /// A run of this pipeline has failed.
    Pipeline(String),
    /// A schedule, webhook or artifact trigger of this pipeline has failed to start a run.
    Trigger(String),
    /// The run waits for a person.
    Wait(RunId),
    /// The ref's tip has errors.
    Broken(RefName),
}

/// What the outbox stores of an event: its summary, and what is needed to send that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    #[serde(rename = "notice")]
    pub summary: EventSummary,
    /// The alert that the message opens, or for a recovery, the alert that is over.
    pub alert: Option<Alert>,
    /// A target that is held by a failure at the same commit, although this run has succeeded.
    pub still_failing: Option<TargetId>,
    /// For a recovery, the route as it was when the alert went out.
    pub via: Option<Route>,
    /// The run's inputs, which expressions in the route's settings may read.
    pub inputs: InputValues,
    /// What an `email` step has written.
    pub mail: Option<Mail>,
    /// The ref on which the event's commit was found.
    #[serde(default)]
    pub git_ref: Option<RefName>,
}

/// Something that has happened, with what decides which routes are told of it.
pub struct Notification {
    pub message: Message,
    /// The other events that a route may ask for to get it. For example, a failed run also counts as `End`.
    pub also: Vec<Occasion>,
    /// What a route's `services` and `environments` are matched against.
    pub places: Vec<Place>,
    /// The id and name of its stage, and the ids of the groups around that.
    pub stages: Vec<String>,
    /// Of the notifications that have the same key, a route is sent only the first.
    pub deduplication_key: Option<String>,
    pub overflow: Option<Overflow>,
    /// The alerts that it ends.
    pub resolves: Vec<Alert>,
    /// Whether it may set its commit's status. A heal or a nightly job says nothing about the commit, and sets none.
    pub judges_commit: bool,
}

/// An environment that a notification concerns, and the service there if there is one.
pub struct Place {
    pub service: Option<String>,
    pub environment: String,
}

/// What a route is sent instead, once it has had [`MOST_FAILURES`] messages of one kind.
pub struct Overflow {
    /// What the deduplication keys of that kind start with.
    pub key_prefix: String,
    pub message: Message,
}

impl Place {
    fn of(target: &TargetId) -> Self {
        Self { service: Some(target.service.clone()), environment: target.environment.clone() }
    }
}

impl Notification {
    pub fn new(event: Occasion, at: Time, tone: Tone, title: String, detail: &str) -> Self {
        let summary = EventSummary {
            event,
            at,
            tone,
            title: clip(&printable(&title), 250),
            detail: clip(detail, 2000),
            pipeline: None,
            run: None,
            status: None,
            stage: None,
            targets: Vec::new(),
            version: None,
            commit: None,
            subject: None,
            author: None,
            trigger: None,
            actor: None,
        };
        let message = Message {
            summary,
            alert: None,
            still_failing: None,
            via: None,
            inputs: InputValues::new(),
            mail: None,
            git_ref: None,
        };
        Self {
            message,
            also: Vec::new(),
            places: Vec::new(),
            stages: Vec::new(),
            deduplication_key: None,
            overflow: None,
            resolves: Vec::new(),
            judges_commit: true,
        }
    }

    /// Returns a notification that only resolves alerts. The pagers on which they are open get a message for each.
    pub fn recovery(now: Time, alerts: impl IntoIterator<Item = Alert>) -> Self {
        Self { resolves: Vec::from_iter(alerts), ..Self::new(Occasion::Recovery, now, Tone::Good, String::new(), "") }
    }

    fn with_commit(mut self, commit: &Commit, git_ref: &RefName) -> Self {
        let unless_empty = |text: &str| (!text.is_empty()).then(|| clip(text, 200));
        let summary = &mut self.message.summary;
        summary.commit = Some(commit.id.clone());
        summary.subject = unless_empty(commit.subject());
        summary.author = unless_empty(&commit.author);
        self.message.git_ref = Some(git_ref.clone());
        self
    }

    /// Tells whether a route wants this notification.
    pub fn is_for(&self, route: &Route) -> bool {
        let suits_channel = self.judges_commit || !route.rule.uses.sets_statuses();
        self.is_wanted_event(route) && self.is_in_scope(route) && suits_channel
    }

    /// Tells whether the route's `on` lists this event. The stages that `on` names narrow only the events of a stage.
    fn is_wanted_event(&self, route: &Route) -> bool {
        route.rule.on.iter().any(|wanted| {
            let is_event = wanted.occasion == self.message.summary.event || self.also.contains(&wanted.occasion);
            let is_any_stage = wanted.stages.is_empty() || self.stages.is_empty();
            is_event && (is_any_stage || self.stages.iter().any(|stage| wanted.stages.contains(stage)))
        })
    }

    /// Tells whether the route's pipelines, services and environments take this notification in.
    fn is_in_scope(&self, route: &Route) -> bool {
        let summary = &self.message.summary;
        // A commit is the whole repository's business, whatever else a rule is narrowed to.
        if matches!(summary.event, Occasion::BrokenCommit | Occasion::Commit) {
            return true;
        }
        let rule = &route.rule;
        let pipeline = summary.pipeline.as_ref();
        let is_own_pipeline = route.pipeline.as_ref().is_none_or(|own| Some(&own.identity.id) == pipeline);
        if !is_own_pipeline || !allows(&rule.pipelines, pipeline) {
            return false;
        }
        if rule.services.is_empty() && rule.environments.is_empty() {
            return true;
        }
        self.places.iter().any(|place| {
            allows(&rule.services, place.service.as_ref()) && allows(&rule.environments, Some(&place.environment))
        })
    }
}

/// Tells whether a rule's list names an id. An empty list allows everything.
fn allows(names: &[Name], id: Option<&String>) -> bool {
    names.is_empty() || names.iter().any(|name| Some(&name.text) == id)
}

impl EventSummary {
    /// Returns the event's page in the dashboard that is at `base`.
    pub fn link(&self, base: &str) -> String {
        let page = if let Some(run) = self.run {
            format!("runs/{run}")
        } else if let Some(target) = self.targets.first() {
            format!("target?{}", target.query())
        } else {
            match self.event {
                Occasion::BrokenCommit | Occasion::Commit => "problems".to_owned(),
                Occasion::TriggerFailed => "schedule".to_owned(),
                _ => String::new(),
            }
        };
        format!("{base}/{page}")
    }

    /// Names the event's run, whoever started that, and its commit, in one line.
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
        if cause.is_none()
            && let Some(author) = &self.author
        {
            parts.push(format!("by {author}"));
        }
        printable(&parts.join(" · "))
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
