//! The names that tell of a run: its commit, its trigger and its number.

use crate::base::expr::{Datum, Scope, Value};
use crate::base::snapshot::{Commit, RefName, short};
use crate::base::time::Time;
use crate::model::plan::Values;
use crate::model::plan::checks::triggers::EVENT_FIELDS;
use serde_json::json;

/// What is known only once there is a run.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub run: u64,
    pub trigger: &'a str,
    pub actor: &'a str,
    pub git_ref: &'a RefName,
    pub commit: &'a Commit,
    pub inputs: &'a Values,
    /// What steps may read of the webhook, artifact or schedule that fired.
    pub event: &'a Value,
    pub created: Time,
}

impl<'a> Facts<'a> {
    /// A run that no webhook started has the payload that a host would send for a push of its commit.
    fn of_event(self, field: &str) -> Value {
        let Self { commit, git_ref, .. } = self;
        if field != "payload" || !self.event[field].is_null() || self.trigger == "webhook" {
            return self.event[field].clone();
        }
        let (author, folder) =
            (json!({"name": commit.author, "email": commit.email}), if git_ref.is_tag() { "tags" } else { "heads" });
        let (RefName::Branch(name) | RefName::Tag(name)) = git_ref;
        let head = json!({"id": commit.id, "message": commit.message.trim_end(), "author": author});
        json!({"ref": format!("refs/{folder}/{name}"), "after": commit.id, "head_commit": head})
    }

    /// For looking ahead at a run that there is not.
    pub fn of_push(git_ref: &'a RefName, commit: &'a Commit, inputs: &'a Values) -> Self {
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
}

/// Adds the names for the commit and trigger, and returns those that go under `pipeline`.
pub fn add_run(scope: &mut Scope, facts: Option<Facts>) -> Vec<(&'static str, Datum)> {
    let outside = |pick: fn(Facts) -> &str| facts.map_or(Datum::Later, |facts| Datum::Outside(pick(facts).into()));
    let branch = outside(|facts| if let RefName::Branch(name) = facts.git_ref { name } else { "" });
    let tag = outside(|facts| if let RefName::Tag(name) = facts.git_ref { name } else { "" });
    let (sha, short_sha) = (outside(|facts| &facts.commit.id), outside(|facts| short(&facts.commit.id)));
    let (message, author) = (outside(|facts| facts.commit.message.trim_end()), outside(|facts| &facts.commit.author));
    let (kind, actor) = (outside(|facts| facts.trigger), outside(|facts| facts.actor));
    let run = facts.map_or(Datum::Later, |facts| Datum::Trusted(facts.run.into()));
    let group = |entries: &[(&str, &Datum)]| Datum::map(entries.iter().map(|(name, datum)| (*name, (*datum).clone())));

    let commit = group(&[("sha", &sha), ("message", &message), ("author", &author)]);
    let git = [("branch", &branch), ("tag", &tag), ("commitSha", &sha), ("gitUser", &author)];
    let trigger = [
        ("type", &kind),
        ("event", &kind),
        ("user", &actor),
        ("commit", &commit),
        ("commit_sha", &sha),
        ("sourceBranch", &branch),
        ("targetBranch", &branch),
        // No run is for a pull request.
        ("prNumber", &Datum::text("")),
    ];
    let event =
        EVENT_FIELDS.map(|name| (name, facts.map_or(Datum::Later, |facts| Datum::Outside(facts.of_event(name)))));
    let event = event.each_ref().map(|(name, datum)| (*name, datum));
    scope.set("trigger", group(&[&git[..], &trigger, &event].concat()));
    scope.set("codebase", group(&[&git[..], &[("shortCommitSha", &short_sha), ("commitMessage", &message)]].concat()));
    scope.set("commit", commit);
    scope.set("branch", branch);
    scope.set("sha", sha);
    scope.set("short_sha", short_sha);
    let [started, started_at] = [|time: Time| time.0.into(), |time: Time| time.to_string().into()]
        .map(|write: fn(Time) -> Value| facts.map_or(Datum::Later, |facts| Datum::Trusted(write(facts.created))));
    let numbers =
        ["executionId", "sequenceId", "execution_id", "sequence_id", "seq_id"].map(|name| (name, run.clone()));
    let by = [
        ("triggeredBy", group(&[("name", &actor), ("email", &actor)])),
        ("triggered_by", actor),
        ("triggerType", kind),
    ];
    numbers.into_iter().chain(by).chain([("startTs", started), ("started_at", started_at)]).collect()
}
