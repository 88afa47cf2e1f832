//! `on-failure` rules, which Harness calls failure strategies.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Hint;
use crate::base::time::Period;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::{Item, same_key};

/// What to do about some kinds of failure.
#[derive(Clone, Debug, PartialEq)]
pub struct FailureRule {
    pub errors: Vec<FailureKind>,
    pub action: FailureAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// In a rule, every kind. As a failure, one that only such a rule matches.
    All,
    /// A script that exits with an error, and anything else without a kind of its own.
    Unknown,
    Timeout,
    DelegateRestart,
    Authentication,
    Authorization,
    Connectivity,
    Verification,
    PolicyEvaluation,
    ApprovalRejection,
    InputTimeout,
    DelegateProvisioning,
    UserMarkFail,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FailureAction {
    Retry(Box<Retry>),
    ManualIntervention(Box<Intervention>),
    Decided(Decision),
}

/// What comes of a failure in the end. A person who is asked may choose any of these, or a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    StageRollback,
    /// Also roll back what the run has deployed so far.
    PipelineRollback,
    /// End as failed, and leave the target as it is.
    Fail,
    /// The same, at once: the job's other steps are stopped, and no more start.
    Abort,
    /// Stop everything that the run has under way, and roll that back.
    FailAll,
    /// Go on, with the step recorded as failed.
    Ignore,
    /// Go on, with the step recorded as passed.
    Success,
    /// Run a step that asked for inputs with their defaults.
    ProceedWithDefault,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Retry {
    /// How many times the step runs again.
    pub attempts: u32,
    /// The pause before each retry. The last pause is used for all later retries.
    pub intervals: Vec<Period>,
    /// Whether the last pause doubles with each further retry.
    pub doubles: bool,
    /// Whether the step's whole group runs again.
    pub is_of_group: bool,
    /// What follows when the last retry fails too.
    pub then: FailureAction,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Intervention {
    pub timeout: Period,
    /// What follows if nobody answers in time.
    pub then: FailureAction,
    /// What the person may choose; empty for everything. `None` is a retry.
    pub choices: Vec<Option<Decision>>,
}

const MAX_ATTEMPTS: usize = 1000;
const MAX_ACTION_DEPTH: usize = 8;
const MAX_BACK_OFF: Duration = Duration::from_secs(3600);
const DEFAULT_ATTEMPTS: usize = 3;
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);
const DEFAULT_INTERVENTION_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const DEFAULT_ACTION: FailureAction = FailureAction::Decided(Decision::StageRollback);

impl FailureKind {
    /// Returns what an HTTP status says of a failure, if it says anything.
    pub fn of_status(code: u64) -> Option<Self> {
        match code {
            401 => Some(Self::Authentication),
            403 => Some(Self::Authorization),
            _ => None,
        }
    }
}

impl Decision {
    /// Tells whether the job continues after the failed step.
    pub fn goes_on(self) -> bool {
        matches!(self, Self::Ignore | Self::Success | Self::ProceedWithDefault)
    }
}

impl FailureAction {
    /// Returns what the action comes to if nothing is tried again, and nobody is asked.
    pub fn last_resort(&self) -> Decision {
        match self {
            Self::Retry(retry) => retry.then.last_resort(),
            Self::ManualIntervention(_) => Decision::StageRollback,
            Self::Decided(decision) => *decision,
        }
    }

