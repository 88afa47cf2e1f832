//! What a deployment must pass before it changes anything: policies, approvals and freezes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::expr::Value;
use crate::base::time::Time;
use crate::engine::gates::approvals::OF_ENVIRONMENT;
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::{Hold, Ledger, Stall, StepRun};
use crate::model::catalog::TargetFilter;
use crate::model::entities::{FailureKind, PolicyStep, Step};
use crate::model::plan::DeploymentSpec;

/// Why a job that could go on does not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    Approval {
        key: String,
        deadline: Option<Time>,
        /// Whether it needs one more vote than its rules say.
        #[serde(default)]
        has_hidden_authors: bool,
    },
    /// `until` is `None` for a stop that lasts until someone lifts it.
    Freeze {
        name: String,
        until: Option<Time>,
    },
    /// A rule that might cover it is broken.
    Broken(String),
    /// The step named has failed.
    Intervention(String),
    /// The `verify` step named is inconclusive.
    Judgement(String),
    Inputs(BTreeSet<String>),
    Time(Time),
    Barrier(String),
    Turn(String),
    Runner(Stall),
    /// It says what cannot be reached.
    Outage(String),
}

/// A freeze that a person has put on with `belay freeze`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ManualFreeze {
    #[serde(flatten)]
    pub scope: TargetFilter,
    pub by: String,
    pub reason: String,
    pub until: Option<Time>,
}

impl ManualFreeze {
    pub fn covers(&self, spec: &DeploymentSpec) -> bool {
        let Some(environment) = spec.changed_environment() else { return false };
        let TargetFilter { services, environments, .. } = &self.scope;
        let is_whole =
            services.is_empty() && (environments.is_empty() || environments.iter().any(|id| id == environment));
        spec.target().map_or(is_whole, |target| self.scope.matches(&target))
    }
}

impl Wait {
    pub fn until(&self) -> Option<Time> {
        match self {
            Self::Approval { deadline, .. } => *deadline,
            Self::Freeze { until, .. } => *until,
            _ => None,
        }
    }

    pub fn needs_person(&self) -> bool {
        matches!(self, Self::Approval { .. } | Self::Intervention(_) | Self::Judgement(_) | Self::Inputs(_))
    }
}

impl std::fmt::Display for Wait {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Approval { has_hidden_authors: false, .. } => write!(f, "an approval"),
            Self::Approval { has_hidden_authors: true, .. } => write!(
                f,
                "an approval, with one more vote than usual, because Git's history here is too shallow to show every \
                 author of the change"
            ),
            Self::Freeze { name, until: Some(until) } => {
                write!(f, "the end of {name}, at {}", crate::base::calendar::Zone::default().show(*until))
            }
            Self::Freeze { name, until: None } => write!(f, "the end of {name}"),
            Self::Intervention(step) => write!(f, "`belay intervene RUN ACTION`, as the step `{step}` has failed"),
            Self::Judgement(step) => write!(f, "`belay intervene RUN ACTION`, as the step `{step}` is inconclusive"),
            Self::Inputs(names) => write!(
                f,
                "`belay input RUN NAME=VALUE` to give {}",
                Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ")
            ),
            Self::Time(time) => write!(f, "the time {}", crate::base::calendar::Zone::default().show(*time)),
            Self::Barrier(name) => write!(f, "the others at the barrier `{name}`"),
            Self::Turn(key) => write!(f, "its turn at `{key}`"),
            Self::Runner(Stall::Unplaced(what)) => write!(f, "{what}"),
            Self::Runner(Stall::Silent(who)) => write!(f, "word from {who}"),
            Self::Runner(Stall::NoRoom) => write!(f, "room on the disk of the state folder"),
            Self::Outage(problem) => write!(f, "the end of an outage, and keeps trying: {problem}"),
            Self::Broken(problem) => write!(f, "a rule to be mended: {problem}"),
        }
    }
}

impl Ledger {
    pub fn halts_in_force(&self, now: Time) -> impl Iterator<Item = &ManualFreeze> {
        self.manual_freezes.iter().filter(move |halt| halt.until.is_none_or(|until| until > now))
    }

