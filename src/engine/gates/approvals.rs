//! Asks for approvals, and counts the votes.

use crate::base::expr::text_of;
use crate::base::time::Time;
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::{Hold, Job, Origin, Role, Run, RunId, RunProgress, State};
use crate::model::entities::{ApprovalStep, Approvers, FailureKind, Step};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

use crate::engine::Wait;
use schemars::JsonSchema;

pub(in crate::engine) const OF_ENVIRONMENT: &str = "environment ";

/// One request for approval. The targets of a run in one environment share it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub name: String,
    /// Votes on it count towards these environments' own approvals too.
    pub environments: Vec<String>,
    /// The environment of the target that asks.
    pub asked_in: Option<String>,
    pub approvers: Approvers,
    pub message: Option<String>,
    pub opened: Time,
    pub votes: Vec<Vote>,
    /// The names and e-mail addresses of those who wrote the changes. `None` until they have been looked for.
    #[serde(default)]
    pub authors: Option<BTreeSet<String>>,
    /// Whether Git's history is too shallow to show every author of the changes.
    #[serde(default)]
    pub has_hidden_authors: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Vote {
    pub by: String,
    pub groups: Vec<String>,
    pub approves: bool,
    pub comment: Option<String>,
    pub at: Time,
}

impl Approval {
    /// Lists the environments that a voter must reach.
    pub fn places(&self) -> BTreeSet<&str> {
        self.environments.iter().chain(&self.asked_in).map(String::as_str).collect()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.approvers.timeout.map(|timeout| self.opened.plus(timeout.0))
    }

    /// Says why a vote would not count, if it would not. Anyone who may approve may reject their own run.
    pub fn objection(&self, vote: &Vote, origin: &Origin) -> Option<String> {
        let Approvers { users, groups, self_approval, .. } = &self.approvers;
        let listed = users.contains(&vote.by) || groups.iter().any(|group| vote.groups.contains(group));
        if !listed && let Some(allowed) = self.approvers.describe() {
            return Some(format!("only {allowed} may decide on {}", self.name));
        }
        if *self_approval || !vote.approves {
            return None;
        }
        let has_started_it = origin.actors().any(|actor| actor.eq_ignore_ascii_case(&vote.by));
        let is_author = self.authors.iter().flatten().any(|author| is_named_after(&vote.by, author));
        (has_started_it || is_author).then(|| {
            format!(
                "{} may not be approved by whoever started the run, gave its inputs or wrote its commits",
                self.name
            )
        })
    }
}

/// Tells whether a voter has an author's name or e-mail address, or the part of that before the `@`.
fn is_named_after(voter: &str, author: &str) -> bool {
    let mailbox = author.split('@').next().unwrap_or(author);
    // GitHub's private addresses are `123+login@users.noreply.github.com`, and elsewhere `name+label` is common.
    let mut names = [author, mailbox].into_iter().chain(mailbox.split('+').filter(|part| !part.is_empty()));
    let voter = voter.to_lowercase();
    names.any(|name| name.to_lowercase() == voter)
}

impl RunProgress {
    /// Returns how many people must approve under these rules. Any one of them might be a hidden author.
    pub fn votes_needed(&self, key: &str, approvers: &Approvers) -> usize {
        match self.approvals.get(key) {
            // No number of votes is enough until the authors are known.
            Some(approval) if !approvers.self_approval && approval.authors.is_none() => usize::MAX,
            Some(approval) if !approvers.self_approval && approval.has_hidden_authors => approvers.minimum as usize + 1,
            _ => approvers.minimum as usize,
        }
    }

    /// Lists those whose approval counts for `key`. An environment's own approval also counts
    /// votes on the approval steps that lead to it, so that nobody is asked twice.
    pub fn approved_by(&self, key: &str, origin: &Origin) -> BTreeSet<&str> {
        let Some(approval) = self.approvals.get(key) else { return BTreeSet::new() };
        let leads_there = |other: &Approval| {
            key.strip_prefix(OF_ENVIRONMENT).is_some_and(|id| other.environments.iter().any(|covered| covered == id))
        };
        let votes = self
            .approvals
            .iter()
            .filter(|(other_key, other)| *other_key == key || leads_there(other))
            .flat_map(|(_, other)| &other.votes);
        votes
            .filter(|vote| vote.approves && approval.objection(vote, origin).is_none())
            .map(|vote| vote.by.as_str())
            .collect()
    }
}

impl Run {
    /// Lists the jobs whose changes a pending approval would let through.
    pub fn jobs_behind_approval(&self, key: &str) -> Vec<&Job> {
        let environments = &self.progress.approvals[key].environments;
        let is_stage = self.jobs.iter().any(|job| job.awaits_approval(key) && job.work.spec.environment.is_none());
        let is_behind = |job: &&Job| {
            let Some(environment) = job.work.spec.changed_environment() else { return false };
            job.outcome().is_none() && (is_stage || environments.iter().any(|covered| covered == environment))
        };
        let mut jobs = Vec::from_iter(self.jobs.iter().filter(is_behind));
        if !is_stage {
            jobs.extend(self.jobs.iter().filter(|job| job.awaits_approval(key) && !is_behind(job)));
        } else if jobs.is_empty() {
            // A stage with no deployment after it signs off the whole run.
            jobs.extend(&self.jobs);
        }
        jobs
    }
}