    pub fn may_roll_back_pipeline(&self) -> bool {
        match self {
            Self::Retry(retry) => retry.then.may_roll_back_pipeline(),
            Self::ManualIntervention(_) => true,
            Self::Decided(decision) => *decision == Decision::PipelineRollback,
        }
    }
}

impl Retry {
    /// Returns the pause after so many earlier retries.
    pub fn interval(&self, retries: u32) -> Duration {
        let listed = self.intervals.get(retries as usize).or(self.intervals.last());
        let pause = listed.map(|period| period.0).unwrap_or_default();
        if !self.doubles {
            return pause;
        }
        let doublings = (retries + 1).saturating_sub(self.intervals.len() as u32).min(20);
        // The limit is on doubling, so it never shortens a pause that is written out.
        pause.saturating_mul(1 << doublings).min(MAX_BACK_OFF.max(pause))
    }
}

impl FailureRule {
    pub fn matches(&self, kind: FailureKind) -> bool {
        self.errors.contains(&FailureKind::All) || self.errors.contains(&kind)
    }
}

const KINDS: [(&str, FailureKind); 17] = [
    ("all", FailureKind::All),
    ("unknown", FailureKind::Unknown),
    ("timeout", FailureKind::Timeout),
    ("delegate-restart", FailureKind::DelegateRestart),
    ("authentication", FailureKind::Authentication),
    ("authorization", FailureKind::Authorization),
    ("connectivity", FailureKind::Connectivity),
    ("verification", FailureKind::Verification),
    ("policy-evaluation", FailureKind::PolicyEvaluation),
    ("approval-rejection", FailureKind::ApprovalRejection),
    ("input-timeout", FailureKind::InputTimeout),
    ("delegate-provisioning", FailureKind::DelegateProvisioning),
    ("user-mark-fail", FailureKind::UserMarkFail),
    ("AllErrors", FailureKind::All),
    ("PolicyEvaluationFailure", FailureKind::PolicyEvaluation),
    ("InputTimeoutError", FailureKind::InputTimeout),
    ("UserMarkedFailure", FailureKind::UserMarkFail),
];

/// An action as it is named, before its settings are read.
#[derive(Clone, Copy)]
enum Word {
    Retry { is_of_group: bool },
    Ask,
    Decide(Decision),
}

const ACTIONS: [(&str, Word); 17] = [
    ("stage-rollback", Word::Decide(Decision::StageRollback)),
    ("pipeline-rollback", Word::Decide(Decision::PipelineRollback)),
    ("fail", Word::Decide(Decision::Fail)),
    ("abort", Word::Decide(Decision::Abort)),
    ("fail-all", Word::Decide(Decision::FailAll)),
    ("ignore", Word::Decide(Decision::Ignore)),
    ("success", Word::Decide(Decision::Success)),
    ("retry", Word::Retry { is_of_group: false }),
    ("retry-step-group", Word::Retry { is_of_group: true }),
    ("manual-intervention", Word::Ask),
    ("proceed-with-default", Word::Decide(Decision::ProceedWithDefault)),
    ("rollback", Word::Decide(Decision::StageRollback)),
    ("skip", Word::Decide(Decision::Ignore)),
    ("mark-as-success", Word::Decide(Decision::Success)),
    ("mark-as-failure", Word::Decide(Decision::Fail)),
    ("proceed-with-default-values", Word::Decide(Decision::ProceedWithDefault)),
    ("step-group-rollback", Word::Decide(Decision::StageRollback)),
];

/// The settings that a rule has beside its `action`. An action uses them if it has none of its own.
#[derive(Clone, Copy)]
struct RuleSettings<'a> {
    retry: Option<Item<'a>>,
    intervention: Option<Item<'a>>,
}

pub fn read(rules: Item) -> Vec<FailureRule> {
    rules.each(|rule| rule.fields("an `on-failure` rule", read_rule))
}

fn read_rule(fields: &mut Fields) -> Option<FailureRule> {
    let errors = fields.get("errors").map(|list| list.each(|kind| kind.choice("kind of error", &KINDS)));
    let settings = RuleSettings { retry: fields.get("retry"), intervention: fields.get("manual-intervention") };
    // Without an action, settings for a retry or a person would be lost silently.
    let needs_action = settings.retry.is_some() || settings.intervention.is_some() || errors.is_none();
    let action = match fields.get("action") {
        Some(written) => read_action(written, settings, 0)?,
        None if needs_action => read_action(fields.require("action")?, settings, 0)?,
        None => DEFAULT_ACTION,
    };
    Some(FailureRule { errors: errors.unwrap_or_else(|| vec![FailureKind::All]), action })
}