    /// Returns the freeze that keeps a spec's target from being deployed for longest.
    pub fn freeze_on(&self, spec: &DeploymentSpec, now: Time) -> Option<Wait> {
        let manual_freezes = self.halts_in_force(now).filter(|halt| halt.covers(spec));
        let manual_freezes =
            manual_freezes.map(|halt| (format!("the freeze by {} ({})", halt.by, halt.reason), halt.until));
        let freezes = self
            .gate_rules
            .freezes
            .iter()
            .filter_map(|(freeze, _)| freeze.as_ref())
            .filter(|freeze| self.gate_rules.covers(freeze, spec));
        let windows = freezes
            .filter_map(|freeze| Some((format!("the freeze `{}`", freeze.identity.name), Some(freeze.ends(now)?))));
        manual_freezes
            .chain(windows)
            .max_by_key(|(_, until)| until.unwrap_or(Time(i64::MAX)))
            .map(|(name, until)| Wait::Freeze { name, until })
    }
}

impl JobContext<'_> {
    pub fn has_changed_things(&self) -> bool {
        let has_changed = |(position, index, record): (usize, usize, &StepRun)| {
            let step = self.job.step(position, index);
            record.has_acted && step.may_change_things() && step.is_gated(self.job.definition(position).0.release)
        };
        self.job.release.is_some() || self.job.records().any(has_changed)
    }

    /// Tells whether the job could make its first change at once, without asking anyone.
    pub fn has_no_gate(&mut self) -> bool {
        let (spec, gate_rules) = (self.job.work.spec.clone(), &self.ledger.gate_rules);
        let Some(environment) = spec.changed_environment() else { return true };
        let key = format!("{OF_ENVIRONMENT}{environment}");
        let votes = self.run.approved_by(&key, self.origin).len();
        gate_rules.problem(&spec).is_none()
            && gate_rules.approvers(&spec).is_none_or(|approvers| votes >= self.run.votes_needed(&key, &approvers))
            && (self.run.freeze_override.is_some() || self.ledger.freeze_on(&spec, self.now).is_none())
            && self.consult_policies().is_ok()
    }

    /// Returns whether the job may make its first change now. If it must wait, the job says what for.
    pub fn is_cleared(&mut self) -> Result<bool, Failure> {
        let spec = self.job.work.spec.clone();
        let Some(environment) = spec.changed_environment() else { return Ok(true) };
        // A freeze may have begun during an outage.
        if self.has_changed_things() && !self.job.is_kept_out_by_outage() {
            return Ok(true);
        }
        if let Some(problem) = self.ledger.gate_rules.problem(&spec) {
            self.job.wait_for(Wait::Broken(problem.to_string()));
            return Ok(false);
        }
        self.consult_policies()?;
        if let Some(approvers) = self.ledger.gate_rules.approvers(&spec) {
            let request =
                self.request(format!("deployments to {environment}"), vec![environment.to_owned()], approvers, None);
            if self.ask(format!("{OF_ENVIRONMENT}{environment}"), request)?.is_none() {
                return Ok(false);
            }
        }
        let freeze = self.ledger.freeze_on(&spec, self.now).filter(|_| self.run.freeze_override.is_none());
        Ok(freeze.map(|freeze| self.job.wait_for(freeze)).is_none())
    }

    /// Asks the rules for every deployment, unless it has with these policies, inputs and outputs.
    pub fn consult_policies(&mut self) -> Result<(), Failure> {
        let policies = &self.ledger.gate_rules.policies;
        let question = Some((policies.digest, self.job.inputs.clone(), self.job.outputs.clone()));
        if policies.root_file().is_none()
            || policies.problem.is_some()
            || !self.job.work.spec.is_governed()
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
        self.job.work.spec.policy_input(self.origin.facts(self.id.run, &self.job.inputs), &self.job.outputs)
    }

    fn judge(&mut self, set: Option<&str>, input: Value) -> Result<(), Failure> {
        self.touch();
        let policies = &self.ledger.gate_rules.policies;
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
}