impl State {
    /// Adds to those who may not give an approval. Returns whether that has changed anything.
    pub fn set_authors(&mut self, run: RunId, key: &str, mut authors: BTreeSet<String>, are_some_hidden: bool) -> bool {
        let Some(approval) = self.runs.get_mut(&run).and_then(|run| run.progress.approvals.get_mut(key)) else {
            return false;
        };
        authors.extend(approval.authors.iter().flatten().cloned());
        if approval.authors.as_ref() == Some(&authors) && approval.has_hidden_authors == are_some_hidden {
            return false;
        }
        approval.authors = Some(authors);
        approval.has_hidden_authors = are_some_hidden;
        self.ledger.changes.runs.insert(run);
        true
    }
}

impl JobContext<'_> {
    /// Returns who approved, or `None` while the step waits.
    pub fn approval_step(
        &mut self,
        position: usize,
        index: usize,
        step: &Step,
        approval: &ApprovalStep,
    ) -> Result<Option<String>, Failure> {
        let stage = self.job.definition(position).0.clone();
        let environment = self.job.work.spec.environment.as_ref().map(|facts| facts.identity.id.clone());
        let is_undoing = !matches!(self.job.stages[position].role, Role::Deploy | Role::Finally);
        // Once a target has changed, the question is about that target alone.
        let (subject, environments) = match (&self.job.release, &self.job.work.target) {
            // Votes for the deployment say nothing about undoing it.
            _ if is_undoing => (format!("rollback {} {position}", self.id.index), Vec::new()),
            (Some(release), _) => (release.id.to_string(), Vec::new()),
            (None, Some(target)) => (target.environment.clone(), vec![target.environment.clone()]),
            (None, None) => (environment.unwrap_or_default(), self.job.work.guards.clone()),
        };
        let message = approval
            .message
            .as_ref()
            .map(|message| self.evaluate(position, Some(step), |scope| scope.value(message)))
            .transpose()?;
        let timeout = step.timeout.or(approval.approvers.timeout).or(stage.common.timeout);
        let mut name = match crate::model::entities::all_of(&stage.steps).count() {
            1 => format!("the stage `{}`", stage.name),
            _ => format!("the step `{}` of the stage `{}`", step.name, stage.name),
        };
        if is_undoing {
            name.push_str(", to roll back");
        }
        let request = self.request(
            name,
            environments,
            Approvers { timeout, ..approval.approvers.clone() },
            message.map(|message| text_of(&message.value)),
        );
        // A retry asks anew.
        let records = &self.job.stages[position].steps;
        let tries = records[..index]
            .iter()
            .filter(|earlier| earlier.path == records[index].path && earlier.started.is_some())
            .count();
        let key = serde_json::json!([stage.id, step.key(true), subject, tries]).to_string();
        let asked = self.ask(key.clone(), request);
        self.job.stages[position].steps[index].deadline = self.run.approvals.get(&key).and_then(Approval::deadline);
        asked
    }

    pub fn request(
        &self,
        name: String,
        environments: Vec<String>,
        approvers: Approvers,
        message: Option<String>,
    ) -> Approval {
        let asked_in = self.job.work.target.as_ref().map(|target| target.environment.clone());
        Approval {
            name,
            environments,
            asked_in,
            approvers,
            message,
            opened: self.now,
            votes: Vec::new(),
            authors: None,
            has_hidden_authors: false,
        }
    }

    /// Opens an approval if it is new, and returns who approved once enough have.
    pub fn ask(&mut self, key: String, request: Approval) -> Result<Option<String>, Failure> {
        if self.run.approvals.get(&key).is_none_or(|open| open.approvers != request.approvers) {
            self.touch();
            // The rules at the tip apply, even to a request that is already open.
            let approvers = request.approvers.clone();
            self.run.approvals.entry(key.clone()).or_insert(request).approvers = approvers;
        }
        let approval = &self.run.approvals[&key];
        let failure = |kind, message| Err(Failure { kind, hold: Some(Hold::Rejected), ..Failure::new(message) });
        if let Some(Vote { by, comment, .. }) = approval.votes.iter().find(|vote| !vote.approves) {
            return failure(
                FailureKind::ApprovalRejection,
                format!("rejected by {by}{}", comment.as_ref().map(|text| format!(": {text}")).unwrap_or_default()),
            );
        }
        let approvers = Vec::from_iter(self.run.approved_by(&key, self.origin));
        if approvers.len() >= self.run.votes_needed(&key, &approval.approvers) {
            return Ok(Some(format!("approved by {}", approvers.join(", "))));
        }
        let deadline = approval.deadline();
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            return failure(FailureKind::Timeout, "not approved in time".to_owned());
        }
        let has_hidden_authors = approval.has_hidden_authors && !approval.approvers.self_approval;
        self.job.wait_for(Wait::Approval { key, deadline, has_hidden_authors });
        Ok(None)
    }
}
