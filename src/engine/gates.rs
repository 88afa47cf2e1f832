//! What a deployment must pass before it changes anything: policies, approvals and freezes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::execute::Turn;
use super::verdict::Failure;
use super::{Hold, Ledger, Origin, RunProgress};
use crate::catalog::TargetFilter;
use crate::expr::{Value, text_of};
use crate::plan::Recipe;
use crate::spec::{ApprovalStep, Approvers, FailureKind, PolicyStep, Step};
use crate::time::Time;

/// Why a job that could go on does not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    Approval {
        key: String,
        deadline: Option<Time>,
    },
    /// `until` is `None` for a stop that lasts until someone lifts it.
    Freeze {
        name: String,
        until: Option<Time>,
    },
    /// A rule that might cover it is broken.
    Broken(String),
}

/// One request for approval. The targets of a run in one environment share it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub name: String,
    /// Votes on it count towards these environments' own approvals too.
    pub environments: Vec<String>,
    pub approvers: Approvers,
    pub message: Option<String>,
    pub opened: Time,
    pub votes: Vec<Vote>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vote {
    pub by: String,
    pub groups: Vec<String>,
    pub approves: bool,
    pub comment: Option<String>,
    pub at: Time,
}

/// A freeze that a person has put on with `belay freeze`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    #[serde(flatten)]
    pub scope: TargetFilter,
    pub by: String,
    pub reason: String,
    pub until: Option<Time>,
}

const OF_ENVIRONMENT: &str = "environment ";

impl Halt {
    pub fn covers(&self, recipe: &Recipe) -> bool {
        let Some(environment) = recipe.changed_environment() else { return false };
        let TargetFilter { services, environments, .. } = &self.scope;
        let is_whole =
            services.is_empty() && (environments.is_empty() || environments.iter().any(|id| id == environment));
        recipe.target().map_or(is_whole, |target| self.scope.matches(&target))
    }
}

impl Wait {
    pub fn until(&self) -> Option<Time> {
        match self {
            Self::Approval { deadline, .. } => *deadline,
            Self::Freeze { until, .. } => *until,
            Self::Broken(_) => None,
        }
    }
}

impl std::fmt::Display for Wait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Approval { .. } => write!(f, "an approval"),
            Self::Freeze { name, until: Some(until) } => {
                write!(f, "the end of {name}, at {}", crate::calendar::Zone::default().show(*until))
            }
            Self::Freeze { name, until: None } => write!(f, "the end of {name}"),
            Self::Broken(problem) => write!(f, "a rule to be mended: {problem}"),
        }
    }
}

impl Approval {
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
        let commit = &origin.commit;
        let authors =
            [origin.actor.as_str(), &commit.author, &commit.email, commit.email.split('@').next().unwrap_or_default()];
        let is_own = authors
            .into_iter()
            .chain(origin.earlier_actors.iter().map(String::as_str))
            .any(|author| author.eq_ignore_ascii_case(&vote.by));
        (is_own && !self_approval && vote.approves)
            .then(|| format!("{} may not be approved by whoever started the run or wrote its commit", self.name))
    }
}

impl RunProgress {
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

impl Ledger {
    pub fn halts_in_force(&self, now: Time) -> impl Iterator<Item = &Halt> {
        self.halts.iter().filter(move |halt| halt.until.is_none_or(|until| until > now))
    }

    /// Returns the freeze that keeps a recipe's target from being deployed for longest.
    pub fn freeze_on(&self, recipe: &Recipe, now: Time) -> Option<Wait> {
        let halts = self.halts_in_force(now).filter(|halt| halt.covers(recipe));
        let halts = halts.map(|halt| (format!("the freeze by {} ({})", halt.by, halt.reason), halt.until));
        let freezes = self
            .governance
            .freezes
            .iter()
            .filter_map(|(freeze, _)| freeze.as_ref())
            .filter(|freeze| self.governance.covers(freeze, recipe));
        let windows = freezes
            .filter_map(|freeze| Some((format!("the freeze `{}`", freeze.identity.name), Some(freeze.ends(now)?))));
        halts
            .chain(windows)
            .max_by_key(|(_, until)| until.unwrap_or(Time(i64::MAX)))
            .map(|(name, until)| Wait::Freeze { name, until })
    }
}

impl Turn<'_> {
    /// Returns whether the job may make its first change now. If it must wait, the job says what for.
    pub fn is_cleared(&mut self) -> Result<bool, Failure> {
        let recipe = self.job.work.recipe.clone();
        let has_begun = self.job.release.is_some()
            || self.job.work.target.is_none() && self.job.stages.iter().any(|stage| stage.started.is_some());
        let Some(environment) = recipe.changed_environment().filter(|_| !has_begun) else { return Ok(true) };
        if let Some(problem) = self.ledger.governance.problem(&recipe) {
            self.job.waiting = Some(Wait::Broken(problem.to_string()));
            return Ok(false);
        }
        self.consult_policies()?;
        if let Some(approvers) = self.ledger.governance.approvers(&recipe) {
            let request =
                self.request(format!("deployments to {environment}"), vec![environment.to_owned()], approvers, None);
            if self.ask(format!("{OF_ENVIRONMENT}{environment}"), request)?.is_none() {
                return Ok(false);
            }
        }
        self.job.waiting = self.ledger.freeze_on(&recipe, self.now).filter(|_| self.run.freeze_override.is_none());
        Ok(self.job.waiting.is_none())
    }