fn read_action(item: Item, of_rule: RuleSettings, depth: usize) -> Option<FailureAction> {
    if depth > MAX_ACTION_DEPTH {
        return item.invalid(format!("actions are nested more than {MAX_ACTION_DEPTH} deep"), "end with a plain one");
    }
    let (word, own_settings) = word_and_settings(item)?;
    let own_settings = own_settings.filter(|settings| settings.is_map());
    // The rule's settings are used once. Otherwise a retry that is followed by a retry would read them without end.
    match word {
        Word::Decide(decision) => Some(FailureAction::Decided(decision)),
        Word::Retry { is_of_group } => {
            let settings = own_settings.or(of_rule.retry).unwrap_or(item.nothing());
            let unused = RuleSettings { retry: None, ..of_rule };
            let retry = settings.fields("a retry", |fields| read_retry(fields, unused, depth))?;
            Some(FailureAction::Retry(Box::new(Retry { is_of_group, ..retry })))
        }
        Word::Ask => {
            let settings = own_settings.or(of_rule.intervention).unwrap_or(item.nothing());
            let unused = RuleSettings { intervention: None, ..of_rule };
            let intervention =
                settings.fields("a manual intervention", |fields| read_intervention(fields, unused, depth))?;
            Some(FailureAction::ManualIntervention(Box::new(intervention)))
        }
    }
}

/// Reads `word`, `{word: settings}` or `{type: word, spec: settings}`.
fn word_and_settings(item: Item) -> Option<(Word, Option<Item>)> {
    if !item.is_map() {
        return Some((item.choice("action", &ACTIONS)?, None));
    }
    if let Some(inner) = item.peek("action")
        && item.pairs().len() == 1
    {
        return word_and_settings(inner);
    }
    if item.peek("type").is_some() {
        return item.fields("an action", |fields| {
            let fails_all = fields.flag("failAll");
            let word = fields.require("type")?.choice("action", &ACTIONS)?;
            let word = if fails_all { Word::Decide(Decision::FailAll) } else { word };
            Some((word, fields.get("spec")))
        });
    }
    let [(name, settings)] = &item.entries()[..] else {
        return item.invalid("an action has one key", "put what follows a retry under its `failure-action`");
    };
    match ACTIONS.iter().find(|(known, _)| same_key(known, &name.text)) {
        Some((_, word)) => Some((*word, Some(*settings))),
        None => {
            let hint = Hint::choose_from(&name.text, ACTIONS.map(|(known, _)| known));
            item.invalid(format!("unknown action `{}`", name.text), hint)
        }
    }
}

fn read_retry(fields: &mut Fields, of_rule: RuleSettings, depth: usize) -> Option<Retry> {
    let attempts = fields.any(&["attempts", "count", "retryCount"]).and_then(read_attempts);
    let intervals = match fields.any(&["interval", "retryIntervals"]) {
        Some(list) => list.each(|pause| Some(pause.delay().unwrap_or(Period(Duration::ZERO)))),
        None => vec![Period(DEFAULT_INTERVAL)],
    };
    let back_offs = [("fixed", false), ("exponential", true)];
    let doubles = fields.get("backoff").and_then(|item| item.choice("back-off", &back_offs));
    Some(Retry {
        attempts: attempts.unwrap_or(DEFAULT_ATTEMPTS) as u32,
        intervals,
        doubles: doubles.unwrap_or(false),
        is_of_group: false,
        then: read_next_action(fields.any(&["failure-action", "onRetryFailure"]), of_rule, depth)?,
    })
}

fn read_attempts(item: Item) -> Option<usize> {
    let attempts = item.count()?;
    if attempts > MAX_ATTEMPTS {
        return item.invalid(format!("a step may be retried {MAX_ATTEMPTS} times"), "ask for fewer");
    }
    Some(attempts)
}

fn read_intervention(fields: &mut Fields, of_rule: RuleSettings, depth: usize) -> Option<Intervention> {
    let timeout = fields.get("timeout").and_then(Item::period).unwrap_or(Period(DEFAULT_INTERVENTION_TIMEOUT));
    let choices = fields.list(&["available-actions"], |item| match item.choice("action", &ACTIONS)? {
        Word::Decide(decision) => Some(Some(decision)),
        Word::Retry { .. } => Some(None),
        Word::Ask => item.invalid("a person is being asked already", "remove this choice"),
    });
    let then = read_next_action(fields.any(&["timeout-action", "on-timeout", "failure-action"]), of_rule, depth)?;
    Some(Intervention { timeout, then, choices })
}

/// Reads what follows a retry or an intervention that is `depth` deep.
fn read_next_action(item: Option<Item>, of_rule: RuleSettings, depth: usize) -> Option<FailureAction> {
    match item {
        Some(item) => read_action(item, of_rule, depth + 1),
        None => Some(DEFAULT_ACTION),
    }
}
