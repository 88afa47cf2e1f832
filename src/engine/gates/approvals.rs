//! Approvals, and whose votes count for them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::time::Time;
use crate::engine::{Job, Origin, Run, RunProgress};
use crate::model::entities::Approvers;

/// Starts the key of an environment's own approval.
const OF_ENVIRONMENT: &str = "environment ";

/// Tells people why an approval needs one more vote than its rules say.
pub const WHY_AUTHORS_ARE_HIDDEN: &str = "belay cannot name everyone behind the change: either Git's history here is \
    too shallow, or the run that gave one of its inputs was lost with the state";

/// Returns the key, in [`RunProgress::approvals`], of the approval that an environment asks for all its deployments.
pub fn environment_key(environment: &str) -> String {
    format!("{OF_ENVIRONMENT}{environment}")
}

/// One request for approval. The targets of a run in one environment share it.
#[derive(Clone, Debug)]
pub struct Approval {
    /// What is to be approved, as it reads in a sentence, such as "deployments to production".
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
    pub authors: Option<BTreeSet<String>>,
    /// Whether `authors` may lack someone, for a reason in [`WHY_AUTHORS_ARE_HIDDEN`].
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
    /// Lists the environments that the approval concerns. A limited token must reach all of them to vote on it.
    pub fn places(&self) -> BTreeSet<&str> {
        self.environments.iter().chain(&self.asked_in).map(String::as_str).collect()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.approvers.timeout.map(|timeout| self.opened.plus(timeout.0))
    }

    /// Says why a vote would not count, if it would not. `origin` is that of the approval's run.
    ///
    /// Unless `self_approval` is set, the run's starters and the authors may not approve. They may still reject.
    pub fn objection(&self, vote: &Vote, origin: &Origin) -> Option<String> {
        let Approvers { users, groups, self_approval, .. } = &self.approvers;
        let is_listed = users.contains(&vote.by) || groups.iter().any(|group| vote.groups.contains(group));
        if !is_listed && let Some(allowed) = self.approvers.describe() {
            return Some(format!("only {allowed} may decide on {}", self.name));
        }
        if *self_approval || !vote.approves {
            return None;
        }
        let has_started_it = origin.actors().any(|actor| actor.eq_ignore_ascii_case(&vote.by));
        let is_author = self.authors.iter().flatten().any(|author| is_named_after(&vote.by, author));
        if !has_started_it && !is_author {
            return None;
        }
        Some(format!(
            "{} may not be approved by whoever started the run, gave its inputs or wrote its commits",
            self.name
        ))
    }

    /// Tells whether votes on this approval count towards the environment's own.
    fn covers(&self, environment: &str) -> bool {
        self.environments.iter().any(|covered| covered == environment)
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
    /// Returns how many people must give the approval `key` under these rules.
    ///
    /// If some authors are hidden, any voter might be one of them, so one more vote is needed.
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
        let mut approvers = BTreeSet::new();
        let Some(approval) = self.approvals.get(key) else { return approvers };
        let environment = key.strip_prefix(OF_ENVIRONMENT);
        for (other_key, other) in &self.approvals {
            if other_key != key && !environment.is_some_and(|environment| other.covers(environment)) {
                continue;
            }
            for vote in &other.votes {
                if vote.approves && approval.objection(vote, origin).is_none() {
                    approvers.insert(vote.by.as_str());
                }
            }
        }
        approvers
    }

    pub(crate) fn add_vote(&mut self, keys: &[String], vote: &Vote) {
        for (key, approval) in &mut self.approvals {
            if keys.contains(key) {
                approval.votes.push(vote.clone());
            }
        }
    }

    /// Takes back what a voter has approved. Their rejections stand.
    pub(crate) fn withdraw_approvals_by(&mut self, voter: &str) {
        for approval in self.approvals.values_mut() {
            approval.votes.retain(|vote| vote.by != voter || !vote.approves);
        }
    }
}

impl Run {
    /// Lists the jobs whose changes a pending approval would let through.
    ///
    /// If a job without an environment waits for it, those are all of the run's unfinished jobs that change an
    /// environment. Otherwise they are the unfinished jobs in the environments that it covers, and any others that wait
    /// for it.
    pub fn jobs_behind_approval(&self, key: &str) -> Vec<&Job> {
        let approval = &self.progress.approvals[key];
        let is_stage = self.jobs.iter().any(|job| job.awaits_approval(key) && job.work.spec.environment.is_none());
        let is_behind = |job: &&Job| {
            let Some(environment) = job.work.spec.changed_environment() else { return false };
            job.outcome().is_none() && (is_stage || approval.covers(environment))
        };
        let mut jobs: Vec<&Job> = self.jobs.iter().filter(is_behind).collect();
        if !is_stage {
            jobs.extend(self.jobs.iter().filter(|job| job.awaits_approval(key) && !is_behind(job)));
        } else if jobs.is_empty() {
            // A stage with no deployment after it signs off the whole run.
            jobs.extend(&self.jobs);
        }
        jobs
    }
}