    /// Asks the rules for every deployment, unless it has with these policies, inputs and outputs.
    pub fn consult_policies(&mut self) -> Result<(), Failure> {
        let policies = &self.ledger.governance.policies;
        let question = Some((policies.digest, self.job.inputs.clone(), self.job.outputs.clone()));
        if policies.root_file().is_none()
            || policies.problem.is_some()
            || !self.job.work.recipe.deploys()
            || self.job.judged == question
        {
            return Ok(());
        }
        self.job.warnings.clear();
        self.judge(None, self.policy_input())?;
        self.job.judged = question;
        Ok(())
    }

    fn policy_input(&self) -> Value {
        self.job.work.recipe.policy_input(self.origin.facts(self.id.run, &self.job.inputs), &self.job.outputs)
    }

    fn judge(&mut self, set: Option<&str>, input: Value) -> Result<(), Failure> {
        self.touch();
        let policies = &self.ledger.governance.policies;
        let failure = |message| Failure {
            kind: FailureKind::PolicyEvaluation,
            hold: Some(Hold::Policy(policies.digest)),
            ..Failure::new(message)
        };
        let verdict = policies
            .problem
            .as_ref()
            .map_or_else(|| policies.judge(set, input), |problem| Err(problem.to_string()))
            .map_err(failure)?;
        self.job.warnings.extend(verdict.warnings);
        if verdict.denials.is_empty() {
            Ok(())
        } else {
            Err(failure(format!("a policy denies it: {}", verdict.denials.join("; "))))
        }
    }

    pub fn policy_step(&mut self, position: usize, step: &Step, policy: &PolicyStep) -> Result<(), Failure> {
        let input = match &policy.payload {
            None => self.policy_input(),
            Some(payload) => match self.evaluate(position, Some(step), |scope| scope.value(payload))?.value {
                Value::String(text) => {
                    text.parse().map_err(|error| Failure::new(format!("its payload is not JSON: {error}")))?
                }
                value => value,
            },
        };
        policy.sets.iter().try_for_each(|set| self.judge(Some(set), input.clone()))
    }

    /// Returns who approved, or `None` while the step waits.
    pub fn approval_step(
        &mut self,
        position: usize,
        step: &Step,
        approval: &ApprovalStep,
    ) -> Result<Option<String>, Failure> {
        let stage = self.job.definition(position).0.clone();
        let environment = self.job.work.recipe.environment.as_ref().map(|facts| facts.identity.id.clone());
        // Once a target has changed, the question is about that target alone.
        let (subject, environments) = match (&self.job.release, &self.job.work.target) {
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
        let name = format!("the stage `{}`", stage.name);
        let request = self.request(
            name,
            environments,
            Approvers { timeout, ..approval.approvers.clone() },
            message.map(|message| text_of(&message.value)),
        );
        self.ask(serde_json::json!([stage.id, step.id, subject]).to_string(), request)
    }

    pub fn request(
        &self,
        name: String,
        environments: Vec<String>,
        approvers: Approvers,
        message: Option<String>,
    ) -> Approval {
        Approval { name, environments, approvers, message, opened: self.now, votes: Vec::new() }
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
        if approvers.len() >= approval.approvers.minimum as usize {
            return Ok(Some(format!("approved by {}", approvers.join(", "))));
        }
        let deadline = approval.deadline();
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            return failure(FailureKind::Timeout, "not approved in time".to_owned());
        }
        self.job.waiting = Some(Wait::Approval { key, deadline });
        Ok(None)
    }
}
