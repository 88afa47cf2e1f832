//! The events that a notification's `on` may name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    Start,
    Success,
    /// Of one target, or of a stage without one, as soon as that is over.
    Failure,
    Rollback,
    Approval,
    Drift,
    BrokenCommit,
    End,
    RunFailed,
    StageStart,
    StageSuccess,
    StageFailed,
    StepFailed,
    TriggerFailed,
    /// The rest cannot be asked for. A commit has been read.
    Commit,
    /// What an alert was about is over.
    Recovery,
    Test,
    EmailStep,
}

/// An event that a notification is sent for.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    pub occasion: Occasion,
    /// The only stages that it is about; empty for all.
    pub stages: Vec<String>,
}

impl From<Occasion> for Subscription {
    fn from(occasion: Occasion) -> Self {
        Self { occasion, stages: Vec::new() }
    }
}

/// Names of events, each with the occasions that it stands for.
type EventNames = [(&'static str, &'static [Occasion])];

const BELAY_EVENTS: &EventNames = &[
    ("start", &[Occasion::Start]),
    ("success", &[Occasion::Success]),
    ("failure", &[Occasion::Failure]),
    ("rollback", &[Occasion::Rollback]),
    ("approval", &[Occasion::Approval]),
    ("drift", &[Occasion::Drift]),
    ("broken-commit", &[Occasion::BrokenCommit]),
    ("end", &[Occasion::End]),
    (
        "all",
        &[
            Occasion::Start,
            Occasion::End,
            Occasion::Failure,
            Occasion::Rollback,
            Occasion::Approval,
            Occasion::Drift,
            Occasion::BrokenCommit,
            Occasion::TriggerFailed,
        ],
    ),
];
/// Harness's events, by their subject. v0 writes subject and event as one word, as in `StageFailed`.
const HARNESS_EVENTS: [(&str, &EventNames); 4] = [
    (
        "pipeline",
        &[
            ("start", &[Occasion::Start]),
            ("success", &[Occasion::Success]),
            ("failed", &[Occasion::RunFailed]),
            ("end", &[Occasion::End]),
            ("all", &[Occasion::Start, Occasion::End]),
            ("paused", &[Occasion::Approval]),
            ("resumed", &[]),
        ],
    ),
    (
        "stage",
        &[
            ("start", &[Occasion::StageStart]),
            ("success", &[Occasion::StageSuccess]),
            ("failed", &[Occasion::StageFailed]),
            ("all", &[Occasion::StageStart, Occasion::StageSuccess, Occasion::StageFailed]),
        ],
    ),
    ("step", &[("failed", &[Occasion::StepFailed]), ("all", &[Occasion::StepFailed])]),
    ("trigger", &[("failed", &[Occasion::TriggerFailed]), ("all", &[Occasion::TriggerFailed])]),
];
const V0_ONLY_EVENTS: &EventNames = &[
    (
        "AllEvents",
        &[
            Occasion::Start,
            Occasion::End,
            Occasion::StageStart,
            Occasion::StageSuccess,
            Occasion::StageFailed,
            Occasion::StepFailed,
            Occasion::TriggerFailed,
            Occasion::Approval,
        ],
    ),
    ("WaitingForUserAction", &[Occasion::Approval]),
];

pub(crate) fn read(list: Item) -> Vec<Subscription> {
    if list.is_empty() {
        list.reject("this names no events", "list some, such as `[failure, rollback]`, or remove `on`");
    }
    list.each(read_item).concat()
}

/// Reads `failure`, v0's `{type: StageFailed, forStages}` or v1's `{stage: failed}`.
fn read_item(item: Item) -> Option<Vec<Subscription>> {
    if !item.is_map() {
        return Some(subscriptions(occasions_named(item)?, None));
    }
    if item.peek("type").is_some() {
        return item.fields("an event", |fields| {
            let stages = fields.get("forStages");
            let occasions = occasions_named(fields.require("type")?)?;
            Some(subscriptions(occasions, stages))
        });
    }
    item.fields("an event", read_by_subject)
}

fn read_by_subject(fields: &mut Fields) -> Option<Vec<Subscription>> {
    let mut all = Vec::new();
    for (subject, events) in HARNESS_EVENTS {
        let Some(list) = fields.get(subject) else { continue };
        for entry in list.items() {
            if entry.is_map() {
                all.extend(read_with_stages(entry, events).unwrap_or_default());
            } else {
                all.extend(subscriptions(entry.choice("event", events)?, None));
            }
        }
    }
    Some(all)
}

/// Reads a map from events to stages, as in `{failed: [deploy]}`.
fn read_with_stages(item: Item, events: &EventNames) -> Option<Vec<Subscription>> {
    item.fields("a stage's event", |fields| {
        let mut all = Vec::new();
        for (event, occasions) in events {
            if let Some(stages) = fields.present(event) {
                all.extend(subscriptions(occasions, Some(stages)));
            }
        }
        Some(all)
    })
}

/// Reads an event that is named by one word. Hints suggest only belay's own words.
fn occasions_named(item: Item) -> Option<&'static [Occasion]> {
    for (subject, events) in HARNESS_EVENTS {
        for (event, occasions) in events {
            if item.is(&format!("{subject}{event}")) {
                return Some(occasions);
            }
        }
    }
    if let Some((_, occasions)) = V0_ONLY_EVENTS.iter().find(|(event, _)| item.is(event)) {
        return Some(occasions);
    }
    item.choice("event", BELAY_EVENTS)
}

fn subscriptions(occasions: &[Occasion], stages: Option<Item>) -> Vec<Subscription> {
    let means_all = |stage: Item| stage.is("AllStages") || stage.is("all");
    let stages = match stages {
        Some(list) if !list.items().into_iter().any(means_all) => list.each(Item::literal),
        _ => Vec::new(),
    };
    occasions.iter().map(|occasion| Subscription { occasion: *occasion, stages: stages.clone() }).collect()
}
