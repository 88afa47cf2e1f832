//! The names that describe a run: its commit, its trigger and its number.

use serde_json::json;

use crate::base::expr::{Datum, Scope, Value};
use crate::base::snapshot::{Commit, RefName, short};
use crate::base::time::Time;
use crate::model::plan::InputValues;

/// What is known only once there is a run.
#[derive(Clone, Copy)]
pub struct RunFacts<'a> {
    pub run: u64,
    pub trigger: &'a str,
    pub actor: &'a str,
    pub git_ref: &'a RefName,
    pub commit: &'a Commit,
    pub inputs: &'a InputValues,
    /// What steps may read of the webhook, artifact or schedule that fired.
    pub event: &'a Value,
    pub created: Time,
}

impl<'a> RunFacts<'a> {
    /// Describes the run that a push would start, for looking ahead when there is no run.
    pub fn of_push(git_ref: &'a RefName, commit: &'a Commit, inputs: &'a InputValues) -> Self {
        Self {
            run: 0,
            trigger: "push",
            actor: "",
            git_ref,
            commit,
            inputs,
            event: &Value::Null,
            created: Time::default(),
        }
    }

    /// A run that no webhook started has the payload that a host would send for a push of its commit.
    fn payload(self) -> Value {
        let payload = &self.event["payload"];
        if !payload.is_null() || self.trigger == "webhook" {
            return payload.clone();
        }
        let full_ref = match self.git_ref {
            RefName::Branch(name) => format!("refs/heads/{name}"),
            RefName::Tag(name) => format!("refs/tags/{name}"),
        };
        let commit = self.commit;
        let author = json!({"name": commit.author, "email": commit.email});
        let head = json!({"id": commit.id, "message": commit.message.trim_end(), "author": author});
        json!({"ref": full_ref, "after": commit.id, "head_commit": head})
    }
}

/// Adds the names for the commit and trigger, and returns those that go under `pipeline`.
pub fn add_run(scope: &mut Scope, facts: Option<RunFacts>) -> Vec<(&'static str, Datum)> {
    let text = |read: fn(RunFacts) -> &str| facts.map_or(Datum::Later, |facts| Datum::Outside(read(facts).into()));
    let outside = |read: fn(RunFacts) -> Value| facts.map_or(Datum::Later, |facts| Datum::Outside(read(facts)));
    let trusted = |read: fn(RunFacts) -> Value| facts.map_or(Datum::Later, |facts| Datum::Trusted(read(facts)));

    let branch = text(|facts| if let RefName::Branch(name) = facts.git_ref { name } else { "" });
    let tag = text(|facts| if let RefName::Tag(name) = facts.git_ref { name } else { "" });
    let sha = text(|facts| &facts.commit.id);
    let short_sha = text(|facts| short(&facts.commit.id));
    let message = text(|facts| facts.commit.message.trim_end());
    let author = text(|facts| &facts.commit.author);
    let trigger_type = text(|facts| facts.trigger);
    let actor = text(|facts| facts.actor);
    let number = trusted(|facts| facts.run.into());
    let commit = Datum::map([("sha", sha.clone()), ("message", message.clone()), ("author", author.clone())]);

    let git = [("branch", branch.clone()), ("tag", tag), ("commitSha", sha.clone()), ("gitUser", author)];
    let trigger = [
        ("type", trigger_type.clone()),
        ("event", trigger_type.clone()),
        ("user", actor.clone()),
        ("commit", commit.clone()),
        ("commit_sha", sha.clone()),
        ("sourceBranch", branch.clone()),
        ("targetBranch", branch.clone()),
        // No run is for a pull request.
        ("prNumber", Datum::text("")),
        // The parts of an event that a run's steps can read too.
        ("payload", outside(|facts| facts.payload())),
        ("artifact", outside(|facts| facts.event["artifact"].clone())),
        ("scheduled_at", outside(|facts| facts.event["scheduled_at"].clone())),
    ];
    let codebase = [("shortCommitSha", short_sha.clone()), ("commitMessage", message)];
    scope.set("trigger", Datum::map(git.clone().into_iter().chain(trigger)));
    scope.set("codebase", Datum::map(git.into_iter().chain(codebase)));
    scope.set("commit", commit);
    scope.set("branch", branch);
    scope.set("sha", sha);
    scope.set("short_sha", short_sha);

    vec![
        ("executionId", number.clone()),
        ("sequenceId", number.clone()),
        ("execution_id", number.clone()),
        ("sequence_id", number.clone()),
        ("seq_id", number),
        ("triggeredBy", Datum::map([("name", actor.clone()), ("email", actor.clone())])),
        ("triggered_by", actor),
        ("triggerType", trigger_type),
        ("startTs", trusted(|facts| facts.created.0.into())),
        ("started_at", trusted(|facts| facts.created.to_string().into())),
    ]
}
