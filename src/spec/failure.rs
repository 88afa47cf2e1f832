//! `on-failure` rules.

use serde::{Deserialize, Serialize};

use super::item::Item;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FailureAction {
    StageRollback,
    /// End as failed, and leave the target as it is.
    Fail,
    /// Go on, with the step recorded as failed.
    Ignore,
    /// Go on, with the step recorded as passed.
    Success,
}

impl FailureRule {
    pub fn matches(&self, kind: FailureKind) -> bool {
        self.errors.contains(&FailureKind::All) || self.errors.contains(&kind)
    }
}

const KINDS: [(&str, FailureKind); 13] = [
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
];

const ACTIONS: [(&str, FailureAction); 7] = [
    ("stage-rollback", FailureAction::StageRollback),
    ("fail", FailureAction::Fail),
    ("ignore", FailureAction::Ignore),
    ("success", FailureAction::Success),
    ("rollback", FailureAction::StageRollback),
    ("abort", FailureAction::Fail),
    ("mark-as-success", FailureAction::Success),
];

pub(super) fn read(rules: Item) -> Vec<FailureRule> {
    rules.each(|rule| {
        rule.fields("an `on-failure` rule", |fields| {
            let errors = fields.get("errors").map(|list| list.each(|kind| kind.choice("kind of error", &KINDS)));
            fields.unsupported(
                &["retry", "manual_intervention", "rollback"],
                "use the action `stage-rollback`, `fail` or `ignore`",
            );
            let action = action(fields.require("action")?)?;
            Some(FailureRule { errors: errors.unwrap_or_else(|| vec![FailureKind::All]), action })
        })
    })
}

fn action(item: Item) -> Option<FailureAction> {
    let is = |word: &str| item.is(word) || item.peek(word).is_some();
    let lacking = [
        "retry",
        "retry-step-group",
        "manual-intervention",
        "pipeline-rollback",
        "proceed-with-default",
        "fail-all",
        "skip",
    ];
    if let Some(word) = lacking.into_iter().find(|word| is(word)) {
        return item.unsupported(&format!("the action `{word}`"), "use `stage-rollback`, `fail` or `ignore`");
    }
    ACTIONS.iter().find(|(word, _)| is(word)).map(|(_, action)| *action).or_else(|| item.choice("action", &ACTIONS))
}
