//! `on-failure` rules.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::item::{Item, same_key};
use crate::base::diagnostic::suggest;
use crate::base::time::Period;
use schemars::JsonSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureRule {
    pub errors: Vec<FailureKind>,
    pub action: FailureAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureAction {
    Retry(Box<Retry>),
    ManualIntervention(Box<Intervention>),
    #[serde(untagged)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    /// How many times it runs again.
    pub attempts: u32,
    /// The last one stands for all later ones.
    pub intervals: Vec<Period>,
    pub doubles: bool,
    /// Whether the step's whole group runs again.
    pub is_of_group: bool,
    pub then: FailureAction,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intervention {
    pub timeout: Period,
    pub then: FailureAction,
    /// Empty for all. `None` is a retry.
    pub choices: Vec<Option<Decision>>,
}

const MOST_ATTEMPTS: usize = 1000;
const DEEPEST_ACTION: usize = 8;
const USUAL_ATTEMPTS: usize = 3;
const USUAL_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(3600);
const USUAL_PATIENCE: Duration = Duration::from_secs(24 * 3600);

impl Decision {
    pub fn goes_on(self) -> bool {
        matches!(self, Self::Ignore | Self::Success | Self::ProceedWithDefault)
    }
}

impl FailureAction {
    /// Returns what it comes to if nothing is tried again, and nobody is asked.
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
        let given = self.intervals.get(retries as usize).or(self.intervals.last()).map(|period| period.0);
        let doublings = (retries + 1).saturating_sub(self.intervals.len() as u32).min(20);
        let given = given.unwrap_or_default();
        if self.doubles { given.saturating_mul(1 << doublings).min(LONGEST_BACK_OFF.max(given)) } else { given }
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

pub fn read(rules: Item) -> Vec<FailureRule> {
    rules.each(|rule| {
        rule.fields("an `on-failure` rule", |fields| {
            let errors = fields.get("errors").map(|list| list.each(|kind| kind.choice("kind of error", &KINDS)));
            let beside = [fields.get("retry"), fields.get("manual-intervention")];
            let action = match fields.get("action") {
                Some(written) => action(written, beside, 0)?,
                // Settings for a retry or a person would be lost without a word.
                None if beside.iter().any(Option::is_some) || errors.is_none() => {
                    action(fields.require("action")?, beside, 0)?
                }
                None => FailureAction::Decided(Decision::StageRollback),
            };
            Some(FailureRule { errors: errors.unwrap_or_else(|| vec![FailureKind::All]), action })
        })
    })
}

/// Reads `word`, `{word: settings}` or `{type: word, spec: settings}`.
fn word_and_settings(item: Item) -> Option<(Word, Option<Item>)> {
    if !item.is_map() {
        return Some((item.choice("action", &ACTIONS)?, None));
    }
    if let Some(inner) = item.peek("action").filter(|_| item.entries().len() == 1) {
        return word_and_settings(inner);
    }
    if item.peek("type").is_some() {
        return item.fields("an action", |fields| {
            let fails_all = fields.get("failAll").and_then(Item::boolean) == Some(true);
            let (word, settings) = (fields.require("type")?.choice("action", &ACTIONS)?, fields.get("spec"));
            Some((if fails_all { Word::Decide(Decision::FailAll) } else { word }, settings))
        });
    }
    let [(name, settings)] = &item.entries()[..] else {
        return item.invalid("an action has one key", "put what follows a retry under its `failure-action`");
    };
    let found = ACTIONS.iter().find(|(word, _)| same_key(word, &name.text)).map(|(_, word)| (*word, Some(*settings)));
    let hint = || suggest(&name.text, ACTIONS.map(|(word, _)| word));
    found.or_else(|| item.invalid(format!("unknown action `{}`", name.text), hint()))
}

/// `beside` holds the settings that a rule gives for a retry and for a person, next to its action.
fn action(item: Item, beside: [Option<Item>; 2], depth: usize) -> Option<FailureAction> {
    if depth > DEEPEST_ACTION {
        return item.invalid(format!("actions are nested more than {DEEPEST_ACTION} deep"), "end with a plain one");
    }
    let (word, settings) = word_and_settings(item)?;
    let settings = |slot: usize| settings.filter(|item| item.is_map()).or(beside[slot]).unwrap_or(item.nothing());
    let then = |next: Option<Item>, rest| {
        next.map_or(Some(FailureAction::Decided(Decision::StageRollback)), |next| action(next, rest, depth + 1))
    };
    match word {
        Word::Decide(decision) => Some(FailureAction::Decided(decision)),
        Word::Retry { is_of_group } => settings(0).fields("a retry", |fields| {
            let attempts = fields.any(&["attempts", "count", "retryCount"]).and_then(|item| {
                let too_many = || item.invalid(format!("a step may be retried {MOST_ATTEMPTS} times"), "ask for fewer");
                Some(item.count()?).filter(|count| *count <= MOST_ATTEMPTS).or_else(too_many)
            });
            let pause = |item: Item| Some(item.delay().unwrap_or(Period(Duration::ZERO)));
            let intervals = fields.any(&["interval", "retryIntervals"]).map(|list| list.each(pause));
            let doubles = fields
                .get("backoff")
                .and_then(|item| item.choice("back-off", &[("fixed", false), ("exponential", true)]));
            Some(FailureAction::Retry(Box::new(Retry {
                attempts: attempts.unwrap_or(USUAL_ATTEMPTS) as u32,
                intervals: intervals.unwrap_or_else(|| vec![Period(USUAL_INTERVAL)]),
                doubles: doubles == Some(true),
                is_of_group,
                then: then(fields.any(&["failure-action", "onRetryFailure"]), [None, beside[1]])?,
            })))
        }),
        Word::Ask => settings(1).fields("a manual intervention", |fields| {
            let choice = |item: Item| match item.choice("action", &ACTIONS)? {
                Word::Decide(decision) => Some(Some(decision)),
                Word::Retry { .. } => Some(None),
                Word::Ask => item.invalid("a person is being asked already", "remove this choice"),
            };
            Some(FailureAction::ManualIntervention(Box::new(Intervention {
                timeout: fields.get("timeout").and_then(Item::period).unwrap_or(Period(USUAL_PATIENCE)),
                choices: fields.or_default("available-actions", |list| list.each(choice)),
                then: then(fields.any(&["timeout-action", "on-timeout", "failure-action"]), [beside[0], None])?,
            })))
        }),
    }
}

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
